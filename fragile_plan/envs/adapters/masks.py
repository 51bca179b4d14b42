"""Finding the legal actions of a Gymnasium environment, in whichever way it lists them."""

import warnings
from typing import Any

import gymnasium
import numpy as np

from fragile_plan.envs.actions import ActionFormat
from fragile_plan.envs.adapters.layers import all_layers
from fragile_plan.errors import InvalidValueError

KEY = "action_mask"


def mask_in(env: Any, observation: Any, info: Any, actions: ActionFormat) -> np.ndarray | None:
    """Return a flag for each choice, from ``info``, ``env.action_masks()`` or the observation."""
    if not actions.n_choices:
        return None
    given = listed = info.get(KEY) if isinstance(info, dict) else None
    for layer in all_layers(env) if given is None and env is not None else ():
        if "action_masks" in vars(layer) or hasattr(type(layer), "action_masks"):
            given = layer.action_masks() if callable(layer.action_masks) else layer.action_masks
            break
        if isinstance(layer, gymnasium.ActionWrapper):  # Further in, actions mean something else.
            break
    if given is None and isinstance(observation, dict):
        given = observation.get(KEY)
    mask = None if given is None else actions.as_mask(given)
    if mask is None and given is not None:
        fix = f"return one flag for each of its {actions.n_choices} choices"
        if listed is not None and actions.is_discrete:
            raise InvalidValueError(f"{actions.owner} returned the action_mask {given!r}: {fix}.")
        warnings.warn(f"The action mask of {actions.owner} is ignored: {fix}.", stacklevel=1)
    return mask
