"""The model that a swarm uses: the user's, or one that suits the action space."""

from typing import Any

import numpy as np
from gymnasium import spaces

from fragile_plan.envs.actions import ActionFormat
from fragile_plan.errors import InvalidValueError
from fragile_plan.models.base import KeyedModel, Model
from fragile_plan.models.continuous import ContinuousUniform, CorrelatedContinuous, NormalContinuous
from fragile_plan.models.discrete import (
    DISCRETE_SPACES,
    DiscreteUniform,
    HeldDiscrete,
    SpreadDiscrete,
)
from fragile_plan.models.joint import JointModel
from fragile_plan.models.modules import is_module
from fragile_plan.models.policy import PolicyModel

# More whole numbers than this are taken to be a picture.
LARGEST_BOARD = 1024


def make_model(model: Any, env: Any, hold_actions: bool) -> Model:
    """Return ``model``, what it builds from ``env`` if it is a function, or a default for None."""
    if model is None:
        return _default_model(env, env.action_space, hold_actions)
    built = model
    if not isinstance(model, Model | type) and (is_module(model) or hasattr(model, "predict")):
        built = PolicyModel(model)
    elif callable(model) and not isinstance(model, Model):
        built = model(env)
    if isinstance(built, PolicyModel):
        built.vary_with(
            _default_model(env, env.action_space, True), ActionFormat(env.action_space, env.name)
        )
    if not isinstance(built, Model):
        raise InvalidValueError(
            f"model={built!r}: pass a Model, or a function from the environment to one. "
            "Wrap a function of observations in PolicyModel."
        )
    return built


def is_puzzle(env: Any) -> bool:
    """Whether single discrete moves change a few symbols, as in a grid world.

    Nothing there has momentum, so holding an action, or waiting to select, only wastes moves.
    """
    stepwise = isinstance(env.action_space, spaces.Discrete) and env.default_dt == 1
    return stepwise and _is_symbolic(getattr(env, "observation_space", None))


def _is_symbolic(space: Any) -> bool:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts = space.values() if isinstance(space, spaces.Dict) else space
        return all(map(_is_symbolic, parts))
    if isinstance(space, spaces.Box):
        return space.dtype.kind != "f" and space.low.size <= LARGEST_BOARD
    return space is not None


def _default_model(env: Any, space: Any, hold_actions: bool) -> KeyedModel:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        rows = ActionFormat(space, env.name)
        kinds: Any = (rows.whole, np.int64), (~rows.whole, np.float64)
        boxes = [
            (
                axes,
                spaces.Box(rows.low[axes].astype(kind), rows.high[axes].astype(kind), dtype=kind),
            )
            for axes, kind in kinds
            if axes.any()
        ]
        return JointModel(rows, [(a, _default_model(env, box, hold_actions)) for a, box in boxes])
    if isinstance(space, spaces.Box) and space.dtype.kind in "iu":
        space = _as_choices(space, env.name)
    if hold_actions and is_puzzle(env):
        return SpreadDiscrete(space)
    if isinstance(space, DISCRETE_SPACES):
        return HeldDiscrete(space) if hold_actions else DiscreteUniform(space)
    if isinstance(space, spaces.Box):
        if hold_actions:
            return CorrelatedContinuous(space)
        return ContinuousUniform(space) if space.is_bounded() else NormalContinuous(space)
    raise InvalidValueError(
        f"{env.name} has action_space={space!r}, for which there is no default model. Use a "
        "Discrete, MultiDiscrete, MultiBinary, Box, Dict or Tuple space, or pass model=."
    )


def _as_choices(box: spaces.Box, env_name: str) -> spaces.MultiDiscrete:
    if (box.high.astype(np.float64) - box.low).max() >= 2**53:
        raise InvalidValueError(
            f"{env_name} has action_space={box!r}, which holds too many whole numbers to draw "
            "from. Give it bounds, or pass model=."
        )
    low, high = box.low.astype(np.int64), box.high.astype(np.int64)
    return spaces.MultiDiscrete(high - low + 1, start=low)
