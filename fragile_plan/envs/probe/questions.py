"""The probe: a few steps on a user's simulator, before any plan is made on it.

====================================  ==========================================================
Does it repeat, in any batch?         If not, it is refused.
Does it leave the live one alone?     If not, it is refused, or what it changes is put back.
Does it add up over ``dt``?           If not, it is stepped singly.
Does it hide its luck?                If not, it is refused as soon as a future is to be imagined.
====================================  ==========================================================

A Gymnasium environment has shown that it repeats when its adapter was built, and the adapter holds
its actions. A compiled environment leaves ``dt`` and its luck to this package.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from fragile_plan.envs.adapters.adapter import Adapter
from fragile_plan.envs.adapters.general import GymnasiumAdapter
from fragile_plan.envs.adapters.graph import Path
from fragile_plan.envs.base import Environment, exclusive
from fragile_plan.envs.compiled import CompiledEnvironment
from fragile_plan.envs.dynamics import Dynamics
from fragile_plan.envs.function import Function
from fragile_plan.envs.probe import luck, sharing
from fragile_plan.envs.probe.variables import (
    Variable,
    changed,
    global_generators,
    read_all,
    variables_around,
    write_all,
)
from fragile_plan.envs.probe.walks import Deadline, Stride, Walks, first_difference
from fragile_plan.errors import InexactEnvironmentError

HOW_TO_FIX = (
    "Its step must be a pure function of its arguments: keep all that changes, random state "
    "included, in states, and return new states rather than changing those given."
)
_SEED = 1_234_567  # A number that no variable holds by coincidence.
_WALKERS = 4
_STEPS = 6
# The seconds after which a slow simulator's first walk is cut short, and the whole probe makes do
# with the steps that it has had. Steps are taken several times over, so it ends within a second.
_SECONDS_TO_WANDER = 0.04
_SECONDS = 0.3
# A network's last digits depend on its batch, and a sum's on its order.
_ROUNDING_OF_BATCHES = 1e-4
_ROUNDING_OF_SUMS = 1e-6


class Watch:
    """The variables around an environment, with the values that they had at first."""

    def __init__(self, variables: list[Variable]) -> None:
        self.variables = variables
        self._first_values = read_all(variables)
        self._changed: set[int] = set()

    def look(self) -> list[Variable]:
        """Return the variables that have been seen to differ, now or at an earlier look."""
        self._changed.update(changed(self.variables, self._first_values))
        return [self.variables[index] for index in sorted(self._changed)]

    def put_back(self, variables: list[Variable] | None = None) -> None:
        """Give some of the variables their first values again, or all of them."""
        first = dict(zip(map(id, self.variables), self._first_values, strict=True))
        variables = self.variables if variables is None else variables
        write_all(variables, [first[id(variable)] for variable in variables])


@exclusive
def probe(env: Environment) -> None:
    """Question an ``Environment`` of the user's, once, and leave its variables as they were."""
    if env.is_probed or not _runs_users_code(env):
        return
    watch = Watch(variables_around(env) + global_generators())
    try:
        findings = _question(env, watch)
    finally:
        watch.put_back()
    vars(env).update(findings, is_probed=True)


def _runs_users_code(env: Environment) -> bool:
    # Adapters and models are tried in their own ways, which need no first state.
    if isinstance(env, Function | Adapter | Dynamics):
        return False
    return isinstance(env, CompiledEnvironment) or _has_own_step(env)


def _has_own_step(env: Environment) -> bool:
    return not type(env).step.__module__.startswith("fragile_plan.")


