"""Casting a batch of moves to what an action space takes, and refusing illegal ones."""

from typing import Any

import numpy as np
from gymnasium import spaces

from fragile_plan.errors import InvalidValueError
from fragile_plan.states import StatesModel


class ActionFormat:
    """The type, shape and limits of the actions of the environment called ``owner``."""

    def __init__(self, space: Any, owner: str) -> None:
        self.space, self.owner = space, owner
        self.is_discrete = isinstance(space, spaces.Discrete)
        low: Any
        high: Any
        if self.is_discrete:
            low, high = space.start, int(space.start) + int(space.n) - 1
        elif isinstance(space, spaces.MultiDiscrete):
            low, high = space.start, space.start + space.nvec - 1
        elif isinstance(space, spaces.MultiBinary):
            low, high = 0, 1
        elif isinstance(space, spaces.Box):
            low, high = space.low, space.high
        else:
            raise InvalidValueError(
                f"{owner} has the action space {space!r}: use Discrete, Box, MultiDiscrete or "
                "MultiBinary, through a gymnasium.ActionWrapper if need be."
            )
        self.dtype = np.dtype(np.int64 if self.is_discrete else space.dtype)
        self.shape: tuple[int, ...] = tuple(space.shape)
        self.low = np.broadcast_to(low, self.shape).astype(self.dtype)
        self.high = np.broadcast_to(high, self.shape).astype(self.dtype)

    def cast(self, actions: Any) -> np.ndarray:
        """Return ``actions`` as (n, *shape) in the space's type."""
        given = np.asarray(actions)
        fits = given.shape[1:] == self.shape or given.size == len(given) == self.low.size * len(
            given
        )
        if given.dtype.kind not in "biuf" or not (fits or given.size == 0):
            raise InvalidValueError(
                f"{self.owner} got actions of shape {given.shape} and type {given.dtype}: pass "
                f"numbers of shape {(len(given), *self.shape)} for {self.space}."
            )
        given = given.reshape(len(given), *self.shape)
        if given.dtype == self.dtype:
            cast = given
        else:
            with np.errstate(invalid="ignore", over="ignore"):
                cast = given.astype(self.dtype)
        legal = (cast >= self.low) & (cast <= self.high)
        if cast is not given and self.dtype.kind != "f":
            legal &= cast == given
        if not legal.all():
            action = given[np.argwhere(~legal)[0, 0]]
            raise InvalidValueError(
                f"{self.owner} got the action {action.tolist()}: use one in {self.space}."
            )
        return cast

    def each(self, actions: np.ndarray) -> list[Any]:
        """Return cast actions one by one, as copies that ``env.step`` is free to change."""
        return actions.tolist() if self.is_discrete else list(actions.copy())

    def moves(self, model_states: StatesModel, n_walkers: int) -> tuple[np.ndarray, np.ndarray]:
        """Return each walker's action, (n, *shape), and its ``dt``, (n,) int64."""
        actions, dts = self.cast(model_states.actions), whole_dts(model_states.dt)
        if not {len(actions), len(dts)} <= {1, n_walkers}:
            raise InvalidValueError(
                f"{self.owner} got {model_states.n} actions for {n_walkers} states: pass one for "
                "each state, or one for all."
            )
        if len(actions) != n_walkers:
            actions = np.repeat(actions, n_walkers, axis=0)
        return actions, dts if len(dts) == n_walkers else np.repeat(dts, n_walkers)

    def plan(self, actions: Any, dts: Any) -> list[tuple[Any, int]]:
        """Return a plan as (action, dt) pairs."""
        if len(actions) != len(dts):
            raise InvalidValueError(f"The plan has {len(actions)} actions but {len(dts)} dts.")
        return list(zip(self.each(self.cast(actions)), whole_dts(dts).tolist(), strict=True))

    def sample(self, rng: np.random.Generator, n: int) -> np.ndarray:
        """Return ``n`` uniform actions. An open side is taken to be near."""
        size = (n, *self.shape)
        if self.dtype.kind != "f":
            return rng.integers(self.low, self.high, size, endpoint=True).astype(self.dtype)
        low = np.where(np.isfinite(self.low), self.low, np.minimum(self.high, 1.0) - 2.0)
        high = np.where(np.isfinite(self.high), self.high, np.maximum(low, -1.0) + 2.0)
        return rng.uniform(low, high, size).astype(self.dtype)


def whole_dts(dts: Any) -> np.ndarray:
    """Return a copy of ``dts`` as (n,) int64."""
    given = np.asarray(dts)
    if given.dtype.kind not in "iuf" or given.size != len(given):
        raise InvalidValueError(f"dt={given!r}: use one whole number for each walker.")
    legal = given >= 1
    if given.dtype.kind == "f":
        legal &= (given == np.floor(given)) & (given < 2.0**62)
    if not legal.all():
        raise InvalidValueError(f"dt={given[~legal][0]}: use a whole number of at least 1.")
    return given.reshape(-1).astype(np.int64)


def batch_size_of(model_states: StatesModel, n_states: int) -> int:
    """Return the number of walkers in a step, where a single state is shared by all actions."""
    return model_states.n if n_states == 1 else n_states
