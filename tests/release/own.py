"""A user's own objects, written against release 73c236e.

The released files hold pickles of these, so their names and attributes must stay as they are.
"""

from typing import NamedTuple

import gymnasium
import numpy as np

import fragile_plan as fp


class Line(fp.Environment):
    """Pays for each step to the right, up to a wall."""

    action_space = gymnasium.spaces.Discrete(3, start=-1)

    def reset(self, batch_size=1, *, seed=None):
        start = np.zeros((batch_size, 1))
        return fp.StatesEnv(states=start, observs=start.copy())

    def step(self, model_states, env_states):
        moves = model_states.actions * model_states.dt
        places = env_states.states + moves[:, None]
        return fp.StatesEnv(
            states=places, observs=places.copy(), rewards=moves, terminals=places[:, 0] >= 40
        )


class Foothold(NamedTuple):
    height: int


class Stairs(gymnasium.Env):
    """Its state is not a plain value, so that a checkpoint of it holds pickles."""

    action_space = gymnasium.spaces.Discrete(2)
    observation_space = gymnasium.spaces.Discrete(31)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.foothold = Foothold(0)
        return 0, {}

    def step(self, action):
        height = self.foothold.height
        climbed = action == height % 2
        self.foothold = Foothold(height + 1 if climbed else height)
        return self.foothold.height, float(climbed), False, self.foothold.height == 30, {}


class SavingStairs(Stairs):
    def get_state(self):
        return self.foothold

    def set_state(self, state):
        self.foothold = state


def doubled(reward):
    return 2 * reward


def wrapped_pole():
    env = gymnasium.wrappers.TransformReward(gymnasium.make("CartPole-v1"), doubled)
    return gymnasium.wrappers.FrameStackObservation(env, 2)


def sail(state, action, noise):
    state[1] += 0.1 * action[0] + 0.02 * noise[0]
    state[0] += state[1]
    return -abs(state[0] - 3.0), abs(state[0]) > 10.0, False


def launch(rng):
    return [rng.uniform(-1, 1), 0.0]


def boat():
    space = gymnasium.spaces.Box(-1, 1, (1,))
    return fp.CompiledEnvironment(sail, launch, space, max_episode_steps=30, n_normal=1)


class PushWithTheMotion(fp.Model):
    def predict(self, *, env_states, model_states, walkers_states, rng):
        speeds = env_states.observs[:, 1] + rng.normal(0, 0.01, env_states.n)
        return fp.StatesModel(actions=np.where(speeds > 0, 2, 0), dt=2)


class Consulting(fp.Model):
    """Keeps the environment and tries its moves there, so its pickle holds a working adapter."""

    def __init__(self, env):
        self.env = env

    def predict(self, *, env_states, model_states, walkers_states, rng):
        space, n = self.env.action_space, env_states.n
        if isinstance(space, gymnasium.spaces.Discrete):
            actions = rng.integers(space.n, size=n)
        else:
            actions = rng.uniform(space.low, space.high, (n, *space.shape))
        moves = fp.StatesModel(actions=actions, dt=1)
        assert np.isfinite(self.env.step(moves, self.env.reset(n, seed=0)).rewards).all()
        return moves


class Tossing(fp.DiscreteUniform):
    """A built-in model's subclass, whose pickle holds that model's attributes."""


class Trembling(fp.NormalContinuous):
    """Likewise."""


class ShortOrLong(fp.UniformDt):
    def sample(self, batch_size, rng):
        return rng.choice([self.min_dt, self.max_dt], batch_size)


class FollowTheBest(fp.RootModel):
    def predict(self, root_env_states, walkers):
        best = walkers.get_best_index()
        states = walkers.states
        return fp.StatesModel(1, actions=states.init_actions[[best]], dt=states.init_dts[[best]])


def speed(observations):
    return 100 * np.abs(observations[:, 1])


def city_blocks(these, those):
    return np.abs(these - those).sum(axis=1)


def fell(observation, reward, info):
    return True


def ripples(points):
    return (points**2 + 3 - 3 * np.cos(3 * points)).sum(axis=1)


def near_the_origin(points):
    return np.abs(points).sum(axis=1) < 0.1


def pond():
    return fp.Function(ripples, [(-2, 3)] * 3)
