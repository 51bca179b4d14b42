"""Bad options are refused at construction, with the value and the fix."""

import inspect
import re
import tracemalloc

import numpy as np
import pytest

import fragile_plan as fp
from fragile_plan.runs.settings import StepSettings
from tests.tiny_worlds import Line

PLANNERS = [fp.Swarm, fp.StepSwarm]
COUNTS = ["n_walkers", "dt", "max_epochs", "max_steps", "max_samples", "patience", "workers"]
NOT_COUNTS = [0, -1, np.nan, np.inf, 2.5, True, "3"]
BAD_VALUES = dict.fromkeys(COUNTS, NOT_COUNTS) | {
    "max_seconds": [0, -1, np.nan],
    "reward_scale": [-1, np.nan, np.inf, None],
    "distance_scale": [-1, np.nan],
    "reward_limit": [np.nan, "high"],
    "seed": [-1, 1.5, np.nan],
    "minimize": [1, "no", None],
    "backtrack": [0],
    "preset": ["clasic", None],
    "critic": [3],
    "distance_function": ["l2"],
    "ignore_clone": [["states"]],
}


def assert_refused(planner, name, value):
    with pytest.raises(ValueError, match=re.escape(f"{name}={value!r}") + r".{10}"):
        planner(Line(), **{name: value})


@pytest.mark.parametrize("planner", PLANNERS)
@pytest.mark.parametrize("name", BAD_VALUES)
def test_a_bad_value_is_named(planner, name):
    for value in BAD_VALUES[name]:
        assert_refused(planner, name, value)


@pytest.mark.parametrize("name", ["samples_per_step", "step_epochs"])
def test_a_bad_budget_is_named(name):
    for value in NOT_COUNTS:
        assert_refused(fp.StepSwarm, name, value)


@pytest.mark.parametrize("planner", PLANNERS)
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_walker": 8}, "no option 'n_walker'. Did you mean 'n_walkers'"),
        ({"ignore_clone": {"envs": ["states"]}}, "Did you mean 'env'"),
        ({"ignore_clone": {"env": ["state"]}}, "'state', which does not exist"),
        ({"callbacks": [3]}, "callbacks holds 3"),
        ({"model": "uniform"}, "model='uniform'"),
    ],
)
def test_a_mistake_comes_with_its_fix(planner, options, message):
    with pytest.raises(ValueError, match=message):
        planner(Line(), **options)


def test_options_of_the_other_class_are_refused():
    with pytest.raises(ValueError, match="Swarm has no option 'samples_per_step'"):
        fp.Swarm(Line(), samples_per_step=10)
    with pytest.raises(ValueError, match="resume has no option 'n_walkers'"):
        fp.Swarm(Line()).resume(n_walkers=10)
    assert_refused(fp.StepSwarm, "root_model", "majority")


def test_whole_floats_and_numpy_numbers_are_accepted():
    swarm = fp.Swarm(Line(), n_walkers=np.int32(4), max_samples=1e2, seed=np.uint64(2**63))
    assert (swarm.settings.max_samples, type(swarm.settings.max_samples)) == (100, int)
    assert swarm.settings.seed == 2**63


@pytest.mark.parametrize("planner", PLANNERS)
def test_a_swarm_too_large_for_memory_is_refused_before_it_allocates(planner):
    planner(Line(), n_walkers=2)
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=r"n_walkers=10000000000000 needs about .* at most"):
            planner(Line(), n_walkers=10**13)
        assert tracemalloc.get_traced_memory()[1] < 1e7
    finally:
        tracemalloc.stop()


def test_the_classic_preset_turns_every_mechanism_off_unless_it_is_asked_for():
    default, classic = StepSettings(), StepSettings(preset="classic")
    differing = {n for n in default.names() if getattr(default, n) != getattr(classic, n)}
    mechanisms = differing - {"preset", "seed"}
    assert {"backtrack", "keep_swarm", "share_moves", "average_chance"} <= mechanisms
    for name in mechanisms:
        assert (getattr(default, name), getattr(classic, name)) == (True, False)
        assert getattr(StepSettings(preset="classic", **{name: True}), name)


def test_every_option_is_documented():
    words = re.findall(r"\w+", inspect.getdoc(fp.Swarm) + inspect.getdoc(fp.StepSwarm))
    assert [name for name in StepSettings.names() if name not in words] == []
