"""Memory that an environment uses again, between calls or between threads."""

import sys
from concurrent.futures import ThreadPoolExecutor

import gymnasium
import numpy as np
import pytest

import fragile_plan as fp
from tests.envs import worlds


class Buffered(fp.Environment):
    """Ten steps along a line, each paid its place. It returns views of the same arrays."""

    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self):
        self.memory, self.ended = np.zeros((4096, 2)), np.zeros(4096, bool)

    def reset(self, batch_size=1, *, seed=None):
        self.memory[:] = 0
        return fp.StatesEnv(states=self.memory[:batch_size], observs=self.memory[:batch_size])

    def step(self, model_states, env_states):
        states, ended = self.memory[: env_states.n], self.ended[: env_states.n]
        states[:] = env_states.states + np.c_[model_states.actions, np.ones(env_states.n)]
        ended[:] = states[:, 1] >= 10
        return fp.StatesEnv(states=states, observs=states, rewards=states[:, 0], terminals=ended)


def test_views_of_a_reused_buffer_are_copied():
    result = fp.StepSwarm(Buffered(), dt=1, seed=0, show_pbar=False).run()
    assert result.reward == result.replay() == 55
    assert result.observation.tolist() == [10, 10]


@pytest.mark.parametrize("build", [worlds.Walk, Buffered, lambda: "Pendulum-v1"])
def test_threads_that_share_an_environment_get_what_they_would_alone(build):
    env = fp.make_env(build)

    def run(seed):
        return fp.Swarm(env, n_walkers=16, max_epochs=20, seed=seed, show_pbar=False).run()

    alone, interval = list(map(run, range(4))), sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as threads:
            assert list(threads.map(run, range(4))) == alone
    finally:
        sys.setswitchinterval(interval)
