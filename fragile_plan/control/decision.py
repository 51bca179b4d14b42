"""A root model's move, checked and put in the form that the user's environment takes."""

from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from fragile_plan.envs.actions import whole_dts
from fragile_plan.envs.base import Environment
from fragile_plan.errors import InvalidValueError
from fragile_plan.population.walkers import StepWalkers
from fragile_plan.root_models import RootModel, living_or_all
from fragile_plan.states import StatesEnv, StatesModel


class _Move(NamedTuple):
    action: Any
    dt: int
    weights: np.ndarray | None
    value: float


class Decision(_Move):
    """One move, and what the look-ahead thought of it. It unpacks into the first four of these.

    Attributes:
        action: What to pass to ``env.step``.
        dt: How many times to pass it.
        weights: (n_actions,) the share of the surviving walkers behind each discrete action.
            Where luck decides, all of it is on the action chosen. None for other action spaces.
        value: The best return seen ahead, or where luck decides the best mean.
        actions: (n_steps, ...) the best plan ahead, one row for each simulator step. It begins
            with ``action``.
    """

    actions: Any = None

    def with_plan(self, actions: Any, **changes: Any) -> "Decision":
        decision = self._replace(**changes)
        decision.actions = actions
        return decision

    def for_user_of(self, env: Environment) -> "Decision":
        """Return the decision with rows of ``Dict`` or ``Tuple`` actions as dicts or tuples."""
        if not isinstance(env.action_space, spaces.Dict | spaces.Tuple):
            return self
        action = env.native_actions(np.asarray(self.action)[None])[0]
        return self.with_plan(env.native_actions(self.actions), action=action)


def ask_root_model(
    root_model: RootModel,
    root: StatesEnv,
    walkers: StepWalkers,
    space: spaces.Space[Any] | None,
    walkers_vote: bool,
) -> Decision:
    """Return the move of ``root_model``. Unless ``walkers_vote``, all the weight is on it."""
    move = root_model.predict(root, walkers)
    source = f"{type(root_model).__name__}.predict"
    if not isinstance(move, StatesModel) or move.n != 1:
        raise InvalidValueError(f"{source} returned {move!r}: return a StatesModel of 1 walker.")
    dt = int(whole_dts(move.dt, source)[0])
    action, weights = _in_space(move.actions[0], space, source), None
    if isinstance(space, spaces.Discrete):
        voters = walkers.states.init_actions[living_or_all(walkers)] if walkers_vote else [action]
        votes = np.bincount(np.ravel(voters).astype(np.int64) - space.start, minlength=space.n)
        weights = votes / votes.sum()
    return Decision(action, dt, weights, float(walkers.returns()[walkers.get_best_index()]))


def _in_space(action: Any, space: spaces.Space[Any] | None, source: str) -> Any:
    if space is None or space.shape is None:
        return action
    if np.size(action) == np.prod(space.shape):
        if not isinstance(space, spaces.Discrete):
            return np.array(action, dtype=space.dtype).reshape(space.shape)
        number = np.asarray(action).item()
        if space.start <= number < space.start + space.n and number == int(number):
            return int(number)
    raise InvalidValueError(f"{source} returned the action {action}: return one of {space}.")
