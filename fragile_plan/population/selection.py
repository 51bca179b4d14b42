"""Selection rules: merits and observations in, ancestors out."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from fragile_plan.kernels.distance import companion_distances
from fragile_plan.kernels.selection import choose_clones, draw_companions
from fragile_plan.population import distances
from fragile_plan.states import StatesWalkers

# Where every step costs, those who pay more now are often the ones who get somewhere, so niching
# gives the return this share of its power.
_GREED_WHERE_LIVING_COSTS = 0.5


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
        distance_function: distances.DistanceFunction | None = None,
    ) -> None:
        self._n_rivals, self._scaled, self._distance = n_rivals, scale_observs, distance_function

    def select(self, contest: Contest) -> np.ndarray:
        key, group, spent, record = contest.key, contest.group, contest.spent, contest.record
        ancestors = np.empty(len(spent), dtype=np.int64)
        draw_companions.for_size(group)(
            key, group, spent, record.compas_dist, record.compas_clone, ancestors
        )
        scores, power = self._measure(contest)
        choose_clones.for_size(group)(
            key,
            group,
            scores,
            power,
            record.distances,
            contest.distance_scale,
            self._n_rivals,
            spent,
            record.compas_clone,
            record.virtual_rewards,
            record.clone_probs,
            record.will_clone,
            ancestors,
        )
        return ancestors

    def _measure(self, contest: Contest) -> tuple[np.ndarray, float]:
        """Fill in the distances. Return what stands for the return, (n,), and its power."""
        observs, record = contest.observs, contest.record
        if self._distance is not None:
            found = distances.custom_distances(self._distance, observs, record.compas_dist)
            record.distances[...] = found
        else:
            points = self._points(contest) if self._scaled else distances.as_rows(observs)
            companion_distances.for_size(len(points))(points, record.compas_dist, record.distances)
        return contest.merits, contest.reward_scale

    def _points(self, contest: Contest) -> np.ndarray:
        return distances.as_points(contest.observs, contest.spent, contest.group, self._scaled)


class Niching(Fractal):
    """Keeps the best of every region: by rank, and by the distance to the nearest better walker."""

    compares_lengths = True

    def select(self, contest: Contest) -> np.ndarray:
        ancestors, record = super().select(contest), contest.record
        if self._distance is None and contest.distance_scale:
            shield(distances.champions(record.distances, contest.group), ancestors, record)
        return ancestors

    def _measure(self, contest: Contest) -> tuple[np.ndarray, float]:
        power = contest.reward_scale * (_GREED_WHERE_LIVING_COSTS if contest.living_costs else 1.0)
        if self._distance is not None:
            return super()._measure(contest)[0], power
        record = contest.record
        ranks, record.distances[...] = distances.niche_scores(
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