def _question(env: Environment, watch: Watch) -> dict[str, Any]:
    """Return the attributes of ``env`` that its answers call for."""
    walks = Walks(env)
    deadline = Deadline(_SECONDS)
    # Single steps are right for any environment, so they stay unless it is seen to add up.
    findings: dict[str, Any] = {"steps_singly": True} if _has_own_step(env) else {}
    if env.action_space is None:  # Nothing says which actions it takes.
        return findings
    with _unless_it_fails(findings):
        strides = _wander(walks, watch)
        _require_repeats(walks, strides)
        _require_no_state_aside(walks, strides, watch.look())
        _require_walkers_apart(walks, strides)
    if not _has_own_step(env) or "probe_error" in findings:
        return findings
    with _unless_it_fails(findings):
        findings["steps_singly"] = env.steps_singly or not _adds_up(walks, strides, deadline)
    if not env.foresight:
        with _unless_it_fails(findings):
            findings["foreseeable"] = _own_foreseeable_luck(walks, watch.look(), deadline)
    return findings


@contextlib.contextmanager
def _unless_it_fails(findings: dict[str, Any]) -> Iterator[None]:
    """Record an error in the user's code, which may need more than random actions or any seed.

    If the error is real, the run will raise it.
    """
    try:
        yield
    except InexactEnvironmentError:
        raise
    except Exception as error:  # noqa: BLE001 (check_env reports it)
        findings["probe_error"] = repr(error)


def _wander(walks: Walks, watch: Watch) -> list[Stride]:
    start = walks.start(_WALKERS, _SEED)
    watch.look()
    strides = walks.wander(start, _STEPS, Deadline(_SECONDS_TO_WANDER))
    watch.look()
    return strides


def _tolerance(env: Environment) -> float:
    return max(env.rounding, _ROUNDING_OF_BATCHES)


def _require_repeats(walks: Walks, strides: list[Stride]) -> None:
    """Take the steps again from last to first, with the walkers reversed too, and reset again."""
    env = walks.env
    backwards = np.arange(_WALKERS)[::-1]
    for number, (moves, before, after) in reversed(list(enumerate(strides, start=1))):
        again = walks.step(moves.take(backwards), before.take(backwards)).take(backwards)
        if fault := first_difference(again, after, _tolerance(env)):
            raise _inexact(env, f"repeating step {number} gave {fault}")
    start = strides[0].before
    if fault := first_difference(walks.start(_WALKERS, _SEED), start, _tolerance(env)):
        raise InexactEnvironmentError(
            f"{env.name} is not exact: a second reset(seed={_SEED}) gave {fault}, so no plan "
            "would replay. Draw its start from that seed alone."
        )


def _require_no_state_aside(walks: Walks, strides: list[Stride], changing: list[Variable]) -> None:
    """Refuse state that is kept outside ``states``, even if it has had no effect yet."""
    if not changing:
        return
    env = walks.env
    roles = sharing.roles_of(changing, walks, strides, _SEED)
    for variable in roles.state:
        # An object may keep statistics of its own, so there a number must be seen to matter.
        if variable.is_outside or sharing.would_matter(variable, walks, strides, _tolerance(env)):
            raise _shared_by_walkers(env, variable)
    for variable in roles.totals:
        if variable.is_outside and sharing.would_matter(variable, walks, strides, _tolerance(env)):
            raise _shared_by_walkers(env, variable)


def _shared_by_walkers(env: Environment, variable: Variable) -> InexactEnvironmentError:
    return _inexact(env, f"its steps change {variable.name}, which all walkers share")


