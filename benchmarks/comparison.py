"""The swarm against the best baseline, seed by seed, which takes out the luck of the start."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from benchmarks import episodes, harness
from benchmarks.baselines.planner import sample_limit
from benchmarks.episodes import OPTIMA, PLANNER_NAMES, SWARM
from benchmarks.harness import Job, Store

Cell = Mapping[str, Sequence[Job]]
"""Each planner's episodes, on the same seeds."""

WIN, LOSS, LEVEL, DEARER = "win", "loss", "level", "ahead, on more samples"
HEADER = [*PLANNER_NAMES.values(), "FMC less the best", "Verdict", "Spent: FMC, best"]


class Comparison(NamedTuple):
    """How one cell came out.

    Attributes:
        best: The baseline with the highest mean on these very seeds.
        is_optimal: Whether it has the highest score possible on every seed.
        leads: The swarm's score less that baseline's, for each seed. Empty until it has played.
        verdict: A win or a loss needs a 95% interval that excludes 0. Empty until it has played.
    """

    best: str
    is_optimal: bool
    leads: list[float]
    verdict: str


def compare(store: Store, cell: Cell) -> Comparison | None:
    """Return the comparison, or None until a baseline has played every seed."""
    scores = {planner: episodes.scores(store, jobs) for planner, jobs in cell.items()}
    whole = {planner: each for planner, each in scores.items() if len(each) == len(cell[planner])}
    ours = whole.pop(SWARM, None)
    if not whole:
        return None
    best = max(whole, key=lambda planner: sum(whole[planner]))
    is_optimal = min(whole[best]) == OPTIMA.get(cell[best][0]["task"])
    if ours is None:
        return Comparison(best, is_optimal, [], "")
    leads = np.subtract(ours, whole[best]).tolist()
    mean, half = harness.interval(leads)
    verdict = WIN if mean - half > 0 else LOSS if mean + half < 0 else LEVEL
    if verdict == WIN and _spent_more(store, cell[SWARM], cell[best]):
        verdict = DEARER
    return Comparison(best, is_optimal, leads, verdict)


def _spent_more(store: Store, ours: Sequence[Job], theirs: Sequence[Job]) -> bool:
    """Return whether the swarm spent more than the baseline was allowed for as many steps."""
    options, played = theirs[0]["options"], store.outcomes(ours)
    loan = sample_limit(ours[0]["budget"], [options.get("hold", 1)], options.get("loan"))
    allowed = sum(loan + ours[0]["budget"] * outcome["steps"] for outcome in played)
    return bool(sum(outcome["n_samples"] for outcome in played) > allowed)


def _spent(store: Store, jobs: Sequence[Job]) -> str:
    """Return the samples really spent for each step played."""
    played = store.outcomes(jobs)
    steps = sum(outcome["steps"] for outcome in played)
    return f"{sum(outcome['n_samples'] for outcome in played) / steps:,.0f}" if played else "-"


def columns(store: Store, cell: Cell) -> list[str]:
    """Return a row's texts, to go under ``HEADER``."""
    texts = [episodes.score_cell(store, cell[planner]) for planner in PLANNER_NAMES]
    if (found := compare(store, cell)) is None:
        return [*texts, "-", "-", "-"]
    spent = f"{_spent(store, cell[SWARM])}; {_spent(store, cell[found.best])}"
    return [*texts, harness.format_interval(found.leads), found.verdict or "-", spent]


def tally(store: Store, cells: Iterable[Cell]) -> str:
    """Return a sentence that counts the verdicts."""
    found = [each for cell in cells if (each := compare(store, cell)) and each.verdict]
    counts, n_optimal = Counter(each.verdict for each in found), sum(f.is_optimal for f in found)
    dearer = f", {DEARER} in {counts[DEARER]}" if counts[DEARER] else ""
    return (
        f"Of {len(found)} cells, FMC is significantly above the best baseline in {counts[WIN]}, "
        f"significantly below it in {counts[LOSS]} and level in {counts[LEVEL]}{dearer}. "
        f"That baseline is already optimal in {n_optimal}, which leaves {len(found) - n_optimal} "
        "that can be won."
    )
