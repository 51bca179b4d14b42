"""What random shooting, MPPI and iCEM share: scoring a batch of action sequences."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from benchmarks.baselines.planner import Planner
from fragile_plan.states import StatesEnv


@cache
def _colouring(length: int, beta: float) -> np.ndarray:
    """Return the (length, length) circular filter that gives white noise the spectrum f^-beta."""
    gains = np.maximum(np.fft.rfftfreq(length), 1 / length) ** (-beta / 2)
    taps = np.fft.irfft(gains, length)
    lags = np.arange(length)
    return taps[lags[:, None] - lags] / np.linalg.norm(taps)


def coloured_noise(rng: np.random.Generator, beta: float, shape: tuple[int, ...]) -> np.ndarray:
    """Return (n, length, n_axes) unit normal noise whose power over time falls as f^-beta."""
    white = rng.standard_normal(shape)
    return white if beta == 0 else _colouring(shape[1], beta) @ white


@dataclass(kw_only=True)
class SequencePlanner(Planner):
    """A planner over sequences, (n_moves, n_axes), of numbers in [-1, 1].

    A box's axes are scaled to that range. A discrete action is the largest of one number per
    action, so that means, deviations and coloured noise apply to both kinds.

    Attributes:
        horizon: Steps to look ahead.
        iterations: Batches into which a decision's own samples are split.
        futures: Under chance, the random futures over which each sequence's return is averaged.
        ordered: Whether a discrete action is instead one number, rounded, as suits a force.
    """

    horizon: int = 32
    iterations: int = 1
    futures: int = 1
    ordered: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self.n_moves = max(1, round(self.horizon / self.hold))
        one_for_each = self.discrete and not self.ordered
        self.n_axes = int(self.space.n if one_for_each else np.prod(self.space.shape))
        self.plan = np.zeros((self.n_moves, self.n_axes))

    def batch_sizes(self, allowance: int, smallest: int = 2) -> list[int]:
        """Split the sequences that ``allowance`` pays for into batches of about the usual size."""
        cost = min(self.n_moves * self.hold, self.steps_left) * self._n_futures()
        total = allowance // cost
        if total < smallest:
            return []  # Follow the plan, and save up.
        usual = max(smallest, self.samples_per_step * self.hold // (cost * self.iterations))
        count = max(1, total // usual)
        return [total // count] * count

    def to_actions(self, units: np.ndarray) -> np.ndarray:
        """Map (..., n_axes) numbers to the environment's actions."""
        if not self.discrete:
            return self.to_box(units)
        if not self.ordered:
            return units.argmax(axis=-1) + self.space.start
        share = (units[..., 0] + 1) / 2
        return np.clip(share * self.space.n, 0, self.space.n - 1).astype(int) + self.space.start

    def returns(self, root: StatesEnv, sequences: np.ndarray) -> np.ndarray:
        """Simulate (n, n_moves, n_axes) sequences and return their returns, (n,).

        A line that ends keeps what it has earned, and costs no more samples.
        """
        starts = np.arange(0, self.steps_left, self.hold)[: self.n_moves]
        actions = self.to_actions(sequences[:, : len(starts)]).repeat(self._n_futures(), axis=0)
        walkers = root.take(np.zeros(len(actions), dtype=np.intp))
        if self.env.uses_chance:
            walkers = self.with_new_futures(walkers)
        dts = np.minimum(self.hold, self.steps_left - starts)[None].repeat(walkers.n, axis=0)
        rewards = self.env.advance_segment(walkers, actions, dts)
        self.n_samples += int(dts.sum())
        totals = (rewards * self.discount**starts).sum(axis=1) - self.death_penalty * walkers.oobs
        return totals.reshape(-1, self._n_futures()).mean(axis=1)

    def _n_futures(self) -> int:
        return self.futures if self.env.uses_chance else 1


def shifted(sequences: np.ndarray) -> np.ndarray:
    """Drop the first move of (..., n_moves, n_axes) sequences, and repeat the last."""
    return np.concatenate([sequences[..., 1:, :], sequences[..., -1:, :]], axis=-2)
