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

from fragile_plan.control.array_selection import select
from fragile_plan.envs.array_kinds import ArrayKind
from fragile_plan.envs.dynamics import Dynamics
from fragile_plan.population.memory import check_bytes
from fragile_plan.runs.settings import StepSettings

# Noise, in half-ranges of the action, runs from this over the number of walkers up to this.
_LARGEST_NOISE = 4.0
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
_RIVALS = 4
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
    """(F, n, nx) states, and (F, n) returns and steps spent dead."""

    states: Any
    returns: Any
    lost: Any


class ArraySearch:
    """One look-ahead of one size, and the constant arrays that it needs."""

    def __init__(self, env: Dynamics, kind: ArrayKind, layout: Layout, settings: StepSettings):
        self._env, self.kind, self.layout, self._settings = env, kind, layout, settings
        self._xp, self._format, self._action_type = (
            kind.xp,
            env.action_format,
            env.action_type(kind),
        )
        (n, n_moves, segment, dt, futures, _), form, real = layout, self._format, kind.real
        ones = np.ones(form.space.n if form.is_discrete else form.low.size)
        # Eight arrays like the plans, and four like a segment's steps, of up to 8 bytes a number.
        check_bytes(
            env.name, n, 32 * (2 * n_moves * len(ones) + segment * dt * futures * kind.size)
        )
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
        self._steps = kind.put(np.arange(n_moves * dt)[:, None, None])
        self._look = kind.compiled(self._look_ahead) if settings.compile else self._look_ahead

    def search(self, state: Any, kept: Any, seed: int, n_steps: int, deadline: float | None) -> Any:
        """Look ahead from ``state``, varying the (T, 2, d) plans ``kept``. ``n_steps`` count.

        Returns:
            The plans to keep for the next move; the best plan's action for each step played;
            and a report: its return, whether any cost was finite, and any discrete votes.
        """
        kind, (n, n_moves, segment, *_) = self.kind, self.layout
        draws = ((n_moves - 1) // segment, 2 + (self._settings.n_rivals or _RIVALS), n)
        normal, uniform = kind.draw(seed, self._white.shape, draws)
        rng = kind.generator(seed + 1) if self._env.noisy else None
        return self._look(state, kept, normal, uniform, rng, self._steps < n_steps, deadline)

    def _look_ahead(
        self, state: Any, kept: Any, normal: Any, uniform: Any, rng: Any, counted: Any, due: Any
    ) -> tuple[Any, Any, Any]:
        xp, (n, n_moves, segment, dt, futures, retrials) = self._xp, self.layout
        rngs, began = self.kind.split(rng, uniform.shape[0] + 2), due and time.perf_counter()
        waves = self._cosines @ xp.reshape(normal, (n_moves, -1))[: self._cosines.shape[1]]
        noise = self._white * normal + self._smooth * xp.reshape(waves, normal.shape)
        moves = self._clipped(xp.take(kept, self._centres, axis=1) + noise)
        at, sound = self._play(self._at(state, futures, n), moves[:segment], counted, rngs[0])
        played = min(segment, n_moves)
        for index in range(uniform.shape[0]):
            if due and began + (time.perf_counter() - began) * (1 + segment / played) > due:
                break
            at, moves = self._clone(at, moves, noise[played:], uniform[index])
            ahead = moves[played : played + segment]
            at = self._play(at, ahead, counted[played * dt :], rngs[index + 1])[0]
            played += ahead.shape[0]
        best, mean, report = self._judge(at, moves, sound)
        if retrials:
            # The best of many is mostly the luckiest, so the finalists are judged on fresh luck.
            moves = xp.concat([best, mean, kept[:, :1]], axis=1)
            at = self._at(state, retrials, FINALISTS)
            at, sound = self._play(at, moves[:played], counted, rngs[-1])
            best, _, report = self._judge(at, moves, sound)
        plans = xp.concat([best, mean], axis=1)
        return xp.concat([plans[1:], plans[-1:]]), self._as_actions(best[:played])[:, 0], report

    def _at(self, state: Any, futures: int, n: int) -> Progress:
        zeros = self._xp.zeros((futures, n), dtype=self.kind.real, device=self.kind.device)
        return Progress(self._xp.tile(state, (futures, n, 1)), zeros, zeros)

    def _clipped(self, moves: Any) -> Any:
        return self._xp.minimum(self._xp.maximum(moves, self._low), self._high)

    def _as_actions(self, moves: Any) -> Any:
        """Map (k, n, d) moves to the actions of their steps, (k dt, n, *the shape of one)."""
        xp, form = self._xp, self._format
        if form.is_discrete:
            moves = xp.argmax(moves, axis=-1) + int(form.low)
        elif form.dtype.kind != "f":
            moves = xp.round(moves)
        actions = xp.astype(xp.reshape(moves, (*moves.shape[:2], *form.shape)), self._action_type)
        return actions if self.layout.dt == 1 else xp.repeat(actions, self.layout.dt, axis=0)

    def _play(self, at: Progress, moves: Any, counted: Any, rng: Any) -> tuple[Progress, Any]:
        """Play (k, n, d) moves in every future. Say too if any first step had a finite cost."""
        xp, env, kind = self._xp, self._env, self.kind
        actions, (futures, n, width) = self._as_actions(moves), at.states.shape
        n_steps, share = actions.shape[0], futures // len(env.members)
        rngs, trails = iter(kind.split(rng, len(env.members) * n_steps)), []
        counted, starts = counted[:n_steps], xp.reshape(at.states, (-1, share * n, width))
        for member in range(len(env.members)):
            # A step may write into its arguments, or into its last answer, so it gets copies.
            trail, now = [starts[member]], xp.asarray(starts[member], copy=True)
            own = xp.unstack(xp.concat([actions] * share, axis=1))
            for action, counts in zip(own, xp.unstack(counted), strict=True):
                now = env.next_states(kind, member, now, action, next(rngs))
                trail.append(xp.where(counts, now, trail[-1]))
            trails.append(trail)
        # The costs of all the steps are asked for at once.
        after = xp.concat([trail[step + 1] for step in range(n_steps) for trail in trails])
        actions = xp.reshape(xp.concat([actions] * futures, axis=1), (-1, *self._format.shape))
        died, shape = env.costs.deaths(after, after.shape[0], xp), (n_steps, futures, n)
        rewards = xp.reshape(env.costs.rewards(after, actions, xp), shape)
        finite, died = xp.isfinite(rewards), died is not False and xp.reshape(died, shape)
        fatal = xp.astype((~finite | died) & counted, kind.real)
        deaths = xp.cumulative_sum(fatal, axis=0) + at.lost
        gains = xp.where(finite & counted & (deaths == fatal), rewards, 0.0)
        return Progress(
            xp.reshape(xp.concat([trail[-1] for trail in trails]), at.states.shape),
            at.returns + xp.sum(gains, axis=0, dtype=kind.real),
            at.lost + xp.sum(deaths > 0, axis=0, dtype=kind.real),
        ), xp.any((finite | died)[0])

    def _merits(self, returns: Any, lost: Any) -> Any:
        """Return the total returns, (n,), with -inf for all but those who lived longest."""
        xp, lost, total = self._xp, self._xp.sum(lost, axis=0), self._xp.sum(returns, axis=0)
        return xp.where(lost == xp.min(lost), -total if self._settings.minimize else total, -xp.inf)

    def _clone(self, at: Progress, moves: Any, noise: Any, draws: Any) -> tuple[Progress, Any]:
        """Select, and give each clone its own ``noise`` on the last moves of its new plan."""
        xp, merits, played = self._xp, self._merits(*at[1:]), moves.shape[0] - noise.shape[0]
        seen = self._env.observed(self.kind, at.states[0])
        points = xp.astype(xp.reshape(seen, (merits.shape[0], -1)), merits.dtype, copy=False)
        companions, clones = select(xp, self._settings, merits, points, draws)
        clones = (clones & self._free) | (merits == -xp.inf)
        ancestors = xp.where(clones, companions, self._walkers)
        moves, *fields = (field[:, ancestors] for field in (moves, *at))
        ahead = self._clipped(moves[played:] + noise * clones[:, None])
        return Progress(*fields), xp.concat([moves[:played], ahead])

    def _judge(self, at: Progress, moves: Any, sound: Any) -> tuple[Any, Any, Any]:
        """Return the best plan and the mean of the best ones, each (T, 1, d), and the report."""
        xp, real, (states, returns, lost) = self._xp, self.kind.real, at
        if self._env.has_final_rewards:
            states = xp.reshape(states, (-1, states.shape[2]))
            final = self._env.costs.final_rewards(states, states.shape[0], xp)
            final = xp.reshape(xp.astype(final, real), returns.shape)
            finite, alive = xp.isfinite(final), lost == 0
            sound = sound & (xp.any(finite & alive) | ~xp.any(alive))
            returns, lost = returns + xp.where(finite & alive, final, 0.0), lost + (alive & ~finite)
        merits = self._merits(returns, lost)
        elite = xp.argsort(-merits, stable=True)[: self._elite.shape[0]]
        weights, moves_of = (
            self._elite[: elite.shape[0]] * (merits[elite] > -xp.inf),
            moves[:, elite],
        )
        mean = self._clipped((weights / xp.sum(weights))[None] @ moves_of)
        report = [xp.mean(returns[:, elite[:1]], axis=0), xp.astype(sound[None], real)]
        if self._format.is_discrete:
            votes = xp.argmax(moves_of[0], axis=1)[:, None] == self._choices
            voters = 1 if self._env.uses_chance else None
            report.append(xp.sum((votes & (weights > 0)[:, None])[:voters], axis=0, dtype=real))
        return moves_of[:, :1], mean, xp.concat(report)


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
    """Return (T, cosines), which turns white noise into smooth noise of the same variance."""
    frequencies = np.arange(min(_COSINES, n_moves))
    phases = np.pi * np.outer(np.arange(n_moves) + 0.5, frequencies) / n_moves
    waves = np.cos(phases) / (frequencies + 1) ** 2
    return waves / np.linalg.norm(waves, axis=1, keepdims=True)
