"""All that a planner sees of one decision: its size, random numbers, and rollouts from the root."""

import contextlib
import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from fragile_plan.core import Array, proposals, risk, rollout
from fragile_plan.core.batches import gather
from fragile_plan.envs.array_kinds import ArrayKind
from fragile_plan.envs.draws import Draws, Shape
from fragile_plan.errors import InvalidValueError
from fragile_plan.planners.cloning import choose_ancestors
from fragile_plan.planners.coding import ActionCoding
from fragile_plan.runs.settings import StepSettings
from fragile_plan.search.value import Critic

# More segments select better, but each selection costs as much as several steps of a small model.
SEGMENTS = 3


class SearchSize(NamedTuple):
    """How much one search may simulate."""

    n_walkers: int  # Plans.
    horizon: int  # Moves in each.
    dt: int  # Simulator steps in a move.
    futures: int  # Imagined futures in which each plan is played.
    n_members: int = 1  # Models of an ensemble, which share those evenly.

    @property
    def samples(self) -> int:
        return self.n_walkers * self.horizon * self.dt * self.futures


class Rollouts(NamedTuple):
    """Walkers part of the way through their plans, each in F futures."""

    states: Any  # In whatever form the simulator keeps them.
    returns: Array  # (F, n) discounted, higher being better.
    lost: Array  # (F, n) steps spent dead.
    n_moves: int  # Moves played.
    last_moves: Array | None  # (n, n_axes) under ``max_rate``.


class Outset(NamedTuple):
    """What a search starts from, besides its root.

    Attributes:
        steps_left: The steps that the episode has left, if that is known. Later ones do not count.
        last_action: The command before the first of a plan, under ``max_rate``.
        members, odds: The models of an ensemble to simulate, and the probability of each. None
            makes them equally likely.
    """

    steps_left: Any = None
    last_action: Array | None = None
    members: tuple[int, ...] = (0,)
    odds: Array | None = None


class Setup:
    """What all searches of one size, on one kind of array, have in common.

    Attributes:
        kind: The arrays in which the planner works.
        batch: (roots,) if it plans for several at once, and otherwise ().
        death_penalty: Taken from the return of a walker that dies. If None, the longer life wins.
        outlasts_failures: See ``Planner``.
    """

    def __init__(
        self,
        size: SearchSize,
        kind: ArrayKind,
        coding: ActionCoding,
        settings: StepSettings,
        critic: Critic | None,
        death_penalty: float | None = None,
        batch: tuple[int, ...] = (),
        outlasts_failures: bool = False,
    ) -> None:
        self.batch = batch
        self.size = size
        self.kind = kind
        self.coding = coding
        self.settings = settings
        self.death_penalty = death_penalty
        self.outlasts_failures = outlasts_failures
        self.sign = settings.sign
        self.critic = critic
        self.discount = settings.gamma or (self.critic.discount if self.critic else 1.0)
        self.traced_samples = 0  # Those of a search, as counted while JAX traced it.
        self.rate = None
        if settings.max_rate is not None:
            self.rate = kind.put(coding.rate_in_moves(settings.max_rate), kind.real)
        self.constants: dict[tuple[Any, ...], Array] = {}


