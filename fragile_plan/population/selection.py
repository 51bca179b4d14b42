"""Selection rules: merits and observations in, ancestors out."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fragile_plan.errors import InvalidValueError
from fragile_plan.kernels import distance
from fragile_plan.kernels.distance import companion_distances
from fragile_plan.kernels.selection import choose_clones, draw_companions
from fragile_plan.states import StatesWalkers

# Where every step costs, those who pay more now are often the ones who get somewhere, so niching
# gives the return this share of its power.
_GREED_WHERE_LIVING_COSTS = 0.5
DistanceFunction = Callable[[np.ndarray, np.ndarray], np.ndarray]

# Comparing every pair of whole screens would cost more than emulating them.
_MAX_AXES = 1024
# The share of walkers that niching shields from cloning. Left to chance, a niche soon empties.
_CHAMPION_SHARE = 0.3
_NATIVE_TYPES = frozenset(map(np.dtype, (np.uint8, np.float32, np.float64)))


class Contest(NamedTuple):
    """What a selection rule is told. Arrays have a row for each walker."""

    key: int  # Fixes the random draws.
    group: int  # The batch is swarms of this many consecutive walkers, which must not mix.
    merits: np.ndarray  # (n,) higher is better.
    observs: np.ndarray  # (n, ...)
    spent: np.ndarray  # (n,) who must clone, and cannot be cloned.
    reward_scale: float  # The power of the virtual reward's return term.
    distance_scale: float  # That of its distance term.
    living_costs: bool  # Most moves lose reward.
    valued: bool  # The merits include a learnt value.
    record: StatesWalkers  # Where the rule writes the fields that describe its selection.


class Selection(ABC):
    """Decides who becomes a copy of whom."""

    # It wants merits that allow for paths of different lengths, and -inf for the spent, rather than
    # plain returns.
    compares_lengths = True

    @abstractmethod
    def select(self, contest: Contest) -> np.ndarray:
        """Return each walker's ancestor, (n,) int64: itself, unless it clones."""

    def after_cloning(self) -> None:  # noqa: B027 (most rules leave the clones as they are)
        """Change the walkers once they have become their ancestors."""


class Fractal(Selection):
    """The published rule: by return, and by the distance to a random companion."""

    compares_lengths = False

    def __init__(
        self,
        n_rivals: int = 1,
        scale_observs: bool = False,
        distance_function: DistanceFunction | None = None,
    ) -> None:
        self._n_rivals, self._scaled, self._distance = n_rivals, scale_observs, distance_function

    def select(self, contest: Contest) -> np.ndarray:
        key, group, spent, record = contest.key, contest.group, contest.spent, contest.record
        ancestors = np.empty(len(spent), dtype=np.int64)
        draw_companions.for_size(group)(
            key, group, spent, record.compas_dist, record.compas_clone, ancestors
        )
        terms = *self._measure(contest), record.distances, contest.distance_scale
        rivalry = self._n_rivals, spent, record.compas_clone
        written = record.virtual_rewards, record.clone_probs, record.will_clone, ancestors
        choose_clones.for_size(group)(key, group, *terms, *rivalry, *written)
        return ancestors

    def _measure(self, contest: Contest) -> tuple[np.ndarray, float]:
        """Fill in the distances. Return what stands for the return, (n,), and its power."""
        observs, record = contest.observs, contest.record
        if self._distance is not None:
            found = custom_distances(self._distance, observs, record.compas_dist)
            record.distances[...] = found
        else:
            points = self._points(contest) if self._scaled else as_rows(observs)
            companion_distances.for_size(len(points))(points, record.compas_dist, record.distances)
        return contest.merits, contest.reward_scale

    def _points(self, contest: Contest) -> np.ndarray:
        return as_points(contest.observs, contest.spent, contest.group, self._scaled)


class Niching(Fractal):
    """Keeps the best of every region: by rank, and by the distance to the nearest better walker."""

    compares_lengths = True

    def select(self, contest: Contest) -> np.ndarray:
        ancestors, record = super().select(contest), contest.record
        if self._distance is None and contest.distance_scale:
            shield(champions(record.distances, contest.group), ancestors, record)
        return ancestors

    def _measure(self, contest: Contest) -> tuple[np.ndarray, float]:
        power = contest.reward_scale * (_GREED_WHERE_LIVING_COSTS if contest.living_costs else 1.0)
        if self._distance is not None:
            return super()._measure(contest)[0], power
        record = contest.record
        ranks, record.distances[...] = niche_scores(
            self._points(contest), contest.merits, contest.spent, contest.group, record.compas_dist
        )
        return ranks, power


