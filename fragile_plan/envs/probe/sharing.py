"""Does planning leave the live environment alone?

It does not if steps change a variable that no state holds, such as one on a class. What kind of
variable that is shows when steps are taken again from the same states:

- *Scratch*, such as a buffer or a simulator that ``set_state`` covers, gets the same values again.
- A *tally*, such as a count of calls, a log or a cache, only grows, and no reset takes it back.
  If it is a number, steps must also be seen not to depend on it.
- Anything else is *state*, which all walkers and the live environment would share.
"""

import numbers
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fragile_plan.envs.adapters.values import is_plain, same
from fragile_plan.envs.probe.variables import (
    GeneratorState,
    TensorContents,
    Variable,
    changed,
    has_grown,
    read_all,
    write_all,
)
from fragile_plan.envs.probe.walks import Stride, Walks, first_difference
from fragile_plan.errors import InexactEnvironmentError
from fragile_plan.states import StatesEnv

# A number is taken to where so many steps would take it, to see whether it would come to matter.
_STEPS_AHEAD = 10**6
# The most items in a variable that is read around every batch of a run.
_MOST_ITEMS_GUARDED = 16


class Roles(NamedTuple):
    scratch: list[Variable]
    state: list[Variable]
    # Those that no step changes, but that a reset sets according to its seed.
    set_by_seed: list[Variable]
    # Numbers that steps only raise.
    totals: list[Variable]


def roles_of(variables: list[Variable], walks: Walks, strides: list[Stride], seed: int) -> Roles:
    """Sort ``variables``, which ``strides`` from ``seed`` have changed."""

    def after_reset(seed: int) -> list[Any]:
        walks.start(1, seed)
        return read_all(variables)

    def after_step(stride: Stride) -> list[Any]:
        walks.step(stride.moves, stride.before)
        return read_all(variables)

    other_start = after_reset(seed + 1)
    start = after_reset(seed)
    forwards = [after_step(stride) for stride in strides]
    backwards = [after_step(stride) for stride in reversed(strides)]
    other_start_again = after_reset(seed + 1)
    start_again = after_reset(seed)
    timeline = [other_start, start, *forwards, *backwards, other_start_again, start_again]

    roles = Roles([], [], [], [])
    for index, variable in enumerate(variables):
        values = [each[index] for each in timeline]
        stepped = [each[index] for each in forwards]
        repeated = [each[index] for each in reversed(backwards)]
        if all(map(has_grown, values, values[1:])):
            if all(map(_is_number, values)) and stepped[-1] > start[index]:
                roles.totals.append(variable)
        elif not same(stepped, repeated):
            roles.state.append(variable)
        elif not all(value is start[index] or same(value, start[index]) for value in stepped):
            roles.scratch.append(variable)
        elif same(start[index], start_again[index]) and not same(start[index], other_start[index]):
            roles.set_by_seed.append(variable)
    return roles


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def would_matter(variable: Variable, walks: Walks, strides: list[Stride], tolerance: float) -> bool:
    """Return whether a variable that steps move on would change an outcome in the end."""
    before = variable.read()
    if not _is_number(before):
        return isinstance(before, GeneratorState | TensorContents)
    for moves, walkers, _ in strides:
        walks.step(moves, walkers)
    after = variable.read()
    variable.write(after + _STEPS_AHEAD * (after - before))
    try:
        return any(
            first_difference(walks.step(moves, walkers), outcome, tolerance)
            for moves, walkers, outcome in strides
        )
    finally:
        variable.write(after)


def shared_state(owner: str, variable: Variable) -> InexactEnvironmentError:
    return InexactEnvironmentError(
        f"{owner} keeps state in {variable.name}, which its copies would share with each other and "
        "with the live environment. Keep it in an attribute of self, made anew for each "
        "environment, or cover it with get_state() and set_state(state)."
    )


class Guard:
    """Watches, during a run, the small shared variables that no step of the probe changed.

    It stays in this process, so steps that workers take are not watched.
    """

    def __init__(self, owner: str, variables: list[Variable]) -> None:
        self._owner = owner
        self.variables = [each for each in variables if _is_small(each.read())]
        self._tallies: set[Variable] = set()  # Those that grew, and had no effect.

    def __call__(self, step: Callable[[], StatesEnv]) -> StatesEnv:
        """Step a batch. If a variable stirs, step it again: state goes on, or shows in a step."""
        variables = self.variables
        before = read_all(variables)
        walkers = step()
        stirred = list(changed(variables, before))
        fallen = [
            index for index in stirred if not has_grown(before[index], variables[index].read())
        ]
        if not fallen and all(variables[index] in self._tallies for index in stirred):
            self._drop_large(stirred)
            return walkers
        once = read_all(variables)
        again = step()
        twice = read_all(variables)
        shared = [index for index in fallen if not same(once[index], twice[index])]
        if first_difference(again, walkers, tolerance=0.0):
            shared += sorted(stirred, key=lambda index: variables[index] in self._tallies)
        # Only tallies keep what the first of the two steps added to them.
        write_all(variables, before if fallen or shared else once)
        if shared:
            raise shared_state(self._owner, variables[shared[0]])
        self._tallies.update(variables[index] for index in stirred)
        self.variables = [each for index, each in enumerate(variables) if index not in fallen]
        return walkers

    def _drop_large(self, indices: list[int]) -> None:
        """Stop watching a log or a cache once it would be slow to read."""
        for index in reversed(indices):
            if not _is_small(self.variables[index].read()):
                del self.variables[index]


def _is_small(value: Any) -> bool:
    """Whether it is a number, or holds a few plain values or none yet."""
    if isinstance(value, np.ndarray):
        return value.dtype.kind in "biuf" and value.size <= _MOST_ITEMS_GUARDED
    if isinstance(value, dict | list | set | deque):
        items = value.values() if isinstance(value, dict) else value
        return len(value) <= _MOST_ITEMS_GUARDED and all(map(is_plain, items))
    return isinstance(value, numbers.Real)
