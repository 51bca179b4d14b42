"""A user's policy as the model that proposes actions."""

from typing import Any

import numpy as np

from fragile_plan.envs.actions import ActionFormat
from fragile_plan.errors import InvalidValueError
from fragile_plan.models.base import KeyedModel
from fragile_plan.models.modules import actions_of
from fragile_plan.states import StateDict, StatesEnv, StatesModel

# The least and the greatest variation, as a share of the default model's.
_SIZES = (0.05, 1.0)


class PolicyModel(KeyedModel):
    """The first walker follows ``policy`` exactly, and the others vary it by mixed amounts.

    Args:
        policy: A function from a batch of observations to actions, a Torch module, or an object
            with Stable-Baselines3's ``predict``. For a ``Discrete`` space it may return a score
            for each action instead, of which the best legal one is taken.
    """

    def __init__(self, policy: Any) -> None:
        if not (callable(policy) or hasattr(policy, "predict")):
            raise InvalidValueError(
                f"policy={policy!r}: pass a function, a Torch module or an object with predict."
            )
        self.policy = policy

    def vary_with(self, noise: KeyedModel, actions: ActionFormat) -> None:
        """Take the variations from the environment's default model. A swarm calls this."""
        self._noise, self._actions = noise, actions
        low, high = actions.low.ravel(), actions.high.ravel()
        closed = np.isfinite(low) & np.isfinite(high)
        self._centre = (np.where(closed, low, 0) / 2 + np.where(closed, high, 0) / 2).clip(
            low, high
        )

    def get_params_dict(self) -> StateDict:
        if not hasattr(self, "_noise"):
            raise InvalidValueError("A PolicyModel needs an environment: pass it to a swarm first.")
        return self._noise.get_params_dict()

    def _draw(self, key: int, env_states: StatesEnv | None, moves: StatesModel) -> None:
        if env_states is None:
            raise InvalidValueError("A PolicyModel needs observations: pass env_states.")
        rng, form = np.random.default_rng(key), self._actions
        drawn = self._noise.predict(env_states=env_states, model_states=moves, rng=rng)
        own, free = self._ask(env_states, drawn.actions), drawn.actions.reshape(moves.n, -1)
        sizes = np.append(0.0, np.geomspace(*_SIZES, moves.n - 1))[:, None]
        shifted = (own + sizes * (free - self._centre)).clip(form.low.ravel(), form.high.ravel())
        swapped = np.where(rng.random(free.shape) < sizes, free, own)
        free[...] = np.where(form.whole, swapped, shifted)
        for name in self.get_params_dict():
            moves[name][...] = drawn[name]

    def _ask(self, env_states: StatesEnv, drawn: np.ndarray) -> np.ndarray:
        """Return the policy's actions, (n, action size), or ``drawn`` where a mask forbids them."""
        n, form, masks = len(drawn), self._actions, env_states.get("action_masks")
        own = actions_of(self.policy, env_states.per_walker("observs").copy())
        if form.is_discrete and form.n_choices > 1 and own.shape == (n, form.n_choices):
            own = form.low + np.where(True if masks is None else masks, own, -np.inf).argmax(1)
        if own.shape[:1] != (n,) or (own.dtype != object and own.size != drawn.size):
            raise InvalidValueError(
                f"The policy returned shape {own.shape}: return an action of {form.space} for each "
                f"of the {n} observations."
            )
        if own.dtype.kind == form.dtype.kind == "f":  # As policies trained with clipping expect.
            own = own.reshape(drawn.shape).clip(form.low, form.high)
        own = form.cast(own).reshape(n, -1)
        if masks is None:
            return own
        return np.where(form.allows(masks, own)[:, None], own, drawn.reshape(n, -1))
