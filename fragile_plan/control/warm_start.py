"""What a planner of plans keeps from one search to the next, while the root moves on."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fragile_plan.control.sampling import Sampling
from fragile_plan.envs.array_kinds import to_numpy
from fragile_plan.planners.conclusion import Conclusion, Kept, shifted
from fragile_plan.planners.lookahead import Lookahead, Outset, SearchSize
from fragile_plan.planners.sizing import first_actions_of


class WarmStart:
    """The kept plan and the planner's memory. They are shifted only when a search asks for them."""

    def __init__(self, sampling: Sampling) -> None:
        self._sampling = sampling
        self._planner = sampling.planner
        self._first_actions = first_actions_of(sampling.planner, sampling.form)
        self._kept: Kept | None = None
        self._one_move_later: Kept | None = None  # If the search that made it has shifted it too.
        self._kept_in: Any = None  # What ``arrays_of`` gave. None is NumPy, as a file has it.
        self._steps_behind = 0  # From the root of what is kept to the present one.

    @property
    def has_plan(self) -> bool:
        return self._kept is not None

    def forget(self) -> None:
        self._kept = None

    def move_on(self, steps: int) -> None:
        """Take note that the root has moved by so many steps."""
        self._steps_behind += steps

    def keep(self, root: Any, conclusion: Conclusion) -> None:
        self._kept = conclusion.kept
        self._one_move_later = conclusion.later
        self._kept_in = self._sampling.arrays_of(root)

    def adopt(self, root: Any, size: SearchSize, actions: np.ndarray) -> None:
        """Go on from ``actions``, (steps, ...), with all else that the planner has learnt."""
        self._take_over_from_a_file(root, size)
        lookahead = self._blank_lookahead(root, size)
        plan = lookahead.plan_of(actions[:: size.dt])
        memory = self._planner.first_memory(lookahead, plan)
        if self._kept is not None and self._suits(root):
            memory |= _without_plans(self._kept.memory)
        self._kept = Kept(memory, plan)
        self._one_move_later = None
        self._kept_in = self._sampling.arrays_of(root)
        self._steps_behind = 0

    def take(self, root: Any, size: SearchSize) -> Kept:
        """Return what a search starts from: at ``root``, and in the arrays that suit it."""
        self._take_over_from_a_file(root, size)
        kept = self._kept
        if kept is None:
            self._steps_behind = 0
            return self._first(root, size)
        n_moves, self._steps_behind = divmod(self._steps_behind, size.dt)
        if self._suits(root):
            if n_moves and self._one_move_later is not None:
                kept = self._one_move_later
                n_moves -= 1
            if not n_moves:
                return kept
        # In NumPy, since JAX would compile each of these small operations.
        lookahead = self._blank_lookahead(root, size)
        kept = _converted(kept, to_numpy)
        on_host = lookahead.in_numpy()
        for _ in range(min(n_moves, size.horizon)):
            kept = shifted(self._planner, on_host, kept)
        return _converted(kept, lookahead.from_numpy)

    def _take_over_from_a_file(self, root: Any, size: SearchSize) -> None:
        """A search in NumPy takes what was loaded as it is, so that the run goes on exactly."""
        if self._kept is None or self._kept_in is not None or self._suits(root):
            return
        lookahead = self._blank_lookahead(root, size)
        if lookahead.xp is np:
            self._kept_in = self._sampling.arrays_of(root)
            self._one_move_later = shifted(self._planner, lookahead, self._kept)

    def _blank_lookahead(self, root: Any, size: SearchSize) -> Lookahead:
        """Return a look-ahead with which to make and shift plans, and not to simulate them."""
        return self._sampling.lookahead(root, size, Outset(), seed=0)

    def _suits(self, root: Any) -> bool:
        """Whether what is kept is in the kind of array that a search from ``root`` uses."""
        return bool(self._kept_in == self._sampling.arrays_of(root))

    def _first(self, root: Any, size: SearchSize) -> Kept:
        lookahead = self._blank_lookahead(root, size)
        plan = self._first_plan(root, lookahead)
        return Kept(self._planner.first_memory(lookahead, plan), plan)

    def _first_plan(self, root: Any, lookahead: Lookahead) -> Any:
        """Return the planner's own first plan, or else the command in force, held."""
        if self._first_actions is not None:
            return lookahead.plan_of(self._first_actions)
        resting = self._sampling.roots.resting_action(root)
        if resting is not None:
            return lookahead.plan_of(resting[None])
        return lookahead.resting_plan()

    def state_dict(self) -> dict[str, Any]:
        if self._kept is None:
            return {"memory": None}
        memory, plan = _converted(self._kept, to_numpy)
        return {"memory": memory, "plan": plan, "steps_behind": self._steps_behind}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state["memory"] is not None:
            self._kept = Kept(dict(state["memory"]), state["plan"])
            self._one_move_later = None
            self._kept_in = None
            self._steps_behind = state["steps_behind"]


def _without_plans(memory: dict[str, Any]) -> dict[str, Any]:
    return {name: array for name, array in memory.items() if name not in ("plan", "plans")}


def _converted(kept: Kept, convert: Callable[[Any], Any]) -> Kept:
    return Kept({name: convert(array) for name, array in kept.memory.items()}, convert(kept.plan))
