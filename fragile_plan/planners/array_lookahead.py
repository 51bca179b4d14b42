"""Rollouts through a ``Dynamics``, with fixed shapes and no value read.

Below, k is the steps of a segment, F the futures and n the walkers. The model sees one row for each
future of each walker of each root, in that order of axes: (F, ..., n).
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from fragile_plan.core import Array, rollout
from fragile_plan.envs.bound_model import BoundModel
from fragile_plan.envs.draws import Draws
from fragile_plan.envs.state_forms import Leaves
from fragile_plan.planners import model_rollouts
from fragile_plan.planners.lookahead import Lookahead, Outset, Rollouts, Setup
from fragile_plan.planners.model_rollouts import Stretch, TorchStretches
from fragile_plan.states import StatesEnv


class ArrayStates(NamedTuple):
    leaves: Leaves  # In the model's arrays.
    is_done: Array | None  # (rows,) in the planner's, if an episode can end.


class ArrayLookahead(Lookahead):
    """The planner's arrays are the model's, or else NumPy's. See ``planning_kind``.

    Args:
        draws, model_draws: Random numbers for the planner, and for a noisy model.
        roots: The leaves of the roots, each (roots, ...).
        first_step: What the model's ``t`` is there.
        graphs: Plays the steps, if Torch is to compile them.
    """

    def __init__(
        self,
        setup: Setup,
        outset: Outset,
        model: BoundModel,
        draws: Draws,
        model_draws: Draws | None,
        roots: Leaves,
        first_step: Any,
        graphs: TorchStretches | None,
    ) -> None:
        noisy = model.noisy and setup.settings.average_chance
        super().__init__(setup, outset, draws, noisy)
        self._model = model
        self._model_draws = model_draws
        self._roots = roots
        self._first_step = first_step
        self._graphs = graphs
        self._converts = model.kind.xp is not self.xp
        self._has_seen_failure = False

    @property
    def is_mortal(self) -> bool:
        return self._model.has("is_dead") or self._has_seen_failure

    def _for_model(self, array: Array, dtype: Any = None) -> Array:
        """Return ``array``, which is given up, as one of the model's."""
        kind = self._model.kind
        if self._converts or self.xp is np:
            return kind.lend(array, dtype)
        return array if dtype is None else kind.xp.astype(array, dtype)

    def _for_planner(self, array: Array) -> Array:
        return self._model.kind.read(array) if self._converts else array

    def _reals(self, array: Array) -> Array:
        return self.xp.astype(self._for_planner(array), self.setup.kind.real, copy=False)

    def _times(self, steps: Any, n_rows: int) -> Array | None:
        """Return the model's ``t`` for ``steps`` from the root, if it takes one."""
        if not self._model.functions.take_time:
            return None
        return self._for_model(self.constant(np.zeros, n_rows, np.int64) + steps) + self._first_step

    def _actions(self, moves: Array) -> Array:
        actions = self.setup.coding.decode(moves)
        if self.setup.coding.dtype.kind == "f":
            return self._for_model(actions, self._model.form.action_dtype)
        whole = self.constant(np.arange, 1).dtype  # JAX's is narrower than the others'.
        return self._for_model(self.xp.astype(actions, whole))

    def actions_of(self, plan: Array) -> Array:
        if model_rollouts.is_closed(self._model):  # The later moves depend on where they are made.
            plan = self.at_root(plan[..., :1, :])
        if self.setup.size.dt > 1:
            plan = self.xp.repeat(plan, self.setup.size.dt, axis=-2)
        return self._actions(plan)

    def at_root(self, moves: Array) -> Array:
        if not model_rollouts.is_closed(self._model):
            return moves
        n_roots = self._roots[0].shape[0]
        shared = self.xp.broadcast_to(moves, (*self.batch, *moves.shape[-2:]))
        by_root = self._for_model(_copy(shared.reshape(n_roots, *moves.shape[-2:])))
        times = self._times(0, n_roots)
        resolved = model_rollouts.resolved_moves(
            self._model, self.setup.coding, self._roots, by_root, times
        )
        return self._reals(resolved).reshape(shared.shape)

    def root_states(self, futures: int, n_walkers: int) -> ArrayStates:
        rows = self.constant(_root_of_each_row, futures, self._roots[0].shape[0], n_walkers)
        is_done = None
        if self._model.has("is_done"):
            is_done = self.xp.zeros_like(rows, dtype=self.xp.bool)
        return ArrayStates(self._rows_of(self._roots, rows), is_done)

    def _rows_of(self, leaves: Leaves, rows: Array) -> Leaves:
        index = self._for_model(rows)
        return [self._model.kind.take(leaf, index) for leaf in leaves]

    def take_states(self, states: ArrayStates, rows: Array) -> ArrayStates:
        is_done = None if states.is_done is None else states.is_done[rows]
        return ArrayStates(self._rows_of(states.leaves, rows), is_done)

    def observe(self, rollouts: Rollouts) -> Array:
        shape = rollouts.returns.shape[1:]
        n_rows = math.prod(shape)
        leaves = [leaf[:n_rows] for leaf in rollouts.states.leaves]
        times = self._times(rollouts.n_moves * self.setup.size.dt, n_rows)
        seen = self._reals(self._model.observed(leaves, times))
        return seen.reshape(*shape, *seen.shape[1:])

    def simulate(self, rollouts: Rollouts, moves: Array) -> Rollouts:
        xp = self.xp
        dt = self.setup.size.dt
        first = rollouts.n_moves * dt
        n_steps = moves.shape[-2] * dt
        steps_left = self.outset.steps_left
        if isinstance(steps_left, int):
            n_steps = min(n_steps, steps_left - first)
        if n_steps <= 0:
            return rollouts
        by_step = moves.reshape(-1, *moves.shape[-2:]).swapaxes(0, 1)
        if xp is np:  # It is several times as slow on rows that are short and far apart.
            by_step = np.ascontiguousarray(by_step)
        if dt > 1:
            by_step = xp.repeat(by_step, dt, axis=0)
        leaves, verdicts = self._play(rollouts, by_step[:n_steps], first)
        shape = rollouts.returns.shape
        self.n_samples += n_steps * shape[0] * shape[-1]
        rewards, *flags = (self._for_planner(each).reshape(n_steps, *shape) for each in verdicts)
        fatal = flags[0] if self._model.has("is_dead") else None
        steps = self.constant(_step_numbers, first, n_steps, len(shape))
        # Which steps belong to the episode, or None for all. A traced limit could not cut them off.
        in_episode = None if isinstance(steps_left, int | None) else steps < steps_left
        is_done = rollouts.states.is_done
        if is_done is not None:
            endings = flags[-1] if in_episode is None else flags[-1] & in_episode
            goes_on, is_done = rollout.until_done(xp, endings, is_done.reshape(shape))
            in_episode = goes_on if in_episode is None else goes_on & in_episode
            is_done = is_done.reshape(-1)
        if in_episode is not None:
            rewards = xp.where(in_episode, rewards, 0.0)
            fatal = None if fatal is None else fatal & in_episode
        if self.setup.outlasts_failures and not xp.isfinite(rewards).all():
            self._has_seen_failure = True
            # If every first step fails, the model is at fault, and the returns must show it.
            fails = ~xp.isfinite(rewards) & (steps > 0)
            fatal = fails if fatal is None else fatal | fails
        lost = rollouts.lost
        if fatal is not None:
            rewards, lost = self._bury(rewards, fatal, lost)
        if self.setup.discount < 1:
            rewards = rewards * self.setup.discount ** xp.astype(steps, rewards.dtype)
        returns = rollouts.returns + self.setup.sign * rewards.sum(0)
        return rollouts._replace(states=ArrayStates(leaves, is_done), returns=returns, lost=lost)

    def _bury(self, rewards: Array, fatal: Array, lost: Array) -> tuple[Array, Array]:
        """Do as ``until_death``. From a forbidden root, count only the steps on the way out."""
        xp = self.xp
        paid, lost_for_good = rollout.until_death(xp, rewards, fatal, lost)
        if not self._model.has("is_dead"):
            return paid, lost_for_good
        steps_inside = lost + xp.astype(fatal, lost.dtype).sum(0)
        escapes = self._root_is_forbidden
        return xp.where(escapes, rewards, paid), xp.where(escapes, steps_inside, lost_for_good)

    @functools.cached_property
    def _root_is_forbidden(self) -> Array:
        times = self._times(0, self._roots[0].shape[0])
        flags = self._model.flags("is_dead", self._roots, times)
        return self._for_planner(flags).reshape(*self.batch, 1)

    def _play(self, rollouts: Rollouts, moves: Array, first: int) -> tuple[Leaves, list[Array]]:
        """Play ``moves``, (k, roots x n, d), in every future. Each member has a block of those."""
        model = self._model
        xp = model.kind.xp
        members = self.outset.members
        futures = rollouts.returns.shape[0] // len(members)
        n_rows = futures * moves.shape[1]
        closed = model_rollouts.is_closed(model)
        inputs = self._for_model(_copy(moves)) if closed else self._actions(moves)
        if futures > 1:
            inputs = xp.concat([inputs] * futures, axis=1)
        spare = None
        if model.has("legal"):
            spare = self.root_states(futures, rollouts.returns.shape[-1]).leaves
        steps_left = self.outset.steps_left
        n_counted = None if isinstance(steps_left, int | None) else steps_left - first
        stretch = Stretch(
            rollouts.states.leaves, inputs, self._times(first, n_rows), n_counted, spare
        )
        if len(members) == 1:
            return self._play_member(members[0], stretch)
        ends = []
        verdicts = []
        for place, member in enumerate(members):
            own = [leaf[place * n_rows : (place + 1) * n_rows] for leaf in stretch.leaves]
            last, judged = self._play_member(member, stretch._replace(leaves=own))
            ends.append(model.copies(last))
            verdicts.append(judged)
        leaves = [xp.concat(parts) for parts in zip(*ends, strict=True)]
        return leaves, [xp.concat(parts, axis=1) for parts in zip(*verdicts, strict=True)]

    def _play_member(self, member: int, stretch: Stretch) -> tuple[Leaves, list[Array]]:
        rngs = self._model_draws.rngs() if self._model_draws else None
        if self._graphs is not None:
            return self._graphs.play(self._model, member, stretch, rngs)
        coding = self.setup.coding
        scans = self.setup.kind.has_scan
        return model_rollouts.play_stretch(self._model, coding, member, stretch, rngs, scans)

    def final_values(self, rollouts: Rollouts) -> Array | None:
        model = self._model
        critic = self.setup.critic
        if not (model.has("final_cost") or model.has("value") or critic):
            return None
        xp = self.xp
        leaves, is_done = rollouts.states
        n_steps = self.constant(np.array, rollouts.n_moves * self.setup.size.dt)
        steps_left = self.outset.steps_left
        if steps_left is not None:
            n_steps = xp.where(n_steps < steps_left, n_steps, steps_left)
        times = self._times(n_steps, leaves[0].shape[0])
        final_rewards = model.final_rewards(leaves, times)
        values = 0.0 if final_rewards is None else self._reals(final_rewards)
        if critic is not None:
            values = values + self.from_numpy(critic.estimate(self._walkers_at(leaves, times)))
        if is_done is not None:
            values = xp.where(is_done, 0.0, values)
        weight = self.setup.discount ** xp.astype(n_steps, self.setup.kind.real)
        return (weight * values).reshape(rollouts.returns.shape)

    def _walkers_at(self, leaves: Leaves, times: Array | None) -> StatesEnv:
        model = self._model
        states = model.kind.read(model.form.joined(leaves))
        return StatesEnv(states=states, observs=model.kind.read(model.observed(leaves, times)))


def _copy(array: Array) -> Array:
    """Return a new array, by the one operation that all three libraries spell alike."""
    return array + 0


def _root_of_each_row(futures: int, n_roots: int, n_walkers: int) -> np.ndarray:
    return np.tile(np.arange(n_roots).repeat(n_walkers), futures)


def _step_numbers(first: int, count: int, n_axes: int) -> np.ndarray:
    """Return (k, 1, ...), which broadcasts over futures, roots and walkers."""
    return np.arange(first, first + count).reshape(-1, *[1] * n_axes)
