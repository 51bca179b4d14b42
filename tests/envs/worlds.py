"""Small Gymnasium environments, each awkward in one way, and comparisons with the real thing."""

import copy
import itertools
import random
import threading

import cloudpickle
import gymnasium
import numpy as np
from gymnasium import spaces

from fragile_plan.envs.actions import ActionFormat
from fragile_plan.files.container import read_container, write_container
from fragile_plan.states import StatesModel


class Walk(gymnasium.Env):
    """Moves along a line by its action, and is paid its position."""

    def __init__(self, stride=1.0):
        self.action_space = spaces.Discrete(3, start=-1)
        self.observation_space = spaces.Box(-np.inf, np.inf, (1,), np.float64)
        self.stride = stride
        self.position = np.zeros(1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position[:] = self.np_random.integers(5)
        return self.position, {}

    def push(self):
        return 0.0

    def step(self, action):
        if not self.action_space.contains(action):
            raise RuntimeError(f"illegal action {action!r}")
        self.position += action * self.stride + self.push()
        return self.position, float(self.position[0]), False, False, {}


class Dice:
    def __init__(self, seed):
        self.generators = (
            np.random.RandomState(seed),
            random.Random(seed),
            np.random.Generator(np.random.Philox(seed)),
        )


class Windy(Walk):
    """Pushed by one of three kinds of generator, which a helper object holds."""

    def __init__(self, kind=0):
        super().__init__()
        self.kind = kind

    def reset(self, *, seed=None, options=None):
        self.dice = Dice(seed)
        return super().reset(seed=seed)

    def push(self):
        return self.dice.generators[self.kind].random()


class WindyWithOwnState(Windy):
    def get_state(self):
        legacy, python, modern = self.dice.generators
        saved = legacy.get_state(), python.getstate(), modern.bit_generator.state
        return self.position.copy(), saved

    def set_state(self, state):
        legacy, python, modern = self.dice.generators
        self.position[:] = state[0]
        legacy.set_state(state[1][0])
        python.setstate(state[1][1])
        modern.bit_generator.state = state[1][2]


class LateChance(Walk):
    """Draws nothing until it is far out, where no short probe gets."""

    def push(self):
        return self.np_random.random() if self.position[0] > 100 else 0.0


class ForgetfulOwnState(Walk):
    """Its ``get_state`` leaves out the step count."""

    count = 0

    def push(self):
        self.count += 1
        return self.count

    def get_state(self):
        return self.position.copy()

    def set_state(self, state):
        self.position[:] = state


class Opaque(Walk):
    """Keeps its state in a running Python generator, which nothing can copy."""

    def __init__(self):
        super().__init__()
        self.gusts = (n % 7 for n in itertools.count())

    def reset(self, *, seed=None, options=None):
        self.gusts = (n % 7 for n in itertools.count())
        return super().reset(seed=seed)

    def push(self):
        return next(self.gusts)


class Engine:
    def __init__(self):
        self.lock, self.ticks = threading.Lock(), 0


class Handle(Walk):
    """Drives an engine that cannot be copied, but can be saved."""

    def __init__(self):
        super().__init__()
        self.engine = Engine()

    def reset(self, *, seed=None, options=None):
        self.engine.ticks = 0
        return super().reset(seed=seed)

    def push(self):
        self.engine.ticks += 1
        return self.engine.ticks

    def get_state(self):
        return copy.deepcopy((self.position, self.engine.ticks))

    def set_state(self, state):
        self.position, self.engine.ticks = state


class Drifting(Walk):
    """Depends on how often any instance has ever stepped."""

    calls = itertools.count()

    def push(self):
        return next(self.calls)


class Viewed(Walk):
    """Moves through a view of its position."""

    def __init__(self):
        super().__init__()
        self.head = self.position[:1]

    def push(self):
        self.head += 0.5
        return 0.0


class Tabled(Walk):
    """Reads a large table, and writes to it once it is far out."""

    def __init__(self):
        super().__init__()
        self.table = np.arange(100_000.0)

    def push(self):
        if self.position[0] > 100:
            self.table[0] += 1
        return self.table[1]


class Paying(Walk):
    """Pays ``reward`` once it is far out."""

    def __init__(self, reward):
        super().__init__()
        self.reward = reward

    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, self.reward if observation[0] > 100 else reward, *rest


class Echo(gymnasium.Env):
    """Observes the action that it was given, among other things."""

    def __init__(self, space):
        self.action_space = space
        self.observation_space = spaces.Dict(
            {"action": space, "note": spaces.Text(9), "turn": spaces.Discrete(2, start=5)}
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        first = ActionFormat(self.action_space, "Echo").low
        return {"action": first, "note": "start", "turn": 5}, {}

    def step(self, action):
        if not self.action_space.contains(action):
            raise RuntimeError(f"illegal action {action!r}")
        return {"action": action, "note": "go", "turn": 6}, 0.0, False, False, {}


def hold(env, walkers, action, dt=1):
    """Give all walkers one action."""
    return env.step(StatesModel(actions=np.asarray([action]), dt=dt), walkers)


def random_actions(env, n, seed=0):
    return ActionFormat(env.action_space, "test").sample(np.random.default_rng(seed), n)


def assert_follows(env, stock, n_moves, *, seed=3, dt=1, policy=None):
    """Play beside a stock environment, restoring an older state before every move.

    Returns the last walker.
    """
    observation, _ = stock.reset(seed=seed)
    path = [env.reset(seed=seed)]
    np.testing.assert_array_equal(path[0].observs[0], env.convert_observation(observation))
    for move, action in enumerate(random_actions(env, n_moves, seed)):
        env.act(path[move // 2], action, 1)
        action = action if policy is None else policy(observation)
        walker, taken = env.act(path[-1], action, dt)
        path.append(walker)
        total, ended = 0.0, False
        for _ in range(taken):
            assert not ended
            observation, reward, terminated, truncated, _ = stock.step(action)
            total, ended = total + float(reward), terminated or truncated
        np.testing.assert_array_equal(walker.observs[0], env.convert_observation(observation))
        assert walker.rewards[0] == total
        assert (walker.oobs[0] or walker.terminals[0]) == ended
        if ended:
            break
        assert taken == dt or not walker.action_masks[0, action]
    return path[-1]


def assert_portable(env, walker, folder):
    """A state goes on alike in an unpickled environment, by way of a file with no pickle in it."""
    write_container(folder / "states", "test", 1, env.pack_states(walker.states))
    other = cloudpickle.loads(cloudpickle.dumps(env))
    loaded = walker.copy()
    _, packed = read_container(folder / "states", "test", newest_version=1)
    loaded.update(states=other.unpack_states(packed))
    action = random_actions(env, 1)[0]
    ours, theirs = hold(env, walker, action, 3), hold(other, loaded, action, 3)
    np.testing.assert_array_equal(ours.observs, theirs.observs)
    assert ours.rewards == theirs.rewards


def assert_captures(env, live, twin, n_moves=4):
    """Capturing reads the present, predicts the next step, and leaves ``live`` as its twin."""
    observation, _ = live.reset(seed=8)
    twin.reset(seed=8)
    for action in random_actions(env, n_moves):
        walker = env.capture(live)
        np.testing.assert_array_equal(walker.observs[0], env.convert_observation(observation))
        predicted, _ = env.act(walker, action, 1)
        observation, reward, *_ = live.step(action)
        seen, paid, *_ = twin.step(action)
        np.testing.assert_array_equal(predicted.observs[0], env.convert_observation(seen))
        assert predicted.rewards[0] == paid == reward
