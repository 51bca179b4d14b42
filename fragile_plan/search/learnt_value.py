"""A value function that a swarm fits to its own moves as it goes.

Where every step is rewarded, the return so far lags behind the state: a runner in mid-stride and
one about to fall have earned the same. Adding what such states went on to earn tells them apart.

A death does not end the sum. Random moves kill a hopper within a few tries wherever it stands, but
a swarm replaces its dead: so a fatal move costs a penalty, and is tried again from the same state.
"""

from typing import Any

import numpy as np

from fragile_plan.kernels.regression import add_products, fit_value, quadratic_features
from fragile_plan.models.base import Model
from fragile_plan.models.continuous import CorrelatedContinuous
from fragile_plan.population.selection import Contest, Selection, as_rows
from fragile_plan.population.walkers import Walkers
from fragile_plan.states import StatesEnv

# Moves of reward that the value looks ahead, and where walkers die, since a fall starts early.
HORIZON, _MORTAL_HORIZON = 15, 30
# Features: every product of the first axes, and the next ones alone.
_CROSSED_AXES, _PLAIN_AXES = 18, 64
# Moves learnt from in each epoch, and the weight left to older ones.
_LESSONS, _MEMORY = 128, 0.99
_RIDGE = 1e-5
# The share of epochs that must pay walkers differently, and the epochs after which that is settled.
_DENSE, _TRIAL_EPOCHS = 0.75, 64
# The share of the rewards' variance that the observations must explain.
_EXPLAINED = 0.5
# What a death costs, in root mean squares of a move's reward.
_DEATH = 2.0
# The part of the range of rewards that counts as its top.
_TOP = 0.05