def _require_walkers_apart(walks: Walks, strides: list[Stride]) -> None:
    """Step half of the walkers by themselves. A plan is found in a batch, and played alone."""
    env = walks.env
    half = np.arange(_WALKERS // 2)
    for moves, before, after in strides:
        apart = walks.step(moves.take(half), before.take(half))
        if fault := first_difference(apart, after.take(half), _tolerance(env)):
            raise InexactEnvironmentError(
                f"{env.name} is not exact: in a smaller batch, a walker got {fault}. Its step must "
                "not depend on the other walkers: call eval() on a network with BatchNorm. If that "
                "is only rounding, set its attribute rounding to the share that may differ."
            )


def _inexact(env: Environment, fault: str) -> InexactEnvironmentError:
    return InexactEnvironmentError(f"{env.name} is not exact: {fault}. {HOW_TO_FIX}")


def _adds_up(walks: Walks, strides: list[Stride], deadline: Deadline) -> bool:
    """Return whether a step of 2 or 3 is seen to equal that many steps of 1, and never not to."""
    env = walks.env
    tolerance = max(env.rounding, _ROUNDING_OF_SUMS)
    is_shown = False
    for moves, before, after_one in strides:
        held = moves.copy()
        held.update(dt=np.resize([2, 3], _WALKERS))
        singly = env.step_singly(held, before)
        is_shown |= first_difference(singly, after_one, tolerance) is not None
        if "action_masks" in before:  # The action may not be legal for as long.
            held.update(dt=singly["n_steps"])
        if first_difference(walks.step(held, before), singly, tolerance):
            return False
        if is_shown and deadline.has_passed:
            break
    return is_shown


def _own_foreseeable_luck(walks: Walks, changing: list[Variable], deadline: Deadline) -> str | None:
    env = walks.env
    fix = "Set foresight = True on it if a planner may know that."
    if variable := luck.seed_kept_aside(walks, changing, _SEED):
        place = variable.name
        fix = f"Keep it in states, and replace it in reseed(env_states, seeds). {fix}"
    elif path := luck.foreseeable_luck(walks, deadline):
        place = _spelt(path)
        fix = f"Replace it in a method reseed(env_states, seeds). {fix}"
    else:
        return None
    refusal = f"A planner would foresee the luck of {env.name}, which {place} fixes. {fix}"
    if type(env).reseed is not Environment.reseed:  # It means to hide its luck, and does not.
        raise InexactEnvironmentError(refusal)
    return refusal


def _spelt(path: Path) -> str:
    field, *keys = path
    return field + "[i]" + "".join(f"[{key!r}]" for key in keys)


@contextlib.contextmanager
def watching(live_env: Any) -> Iterator[Watch]:
    """Watch the variables around a Gymnasium environment. If it is refused, put them back."""
    watch = Watch(variables_around(live_env))
    try:
        yield watch
    except InexactEnvironmentError as error:
        if names := [variable.name for variable in watch.look() if variable.name not in str(error)]:
            error.add_note(f"Its copies change {', '.join(names)}, which they all share.")
        watch.put_back()
        raise


def probe_adapter(env: GymnasiumAdapter, watch: Watch) -> None:
    """Question the adapter of a Gymnasium environment, which ``watch`` has watched being built."""
    if not watch.variables:  # All of its code is Gymnasium's.
        return
    walks = Walks(env)
    findings: dict[str, Any] = {}
    with _unless_it_fails(findings), env.unnoticed():
        if watch.look():
            _leave_live_alone(env, walks, watch)
        # A history is nothing but a seed and actions, and an emulator's luck is known.
        may_hold_seed = env.method not in ("replay", "emulator") and not env.foresight
        if may_hold_seed and (path := luck.foreseeable_luck(walks, Deadline(_SECONDS))):
            env.note_foreseeable(env.name_of_part(path))
    vars(env).update(findings)
    changing = set(map(id, watch.look()))
    quiet = [each for each in watch.variables if each.is_outside and id(each) not in changing]
    guard = sharing.Guard(env.name, quiet)
    if guard.variables:
        env.guard = guard


def _leave_live_alone(env: GymnasiumAdapter, walks: Walks, watch: Watch) -> None:
    """Refuse state that the copies share with the live environment, and protect what is scratch."""
    its_own = [variable for variable in watch.look() if not variable.is_outside]
    if its_own and env.blueprint.is_cheap:
        # No copy reaches those, so the factory gives them to all that it builds.
        watch.put_back(its_own)
        env.blueprint.distrust_factory()
    strides = _wander(walks, watch)
    roles = sharing.roles_of(watch.look(), walks, strides, _SEED)
    shared = roles.state + roles.set_by_seed
    if env.method == "replay":  # Replaying sets anything again, so nothing is known to be scratch.
        shared += roles.scratch
    shared += [each for each in roles.totals if sharing.would_matter(each, walks, strides, 0.0)]
    if shared:
        raise sharing.shared_state(env.name, shared[0])
    watch.put_back(roles.scratch)
    env.blueprint.scratch = roles.scratch
