"""The ways of measuring how far each walker is from the crowd."""

from collections.abc import Callable

import numpy as np

from fragile_plan.errors import InvalidValueError
from fragile_plan.kernels import distance

DistanceFunction = Callable[[np.ndarray, np.ndarray], np.ndarray]

# Comparing every pair of whole screens would cost more than emulating them.
_MAX_AXES = 1024
_NATIVE_TYPES = frozenset(map(np.dtype, (np.uint8, np.float32, np.float64)))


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
    return distance.standardise(rows, spent, group, scaled)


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
