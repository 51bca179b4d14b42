"""Cells: which observations count as one place. A cell is a row of whole numbers."""

from collections.abc import Callable

import numpy as np

from fragile_plan.errors import InvalidValueError
from fragile_plan.models.choose import LARGEST_BOARD

CellFunction = Callable[[np.ndarray], np.ndarray]
# A picture is summed over this many blocks each way.
_BLOCKS = 16
# The standard deviation, in typical moves, of an axis that tells places apart.
_LEAST_SPREAD = 2


def hash_cells(function: CellFunction, observs: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Return (n, k) uint64, one for each entry of a cell at a level. A row's sum names the cell."""
    cells = np.asarray(function(observs))
    numeric = cells.dtype.kind in "biuf" and cells.shape[:1] == observs.shape[:1] and cells.size
    if not (numeric and np.isfinite(cells).all() and (cells == np.floor(cells)).all()):
        raise InvalidValueError(
            f"cell_function returned {cells!r:.80}, of shape {cells.shape}: return whole numbers, "
            f"shape ({len(observs)}, k)."
        )
    cells = cells.reshape(len(cells), -1).astype(np.int64)
    axes = np.arange(cells.shape[1]) * 0x2545F4914F6CDD1D
    bits = (cells + axes + levels[:, None] * 0x1E3779B97F4A7C15).view(np.uint64)
    for odd in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
        bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(odd)
    return bits


def entries_of(observs: np.ndarray) -> np.ndarray:
    """Return (n, d) finite floats, with a picture reduced to the sums of its blocks."""
    if observs[0].size > LARGEST_BOARD:
        for axis, length in enumerate(observs.shape[1:], start=1):
            starts = np.unique(np.arange(_BLOCKS) * length // _BLOCKS) if length > 4 else [0]
            observs = np.add.reduceat(observs, starts, axis, dtype=np.float64)
    return np.nan_to_num(observs.reshape(len(observs), -1).astype(np.float64), posinf=0, neginf=0)


def tally_moves(tally: np.ndarray, old: np.ndarray, new: np.ndarray, nodes: np.ndarray) -> None:
    """Add to ``tally`` n moves that left ``nodes`` and took entries, (n, d), from old to new.

    Its six rows: the moves; the entry, its square and its squared change; and how often two moves
    from one node that ended apart changed it alike, and differently.
    """
    order = np.argsort(nodes, kind="stable")
    old, new, nodes = old[order], new[order], nodes[order]
    differ, changes = new[1:] != new[:-1], (new - old) ** 2
    # A cut to another scene is no typical move, so it counts for little.
    usual = (tally[3] + changes.sum(axis=0)) / (tally[0] + len(new))
    surprise = (changes[:, usual > 0] / usual[usual > 0]).sum(axis=1) / max((usual > 0).sum(), 1)
    weights = np.maximum(surprise / 2, 1) ** -2
    pairs = np.minimum(weights[1:], weights[:-1]) * (nodes[1:] == nodes[:-1]) * differ.any(axis=1)
    tally[:4] += [weights @ term for term in (np.ones_like(new), new, new**2, changes)]
    tally[4:] += pairs @ (~differ & (new != old)[1:]), pairs @ differ


def bin_widths(tally: np.ndarray, scale: float) -> np.ndarray:
    """Return (d,) widths of about ``scale`` typical moves, or infinity for an axis left out.

    An axis that a few moves can cross says little of where a walker is: a velocity, an animation.
    Nor does one that changes alike whatever the action: a clock.
    """
    (mean, square, change), (alike, differ) = tally[1:4] / tally[0], tally[4:]
    move, is_clock = np.sqrt(change) + 1e-9, alike > 8 * differ + 2
    spread = np.sqrt(abs(square - mean**2)) / move * ~is_clock
    least = min(_LEAST_SPREAD, spread[change > 0].max(initial=0) / 2)
    useless = is_clock | (change > 0) & (spread < least)
    # Powers of 2, so that most stay as they were at the next fit.
    return np.where(useless, np.inf, 2 ** np.rint(np.log2(scale * move)))
