"""A user's policy as a model: a function, a Torch module, or an object with ``predict``."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from fragile_plan.envs.actions import ActionFormat
from fragile_plan.errors import InvalidValueError
from fragile_plan.models.base import KeyedModel
from fragile_plan.models.continuous import centre_of
from fragile_plan.models.networks import (
    InEvalMode,
    as_array,
    as_tensor_for,
    has_parts,
    inference,
    is_module,
)
from fragile_plan.models.stable_baselines import Predictor, owner_of
from fragile_plan.states import StateDict, StatesEnv, StatesModel

# The least and the greatest variation, as a share of the default model's.
_VARIATION_SHARES = (0.05, 1.0)

Act = Callable[[np.ndarray, np.ndarray | None], Any]
"""From observations, (n, ...), and their action masks if any, to whatever the policy returns."""


def masks_of(env_states: StatesEnv) -> np.ndarray | None:
    """Return the legal choices, (n, choices), if the environment says which they are."""
    return env_states.per_walker("action_masks") if "action_masks" in env_states else None


def _as_act(policy: Any, env: Any) -> Act:
    policy = owner_of(policy, "predict")
    # A module's own method called ``predict`` may mean anything.
    if hasattr(policy, "predict") and (hasattr(policy, "action_space") or not is_module(policy)):
        return Predictor(policy, env)
    if is_module(policy):
        return functools.partial(_ask_module, policy)
    function = InEvalMode(policy)
    return lambda observs, masks: function(observs)


def _ask_module(module: Any, observs: np.ndarray, masks: np.ndarray | None) -> Any:
    with inference(module):
        return module(as_tensor_for(module, observs))


class PolicyModel(KeyedModel):
    """The first walker follows ``policy`` exactly, and the others vary it by mixed amounts.

    A Torch module or a Stable-Baselines3 model may be passed as ``model`` without this wrapper. A
    module runs in evaluation mode, and gets its own mode back. In a ``StepSwarm`` with
    ``revise=False`` or ``keep_swarm=False`` the policy only proposes moves, so the episode may
    score below the policy alone.

    Args:
        policy: A function from a batch of observations to actions, a Torch module, or an object
            with Stable-Baselines3's ``predict``. For a ``Discrete`` space it may return a score
            for each action instead, of which the best legal one is taken. Of a tuple the first part
            counts, and of a distribution its mode. Continuous actions are clipped to the box.
    """

    def __init__(self, policy: Any) -> None:
        if not (callable(policy) or hasattr(policy, "predict")):
            raise InvalidValueError(
                f"policy={policy!r}: pass a function, a Torch module or an object with predict."
            )
        self.policy = policy

    def __getstate__(self) -> dict[str, Any]:
        """Leave out what holds the environment. The next swarm attaches its own."""
        return {name: value for name, value in vars(self).items() if name != "_act"}

    def attach(self, env: Any, noise: KeyedModel) -> None:
        """Act in ``env``, with variations from its default model. A swarm calls this."""
        actions = ActionFormat(env.action_space, env.name)
        self._act = _as_act(self.policy, env)
        self._noise = noise
        self._actions = actions
        self._centre = centre_of(actions.low.ravel(), actions.high.ravel())

    def get_params_dict(self) -> StateDict:
        if not hasattr(self, "_act"):
            raise InvalidValueError("A PolicyModel needs an environment: pass it to a swarm first.")
        return self._noise.get_params_dict()

    def draw_actions(self, key: int, env_states: StatesEnv | None, moves: StatesModel) -> None:
        if env_states is None:
            raise InvalidValueError("A PolicyModel needs observations: pass env_states.")
        rng = np.random.default_rng(key)
        drawn = self._noise.predict(env_states=env_states, model_states=moves, rng=rng)
        chosen = self._policy_actions(env_states, drawn.actions)
        varied = self._vary(chosen, drawn.actions.reshape(moves.n, -1), rng)
        for name in self.get_params_dict():
            moves[name][...] = drawn[name]
        moves.actions[...] = varied.reshape(moves.actions.shape)

    def _vary(self, chosen: np.ndarray, drawn: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Shift floats by a share of a random draw, and swap that share of whole numbers for it.

        All are (n, action size). The share rises from 0 for the first walker to 1 for the last.
        """
        form = self._actions
        shares = np.append(0.0, np.geomspace(*_VARIATION_SHARES, len(chosen) - 1))[:, None]
        shifted = chosen + shares * (drawn - self._centre)
        shifted = shifted.clip(form.low.ravel(), form.high.ravel())
        swapped = np.where(rng.random(drawn.shape) < shares, drawn, chosen)
        return np.where(form.whole, swapped, shifted)

    def _policy_actions(self, env_states: StatesEnv, drawn: np.ndarray) -> np.ndarray:
        """Return the policy's actions, (n, action size), or ``drawn`` where a mask forbids them."""
        n = len(drawn)
        form = self._actions
        masks = masks_of(env_states)
        output = self._act(env_states.per_walker("observs").copy(), masks)
        chosen = as_array(output[0] if has_parts(output) else output)
        are_scores = form.is_discrete and form.n_choices > 1 and chosen.shape == (n, form.n_choices)
        if are_scores:
            scores = chosen if masks is None else np.where(masks, chosen, -np.inf)
            chosen = form.low + scores.argmax(axis=1)
        if chosen.shape[:1] != (n,) or (chosen.dtype != object and chosen.size != drawn.size):
            raise InvalidValueError(
                f"The policy returned shape {chosen.shape}: return an action of {form.space} for "
                f"each of the {n} observations."
            )
        if chosen.dtype.kind == form.dtype.kind == "f":  # As policies trained with clipping expect.
            chosen = chosen.reshape(drawn.shape).clip(form.low, form.high)
        chosen = form.cast(chosen).reshape(n, -1)
        if masks is None:
            return chosen
        return np.where(form.allows(masks, chosen)[:, None], chosen, drawn.reshape(n, -1))
