"""Rollouts through any ``Environment``, a whole segment in each call."""

import functools

import numpy as np

from fragile_plan.envs.base import Environment
from fragile_plan.envs.draws import NumpyDraws
from fragile_plan.errors import bad_return
from fragile_plan.planners.futures import draw_seeds, imagine
from fragile_plan.planners.lookahead import Lookahead, Outset, Rollouts, Setup
from fragile_plan.population.walkers import NO_LIMIT
from fragile_plan.search.endings import prospects
from fragile_plan.states import StatesEnv


class HostLookahead(Lookahead):
    """Its states are a ``StatesEnv`` of F x n rows: all walkers' first future, then their next.

    Args:
        root: One walker, in an imagined future.
    """

    def __init__(
        self,
        setup: Setup,
        outset: Outset,
        env: Environment,
        root: StatesEnv,
        rng: np.random.Generator,
    ) -> None:
        noisy = env.uses_chance and setup.settings.average_chance
        super().__init__(setup, outset, NumpyDraws(rng, np.float64), noisy)
        self.env = env
        self._root = root
        self._rng = rng
        steps_left = outset.steps_left
        self._steps_to_end = min(steps_left or NO_LIMIT, env.max_episode_steps or NO_LIMIT)
        n_steps = setup.size.horizon * setup.size.dt
        self._n_steps = min(steps_left or n_steps, n_steps)

    @functools.cached_property
    def _root_is_forbidden(self) -> bool:
        return self.env.unwrapped.is_forbidden(self._root)

    @property
    def is_mortal(self) -> bool:
        return True

    def root_states(self, futures: int, n_walkers: int) -> StatesEnv:
        states = self._root.take(np.zeros(futures * n_walkers, np.intp))
        if self.noisy:
            return imagine(self.env, states, draw_seeds(self._rng, states.n))
        return states

    def take_states(self, states: StatesEnv, rows: np.ndarray) -> StatesEnv:
        return states.take(rows)

    def at_root(self, moves: np.ndarray) -> np.ndarray:
        return legal_preferences(moves, self._root) if "action_masks" in self._root else moves

    def actions_of(self, plan: np.ndarray) -> np.ndarray:
        if "action_masks" in self._root:  # What the later moves stand for depends on their masks.
            plan = self.at_root(plan[:1])
        coding = self.setup.coding
        return coding.decode(plan).astype(coding.dtype).repeat(self.setup.size.dt, axis=0)

    def observe(self, rollouts: Rollouts) -> np.ndarray:
        return rollouts.states.observs[: rollouts.returns.shape[1]]

    def simulate(self, rollouts: Rollouts, moves: np.ndarray) -> Rollouts:
        if not self._root_is_forbidden:
            return self._simulate(rollouts, moves)
        # On the way out, a walker loses only the moves that end inside.
        reached = rollouts
        for move in range(moves.shape[1]):
            reached = reached._replace(n_moves=rollouts.n_moves + move)
            reached = self._simulate(reached, moves[:, [move]])
            reached.states.oobs[...] = False
        return reached

    def _simulate(self, rollouts: Rollouts, moves: np.ndarray) -> Rollouts:
        states = rollouts.states
        shape = rollouts.returns.shape
        dt = self.setup.size.dt
        n_moves = rollouts.n_moves + moves.shape[1]
        starts = dt * np.arange(rollouts.n_moves, n_moves)
        planned = np.clip(self._n_steps - starts, 0, dt)
        dts = np.tile(planned, (states.n, 1))
        was_alive = ~states.oobs
        rewards = self._advance(states, np.concatenate([moves] * shape[0]), dts)
        taken = dts.sum(axis=1)
        self.n_samples += int(taken.sum())
        earned = self.setup.sign * rewards @ self.setup.discount**starts
        # The step that kills counts as the first one spent dead.
        lost = np.where(states.oobs, planned.sum() - taken + was_alive, 0)
        returns = rollouts.returns + earned.reshape(shape)
        return rollouts._replace(returns=returns, lost=rollouts.lost + lost.reshape(shape))

    def _advance(self, states: StatesEnv, moves: np.ndarray, dts: np.ndarray) -> np.ndarray:
        """Play ``moves``, (rows, k, d), in place. Return their rewards, (rows, k)."""
        if "action_masks" not in states:
            return self._advance_segment(states, moves, dts)
        # Which choice a move prefers among the legal ones is known only once it is reached.
        rewards = np.zeros(dts.shape)
        for move in range(dts.shape[1]):
            legal = legal_preferences(moves[:, move], states)
            steps = dts[:, [move]]
            rewards[:, [move]] = self._advance_segment(states, legal[:, None], steps)
            dts[:, [move]] = steps
        return rewards

    def _advance_segment(self, states: StatesEnv, moves: np.ndarray, dts: np.ndarray) -> np.ndarray:
        actions = self.setup.coding.decode(moves).astype(self.setup.coding.dtype, order="C")
        if self.env.n_members == 1:
            rewards = self.env.advance_segment(states, actions, dts)
        else:
            rewards = self._advance_members(states, actions, dts)
        if not np.isfinite(rewards).all():
            row, move = np.argwhere(~np.isfinite(rewards))[0]
            raise bad_return(self.env.name, rewards[row, move], actions[row, move])
        return rewards

    def _advance_members(
        self, states: StatesEnv, actions: np.ndarray, dts: np.ndarray
    ) -> np.ndarray:
        """Let each member of an ensemble step its own block of the futures."""
        members = self.outset.members
        rewards = np.empty(dts.shape)
        for member, rows in zip(members, np.split(np.arange(states.n), len(members)), strict=True):
            own = states.take(rows)
            steps = dts[rows]
            rewards[rows] = self.env.member(member).advance_segment(own, actions[rows], steps)
            states.put(rows, own)
            dts[rows] = steps
        return rewards

    def exclude_the_dead(self, rollouts: Rollouts, returns: np.ndarray) -> np.ndarray:
        """Where a death is only a guess, an ending stays in if living on would earn less."""
        survivors = super().exclude_the_dead(rollouts, returns)
        if not self.env.unwrapped.guesses_deaths:
            return survivors
        to_beat = survivors.max()
        if to_beat < 0:  # Living costs.
            return returns
        ends = rollouts.states
        if not (ends.oobs | ends.terminals)[survivors.argmax()]:
            n_steps = rollouts.n_moves * self.setup.size.dt
            to_beat = prospects(to_beat, n_steps, self._steps_to_end - n_steps)
        return np.where(returns > to_beat, returns, survivors)

    def final_values(self, rollouts: Rollouts) -> np.ndarray | None:
        states = rollouts.states
        critic = self.setup.critic
        final_rewards = self.env.final_rewards(states)
        estimates = [] if final_rewards is None else [final_rewards]
        if critic is not None:
            estimates.append(critic.estimate(states))
        if not estimates:
            return None
        n_steps = min(rollouts.n_moves * self.setup.size.dt, self._n_steps)
        values = np.sum(estimates, axis=0).reshape(rollouts.returns.shape)
        return self.setup.discount**n_steps * values


def legal_preferences(moves: np.ndarray, states: StatesEnv) -> np.ndarray:
    """Return ``moves``, (n, choices), with -inf for each choice that its state's mask forbids."""
    return np.where(states.per_walker("action_masks"), moves, -np.inf)