class LearntValue:
    """Estimates the reward of the next moves from float observations.

    It rests unless most epochs pay the walkers differently, and the observation explains at least
    half of that. Otherwise its errors would be all that selection saw.
    """

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._lessons: tuple[np.ndarray, np.ndarray] | None = None
        self._sums: np.ndarray | None = None
        self._origin = np.zeros(0)
        self.reward_range = (0.0, 0.0)  # Of a move so far, with 0 between them.
        self._reward_squares = 0.0
        self._n_epochs = self._n_varied = 0

    @property
    def active(self) -> bool:
        """Whether rewards are dense enough to learn from."""
        return self._n_varied > _DENSE * self._n_epochs

    def before_step(self, env_states: StatesEnv, dts: np.ndarray) -> None:
        """See the walkers, of whom those with ``dts`` above 0 are about to move."""
        self._lessons = None
        if env_states.observs.dtype.kind == "f" and (self.active or self._n_epochs < _TRIAL_EPOCHS):
            rows = dts.nonzero()[0][:_LESSONS]
            self._lessons = rows, env_states.observs.take(rows, 0)

    def after_step(self, env_states: StatesEnv) -> None:
        if self._lessons is None:
            return
        rows, before = self._lessons
        # A time limit says nothing about the state that met it.
        open_ended = ~env_states.terminals[rows]
        rows, before = rows[open_ended], before.compress(open_ended, 0)
        rewards, alive = env_states.rewards[rows], ~env_states.oobs[rows]
        earned = np.sort(rewards[alive])
        if len(earned) < 2:
            return
        self._n_epochs += 1
        self._n_varied += 2 * int(np.count_nonzero(earned[1:] != earned[:-1])) >= len(earned)
        if not self.active:
            return
        if self._sums is None:
            self._origin = before[0].reshape(-1)[: _CROSSED_AXES + _PLAIN_AXES].astype(np.float64)
        features = self._features(before)
        after = np.where(alive, self._features(env_states.observs.take(rows, 0)), features)
        sides = np.concatenate([features, after, [rewards, ~alive]])
        if not np.isfinite(sides).all():
            return
        if self._sums is None:
            self._sums = np.zeros((len(features), len(sides)))
        add_products(features, sides, _MEMORY, self._sums)
        self._reward_squares = _MEMORY * self._reward_squares + float((rewards**2).sum())
        low, high = self.reward_range
        self.reward_range = min(low, float(rewards.min())), max(high, float(rewards.max()))

    def estimate(self, env_states: StatesEnv) -> np.ndarray | None:
        """Return (n,) rewards, 0 where the episode is over, or None while it rests."""
        if self._sums is None or not self.active:
            return None
        # The first feature is 1, so its sums count the moves, their rewards and their deaths.
        n_moves, total, n_deaths = self._sums[0, [0, -2, -1]]
        horizon = _MORTAL_HORIZON if n_deaths else HORIZON
        penalty = _DEATH * (self._reward_squares / n_moves) ** 0.5 if n_deaths else 0.0
        next_reward, weights = fit_value(self._sums, _RIDGE, 1 - 1 / horizon, 2 * horizon, penalty)
        of_the_mean = total**2 / n_moves
        explained = (next_reward * self._sums[:, -2]).sum() - of_the_mean
        if explained < _EXPLAINED * (self._reward_squares - of_the_mean):
            return None
        values = np.einsum("f,fn->n", weights, self._features(env_states.observs))
        low, high = self.reward_range
        values = np.minimum(np.maximum(values, horizon * (low - penalty)), horizon * high)
        return np.where(env_states.oobs | env_states.terminals | np.isnan(values), 0.0, values)

    def _features(self, observs: np.ndarray) -> np.ndarray:
        """Return (features, n): 1, each axis, and products of two axes."""
        n_axes, crossed = len(self._origin), min(len(self._origin), _CROSSED_AXES)
        features = np.empty((1 + n_axes + crossed * (crossed + 1) // 2, len(observs)))
        quadratic_features(as_rows(observs), self._origin, crossed, features)
        return features

    def state_dict(self) -> dict[str, Any]:
        return {
            "sums": None if self._sums is None else self._sums.copy(),
            "origin": self._origin,
            "counters": [*self.reward_range, self._reward_squares, self._n_epochs, self._n_varied],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._sums = None if state["sums"] is None else state["sums"].copy()
        self._origin = state["origin"]
        low, high, self._reward_squares, self._n_epochs, self._n_varied = state["counters"]
        self.reward_range = low, high


class FollowLeaders(Selection):
    """Selects as ``walkers`` do, but lets the clones copy their leaders, if there are any.

    Selection by distance leaves the best walker a handful of copies. That suits a search for more
    reward, but not holding a place, such as a pole's balance: sooner or later every copy slips.
    """

    def __init__(self, walkers: Walkers, model: Model, value: LearntValue) -> None:
        self._walkers, self._value = walkers, value
        self._model = model if isinstance(model, CorrelatedContinuous) else None
        self.compares_lengths = walkers.selection.compares_lengths

    def select(self, contest: Contest) -> np.ndarray:
        ancestors = self._walkers.selection.select(contest)
        if contest.valued:
            rewards = self._value.reward_range
            leaders = draw_leaders(self._walkers, contest.merits, rewards, contest.key)
            self._led = led = contest.record.will_clone & (leaders >= 0)
            ancestors[led] = contest.record.compas_clone[led] = leaders[led]
        else:
            self._led = np.zeros(len(ancestors), dtype=bool)
        return ancestors

    def after_cloning(self) -> None:
        # Many copies of one walker are no use if they all push the same way.
        if self._model is not None:
            walkers = self._walkers
            self._model.restyle(walkers.model_states, self._led & walkers.states.will_clone)


def is_top(rewards: np.ndarray, reward_range: tuple[float, float], sign: float) -> np.ndarray:
    worst, best = sorted(sign * reward for reward in reward_range)
    return sign * rewards >= best - _TOP * (best - worst)


def draw_leaders(
    walkers: Walkers, merits: np.ndarray, reward_range: tuple[float, float], key: int
) -> np.ndarray:
    """Return whom each walker copies if it clones, (n,), or -1 where its group still searches.

    Of k running walkers, the r-th best by ``merits``, (n,), is drawn with chance ln(1 + 1 / r) /
    ln(k + 1). ``reward_range`` is the least and the greatest that a move has earned.
    """
    running = walkers.running().reshape(-1, walkers.group)
    merits, firsts = merits.reshape(running.shape), np.arange(0, running.size, walkers.group)
    losses, counts = np.where(running, -merits, np.inf), running.sum(axis=1, keepdims=True)
    earned = walkers.env_states.rewards[firsts + losses.argmin(axis=1), None]
    holding = (counts > 0) & is_top(earned, reward_range, walkers.sign)
    if not np.count_nonzero(holding):
        return np.full(running.size, -1)
    ranking, firsts = losses.argsort(kind="stable"), firsts[:, None]
    shares = np.random.default_rng([key, 2]).random(running.shape)
    ranks = np.minimum((counts + 1) ** shares, counts).astype(np.int64) - 1
    return np.where(holding, ranking.take(firsts + ranks) + firsts, -1).reshape(-1)
