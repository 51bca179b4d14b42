"""``Environment.draw``, from which the live view takes its frame."""

import gymnasium
import numpy as np
import pytest

from fragile_plan import make_env
from fragile_plan.errors import MissingExtraError


def walk(env, actions):
    walkers = [env.reset(seed=3)]
    for action in actions:
        walkers.append(env.act(walkers[-1], action, 1)[0])
    return [walker.states[0] for walker in walkers]


@pytest.mark.filterwarnings("ignore:.*cannot be copied")
@pytest.mark.parametrize(
    ("task", "needs", "action", "options"),
    [
        ("CartPole-v1", "pygame", 1, {}),
        ("MountainCarContinuous-v0", "pygame", [1.0], {}),
        ("FrozenLake-v1", "pygame", 2, {"is_slippery": False}),
        ("LunarLander-v3", "Box2D", 0, {}),
        ("Hopper-v5", "mujoco", [1.0, 1.0, 1.0], {"width": 64, "height": 48}),
    ],
)
def test_a_state_is_drawn_as_in_its_episode_in_any_order(task, needs, action, options):
    pytest.importorskip(needs)
    actions = np.array([action] * 3)
    with make_env(task, **options) as env:
        states = walk(env, actions)
        try:
            env.draw(states[0])  # A video made between two drawings must not disturb them.
            expected = list(env.frames(3, actions, np.ones(3, int)))
        except MissingExtraError as error:
            pytest.skip(str(error))
        for index in (3, 1):
            # A MuJoCo episode shows the shapes of a moment before the end of each step.
            errors = [np.abs(env.draw(states[index]) - f.astype(int)).sum() for f in expected[1::2]]
            assert np.argmin(errors) == index // 2
            assert needs == "mujoco" or min(errors) == 0
        assert env.n_replayed == 0


@pytest.mark.parametrize("general", [False, True])
def test_an_atari_screen_belongs_to_the_state_drawn(general):
    pytest.importorskip("ale_py")
    with make_env("ALE/Breakout-v5", general=general) as env:
        start = env.reset(seed=3)
        left, right = (env.act(start, action, 20)[0] for action in (3, 2))
        before = env.act(right, 2, 3)[0].observs
        *_, expected = env.frames(3, np.array([3, 0]), np.array([20, 1]))
        right, _ = env.act(start, 2, 20)
        np.testing.assert_array_equal(env.draw(left.states[0]), expected)
        np.testing.assert_array_equal(env.act(right, 2, 3)[0].observs, before)


def test_what_has_no_picture_gives_none():
    class Still(gymnasium.Env):
        action_space = observation_space = gymnasium.spaces.Discrete(2)

        def reset(self, *, seed=None, options=None):
            return 0, {}

        def step(self, action):
            return 0, 0.0, False, False, {}

    env = make_env(Still())
    assert env.draw(env.reset(seed=0).states[0]) is None
