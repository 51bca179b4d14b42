"""The plan swarm: walkers that carry whole plans, so that it is precise and suits many joints.

    plans = kept plans + noise, of a size and a colour of each walker's own
    for each segment of the horizon:
        play it
        let walkers clone: a clone takes its ancestor's state and plan, and varies the rest
    keep the best plan, and the mean of the best
    move the usual size and colour of noise towards those of the walkers that did better

Below, n is the walkers, T the moves of a plan and d the numbers in a move. Each array may
have an axis of roots before those.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fragile_plan.core import Array, Namespace, proposals, root, weights
from fragile_plan.core.batches import gather, total, weighted_total
from fragile_plan.planners import first_actions
from fragile_plan.planners.base import Candidates, Memory, Planner
from fragile_plan.planners.lookahead import Lookahead
from fragile_plan.planners.sampler import BuiltInPlanner, all_alike
from fragile_plan.support.checks import check_float

# Sizes of noise are in half-ranges of the action. The largest saturates nearly every move.
_LARGEST = 4.0
_SMALLEST = 1e-6
# With a usual size below this, few walkers would ever change a discrete action.
_SMALLEST_DISCRETE = 0.7
# Half of the walkers stay within e to this power of the usual size. The others try larger ones.
_SIZE_SPREAD = 1.2
# The deviation of the walkers' colours, and the reddest of them. White is 0.
_BETA_SPREAD = 1.5
_REDDEST = 4.0
# The share of the way that the usual size, and the usual colour, move in one search.
_SIZE_RATE = 0.3
_BETA_RATE = 0.1
# The first size may be wrong by orders of magnitude, so at first it falls so much further after a
# search in which nothing helped. That haste fades by this factor with each search.
_FIRST_HASTE = 2.0
_HASTE_KEPT = 0.5
# Noise is a sum of at most so many cosines, so that its cost is linear in the horizon.
_WAVES = 32
# The share of walkers whose noise fades after a few moves. They improve what is played next.
_FADING_SHARE = 0.45
# The share whose plans are averaged, which cancels the noise that did not matter.
_ELITE_SHARE = 0.25
# Under chance: the best plan, the mean of the best, and the best of the search before.
_FINALISTS = 3


class Styles(NamedTuple):
    """Each walker's kind of noise. A clone inherits it with its ancestor's plan. All are (n,)."""

    log_sizes: Array
    betas: Array
    is_varied: Array  # False for those that carry a kept plan as it is.


@dataclass(frozen=True, kw_only=True)
class PlanSwarm(BuiltInPlanner):
    """Fractal Monte Carlo on whole plans, with noise that adapts. It takes ``Planner``'s settings.

    Attributes:
        noise: The usual size of the noise at first, in half-ranges of each axis.
        beta: Its usual colour at first: its power falls as f^-beta. 0 is white, and 2 red.
    """

    noise: float = 0.3
    beta: float = 2.0
    fewest_walkers = 1
    takes_batches = True
    options = Planner.options | {
        "cloning",
        "clone_interval",
        "n_rivals",
        "reward_scale",
        "distance_scale",
        "scale_observs",
        "distance_function",
        "selection",
        "hold_actions",
    }

    def __post_init__(self) -> None:
        super().__post_init__()
        self.set_checked("noise", check_float, minimum=_SMALLEST, maximum=_LARGEST)
        self.set_checked("beta", check_float, minimum=0, maximum=_REDDEST)

    @property
    def name(self) -> str:
        return "plans"

    def first_memory(self, lookahead: Lookahead, plan: Array) -> Memory:
        return {
            "plans": lookahead.xp.stack([plan, plan]),
            "log_size": lookahead.from_numpy(np.array([math.log(self.noise)])),
            "beta": lookahead.from_numpy(np.array([self.beta])),
            "haste": lookahead.from_numpy(np.array([_FIRST_HASTE])),
        }

    def search(self, lookahead: Lookahead, memory: Memory) -> tuple[Candidates, Memory]:
        xp = lookahead.xp
        # The best of many is mostly the luckiest, so under chance half the budget judges finalists.
        n_trials = lookahead.n_walkers // (2 * _FINALISTS) * _FINALISTS if lookahead.noisy else 0
        n_walkers = n_trials or lookahead.n_walkers
        kept = memory["plans"][..., : max(n_walkers // 2, 1), :, :]
        n_kept = kept.shape[-3]
        styles = _draw_styles(lookahead, memory, n_walkers, min(n_kept, n_walkers // 2))
        noise = _draw_noise(lookahead, styles)
        parents = lookahead.constant(np.arange, n_walkers) % n_kept
        plans = lookahead.clip(xp.take(kept, parents, axis=-3) + noise)
        if lookahead.is_discrete and lookahead.values_actions:
            plans = first_actions.deal(lookahead, plans, styles.is_varied)
        plans, returns, lineages, n_played = _race(lookahead, plans, noise)

        elites = weights.elite_weights(xp, returns, max(_ELITE_SHARE * n_walkers, 1))
        best = root.best_plan(xp, plans, returns)
        mean = weights.weighted_mean(xp, elites, plans)
        adapted = _adapt(lookahead, memory, styles, lineages, returns, elites)
        if n_trials and lookahead.is_discrete:
            # These share their later moves, so they differ by their first alone.
            firsts = first_actions.with_each_action(lookahead, kept[..., 0, :, :])
            newcomers = xp.stack([best, mean], axis=-3)
            plans = xp.concat([firsts[..., :1, :, :], newcomers, firsts[..., 1:, :, :]], axis=-3)
            plans, returns = first_actions.halve(lookahead, plans, n_trials)
            best = root.best_plan(xp, plans, returns)
        elif n_trials:
            plans = xp.stack([best, mean, kept[..., 0, :, :]], axis=-3)
            finalists = lookahead.start(_FINALISTS, n_trials // _FINALISTS)
            returns = lookahead.finish(lookahead.play(finalists, plans))
            best = root.best_plan(xp, plans, returns)
        candidates = Candidates(plans[..., :n_played, :], returns, best[..., :n_played, :])
        return candidates, adapted | {"plans": xp.stack([best, mean], axis=-3)}


def _race(lookahead: Lookahead, plans: Array, noise: Array) -> tuple[Array, Array, Array, int]:
    """Play ``plans`` segment by segment, cloning between.

    Returns:
        The plans that the walkers end with, their returns, the walker that each descends from,
        and the moves played.
    """
    xp = lookahead.xp
    segment = lookahead.segment_moves
    n_walkers = plans.shape[-3]
    themselves = lookahead.constant(np.arange, n_walkers)
    lineages = lookahead.constant(_themselves, (*lookahead.batch, n_walkers))
    rollouts = lookahead.play(lookahead.start(n_walkers), plans[..., :segment, :])
    while rollouts.n_moves < lookahead.horizon and lookahead.should_play(rollouts, segment):
        played = rollouts.n_moves
        rollouts, ancestors = lookahead.resample(rollouts)
        lineages = gather(xp, lineages, ancestors)
        plans = gather(xp, plans, ancestors)
        is_clone = (ancestors != themselves)[..., None, None]
        rest = lookahead.clip(plans[..., played:, :] + noise[..., :-played, :] * is_clone)
        plans = xp.concat([plans[..., :played, :], rest], axis=-2)
        rollouts = lookahead.play(rollouts, rest[..., :segment, :])
    return plans, lookahead.finish(rollouts), lineages, rollouts.n_moves


def _themselves(shape: tuple[int, ...]) -> np.ndarray:
    return np.broadcast_to(np.arange(shape[-1]), shape)


def _draw_styles(lookahead: Lookahead, memory: Memory, n_walkers: int, n_kept: int) -> Styles:
    """Return styles whose sizes grow from walker to walker, after ``n_kept`` with no noise."""
    xp = lookahead.xp
    usual = memory["log_size"]
    if lookahead.is_discrete:
        usual = _between(xp, usual, math.log(_SMALLEST_DISCRETE), 0.0)
    order = lookahead.constant(np.arange, -float(n_kept), n_walkers - n_kept)
    places = (order + lookahead.uniform((n_walkers,))) * (2 / (n_walkers - n_kept))  # From 0 to 2.
    near = usual + _SIZE_SPREAD * (2 * places - 1)
    larger = usual + (math.log(_LARGEST) - usual) * (places - 1)
    betas = memory["beta"] + _BETA_SPREAD * lookahead.normal((n_walkers,))
    return Styles(
        xp.where(places < 1, near, larger), _between(xp, betas, 0.0, _REDDEST), order >= 0
    )


def _between(xp: Namespace, values: Array, low: float, high: float) -> Array:
    """Do as ``xp.clip``, which takes NumPy many times as long."""
    return xp.where(values < low, low, xp.where(values > high, high, values))


def _draw_noise(lookahead: Lookahead, styles: Styles) -> Array:
    """Return (n, T, d) noise in each walker's style."""
    xp = lookahead.xp
    n = styles.betas.shape[-1]
    horizon = lookahead.horizon
    if lookahead.settings.hold_actions:
        n_waves = min(horizon, _WAVES)
        gains = proposals.power_law(xp, lookahead.constant(_log_frequencies, n_waves), styles.betas)
        waves = lookahead.constant(proposals.cosine_waves, horizon, n_waves)
        coefficients = lookahead.normal((n, lookahead.n_axes, n_waves)) * gains[..., None, :]
        unit_noise = proposals.through_basis(xp, coefficients, waves)
    else:
        unit_noise = lookahead.normal((n, horizon, lookahead.n_axes))
    sizes = xp.exp(styles.log_sizes) * styles.is_varied
    envelopes = sizes[..., None] * lookahead.constant(_fading, n, horizon)
    return unit_noise * envelopes[..., None]


