"""A look-ahead made of array operations alone, for a ``Dynamics``.

Each walker carries a plan: a kept one plus noise. The swarm plays the plans segment by segment,
and between segments a clone takes its companion's state and plan, with new noise on what is still
to come. Shapes are fixed and no value is read, so the device is never waited for.

Below, T is the moves of a plan, n the walkers, F the futures in which each plan is played, and d
the numbers in a move: a ``Box``'s own, or a preference for each discrete action.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fragile_plan.control.array_selection import Rules, select
from fragile_plan.envs.array_kinds import ArrayKind
from fragile_plan.envs.dynamics import Dynamics

# The largest noise, in half-ranges of the action. Most of such a plan is at the limits.
_LARGEST_NOISE = 4.0
# The smallest is this over the number of walkers, since only a large swarm can afford fine ones.
_FINEST_NOISE = 4.0
# Less noise than this never changes a discrete action.
_LEAST_DISCRETE_NOISE = 0.3
# Smooth noise is a few cosines, whose size falls as the square of their frequency.
_COSINES = 6
# The share of walkers whose noise fades after a few moves. They improve what is played next.
_FADING_SHARE = 0.45
# The share, with the least noise, that only death makes clone. They may pay now to gain later.
_SHIELDED_SHARE = 0.45
# The share whose plans are averaged, which cancels the noise that did not matter.
_ELITE_SHARE = 0.25
# Under noise: the best plan, the mean of the best, and the best of the decision before.
FINALISTS = 3
_GOLDEN = (math.sqrt(5) - 1) / 2


class Layout(NamedTuple):
    """The size of a look-ahead. ``retrials`` counts each finalist's fresh futures."""

    n_walkers: int
    n_moves: int
    segment: int
    dt: int
    futures: int
    retrials: int


class Tactics(NamedTuple):
    """How it searches. ``sign`` is -1 if lower rewards are better."""

    rules: Rules
    n_rivals: int
    cloning: bool
    smooth: bool
    sign: float
    compile: bool


class Plans(NamedTuple):
    """(T, n, d): the walkers' plans, and the noise that each adds to a plan that it takes."""

    moves: Any
    noise: Any


class Progress(NamedTuple):
    """(F, n, nx) states, (F, n) returns and steps spent dead, and whether any cost was finite."""

    states: Any
    returns: Any
    lost: Any
    sound: Any


class Cloned(NamedTuple):
    """The plans and the progress after a selection, in one flat tuple."""

    moves: Any
    states: Any
    returns: Any
    lost: Any


class Verdict(NamedTuple):
    """What a look-ahead found.

    Attributes:
        plans: (T, 2, d) the best plan, and the mean of the best ones.
        actions: (T, ...) the best plan as actions.
        report: Its return, whether any cost was finite, and the votes for each discrete action.
    """

    plans: Any
    actions: Any
    report: Any


