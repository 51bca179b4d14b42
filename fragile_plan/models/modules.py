"""Users' Torch modules and Stable-Baselines3 models as functions of NumPy arrays.

Neither library is imported here: whoever holds such an object has already done that.
"""

import sys
from collections.abc import Callable
from typing import Any, cast

import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import concatenate, create_empty_array


def is_module(candidate: Any) -> bool:
    """Whether it is a ``torch.nn.Module``."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(candidate, torch.nn.Module)


def as_tensor_for(module: Any, array: np.ndarray) -> Any:
    """Return a copy of ``array`` on the module's device, in the float type of its parameters."""
    torch = sys.modules["torch"]
    like = next((p for p in module.parameters() if p.is_floating_point()), None)
    like = torch.zeros(()) if like is None else like
    return torch.tensor(np.ascontiguousarray(array), dtype=like.dtype, device=like.device)


def actions_of(policy: Any, observs: np.ndarray) -> np.ndarray:
    """Return what a function, a module or an object with SB3's ``predict`` makes of ``observs``."""
    if hasattr(policy, "predict") and (hasattr(policy, "action_space") or not is_module(policy)):
        return _as_array(policy.predict(_as_trained(policy, observs), deterministic=True))
    if is_module(policy):
        return _infer(policy, policy, as_tensor_for(policy, observs))
    return _as_array(policy(observs))


def values_of(critic: Any, observs: np.ndarray) -> np.ndarray:
    """Likewise for a critic. An SB3 model, or its ``policy``, gives those of its value head."""
    if hasattr(network := getattr(critic, "policy", critic), "predict_values"):
        inputs = network.obs_to_tensor(_as_trained(critic, observs))[0]
        values, scaler = _infer(network, network.predict_values, inputs), _normaliser(critic)
        return values if scaler is None else scaler.unnormalize_reward(values)
    if not is_module(critic):
        return _as_array(critic(observs))
    try:
        return _infer(critic, critic, as_tensor_for(critic, observs))
    except (TypeError, AttributeError):  # Its forward may convert the arrays itself.
        return _infer(critic, critic, observs)


def _infer(module: Any, forward: Callable[[Any], Any], inputs: Any) -> np.ndarray:
    """Run it with no gradient and no dropout, and leave each layer's mode as it was."""
    learning = [layer for layer in module.modules() if layer.training]
    try:
        for layer in learning:
            layer.training = False
        with sys.modules["torch"].no_grad():
            return _as_array(forward(inputs))
    finally:
        for layer in learning:
            layer.training = True


def _as_array(output: Any) -> np.ndarray:
    """Of a tuple take the first part, and of a Torch distribution the mode."""
    if isinstance(output, tuple) and not np.isscalar(output[0]):
        output = output[0]
    output = output.mode if hasattr(output, "log_prob") else output
    return np.asarray(output.detach().cpu().double() if hasattr(output, "detach") else output)


def _normaliser(model: Any) -> Any:
    return model.get_vec_normalize_env() if hasattr(model, "get_vec_normalize_env") else None


def _as_trained(model: Any, observs: np.ndarray) -> Any:
    """Undo the flattening of the model's observation space, and apply its ``VecNormalize``."""
    space, seen = getattr(model, "observation_space", None), cast(Any, observs)
    if isinstance(space, spaces.Space) and not isinstance(space, spaces.Box):
        rows = [spaces.unflatten(space, row) for row in observs]
        seen = concatenate(space, rows, cast(Any, create_empty_array(space, len(rows))))
    return seen if (scaler := _normaliser(model)) is None else scaler.normalize_obs(seen)
