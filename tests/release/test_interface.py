"""A program or a command written against the release still runs."""

import inspect
import json
import pkgutil
from pathlib import Path

import pytest

import fragile_plan as fp
from tests.release.interface import arguments, flags

RELEASED = json.loads((Path(__file__).parents[1] / "data" / "v1" / "interface.json").read_text())
OWNERS = sorted({path.partition(":")[2].partition(".")[0] for path in RELEASED["names"]})
# Members that had no underscore, but that only the package called and no page named.
INTERNAL = ("check_size",)
# With a ``jac``, a third argument is still read as the gradients. The mapper's tests show that.
STILL_TAKEN = {
    f"{module}:FunctionMapper.tell: gradients has moved"
    for module in ("fragile_plan", "fragile_plan.optimize")
}
_BY_POSITION = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")


def breaks(old, new):
    """Yield each way in which a call that suited the arguments ``old`` fails with ``new``."""
    now = {name: (place, kind, default) for place, (name, kind, default) in enumerate(new)}
    kinds = {kind for _, kind, _ in new}
    for place, (name, kind, default) in enumerate(old):
        if kind.startswith("VAR"):
            if kind not in kinds:
                yield f"*{name} is gone"
        elif name not in now:
            yield f"{name} is gone"
        elif kind in _BY_POSITION and now[name][:2] != (place, kind):
            yield f"{name} has moved"
        elif default is not None and now[name][2] is None:
            yield f"{name} has lost its default"
        elif name == "show_pbar":  # By default a terminal still gets its bar, and a log file none.
            continue
        elif "..." not in (default, now[name][2]) and default not in (None, now[name][2]):
            yield f"{name} defaults to {now[name][2]}, not {default}"
    known = {name for name, _, _ in old}
    for name, kind, default in new:
        if name not in known and default is None and not kind.startswith("VAR"):
            yield f"{name} is new and required"


def test_breaks_are_seen():
    def old(a, b=1, *, c=2, d=3): ...
    def wider(a, b=1, e=0, *, d=3, c=2, f=4): ...
    def broken(b, a, *, c=5, e): ...

    assert not list(breaks(arguments(old), arguments(wider)))
    assert len(list(breaks(arguments(old), arguments(broken)))) == 5


@pytest.mark.parametrize("owner", OWNERS)
def test_released_names_and_arguments(owner):
    faults = []
    for path, old in RELEASED["names"].items():
        if path.partition(":")[2].partition(".")[0] != owner or path.endswith(INTERNAL):
            continue
        try:
            value = pkgutil.resolve_name(path)
        except AttributeError:
            faults.append(f"{path} is gone")
            continue
        if old is not None and inspect.isroutine(value):
            faults += [f"{path}: {fault}" for fault in breaks(old, arguments(value))]
    assert set(faults) <= STILL_TAKEN


@pytest.mark.parametrize("command", RELEASED["commands"])
def test_released_flags(command):
    old, new = RELEASED["commands"][command], flags()[command]
    assert {flag: new.get(flag) for flag in old} == old
    assert not [flag for flag in new.keys() - old.keys() if new[flag]["required"]]


def test_released_attributes():
    swarm = fp.Swarm("CartPole-v1", n_walkers=4, dt=2, clone_interval=3, max_epochs=2, seed=0)
    assert (swarm.dt.max_dt, swarm.clone_interval, swarm.rolled_over) == (2, 3, False)
    swarm.n_walkers = 6
    swarm.run()
    assert swarm.walkers.n_walkers == 6
    planner = fp.StepSwarm("CartPole-v1", samples_per_step=12, seed=0)
    swarm.n_samples = planner.n_samples = 7
    assert swarm.result().n_samples == planner.result().n_samples == 7