class ArraySearch:
    """The stages of one look-ahead, with the constant arrays that they share."""

    def __init__(self, env: Dynamics, kind: ArrayKind, layout: Layout, tactics: Tactics) -> None:
        self._env, self.kind, self.layout, self._tactics = env, kind, layout, tactics
        self._xp, self._format, self._action_type = (
            kind.xp,
            env.action_format,
            env.action_type(kind),
        )
        n, n_moves, real = layout.n_walkers, layout.n_moves, kind.real
        low, high = action_limits(env)
        reach = np.where(high - low < 1e30, (high - low) / 2, 1.0)  # An open side is taken as near.
        middle = np.where(high - low < 1e30, low + reach, np.clip(0.0, low, high))
        self._low, self._high = kind.put(low, real), kind.put(high, real)
        self.blank = kind.put(np.tile(middle, (n_moves, 2, 1)), real)
        sizes = _noise_sizes(n, n_moves, self._format.is_discrete)[..., None] * reach
        walkers = np.arange(n)
        smooth = (walkers % 2 * tactics.smooth)[:, None]
        self._white = kind.put(sizes * (1 - smooth), real)
        self._smooth, self._cosines = (
            kind.put(sizes * smooth, real),
            kind.put(_cosines(n_moves), real),
        )
        # The first walker carries the best plan and the second the mean; others vary one of them.
        self._centres = kind.put((walkers + 1) // 2 % 2)
        self._walkers = kind.put(walkers)
        self._free = kind.put((walkers >= _SHIELDED_SHARE * n) & tactics.cloning)
        elite = np.log(max(_ELITE_SHARE * n, 1) + 0.5) - np.log(walkers + 1)
        self._elite = kind.put(elite[elite > 0] / elite[elite > 0].sum(), real)
        self._choices = kind.put(np.arange(len(low)))
        moves = np.arange(n_moves)
        self._next = kind.put(np.minimum(moves + 1, n_moves - 1))
        self._ahead = {
            start: kind.put((moves >= start)[:, None, None], real)
            for start in range(layout.segment, n_moves, layout.segment)
        }
        stages = (self._propose, self._play, self._clone, self._judge)
        self._stages = [kind.compiled(stage) if tactics.compile else stage for stage in stages]

    def shifted(self, plans: Any) -> Any:
        """Return kept plans one move later, with the last move repeated."""
        return plans[self._next]

    def search(
        self, state: Any, kept: Any, seed: int, n_moves: int, go_on: Any
    ) -> tuple[Verdict, int]:
        """Look ``n_moves`` ahead of ``state``. Return what was found, and the moves looked at.

        Args:
            kept: (T, 2, d) the plans to vary.
            go_on: From the moves played so far to whether there is time for another segment.
        """
        kind, layout, (propose, play, clone, judge) = self.kind, self.layout, self._stages
        starts = range(0, n_moves, layout.segment)
        shape = (layout.n_moves, layout.n_walkers, self._low.shape[0])
        draws = (len(self._ahead), 2 + self._tactics.n_rivals, layout.n_walkers)
        normal, uniform = kind.draw(seed, shape, draws)
        rngs = iter(
            kind.split(kind.generator(seed + 1) if self._env.noisy else None, 2 * len(starts))
        )
        moves, noise = propose(kept, normal)
        at, played = self._at_root(state, layout.futures, layout.n_walkers), 0
        for index, start in enumerate(starts):
            if start and not go_on(played):
                break
            if start:
                ahead = self._ahead[start]
                moves, *cloned = clone(moves, noise, at, ahead, uniform[index - 1])
                at = Progress(*cloned, at.sound)
            played = min(start + layout.segment, n_moves)
            at = play(at, moves[start:played], next(rngs))
        verdict = judge(at, moves)
        if layout.retrials:
            # The best of many is mostly the luckiest, so the finalists are judged on fresh luck.
            moves = self._xp.concat([verdict.plans, kept[:, :1]], axis=1)
            at = self._at_root(state, layout.retrials, FINALISTS)
            for start in range(0, played, layout.segment):
                at = play(at, moves[start : min(start + layout.segment, played)], next(rngs))
            final = judge(at, moves)
            plans = self._xp.stack([final.plans[:, 0], verdict.plans[:, 1]], axis=1)
            verdict = final._replace(plans=plans)
        return verdict, played

    def _at_root(self, state: Any, futures: int, n: int) -> Progress:
        xp, kind = self._xp, self.kind
        zeros = xp.zeros((futures, n), dtype=kind.real, device=kind.device)
        states = xp.tile(state, (futures, n, 1))
        return Progress(
            states, zeros, xp.zeros_like(zeros), xp.zeros_like(zeros[0, 0], dtype=xp.bool)
        )

    def _clipped(self, moves: Any) -> Any:
        return self._xp.minimum(self._xp.maximum(moves, self._low), self._high)

    def _as_actions(self, moves: Any) -> Any:
        """Map (..., d) to (..., *the shape of an action)."""
        xp, form = self._xp, self._format
        if form.is_discrete:
            return xp.astype(xp.argmax(moves, axis=-1), self._action_type) + int(form.low)
        actions = moves if form.dtype.kind == "f" else xp.round(moves)
        return xp.astype(xp.reshape(actions, (*moves.shape[:-1], *form.shape)), self._action_type)

    def _propose(self, kept: Any, normal: Any) -> Plans:
        xp, n_cosines = self._xp, self._cosines.shape[1]
        waves = self._cosines @ xp.reshape(normal[:n_cosines], (n_cosines, -1))
        noise = self._white * normal + self._smooth * xp.reshape(waves, normal.shape)
        return Plans(self._clipped(kept[:, self._centres] + noise), noise)

    def _play(self, at: Progress, moves: Any, rng: Any) -> Progress:
        """Play (k, n, d) moves in every future. The costs of all steps are asked for at once."""
        xp, env, kind = self._xp, self._env, self.kind
        futures, n, width = at.states.shape
        n_steps, n_members = moves.shape[0] * self.layout.dt, len(env.members)
        actions = self._as_actions(moves)[:, None, None]
        actions = xp.broadcast_to(
            actions, (moves.shape[0], self.layout.dt, futures, *actions.shape[3:])
        )
        actions = xp.reshape(actions, (n_steps, n_members, -1, *self._format.shape))
        states = xp.reshape(at.states, (n_members, -1, width))
        rngs, trails = iter(kind.split(rng, n_members * n_steps)), []
        for member in range(n_members):
            # A step may write into its arguments, or into what it returned the last time.
            now, trail = _copy(xp, states[member]), []
            for action in xp.unstack(_copy(xp, actions[:, member])):
                now = env.next_states(kind, member, now, action, next(rngs))
                trail.append(_copy(xp, now))
            trails.append(xp.stack(trail))
        trail = trails[0] if n_members == 1 else xp.concat(trails, axis=1)
        last = _copy(xp, xp.reshape(trail[-1], at.states.shape))
        after, rows = xp.reshape(trail, (-1, width)), n_steps * futures * n
        died = env.costs.deaths(after, rows, xp)
        rewards = env.costs.rewards(after, xp.reshape(actions, (rows, *self._format.shape)), xp)
        rewards = xp.reshape(xp.astype(rewards, kind.real, copy=False), (n_steps, futures, n))
        finite = xp.isfinite(rewards)
        died = False if died is False else xp.reshape(died, finite.shape)
        fatal = xp.astype(~finite | died, kind.real)
        deaths = xp.cumulative_sum(fatal, axis=0) + at.lost
        gains = xp.sum(xp.where(finite & (deaths == fatal), rewards, 0.0), axis=0)
        sound = at.sound | xp.any((finite | died)[0] & (at.lost == 0))
        return Progress(
            last, at.returns + gains, at.lost + xp.sum(deaths > 0, axis=0, dtype=kind.real), sound
        )

    def _merits(self, returns: Any, lost: Any) -> Any:
        """Return the mean returns, (n,), with -inf for all but those who lived longest."""
        xp, lost = self._xp, self._xp.sum(lost, axis=0)
        return xp.where(
            lost == xp.min(lost), xp.mean(returns, axis=0) * self._tactics.sign, -xp.inf
        )

    def _clone(self, moves: Any, noise: Any, at: Progress, ahead: Any, draws: Any) -> Cloned:
        xp, merits = self._xp, self._merits(at.returns, at.lost)
        seen = self._env.observed(self.kind, at.states[0])
        points = xp.astype(xp.reshape(seen, (merits.shape[0], -1)), merits.dtype, copy=False)
        companions, clones = select(xp, self._tactics.rules, merits, points, draws)
        clones = (clones & self._free) | (merits == -xp.inf)
        ancestors = xp.where(clones, companions, self._walkers)
        moves = self._clipped(moves[:, ancestors] + noise * (ahead * clones[:, None]))
        return Cloned(
            moves, at.states[:, ancestors], at.returns[:, ancestors], at.lost[:, ancestors]
        )

    def _judge(self, at: Progress, moves: Any) -> Verdict:
        xp, real, (returns, lost, sound) = self._xp, self.kind.real, at[1:]
        if self._env.costs.final_cost is not None:
            states = xp.reshape(at.states, (-1, at.states.shape[2]))
            final = self._env.costs.final_rewards(states, states.shape[0], xp)
            final = xp.reshape(xp.astype(final, real), returns.shape)
            finite, alive = xp.isfinite(final), lost == 0
            sound = sound & (xp.any(finite & alive) | ~xp.any(alive))
            returns, lost = returns + xp.where(finite & alive, final, 0.0), lost + (alive & ~finite)
        merits = self._merits(returns, lost)
        order = xp.argsort(-merits, stable=True)
        best, elite = order[:1], order[: self._elite.shape[0]]
        weights = self._elite[: elite.shape[0]] * (merits[elite] > -xp.inf)
        mean = xp.sum(moves[:, elite] * (weights / xp.sum(weights))[:, None], axis=1, keepdims=True)
        plans = xp.concat([moves[:, best], self._clipped(mean)], axis=1)
        report = [xp.mean(returns[:, best], axis=0), xp.astype(sound[None], real)]
        if self._format.is_discrete:
            voters = (
                self._walkers[: merits.shape[0]] == best
                if self._env.uses_chance
                else merits > -xp.inf
            )
            votes = (xp.argmax(moves[0], axis=1)[:, None] == self._choices) & voters[:, None]
            report.append(xp.sum(votes, axis=0, dtype=real))
        return Verdict(plans, self._as_actions(plans[:, 0]), xp.concat(report))


def _copy(xp: Any, array: Any) -> Any:
    return xp.asarray(array, copy=True)


def action_limits(env: Dynamics) -> tuple[np.ndarray, np.ndarray]:
    """Return the least and the greatest move, each (d,)."""
    form = env.action_format
    if form.is_discrete:
        return -np.ones(form.space.n), np.ones(form.space.n)
    return form.low.ravel().astype(float), form.high.ravel().astype(float)


def _noise_sizes(n: int, n_moves: int, discrete: bool) -> np.ndarray:
    """Return (T, n), growing from walker to walker, after those that carry a kept plan as it is."""
    n_kept = min(2, n // 2)
    least = _LEAST_DISCRETE_NOISE if discrete else min(_FINEST_NOISE / n, _LEAST_DISCRETE_NOISE)
    sizes = np.append(np.zeros(n_kept), np.geomspace(least, _LARGEST_NOISE, n - n_kept))
    # Multiples of the golden ratio spread the fading walkers, and their spans, evenly over sizes.
    place = np.arange(n) * _GOLDEN % 1 / _FADING_SHARE
    spans = np.where(place < 1, 2 * (n_moves / 4) ** np.minimum(place, 1), np.inf)
    return sizes * np.exp(-np.arange(n_moves)[:, None] / spans)


def _cosines(n_moves: int) -> np.ndarray:
    """Return (T, cosines), which turns white noise into smooth noise of the same variance."""
    frequencies = np.arange(min(_COSINES, n_moves))
    phases = np.pi * np.outer(np.arange(n_moves) + 0.5, frequencies) / n_moves
    waves = np.cos(phases) / (frequencies + 1) ** 2
    return waves / np.linalg.norm(waves, axis=1, keepdims=True)
