import math

import cloudpickle
import numpy as np
import pytest
from gymnasium import spaces

from fragile_plan.envs.check import check_env
from fragile_plan.envs.compiled import CompiledEnvironment
from fragile_plan.errors import InvalidValueError
from fragile_plan.kernels.jit import THREADED_FROM
from fragile_plan.states import StatesModel
from tests.envs.faulty import run_script
from tests.envs.worlds import hold


def corridor(state, action):
    state[0] += action
    reward = math.nan if state[0] == 50.0 else state[0]
    return reward, state[0] <= -2.0, state[0] == 3.0


def gust(state, action, noise):
    state[0], state[1] = noise[0], noise[1]
    return action[0], False, False


def make_corridor(start=0.0):
    return CompiledEnvironment(corridor, [start], spaces.Discrete(3, start=-1), max_episode_steps=6)


@pytest.fixture(scope="module")
def windy():
    return CompiledEnvironment(gust, [0, 0], spaces.Box(-1, 1), n_uniform=1, n_normal=1)


def test_walkers_stop_at_death_goal_and_time_limit():
    env = make_corridor()
    start = env.reset(4)
    after = env.step(StatesModel(actions=[-1.0, 1.0, 0.0, 1.0], dt=[9.0, 9, 9, 2]), start)
    assert after.observs[:, 0].tolist() == [-2, 3, 0, 2]
    assert after.rewards.tolist() == [-3, 6, 0, 3]
    assert after.n_steps.tolist() == [2, 3, 6, 2]
    assert after.oobs.tolist() == [True, False, False, False]
    assert after.terminals.tolist() == [False, True, True, False]
    assert not start.states.any()


@pytest.mark.parametrize("actions", [[1, 1, 1], [1.0, 1.0, 1.0], [1], [1, 7, 1]])
def test_advance_is_in_place_and_skips_resting_walkers(actions):
    env = make_corridor()
    walkers, dts = env.reset(3), np.array([2, 0, 5])
    states = walkers.states
    env.advance(StatesModel(3, actions=actions), walkers, dts)
    assert walkers.states is states
    assert states.tolist() == [[2, 2], [0, 0], [3, 3]]
    assert dts.tolist() == [2, 0, 3]


@pytest.mark.parametrize("action", [2, -2, 0.5, math.nan])
def test_an_illegal_action_is_named_and_changes_nothing(action):
    env = make_corridor()
    walkers = env.reset(2)
    with pytest.raises(InvalidValueError, match=f"corridor got the action {action}"):
        env.advance(StatesModel(actions=[1, action]), walkers, np.ones(2, np.int64))
    assert not walkers.states.any()


@pytest.mark.parametrize("dt", [0, -1, 1.5, math.nan, math.inf])
def test_a_bad_dt_is_refused(dt):
    env = make_corridor()
    with pytest.raises(InvalidValueError, match="dt="):
        hold(env, env.reset(), 1, dt)


def test_a_nan_reward_names_the_environment():
    env = make_corridor(49.0)
    with pytest.raises(InvalidValueError, match="corridor returned the reward nan"):
        env.advance(StatesModel(actions=[1]), env.reset(), np.ones(1, np.int64))


def test_a_step_of_the_wrong_form_is_refused():
    with pytest.raises(InvalidValueError, match=r"must take \(state, action\)"):
        CompiledEnvironment(gust, [0, 0], spaces.Box(-1, 1))


def test_noise_has_its_distributions_whatever_the_threads(windy):
    n = THREADED_FROM
    walkers = windy.reseed(windy.reset(n, seed=0), np.arange(n))
    threaded = hold(windy, walkers, [0.5]).observs
    np.testing.assert_array_equal(threaded[:99], hold(windy, walkers[:99], [0.5]).observs)
    np.testing.assert_allclose(threaded.mean(axis=0), [0.5, 0], atol=0.04)
    np.testing.assert_allclose(threaded.std(axis=0), [12**-0.5, 1], rtol=0.04)
    assert abs(np.corrcoef(threaded.T)[0, 1]) < 0.04


def test_the_state_holds_the_random_future(windy):
    start = windy.reset(seed=4)
    first = hold(windy, start, [0.0])
    twice = hold(cloudpickle.loads(cloudpickle.dumps(windy)), start, [0.0], dt=2)
    np.testing.assert_array_equal(hold(windy, first, [0.0]).observs, twice.observs)
    assert (first.observs != twice.observs).all()
    assert (hold(windy, windy.reseed(start, np.array([4])), [0.0]).observs != first.observs).all()
    assert check_env(windy).stochastic


SCRIPT = """
import sys
from gymnasium import spaces
from fragile_plan.envs.compiled import CompiledEnvironment

def step(state, action):
    return PAY, False, False

for PAY in map(float, sys.argv[1:]):
    env = CompiledEnvironment(step, [0.0], spaces.Discrete(2))
    print(env.act(env.reset(), 0, 2)[0].rewards[0], len(env._kernel.serial.stats.cache_hits))
"""


def test_a_new_process_loads_the_kernel_unless_a_constant_changed(tmp_path):
    assert run_script(tmp_path, SCRIPT, "1").split()[0] == "2.0"
    assert run_script(tmp_path, SCRIPT, "1", "2").split()[:3] == ["2.0", "1", "4.0"]


def test_asking_who_timed_out_leaves_the_time_limit_in_force_for_other_threads():
    class Interrupted(CompiledEnvironment):
        def step(self, model_states, env_states):
            meanwhile.append(CompiledEnvironment.step(env, model_states, env_states))
            return super().step(model_states, env_states)

    meanwhile = []
    env = Interrupted(corridor, [0.0], spaces.Discrete(3, start=-1), max_episode_steps=6)
    assert env.timed_out(StatesModel(actions=[0], dt=9), env.reset(1)).tolist() == [True]
    assert meanwhile[0].n_steps.tolist() == [6]
