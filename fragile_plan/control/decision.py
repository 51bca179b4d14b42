"""What a ``StepSwarm`` decides."""

import functools
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from gymnasium import spaces

from fragile_plan.envs.base import Environment


class Move(NamedTuple):
    """The part of a ``Decision`` that it unpacks into."""

    action: Any
    dt: int
    weights: Any
    value: Any


class Decision(Move):
    """One move, and what the look-ahead thought of it. It unpacks into the first four of these.

    From ``plan_batch``, each but ``dt`` and ``planner`` has a first axis of roots.

    Attributes:
        action: What to pass to ``env.step``.
        dt: How many times to pass it.
        weights: (n_actions,) a policy over discrete actions, or None for other spaces. From a
            planner of plans, it is a softmax of the ``action_values``. From the tree, it is the
            share of the surviving walkers behind each, or where luck decides, all on the action.
        value: The best return seen ahead, or where luck decides the best mean.
        actions: (n_steps, ...) the best plan ahead, one row for each simulator step. It begins
            with ``action``. If later moves depend on masks or luck, it may be that move alone.
        planner: The name of the planner whose move it is, such as "tree" or "plans".
        feasible: False if no plan that was found stays alive: the flag for an emergency stop.
        action_values: (n_actions,) the best return that begins with each discrete action, or
            where luck decides its mean. NaN for one that was not tried, or that dies sooner.
    """

    actions: Any = None
    planner: str | None = None
    feasible: Any = True
    action_values: Any = None
    predict: Callable[[], Any] | None = None  # Simulates the ``states``.

    @classmethod
    def of(cls, move: Move, **further: Any) -> "Decision":
        decision = cls(*move)
        vars(decision).update(further)
        return decision

    @functools.cached_property
    def states(self) -> Any:
        """The predicted state after each of ``actions``, or None where states are not arrays.

        They are simulated when first read, in one imagined future, and count as no samples. A
        MuJoCo robot's are ``qpos``, ``qvel`` and ``act`` side by side.
        """
        return None if self.predict is None else self.predict()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"states": self.states, "predict": None}

    def with_actions(self, actions: Any) -> "Decision":
        """Return the same decision, with its plan and so its action in another form."""
        move = Move(actions[0], self.dt, self.weights, self.value)
        return self.of(move, **vars(self) | {"actions": actions})

    def for_user_of(self, env: Environment) -> "Decision":
        """Return the decision with rows of ``Dict`` or ``Tuple`` actions as dicts or tuples."""
        if isinstance(env.action_space, spaces.Dict | spaces.Tuple):
            return self.with_actions(env.native_actions(self.actions))
        return self


_ARRAYS = ("action", "weights", "value", "actions", "feasible", "action_values", "states")


@functools.cache
def register_with_jax() -> None:
    """Let a ``Decision`` pass whole through ``jit``, ``vmap`` and ``scan``."""

    def flatten(decision: Decision) -> tuple[list[Any], tuple[int, str | None]]:
        return [getattr(decision, name) for name in _ARRAYS], (decision.dt, decision.planner)

    def unflatten(fixed: tuple[int, str | None], arrays: list[Any]) -> Decision:
        dt, planner = fixed
        named = dict(zip(_ARRAYS, arrays, strict=True))
        move = Move(named.pop("action"), dt, named.pop("weights"), named.pop("value"))
        return Decision.of(move, planner=planner, **named)

    sys.modules["jax"].tree_util.register_pytree_node(Decision, flatten, unflatten)
