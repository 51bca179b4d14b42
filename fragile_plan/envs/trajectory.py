"""An episode as arrays, with one row for each simulator step."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

Step = tuple[Any, float, bool, bool]
"""What one step gave: the observation, the reward, ``terminated`` and ``truncated``."""


class Trajectory(NamedTuple):
    """T steps, in Gymnasium's terms.

    Attributes:
        observations: (T + 1, ...), the first from ``reset``. Where they are not numbers or arrays
            of one shape, as in a ``Dict`` space, an array of the objects themselves.
        actions: (T, ...).
        rewards, terminations, truncations: (T,).
    """

    observations: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    terminations: np.ndarray
    truncations: np.ndarray

    @classmethod
    def of(cls, steps: Sequence[Step], actions: np.ndarray, dts: np.ndarray) -> Self:
        """Stack the ``steps`` that a plan led to. The first stands for the reset."""
        seen, rewards, terminations, truncations = zip(*steps, strict=True)
        numeric = all(isinstance(x, np.ndarray | np.generic | int | float) for x in seen)
        stacks = numeric and len({np.shape(x) for x in seen}) == 1
        return cls(
            np.stack(seen) if stacks else np.fromiter(seen, object),
            np.repeat(actions, np.asarray(dts, np.int64), axis=0)[: len(steps) - 1],
            np.array(rewards[1:], np.float64),
            np.array(terminations[1:], bool),
            np.array(truncations[1:], bool),
        )
