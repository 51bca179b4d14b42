"""A look-ahead made of array operations alone, for a ``Dynamics``.

Each walker carries a plan: a kept one plus noise. The swarm plays the plans segment by segment,
and between segments a clone takes its companion's state and plan, with new noise on what is still
to come. Shapes are fixed and no value is read, so the device is never waited for.

Below, T is the moves of a plan, n the walkers, F the futures in which each plan is played, and d
the numbers in a move: a ``Box``'s own, or a preference for each discrete action.
"""

import math
import time
from typing import Any, NamedTuple

import numpy as np

from fragile_plan.control.array_selection import choose_clones, virtual_rewards
from fragile_plan.envs.array_kinds import ArrayKind
from fragile_plan.envs.dynamics import Dynamics
from fragile_plan.population.memory import check_bytes
from fragile_plan.runs.settings import StepSettings

# Noise, in half-ranges of the action, runs from this over the number of walkers up to this.
_LARGEST_NOISE = 4.0
# Less noise than this never changes a discrete action.
_LEAST_DISCRETE_NOISE = 0.3
# Smooth noise is cosines, whose size falls as this power of their frequency.
_SMOOTHNESS = 1.5
# The share of walkers whose noise fades after a few moves. They improve what is played next.
_FADING_SHARE = 0.45
# The share, with the least noise, that only death makes clone. They may pay now to gain later.
_SHIELDED_SHARE = 0.45
# The share whose plans are averaged, which cancels the noise that did not matter.
_ELITE_SHARE = 0.25
# A walker is compared with the best of this many. With few selections, each must be strong.
_RIVALS = 12
# Under noise: the best plan, the mean of the best, and the best of the decision before.
FINALISTS = 3


class Layout(NamedTuple):
    """The size of a look-ahead. ``retrials`` counts each finalist's fresh futures."""

    n_walkers: int
    n_moves: int
    segment: int
    dt: int
    futures: int
    retrials: int

    def samples(self, n_steps: int) -> int:
        """Return what it costs to look ``n_steps`` ahead."""
        return n_steps * (self.n_walkers * self.futures + FINALISTS * self.retrials)


class Progress(NamedTuple):
    """(F, n, nx) states, and (F, n) returns and, if there is an ``is_dead``, steps spent dead."""

    states: Any
    returns: Any
    lost: Any


