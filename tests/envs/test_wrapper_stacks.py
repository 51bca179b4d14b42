"""A plan on any stack of stock wrappers holds on a stack built apart."""

import gymnasium
import pytest
from hypothesis import HealthCheck, assume, event, given, settings
from hypothesis import strategies as st

from benchmarks import wrappers
from benchmarks.wrappers import WRAPPERS, verdict

# Those that need neither pictures nor another array library.
LIGHT = sorted(
    name
    for name, (base, _) in WRAPPERS.items()
    if base in (wrappers.SWING, "Blackjack-v1") and name not in ("ArrayConversion", "NumpyToTorch")
)
TASKS = ["Pendulum-v1", "CartPole-v1", "MountainCarContinuous-v0", "FrozenLake-v1", "Blackjack-v1"]


def works(env):
    env.reset(seed=0)
    env.action_space.seed(0)
    return env.step(env.action_space.sample())[0] in env.observation_space


def stack_of(task, names):
    env = gymnasium.make(task, max_episode_steps=6)
    for name in names:
        env = WRAPPERS[name][1](env)
    return env


def fitting(task, names):
    """Keep each wrapper that Gymnasium itself can run around those before it."""
    kept = []
    for name in names:
        try:
            kept += [name] * works(stack_of(task, [*kept, name]))
        except (AssertionError, AttributeError, LookupError, TypeError, ValueError):
            event("a wrapper did not fit")
    return kept


@pytest.mark.filterwarnings("ignore")
@settings(
    max_examples=40, derandomize=True, deadline=None, database=None,
    suppress_health_check=list(HealthCheck),
)  # fmt: skip
@given(
    st.sampled_from(TASKS),
    st.lists(st.sampled_from(LIGHT), min_size=2, max_size=6),
    st.integers(0, 9),
)
def test_a_plan_holds_on_a_stack_built_apart(task, names, seed):
    names = fitting(task, names)
    assume(names)
    assert verdict(lambda: stack_of(task, names), seed)[1] == "holds"


def test_the_table_lists_every_stock_wrapper(tmp_path, capsys):
    assert set(gymnasium.wrappers.__all__) - set(WRAPPERS) == {"vector"}
    wrappers.main(["--quick", "--out", str(tmp_path)])
    assert "| `TransformReward` | Pendulum-v1 | attributes | holds |" in capsys.readouterr().out