class Sparing(Selection):
    """Another rule, under which the first ``count`` walkers of each swarm clone only if spent."""

    def __init__(self, rule: Selection, count: int) -> None:
        self._rule, self._count, self.compares_lengths = rule, count, rule.compares_lengths

    def select(self, contest: Contest) -> np.ndarray:
        ancestors = self._rule.select(contest)
        first = np.arange(len(ancestors)) % contest.group < self._count
        shield(np.flatnonzero(first & ~contest.spent), ancestors, contest.record)
        return ancestors

    def after_cloning(self) -> None:
        self._rule.after_cloning()


def shield(rows: np.ndarray, ancestors: np.ndarray, record: StatesWalkers) -> None:
    ancestors[rows] = rows
    record.will_clone[rows], record.clone_probs[rows] = False, 0.0


def as_rows(observs: np.ndarray) -> np.ndarray:
    """Return observations as (n, d), copying only types for which no kernel is compiled."""
    rows = observs if observs.ndim == 2 else observs.reshape(len(observs), -1)
    if rows.dtype in _NATIVE_TYPES:
        return rows
    if rows.dtype.kind not in "biuf":
        raise InvalidValueError(
            f"There is no distance between observations such as {observs[0]!r}. Return numeric "
            "observs, or pass distance_function."
        )
    return rows.view(np.uint8) if rows.dtype == bool else rows.astype(np.float64)


def as_points(observs: np.ndarray, spent: np.ndarray, group: int, scaled: bool) -> np.ndarray:
    """Return observations as finite, centred (n, d) float32, each axis ``scaled`` by its spread.

    Of a very long observation, an even sample of the axes that vary is kept.
    """
    rows = as_rows(observs)
    if rows.shape[1] > _MAX_AXES:
        varying = np.flatnonzero((rows != rows[0]).any(axis=0))
        rows = rows.take(varying[:: len(varying) // _MAX_AXES + 1], axis=1)
    points = np.zeros(rows.shape, np.float32)
    distance.standardise(rows, spent, group, scaled, np.empty((3, rows.shape[1])), points)
    return points


def niche_scores(
    points: np.ndarray, merits: np.ndarray, spent: np.ndarray, group: int, companions: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return stand-ins, each (n,), for return and distance that keep the best of every region.

    A walker is redundant when a better one is near, so its distance is that to the nearest better
    walker, whose index goes into ``companions``. Returns count by rank, so that a few very bad
    walkers do not make all the good ones look alike. Where they are all equal, new ground is all
    that there is to win, and distances are weighted by the squared distance from the centre.
    """
    n, outwardness = len(merits), np.einsum("ij,ij->i", points, points)
    # From the outermost in, by one sort of integers that hold both the float and the index.
    order = np.arange(n) - outwardness.view(np.int32) * np.int64(2**32)
    order.reshape(-1, group).sort()
    order &= 2**32 - 1
    ranking = np.where(spent, np.nan, -merits)[order].reshape(-1, group).argsort(kind="stable")
    ranking = order[ranking if n == group else ranking + np.arange(0, n, group)[:, None]]
    ranks, distances = np.empty(n), np.empty(n)
    distance.nearest_better_distances(points, ranking, spent, companions, distances)
    distance.niche_terms(merits, outwardness, ranking, ranks, distances)
    return ranks, distances


def champions(distances: np.ndarray, group: int) -> np.ndarray:
    """Return the indices of the walkers that are furthest from any better one in their group."""
    by_group = np.fmax(distances.reshape(-1, group), 0.0)
    place = int((1 - _CHAMPION_SHARE) * (group - 1))
    ordered = by_group.copy()
    ordered.sort()
    return (by_group > ordered[:, place : place + 1]).ravel().nonzero()[0]


def custom_distances(
    function: DistanceFunction, observs: np.ndarray, companions: np.ndarray
) -> np.ndarray:
    """Return the user's distance, (n,), from each observation to its companion's."""
    rows = observs.reshape(len(observs), -1)
    distances = np.asarray(function(rows, rows[companions]), dtype=np.float64)
    if distances.size != len(rows):
        raise InvalidValueError(
            f"distance_function returned shape {distances.shape}: return one distance for each "
            f"pair of rows, shape ({len(rows)},)."
        )
    return distances.reshape(-1)