def _log_frequencies(n_waves: int) -> np.ndarray:
    return np.log(np.arange(1, n_waves + 1))


def _fading(n_walkers: int, horizon: int) -> np.ndarray:
    """Return (n, T), the share of each walker's noise that is left at each move."""
    # Multiples of the golden ratio spread the fading walkers, and their spans, evenly over sizes.
    places = np.arange(n_walkers) * (math.sqrt(5) - 1) / 2 % 1 / _FADING_SHARE
    spans = 2 * (horizon / 4) ** np.minimum(places, 1)  # From two moves to half the horizon.
    spans[places >= 1] = np.inf
    return np.exp(-np.arange(horizon) / spans[:, None])


def _adapt(
    lookahead: Lookahead,
    memory: Memory,
    styles: Styles,
    lineages: Array,
    returns: Array,
    elites: Array,
) -> Memory:
    """Return the usual size and colour, moved towards those that beat the kept plans."""
    xp = lookahead.xp
    of_kept = xp.where(styles.is_varied[lineages], -math.inf, returns)
    credit = weights.normalised(elites * (returns > xp.max(of_kept, axis=-1, keepdims=True)))
    size_gaps = gather(xp, styles.log_sizes, lineages) - memory["log_size"]
    beta_gaps = gather(xp, styles.betas, lineages) - memory["beta"]
    all_credit = total(credit)
    # If no change helped they were too large, unless none made any difference at all.
    are_alike = all_alike(returns)[..., None]
    larger = xp.ones_like(all_credit)
    blind_step = xp.where(are_alike, larger, -larger)
    size_step = xp.where(all_credit > 0, weighted_total(xp, credit, size_gaps), blind_step)
    has_failed = (all_credit == 0) & ~are_alike
    further_fall = xp.where(has_failed, memory["haste"], 0.0)
    log_size = memory["log_size"] + _SIZE_RATE * size_step - further_fall
    return {
        "log_size": _between(xp, log_size, math.log(_SMALLEST), 0.0),
        "beta": memory["beta"] + _BETA_RATE * weighted_total(xp, credit, beta_gaps),
        "haste": _HASTE_KEPT * memory["haste"],
    }
