"""Environments small enough to solve by hand, each of which isolates one thing."""

import numpy as np
from gymnasium import spaces

import fragile_plan as fp

PRESETS = ("default", "classic")


class World(fp.Environment):
    """A point on a line. A state is (place, time, key), and a subclass writes ``rule``.

    Attributes:
        n_stepped: Every step of every walker, counted apart from the swarm's own counter.
    """

    action_space = spaces.Discrete(3, start=-1)
    default_samples_per_step = 32

    def __init__(self, length=np.inf):
        self.length = length
        self.n_stepped = self.n_calls = 0

    def rule(self, place, time, action, luck):
        """Return the next place, the reward, who dies and who reaches a goal."""
        raise NotImplementedError

    def reset(self, batch_size=1, *, seed=None):
        states = np.tile([0.0, 0.0, seed or 0], (batch_size, 1))
        return fp.StatesEnv(states=states, observs=states[:, :1].copy())

    def step(self, model_states, env_states):
        self.n_calls += 1
        states = env_states.per_walker("states").copy()
        n = len(states)
        actions, dts = model_states.per_walker("actions"), model_states.per_walker("dt")
        rewards, taken = np.zeros(n), np.zeros(n, dtype=int)
        dead, ended = np.zeros((2, n), dtype=bool)
        while len(rows := np.flatnonzero((taken < dts) & ~dead & ~ended)):
            place, time, key = states[rows].T
            outcome = self.rule(place, time, actions[rows], self.luck(key, time))
            states[rows, 0], reward, dead[rows], goal = outcome
            states[rows, 1] += 1
            ended[rows] = (goal | (time + 1 >= self.length)) & ~dead[rows]
            rewards[rows] += reward
            taken[rows] += 1
        self.n_stepped += taken.sum()
        return fp.StatesEnv(
            states=states,
            observs=states[:, :1].copy(),
            rewards=rewards,
            oobs=dead,
            terminals=ended,
            n_steps=taken,
        )

    def luck(self, key, time):
        return None


class ChanceWorld(World):
    """Its rule gets a number in [0, 1) that the state's key and time fix."""

    def luck(self, key, time):
        bits = (key.astype(np.uint64) << np.uint64(20)) + time.astype(np.uint64)
        for _ in range(3):
            bits = (bits ^ (bits >> np.uint64(31))) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(1)
        return (bits >> np.uint64(11)) * 2.0**-53

    def reseed(self, env_states, seeds):
        env_states.states[:, 2] = seeds
        return env_states


class Line(World):
    """Each step pays ``scale`` for a move to the right, plus ``shift``."""

    def __init__(self, length=np.inf, scale=1.0, shift=0.0):
        super().__init__(length)
        self.scale, self.shift = scale, shift

    def rule(self, place, time, action, luck):
        return place + action, self.scale * action + self.shift, False, False


class Rough(World):
    """Uneven rewards, and holes that kill."""

    def rule(self, place, time, action, luck):
        place = place + action
        return place, 1 + np.sin(1.7 * place + time), (place * 3 + time) % 7 == 5, False


class Desert(World):
    """Neither ends nor scores."""

    def rule(self, place, time, action, luck):
        return place + action, 0.0, False, False


class Commute(World):
    """Every step costs 1 until the goal, ``distance`` to the right."""

    def __init__(self, distance=6, length=np.inf, cost=1.0):
        super().__init__(length)
        self.distance, self.cost = distance, cost

    def rule(self, place, time, action, luck):
        return place + action, -self.cost, False, place + action >= self.distance


class Doomed(World):
    """Two steps to the right pay 290, and the fifth step kills everyone."""

    def rule(self, place, time, action, luck):
        return place + action, 290.0 * ((place + action == 2) & (time == 1)), time == 4, False


class Lure(World):
    """The first action picks a road. The right one pays double, and kills at step ``wall``."""

    action_space = spaces.Discrete(2)

    def __init__(self, wall=10, length=30):
        super().__init__(length)
        self.wall = wall

    def rule(self, place, time, action, luck):
        road = np.where(time == 0, action, place)
        return road, 1.0 + road, (road == 1) & (time + 1 == self.wall), False


class Prize(World):
    """Action 1 collects the only prize, which waits for ever."""

    action_space = spaces.Discrete(2)

    def rule(self, place, time, action, luck):
        return np.maximum(place, action), 1.0 * (action > place), False, False


class Slider(World):
    """A continuous push, paid for keeping near 3."""

    action_space = spaces.Box(-1.0, 1.0, (1,), np.float32)

    def rule(self, place, time, action, luck):
        place = place + action[:, 0]
        return place, -np.abs(place - 3), False, False


class Gamble(ChanceWorld):
    """Action 0 is a sure 0. Action 1 wins 1 with the chance ``odds``, and otherwise loses 1."""

    action_space = spaces.Discrete(2)

    def __init__(self, odds=0.1, length=1):
        super().__init__(length)
        self.odds = odds

    def rule(self, place, time, action, luck):
        return place, action * np.where(luck < self.odds, 1.0, -1.0), False, False


class Guess(ChanceWorld):
    """Pays 1 for calling a fair coin, which only a planner that sees the future can do."""

    action_space = spaces.Discrete(2)

    def rule(self, place, time, action, luck):
        return place, 1.0 * (action == (luck < 0.5)), False, False


class Gusty(ChanceWorld):
    """A line with a random wind."""

    def rule(self, place, time, action, luck):
        return place + action + luck - 0.5, action + luck, False, False


class GustySlider(ChanceWorld):
    action_space = Slider.action_space

    def rule(self, place, time, action, luck):
        place = place + action[:, 0] + 0.2 * (luck - 0.5)
        return place, -np.abs(place - 3), False, False


class IdleDice(ChanceWorld):
    """Can be reseeded, but its chance changes nothing."""

    def rule(self, place, time, action, luck):
        return place + action, 1.0 * action, False, False


class Scripted(fp.Model):
    """Walker i always makes move i of the lists."""

    def __init__(self, actions, dts=(1,)):
        self.actions, self.dts = actions, dts

    def predict(self, *, env_states, model_states, walkers_states, rng):
        n = env_states.n
        return fp.StatesModel(actions=np.resize(self.actions, n), dt=np.resize(self.dts, n))


def timed_by_steps(world, monkeypatch, per_step=1e-3, per_call=0.0):
    """Replace the clock by one that only ``world``'s steps advance, and return it."""

    def clock():
        return float(per_step * world.n_stepped + per_call * world.n_calls)

    monkeypatch.setattr("time.perf_counter", clock)
    return clock


def stock_return(stock, result):
    """Play a plan on a Gymnasium environment with none of the package's code."""
    stock.reset(seed=result.seed)
    total, ended = 0.0, False
    for action, dt in zip(result.actions, result.dts, strict=True):
        assert stock.action_space.contains(action)
        for _ in range(dt):
            assert not ended
            _, reward, terminated, truncated, _ = stock.step(action)
            total, ended = total + float(reward), terminated or truncated
    return total
