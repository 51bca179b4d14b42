"""Tiny worlds whose exact solutions are known. Each isolates one way for learning to fail."""

import numpy as np
from gymnasium import spaces

from fragile_plan import Environment, StatesEnv
from fragile_plan.learning import Game

SMALL = {"n_envs": 8, "chunk_length": 4, "step_epochs": 2, "batch_size": 32, "hidden": (16,)}
SMALL |= {"seed": 0, "show_pbar": False, "test_episodes": 0}


class Table(Environment):
    """``moves[state][action]`` is (next state, reward); None forbids it. State -1 is death, and
    -2 is a goal. The observation is one-hot."""

    def __init__(self, moves, max_episode_steps=None):
        self.moves, self.max_episode_steps = moves, max_episode_steps
        self.action_space = spaces.Discrete(len(moves[0]))

    def at(self, states, rewards=0.0):
        states = np.asarray(states)
        masks = np.array([[move is not None for move in row] for row in self.moves])
        return StatesEnv(
            states=states,
            observs=np.eye(len(self.moves))[states.clip(0)],
            rewards=np.zeros(len(states)) + rewards,
            oobs=states == -1,
            terminals=states == -2,
            action_masks=masks[states.clip(0)],
        )

    def reset(self, batch_size=1, *, seed=None):
        return self.at(np.zeros(batch_size, int))

    def step(self, model_states, env_states):
        pairs = zip(env_states.per_walker("states"), model_states.actions, strict=True)
        return self.at(*zip(*(self.moves[state][action] for state, action in pairs), strict=True))


def bandit(scale=1.0):
    """Action 2 would raise, as it is forbidden. Action 1 is best."""
    return Table([[(-2, 0.0), (-2, scale), None]])


def chain(length):
    """Stopping pays 0.1 at once. Going on pays 1, but only after ``length`` steps."""
    onwards = [(state + 1, 0.0) for state in range(length - 1)] + [(-2, 1.0)]
    return Table([[(-2, 0.1), move] for move in onwards])


def treadmill():
    """Every step pays 1 until the time limit, so the value is 1 / (1 - gamma)."""
    return Table([[(0, 1.0), (0, 1.0)]], max_episode_steps=3)


class Aim(Environment):
    """One throw at a mark that is at 2 or at 8, by the seed."""

    action_space = spaces.Box(0, 10, (1,))

    def reset(self, batch_size=1, *, seed=None):
        marks = np.full((batch_size, 1), 2.0 + 6 * (seed % 2))
        return StatesEnv(states=marks, observs=marks.copy())

    def step(self, model_states, env_states):
        marks = env_states.states
        misses = np.abs(model_states.actions - marks)[:, 0]
        return StatesEnv(states=marks, observs=marks.copy(), rewards=-misses, terminals=True)


class Trap(Game):
    """Seat 0 may draw at once, or set a trap into which only reply 1 falls. Reply 0 beats it."""

    n_actions = 2

    def start(self, n_games=1):
        return np.zeros(n_games, int)

    def seats(self, states):
        return states % 2

    def legal(self, states):
        return np.repeat(states[:, None] < 2, 2, axis=1)

    def observe(self, states):
        return np.eye(3, dtype=np.float32)[states]

    def play(self, states, actions):
        after = np.where((states == 0) & (actions == 1), 1, 2)
        return after, np.where(states == 1, 1.0 - 2 * actions, 0.0), after == 2


class TwoInARow(Trap):
    """Seat 1 moves twice, and wins whatever it does."""

    def seats(self, states):
        return np.ones(len(states), int)

    def play(self, states, actions):
        return states + 1, (states == 1).astype(float), states == 1


def constant_network(policy, value=0.0):
    """Return a frozen network with one policy, among the legal actions, and one value."""

    def network(observations, legal):
        weights = np.float32(policy) * legal
        return weights / weights.sum(axis=1, keepdims=True), np.full(len(legal), float(value))

    return network
