"""Models for ``Box`` actions."""

from typing import Any

import numpy as np
from gymnasium import spaces

from fragile_plan.bounds import as_bounds
from fragile_plan.errors import InvalidValueError
from fragile_plan.kernels.proposals import drift
from fragile_plan.models.base import KeyedModel
from fragile_plan.states import StateDict, StatesEnv, StatesModel


def centre_of(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Return the middle of each bounded axis, and on the others the nearest point to 0: (d,)."""
    bounded = np.isfinite(low) & np.isfinite(high)
    # The ends are halved first, since the widest finite box would overflow their sum.
    middle = np.where(bounded, low, 0) / 2 + np.where(bounded, high, 0) / 2
    return middle.clip(low, high)


class _BoxModel(KeyedModel):
    """A model whose actions lie in ``bounds``: an environment's action space, or any box."""

    def __init__(self, env: Any = None, *, bounds: Any = None) -> None:
        if bounds is None:
            self.space = getattr(env, "action_space", env)
            box = self.space
        else:
            self.space = None
            box = bounds
        if box is None or (isinstance(box, spaces.Space) and not isinstance(box, spaces.Box)):
            raise InvalidValueError(
                f"{type(self).__name__} got {box!r}: pass an environment with Box actions, "
                "or bounds."
            )
        self.bounds = as_bounds(box)
        self.arguments = {}
        if bounds is not None:
            self.arguments["bounds"] = np.stack([self.bounds.low, self.bounds.high], axis=1)
        is_float32 = isinstance(self.space, spaces.Box) and self.space.dtype == np.float32
        self._dtype = np.float32 if is_float32 else np.float64

    def get_params_dict(self) -> StateDict:
        # Bounds have at least one axis, but a Box may be a single number.
        shape = self.space.shape if isinstance(self.space, spaces.Box) else self.bounds.shape
        return {"actions": {"dtype": self._dtype, "size": shape}}


class ContinuousUniform(_BoxModel):
    """Uniform over a finite box.

    Args:
        env: An environment or its action space.
        bounds: Instead of ``env``: the box.
    """

    def __init__(self, env: Any = None, *, bounds: Any = None) -> None:
        super().__init__(env, bounds=bounds)
        if not np.isfinite([self.bounds.low, self.bounds.high]).all():
            raise InvalidValueError(
                f"Nothing is uniform over {self.bounds}: pass finite bounds, or use "
                "NormalContinuous."
            )

    def draw_actions(self, key: int, env_states: StatesEnv | None, moves: StatesModel) -> None:
        shares = np.random.default_rng(key).random(moves.actions.shape)
        moves.actions[...] = self.bounds.low + shares * (self.bounds.high - self.bounds.low)


class NormalContinuous(_BoxModel):
    """Normal draws, clipped to the box.

    Args:
        env: An environment or its action space.
        bounds: Instead of ``env``: the box.
        loc: The mean, one number or one for each axis.
        scale: The standard deviation, likewise.
    """

    def __init__(
        self, env: Any = None, *, bounds: Any = None, loc: Any = 0.0, scale: Any = 1.0
    ) -> None:
        super().__init__(env, bounds=bounds)
        self.loc = np.asarray(loc, np.float64)
        self.scale = np.asarray(scale, np.float64)
        self._check("loc", self.loc, np.isfinite(self.loc), "finite")
        self._check("scale", self.scale, np.isfinite(self.scale) & (self.scale > 0), "positive")
        self.arguments |= {"loc": self.loc, "scale": self.scale}

    def _check(self, name: str, value: np.ndarray, valid: np.ndarray, kind: str) -> None:
        if not valid.all() or value.shape not in ((), self.bounds.shape):
            raise InvalidValueError(
                f"{name}={value}: use a {kind} number, or an array of shape {self.bounds.shape}."
            )

    def draw_actions(self, key: int, env_states: StatesEnv | None, moves: StatesModel) -> None:
        draws = np.random.default_rng(key).normal(self.loc, self.scale, moves.actions.shape)
        moves.actions[...] = self.bounds.clip(draws)


class CorrelatedContinuous(_BoxModel):
    """Noise of mixed sizes that changes slowly, so that walkers push one way for a while."""

    def __init__(self, env: Any = None, *, bounds: Any = None) -> None:
        super().__init__(env, bounds=bounds)
        low = self.bounds.low.reshape(-1)
        high = self.bounds.high.reshape(-1)
        # An open axis has no scale of its own, so it gets 1, around the point nearest to 0.
        closed = np.isfinite(low) & np.isfinite(high)
        radius = np.where(closed, high / 2 - low / 2, 1.0)
        self.box = (low, high, centre_of(low, high), radius)

    def get_params_dict(self) -> StateDict:
        memory = {"noise_styles": {"size": (2,)}, "noise": {"size": (self.bounds.low.size,)}}
        return super().get_params_dict() | memory

    def restyle(self, moves: StatesModel, rows: np.ndarray) -> None:
        """Make the walkers ``rows`` draw their next noise, and its style, afresh."""
        moves["noise_styles"][rows] = 0.0

    def draw_actions(self, key: int, env_states: StatesEnv | None, moves: StatesModel) -> None:
        actions = moves.actions.reshape(moves.n, -1)
        drift(key, self.box, moves.dt, moves["noise_styles"], moves["noise"], actions)