class ArraySearch:
    """One look-ahead of one size, and the constant arrays that it needs."""

    def __init__(self, env: Dynamics, kind: ArrayKind, layout: Layout, settings: StepSettings):
        self._env, self.kind, self.layout, self._settings = env, kind, layout, settings
        self._xp, self._format = kind.xp, env.action_format
        (n, n_moves, segment, dt, futures, _), form, real = layout, self._format, kind.real
        ones = np.ones(form.space.n if form.is_discrete else form.low.size)
        # Eight arrays like the plans, and four like a segment's steps, of up to 8 bytes a number.
        each = 32 * (2 * n_moves * len(ones) + segment * dt * futures * kind.size)
        check_bytes(env.name, n, each)
        low, high = (-ones, ones) if form.is_discrete else (form.low.ravel(), form.high.ravel())
        bounded = high * ones - low < 1e30
        reach = np.where(bounded, (high * ones - low) / 2, 1.0)
        middle = np.where(bounded, low + reach, np.clip(0.0, low, high))
        self._low, self._high = kind.put(low, real), kind.put(high, real)
        self.blank = kind.put(np.tile(middle, (n_moves, 2, 1)), real)
        sizes, walkers = _noise_sizes(n, n_moves, form.is_discrete)[..., None] * reach, np.arange(n)
        smooth = sizes * (walkers % 2 * settings.hold_actions)[:, None]
        self._white, self._smooth = kind.put(sizes - smooth, real), kind.put(smooth, real)
        self._cosines = kind.put(_cosines(n_moves), real)
        # The first walker carries the best plan and the second the mean; others vary one of them.
        self._centres, self._walkers = kind.put((walkers + 1) // 2 % 2), kind.put(walkers)
        self._free = kind.put((walkers >= _SHIELDED_SHARE * n) & settings.cloning)
        elite = np.log(max(_ELITE_SHARE * n, 1) + 0.5) - np.log(walkers + 1)
        self._elite, self._choices = kind.put(elite[elite > 0], real), kind.put(range(len(ones)))
        self._steps = kind.put(np.arange(n_moves * dt)[:, None, None], real)
        self._gamma = settings.gamma or 1
        self._zero, self._inf = kind.put([[0], [np.inf]], real)
        self._by_rank = kind.put(-np.log1p(walkers), real)
        self._powers = kind.put([[1], [1], [1 / (settings.n_rivals or _RIVALS)]], real)
        self._look = kind.compiled(self._look_ahead) if settings.compile else self._look_ahead

    def search(self, state: Any, kept: Any, seed: int, n_steps: int | None, due: Any) -> Any:
        """Look ahead from ``state``, varying the (T, 2, d) plans ``kept``.

        Only the first ``n_steps`` count, and no segment is begun that would end after ``due``.

        Returns:
            The plans to keep, and the same one move later; the best plan's action for each step
            played; and a report: its loss, then the votes for each discrete action.
        """
        kind, (n, n_moves, segment, *_) = self.kind, self.layout
        normal, uniform = kind.draw(seed, self._white.shape, ((n_moves - 1) // segment, 3, n))
        rng = kind.generator(seed + 1) if self._env.noisy else None
        counted = None if n_steps is None else self._steps < n_steps
        return self._look(state, kept, normal, uniform, rng, counted, due)

    def _look_ahead(
        self, state: Any, kept: Any, normal: Any, uniform: Any, rng: Any, counted: Any, due: Any
    ) -> tuple[Any, Any, Any, Any]:
        xp, (n, n_moves, segment, dt, futures, retrials) = self._xp, self.layout
        rngs, began = self.kind.split(rng, uniform.shape[0] + 2), due and time.perf_counter()
        waves = self._cosines @ xp.reshape(normal, (n_moves, -1))
        noise = self._white * normal + self._smooth * xp.reshape(waves, normal.shape)
        moves = self._clipped(xp.take(kept, self._centres, axis=1) + noise)
        # A power can round to 1, which would point past the last walker.
        drawn = xp.astype(uniform**self._powers * (n * (1 - 1e-6)), self._walkers.dtype)
        at, played = self._play(self._at(state, futures, n), moves, 0, segment, counted, rngs[0])
        for index in range(uniform.shape[0]):
            if due and began + (time.perf_counter() - began) * (1 + segment / played) > due:
                break
            at, moves = self._clone(at, moves, noise[:-played], uniform[index, 0], drawn[index])
            at, played = self._play(at, moves, played, played + segment, counted, rngs[index + 1])
        ahead = played * dt if counted is None else xp.sum(counted[: played * dt])
        best, mean, report = self._judge(at, moves, ahead)
        if retrials:
            # The best of many is mostly the luckiest, so the finalists are judged on fresh luck.
            moves = xp.concat([best, mean, kept[:, :1]], axis=1)
            at = self._at(state, retrials, FINALISTS)
            at, _ = self._play(at, moves, 0, played, counted, rngs[-1])
            best, _, report = self._judge(at, moves, ahead)
        plans = xp.concat([best, mean], axis=1)
        later = xp.concat([plans[1:], plans[-1:]])
        return plans, later, self._as_actions(best[:played])[:, 0], report

    def _at(self, state: Any, futures: int, n: int) -> Progress:
        zeros = self._xp.broadcast_to(self._zero, (futures, n))
        return Progress(self._xp.broadcast_to(state, (futures, n, self.kind.size)), zeros, zeros)

    def _clipped(self, moves: Any) -> Any:
        return self._xp.minimum(self._xp.maximum(moves, self._low), self._high)

    def _as_actions(self, moves: Any) -> Any:
        """Map (k, n, d) moves to the actions of their steps, (k dt, n, *the shape of one)."""
        xp, form = self._xp, self._format
        dtype = self.kind.dtype if form.dtype.kind == "f" else self._walkers.dtype
        if form.is_discrete:
            moves = xp.argmax(moves, axis=-1) + int(form.low)
        elif form.dtype.kind != "f":
            moves = xp.round(moves)
        actions = xp.astype(xp.reshape(moves, (*moves.shape[:2], *form.shape)), dtype)
        return actions if self.layout.dt == 1 else xp.repeat(actions, self.layout.dt, axis=0)

    def _play(
        self, at: Progress, moves: Any, start: int, stop: int, counted: Any, rng: Any
    ) -> tuple[Progress, int]:
        """Play ``moves[start:stop]`` in every future. Return the progress, and the moves played."""
        xp, env, kind, stop = self._xp, self._env, self.kind, min(stop, self.layout.n_moves)
        actions, (futures, n, width) = self._as_actions(moves[start:stop]), at.states.shape
        n_steps, share = actions.shape[0], futures // len(env.members)
        rngs, trails = iter(kind.split(rng, len(env.members) * n_steps)), []
        steps = slice(start * self.layout.dt, stop * self.layout.dt)
        counted = None if counted is None else counted[steps]
        for member in range(len(env.members)):
            now = xp.reshape(at.states, (-1, share * n, width))[member]
            # A step may write into its arguments, or into its last answer, so it gets copies.
            trail, now = [now], kind.copy(now)
            for step, action in enumerate(xp.unstack(xp.concat([actions] * share, axis=1))):
                now = env.next_states(kind, member, now, action, next(rngs))
                frozen = counted is not None  # A state stays as it is past the episode's end.
                trail.append(xp.where(counted[step], now, trail[-1]) if frozen else kind.copy(now))
            trails.append(trail)
        # The costs of all the steps are asked for at once.
        after = xp.concat([trail[step + 1] for step in range(n_steps) for trail in trails])
        actions = xp.reshape(_joined(xp, [actions] * futures, 1), (-1, *self._format.shape))
        died, shape, lost = env.costs.deaths(after, after.shape[0], xp), (-1, futures, n), at.lost
        rewards = xp.reshape(env.costs.rewards(after, actions, xp), shape)
        if died is not False:
            fatal = xp.astype(xp.reshape(died, shape), kind.real)
            deaths = xp.cumulative_sum(fatal, axis=0) + lost
            # The fatal step is paid for if its cost is finite, and none after it.
            paid = (deaths == 0) | ((deaths == fatal) & xp.isfinite(rewards))
            rewards = xp.where(paid, rewards, self._zero)
            lost = lost + xp.sum(deaths > 0, axis=0, dtype=kind.real)
        rewards = rewards if counted is None else xp.where(counted, rewards, self._zero)
        rewards = rewards if self._gamma == 1 else rewards * self._gamma ** self._steps[steps]
        states = xp.reshape(_joined(xp, [trail[-1] for trail in trails], 0), at.states.shape)
        return Progress(states, at.returns + xp.sum(rewards, axis=0, dtype=kind.real), lost), stop

    def _losses(self, returns: Any, lost: Any) -> tuple[Any, Any]:
        """Return what to minimise, and who is fit, each (n,). The loss of the unfit is inf.

        To be fit is to have a finite return, and among those to have lived longest.
        """
        xp, total = self._xp, returns[0] if returns.shape[0] == 1 else self._xp.sum(returns, axis=0)
        fit = xp.abs(total) < self._inf
        if self._env.costs.is_dead is not None:
            lost = xp.where(fit, xp.sum(lost, axis=0), self._inf)
            fit = fit & (lost == xp.min(lost))
        return xp.where(fit, total if self._settings.minimize else -total, self._inf), fit

    def _clone(
        self, at: Progress, moves: Any, noise: Any, coins: Any, drawn: Any
    ) -> tuple[Progress, Any]:
        """Select, and give each clone its own ``noise`` on the last moves of its new plan."""
        xp, (losses, fit) = self._xp, self._losses(at.returns, at.lost)
        order = xp.argsort(losses)
        # By rank, so that a few very bad walkers do not make all the good ones look alike.
        scores = self._by_rank[xp.searchsorted(losses[order], losses)]
        # Wherever an unfit walker is drawn, the best one stands in for it.
        stand_ins, living = xp.where(fit, self._walkers, order[:1]), xp.astype(fit, scores.dtype)
        seen = xp.reshape(self._env.observed(self.kind, at.states[0]), (fit.shape[0], -1))
        points = xp.astype(seen[stand_ins], scores.dtype, copy=False)
        virtual = virtual_rewards(xp, self._settings, scores, points, drawn[1], living)
        companions, clones = choose_clones(xp, virtual, drawn[2], coins)
        clones = (clones & self._free) | ~fit
        ancestors = xp.where(clones, stand_ins[companions], self._walkers)
        moves, played = xp.take(moves, ancestors, axis=1), moves.shape[0] - noise.shape[0]
        ahead = self._clipped(moves[played:] + noise * clones[:, None])
        lost = at.lost if self._env.costs.is_dead is None else at.lost[:, ancestors]
        at = Progress(at.states[:, ancestors], at.returns[:, ancestors], lost)
        return at, xp.concat([moves[:played], ahead])

    def _judge(self, at: Progress, moves: Any, n_steps: Any) -> tuple[Any, Any, Any]:
        """Return the best plan and the mean of the best ones, each (T, 1, d), and the report."""
        xp, real, (states, returns, lost) = self._xp, self.kind.real, at
        if self._env.has_final_rewards:
            states = xp.reshape(states, (-1, states.shape[2]))
            final = self._env.costs.final_rewards(states, states.shape[0], xp)
            final = xp.reshape(xp.astype(final, real), returns.shape)
            returns = returns + xp.where(lost == 0, final * self._gamma**n_steps, self._zero)
        losses, fit = self._losses(returns, lost)
        elite = xp.argsort(losses, stable=True)[: self._elite.shape[0]]
        weights, moves_of = self._elite[: elite.shape[0]] * fit[elite], moves[:, elite]
        mean = self._clipped((weights / (xp.sum(weights) + 1e-30))[None] @ moves_of)
        report = [losses[elite[:1]]]
        if self._format.is_discrete:
            votes = xp.argmax(moves_of[0], axis=1)[:, None] == self._choices
            voters = 1 if self._env.uses_chance else None
            report.append(xp.sum((votes & (weights > 0)[:, None])[:voters], axis=0, dtype=real))
        return moves_of[:, :1], mean, xp.concat(report)


def _joined(xp: Any, arrays: list[Any], axis: int) -> Any:
    return arrays[0] if len(arrays) == 1 else xp.concat(arrays, axis=axis)


def _noise_sizes(n: int, n_moves: int, discrete: bool) -> np.ndarray:
    """Return (T, n), growing from walker to walker, after those that carry a kept plan as it is."""
    n_kept = min(2, n // 2)
    least = _LEAST_DISCRETE_NOISE if discrete else min(_LARGEST_NOISE / n, _LEAST_DISCRETE_NOISE)
    sizes = np.append(np.zeros(n_kept), np.geomspace(least, _LARGEST_NOISE, n - n_kept))
    # Multiples of the golden ratio spread the fading walkers, and their spans, evenly over sizes.
    place = np.arange(n) * (math.sqrt(5) - 1) / 2 % 1 / _FADING_SHARE
    spans = np.where(place < 1, 2 * (n_moves / 4) ** np.minimum(place, 1), np.inf)
    return sizes * np.exp(-np.arange(n_moves)[:, None] / spans)


def _cosines(n_moves: int) -> np.ndarray:
    """Return (T, T), which turns white noise into smooth noise of the same variance."""
    moves = np.arange(n_moves)
    waves = np.cos(np.pi * np.outer(moves + 0.5, moves) / n_moves) / (moves + 1) ** _SMOOTHNESS
    return waves / np.linalg.norm(waves, axis=1, keepdims=True)
