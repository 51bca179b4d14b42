"""``capture_state`` takes a live environment's state, and never its physics."""

import dataclasses

import gymnasium
import numpy as np
import pytest
from gymnasium import wrappers

from fragile_plan.envs.make import make_env
from fragile_plan.envs.parallel import ParallelEnv
from fragile_plan.errors import InvalidValueError
from tests.envs import worlds
from tests.envs.worlds import hold, random_actions


def changed(env, **attributes):
    vars(env.unwrapped).update(attributes)
    return env


def played(live, env, n_steps=5):
    live.reset(seed=4)
    for action in random_actions(env, n_steps):
        live.step(action)
    return live


@pytest.mark.parametrize("general", [False, True])
@pytest.mark.parametrize(
    ("task", "physics"),
    [
        ("CartPole-v1", {"force_mag": 7.0, "gravity": 12.0}),
        ("Pendulum-v1", {"m": 1.3}),
        ("Acrobot-v1", {"LINK_MASS_2": 1.5, "AVAIL_TORQUE": [-2.0, 0.0, 2.0]}),
        ("MountainCar-v0", {"force": 0.0009}),
    ],
)
def test_classic_tasks_keep_their_own_physics(task, physics, general):
    env = make_env(task, general=general)
    live = played(changed(gymnasium.make(task), **physics), env)
    with pytest.raises(InvalidValueError, match="approximate=True"):
        env.capture(live)
    stock = played(gymnasium.make(task), env)
    stock.unwrapped.state = np.array(live.unwrapped.state)
    action = random_actions(env, 1, seed=4)[0]
    predicted = hold(env, env.capture_state(live), action).observs[0]
    np.testing.assert_array_equal(predicted, stock.step(action)[0])
    assert (predicted != live.step(action)[0]).any()


@pytest.mark.parametrize("general", [False, True])
def test_further_wrappers_are_physics_and_the_time_left_is_state(general):
    env = make_env("Pendulum-v1", general=general)
    weak = gymnasium.make("Pendulum-v1", max_episode_steps=12)
    live = played(wrappers.TransformAction(weak, lambda a: a / 2, None), env)
    assert hold(env, env.capture_state(live), [0.0], dt=99).n_steps[0] == 7


@dataclasses.dataclass
class Cart:
    mass: float
    place: float = 0.0


class Depot(worlds.Walk):
    """Keeps physics and state side by side, at several depths."""

    def __init__(self, mass=1.0, drag=0.0, gain=1.0):
        super().__init__()
        self.mass, self.air, self.gains, self.visited = mass, {"drag": drag}, np.full(2, gain), []

    def set_mass(self, mass):
        self.mass = mass

    def reset(self, *, seed=None, options=None):
        self.cart = Cart(self.mass)
        self.visited.clear()
        return super().reset(seed=seed)

    def push(self):
        self.cart.place += self.gains[0] / self.cart.mass - self.air["drag"]
        if self.cart.place > 100 and not self.visited:
            self.visited.append(True)
        return self.cart.place + 1000 * len(self.visited)


def test_a_users_physics_stay_behind_at_any_depth():
    env, live = make_env(Depot()), Depot(mass=0.5, drag=1.0, gain=16.0)
    live.reset(seed=0)
    for step in range(1, 6):
        live.step(0)
        assert live.cart.place == 31 * step
        live.cart.place -= 30 * (step == 5)
        predicted = hold(env, env.capture_state(live), 0).observs[0, 0]
        assert predicted == live.position[0] + live.cart.place + 1 + 1000 * (step >= 4)
    assert (live.mass, live.cart.mass, live.air, live.gains[0]) == (0.5, 0.5, {"drag": 1.0}, 16)


def test_mujoco_keeps_its_own_model_with_workers_too():
    pytest.importorskip("mujoco")
    live, stock = gymnasium.make("Hopper-v5", ctrl_cost_weight=1.0), gymnasium.make("Hopper-v5")
    live.unwrapped.model.body_mass[1:] *= 1.3
    live.unwrapped.model.actuator_gear[:] *= 0.8
    live.unwrapped.model.opt.gravity[2] = -5
    with ParallelEnv("Hopper-v5", 2) as env:
        played(live, env), played(stock, env)
        with pytest.raises(InvalidValueError, match="approximate=True"):
            env.capture(live)
        stock.unwrapped.set_state(live.unwrapped.data.qpos, live.unwrapped.data.qvel)
        observation, reward, *_ = stock.step(np.ones(3, np.float32))
        predicted = hold(env, env.capture_state(live), np.ones(3))
    np.testing.assert_allclose(predicted.observs[0], observation, atol=1e-6)
    assert predicted.rewards[0] == pytest.approx(reward)


def test_atari_keeps_its_own_frameskip_and_stickiness():
    pytest.importorskip("ale_py")
    env = make_env("ALE/Breakout-v5")
    live = played(gymnasium.make("ALE/Breakout-v5"), env)
    walker = env.capture_state(live)
    np.testing.assert_array_equal(walker.observs[0], live.unwrapped.ale.getRAM())
    assert not env.uses_chance
    with pytest.raises(InvalidValueError, match="game is 'pong', not 'breakout'"):
        env.capture_state(gymnasium.make("ALE/Pong-v5"))


def test_plangym_keeps_its_own_physics():
    plangym = pytest.importorskip("plangym")
    env, live, stock = (plangym.make("CartPole-v1") for _ in range(3))
    live.gym_env.unwrapped.force_mag = 3.0
    live.gym_env.reset(seed=1), stock.gym_env.reset(seed=1)
    env = make_env(env)
    np.testing.assert_array_equal(
        hold(env, env.capture_state(live), 1).observs[0], stock.step(1)[0]
    )


@pytest.mark.parametrize(
    ("task", "options", "message"),
    [("FrozenLake-v1", {"map_name": "8x8"}, "size is 64, not 16"), ("Taxi-v4", {}, "TaxiEnv, not")],
)
def test_a_state_that_does_not_fit_is_refused(task, options, message):
    env, live = make_env("FrozenLake-v1"), gymnasium.make(task, **options)
    with pytest.raises(InvalidValueError, match=message):
        env.capture_state(live)
    with pytest.raises(InvalidValueError, match=r"live environment itself\.$"):
        env.capture(live)