class Lookahead(ABC):
    """The simulator, as seen from the root of one decision.

    A plan is (horizon, n_axes) numbers from -1 to 1. They stand for the whole range of each axis of
    an action; along an axis without limits, they are the action itself and may go further. A
    ``Discrete`` action is the largest of one number for each choice.

    Most planners need only ``evaluate``. One that selects among walkers on the way uses ``start``,
    ``play``, ``take`` and ``finish``, of which it is made.

    Attributes:
        xp: The namespace of the arrays. It is NumPy, unless the model is compiled or on a GPU.
        n_walkers: The number of whole plans that one search may simulate, in all.
        horizon: The moves in a plan.
        n_axes: The numbers in a move.
        is_discrete: Whether those are preferences among choices.
        noisy: Whether a plan's return differs from one rollout to the next.
        settings: The options of the ``StepSwarm``.
        batch: (), unless the planner ``takes_batches``. Then it may be (roots,), an axis that
            comes before that of the walkers in plans, returns and memory.
        values_actions: Whether each discrete first action should be tried, for a decision.
        n_samples: The simulator steps taken so far, for each root.
        has_survivor: Whether any plan that was finished stayed alive, in all its futures.
    """

    values_actions = True

    def __init__(self, setup: Setup, outset: Outset, draws: Draws, noisy: bool) -> None:
        self.setup = setup
        self.outset = outset
        self.batch = setup.batch
        self.draws = draws
        self.xp = setup.kind.xp
        self.n_walkers = setup.size.n_walkers
        self.horizon = setup.size.horizon
        self.n_axes = setup.coding.n_axes
        self.is_discrete = setup.coding.by_preference
        self.noisy = noisy
        self.settings = setup.settings
        self.n_samples = 0
        self.has_survivor: Array = self.constant(np.zeros, self.batch, bool)

    @contextlib.contextmanager
    def using(self, n_walkers: int) -> Iterator[None]:
        """Let ``n_walkers`` be so many inside ``with``, for a planner that calls on others."""
        whole = self.n_walkers
        self.n_walkers = n_walkers
        try:
            yield
        finally:
            self.n_walkers = whole

    def normal(self, shape: Shape) -> Array:
        """Return standard normal numbers, which the run's seed fixes."""
        return self.draws.normal(shape)

    def uniform(self, shape: Shape) -> Array:
        """Return uniform numbers from 0 to 1, which the run's seed fixes."""
        return self.draws.uniform(shape)

    def clip(self, plans: Array) -> Array:
        """Return ``plans``, (..., n_axes), held within the limits of the actions."""
        coding = self.setup.coding
        return proposals.clip(self.xp, plans, coding.low, coding.high)

    def constant(self, make: Callable[..., np.ndarray], *arguments: Any) -> Array:
        """Return the NumPy array ``make(*arguments)`` as one of ``xp``, made only once."""
        key = (make, *arguments, *[type(value) for value in arguments])  # 1 is not 1.0 here.
        if key not in self.setup.constants:
            self.setup.constants[key] = self.from_numpy(make(*arguments))
        return self.setup.constants[key]

    def from_numpy(self, array: np.ndarray) -> Array:
        kind = self.setup.kind
        return kind.put(array, kind.real if array.dtype.kind == "f" else None)

    def to_numpy(self, array: Array) -> np.ndarray:
        """Return an array of ``xp`` in NumPy. That waits for a device, and cannot be compiled."""
        return self.setup.kind.read(array)

    def plan_of(self, actions: Any) -> Array:
        """Return the plan, (horizon, n_axes), of some NumPy ``actions``. The last is repeated."""
        moves = self.setup.coding.encode(actions)
        return self.from_numpy(moves[np.minimum(np.arange(self.horizon), len(moves) - 1)])

    def resting_plan(self) -> Array:
        """Return the plan of doing as little as the limits allow."""
        return self.from_numpy(np.tile(self.setup.coding.rest, (self.horizon, 1)))

    def in_numpy(self) -> "Lookahead":
        """Return a copy whose arrays are NumPy's. It can shift plans, but not simulate them."""
        twin = copy.copy(self)
        twin.xp = np
        return twin

    def evaluate(self, plans: Array) -> Array:
        """Return the return of each of ``plans``, (n, horizon, n_axes), from the root: (n,).

        Higher is better, and costs count as negative. A plan that dies sooner than another, or
        whose return is not finite, gets -inf.
        """
        return self.finish(self.play(self.start(plans.shape[-3] if plans.ndim > 2 else 1), plans))

    def start(self, n_walkers: int, repeats: int = 1) -> Rollouts:
        """Return walkers at the root, each in ``repeats`` times the usual number of futures."""
        futures = self.setup.size.futures * repeats
        zeros = self.constant(np.zeros, (futures, *self.batch, n_walkers))
        return Rollouts(self.root_states(futures, n_walkers), zeros, zeros, 0, None)

    def play(self, rollouts: Rollouts, moves: Array) -> Rollouts:
        """Return the walkers after their next k ``moves``, (n, k, n_axes). The old are used up."""
        futures, *walkers = rollouts.returns.shape
        n_walkers = walkers[-1]
        moves_left = self.horizon - rollouts.n_moves
        fits = list(moves.shape[:-2]) == walkers and moves.shape[-1] == self.n_axes
        if not (fits and 0 < moves.shape[-2] <= moves_left):
            raise InvalidValueError(
                f"The planner played plans of shape {tuple(moves.shape)}: pass (plans, moves, "
                f"{self.n_axes}), with from 1 to {moves_left} moves."
            )
        size = self.setup.size
        if self.n_samples + futures * n_walkers * moves.shape[-2] * size.dt > size.samples:
            raise InvalidValueError(
                f"The planner went over its budget: simulate at most lookahead.n_walkers="
                f"{self.n_walkers} whole plans in one search."
            )
        last_moves = None
        if self.outset.last_action is not None:
            moves = self.within_rate(moves, rollouts.last_moves)
            last_moves = moves[..., -1, :]
        reached = self.simulate(rollouts, moves)
        n_moves = rollouts.n_moves + moves.shape[-2]
        return Rollouts(reached.states, reached.returns, reached.lost, n_moves, last_moves)

    def within_rate(self, moves: Array, last_moves: Array | None = None) -> Array:
        """Return ``moves``, (n, k, n_axes), as ``max_rate`` lets them follow the root's command."""
        if self.outset.last_action is None:
            return moves
        if last_moves is None:
            at_root = self.setup.coding.to_moves(self.outset.last_action)[..., None, :]
            last_moves = at_root + 0 * moves[..., 0, :]  # A row for each walker.
        loop = rollout.scan if self.setup.kind.has_scan else rollout.unroll
        return rollout.limit_rate(self.xp, loop, moves, last_moves, self.setup.rate)

    def take(self, rollouts: Rollouts, ancestors: Array) -> Rollouts:
        """Return walkers of which the i-th is a copy of the walker ``ancestors[i]``."""
        shape = rollouts.returns.shape
        rows = (self.constant(_first_rows, shape) + ancestors).reshape(-1)
        returns = rollouts.returns.reshape(-1)[rows].reshape(shape)
        lost = rollouts.lost.reshape(-1)[rows].reshape(shape)
        last_moves = rollouts.last_moves
        if last_moves is not None:
            last_moves = gather(self.xp, last_moves, ancestors)
        states = self.take_states(rollouts.states, rows)
        return Rollouts(states, returns, lost, rollouts.n_moves, last_moves)

    @property
    def segment_moves(self) -> int:
        """The moves between two selections."""
        return self.settings.clone_interval or math.ceil(self.horizon / SEGMENTS)

    def resample(self, rollouts: Rollouts) -> tuple[Rollouts, Array]:
        """Let walkers clone by the run's rule. Return them, and each one's ancestor, (n,)."""
        ancestors = choose_ancestors(self, self.returns(rollouts), self.observe(rollouts))
        return self.take(rollouts, ancestors), ancestors

    def returns(self, rollouts: Rollouts) -> Array:
        """Return each walker's return so far, (n,), judged as ``evaluate`` does."""
        xp = self.xp
        returns = rollouts.returns
        penalty = self.setup.death_penalty
        if penalty is not None:
            returns = xp.where(rollouts.lost > 0, returns - penalty, returns)
        returns = risk.tail_mean(xp, returns, self._odds(rollouts), self.settings.risk_share)
        if penalty is None and self.is_mortal:
            return self.exclude_the_dead(rollouts, returns)
        return returns

    def _odds(self, rollouts: Rollouts) -> Array:
        """Return the probability of each future, (F,)."""
        futures = rollouts.returns.shape[0]
        if self.outset.odds is None:
            return self.constant(np.full, futures, 1 / futures)
        each = futures // len(self.outset.members)
        return self.xp.repeat(self.outset.odds, each) / each

    def _steps_dead(self, rollouts: Rollouts) -> Array:
        """Return the steps that each walker has spent dead, (n,), in a mean future."""
        if rollouts.lost.shape[0] == 1:
            return rollouts.lost[0]
        if self.outset.odds is None:  # Whole numbers are added up exactly, so equal lives tie.
            return rollouts.lost.sum(0)
        return (risk.along_futures(self._odds(rollouts), rollouts.lost) * rollouts.lost).sum(0)

    def exclude_the_dead(self, rollouts: Rollouts, returns: Array) -> Array:
        """Return ``returns``, (n,), with -inf for those that die sooner than others."""
        return risk.survivors_only(self.xp, returns, self._steps_dead(rollouts))

    def finish(self, rollouts: Rollouts) -> Array:
        """Return ``returns``, with what a final cost or a critic says of the last states."""
        xp = self.xp
        values = self.final_values(rollouts)
        if values is not None:
            values = xp.where(rollouts.lost == 0, self.setup.sign * values, 0.0)
            rollouts = rollouts._replace(returns=rollouts.returns + values)
        returns = self.returns(rollouts)
        lives = xp.isfinite(returns)
        if self.is_mortal:
            lives = lives & (self._steps_dead(rollouts) == 0)
        self.has_survivor = self.has_survivor | lives.any(-1)
        return returns

    def should_play(self, rollouts: Rollouts, n_moves: int) -> bool:
        """Return whether to go on for ``n_moves`` more, within the horizon."""
        return True

    def at_root(self, moves: Array) -> Array:
        """Return first ``moves``, (n, n_axes), with -inf for each choice that a mask forbids."""
        return moves

    @abstractmethod
    def actions_of(self, plan: Array) -> Array:
        """Return the action of each step, as the simulator takes it, for (moves, n_axes)."""

    @abstractmethod
    def observe(self, rollouts: Rollouts) -> Array:
        """Return the walkers' observations in their first future, (n, ...)."""

    @property
    @abstractmethod
    def is_mortal(self) -> bool:
        """Whether a walker can die."""

    @abstractmethod
    def root_states(self, futures: int, n_walkers: int) -> Any:
        """Return the ``states`` of ``Rollouts`` at the root."""

    @abstractmethod
    def take_states(self, states: Any, rows: Array) -> Any:
        """Return some ``rows`` of ``states``, which have one for each future of each walker."""

    @abstractmethod
    def simulate(self, rollouts: Rollouts, moves: Array) -> Rollouts:
        """Do what ``play`` says, to the states, returns and steps lost. Add to ``n_samples``."""

    @abstractmethod
    def final_values(self, rollouts: Rollouts) -> Array | None:
        """Return the discounted reward still to come, (F, n), if anything estimates it."""


def _first_rows(shape: tuple[int, ...]) -> np.ndarray:
    """Return the row of the first walker of each future and root: (F, ..., 1)."""
    return np.arange(0, math.prod(shape), shape[-1]).reshape(*shape[:-1], 1)
