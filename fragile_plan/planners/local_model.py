"""A linear model of the simulator near one plan, fitted to rollouts that stray a little from it.

Below, T is the moves of a plan, n the rollouts, k the numbers in an observation and d in a move.
"""

from typing import NamedTuple

import numpy as np

# A move's fit also draws on its neighbours' data, with a weight that falls by e in so many moves.
_WINDOW = 1.0
# Rewards often have kinks, so their fit is held back more than that of the dynamics.
_DYNAMICS_RIDGE = 1e-5
_REWARD_RIDGE = 1e-3
# An axis that varies by less than this share of its size holds only rounding errors.
_ROUNDING = 1e-12
_TINY = 1e-100


class Traces(NamedTuple):
    """What rollouts saw and did."""

    observs: np.ndarray  # (T + 1, n, k) from the root on.
    moves: np.ndarray  # (T, n, d)
    rewards: np.ndarray  # (T, n)
    alive: np.ndarray  # (T, n) after each move.

    def of(self, walkers: np.ndarray) -> "Traces":
        return Traces(*(array[:, walkers] for array in self))


class LocalModel(NamedTuple):
    """How small changes act. A move's *outcome* is the observation after it, and the move itself.

    Attributes:
        dynamics: (T, k + d, k + d), from a change of observation and move to that of the outcome.
        gradients: (T, k + d), of each move's reward by its outcome.
        units: (k + d,) the usual change of each number in those rollouts. The others are in these.
    """

    dynamics: np.ndarray
    gradients: np.ndarray
    units: np.ndarray


def fit_local_model(traces: Traces) -> LocalModel:
    """Fit the model by ridge regression. Dead walkers do not count."""
    n_observed = traces.observs.shape[-1]
    starts = _deviations(np.concatenate([traces.observs[:-1], traces.moves], -1), traces.alive)
    outcomes = _deviations(np.concatenate([traces.observs[1:], traces.moves], -1), traces.alive)
    rewards = _deviations(traces.rewards[..., None], traces.alive)
    spreads = np.sqrt((outcomes**2).mean(axis=(0, 1)))
    units = np.where(spreads > 0, spreads, 1.0)
    starts = starts / units
    outcomes = outcomes / units

    # What the data leave open is thus taken to stay as it is.
    changes = (outcomes - starts)[..., :n_observed]
    dynamics = np.tile(np.eye(len(units)), (len(starts), 1, 1))
    dynamics[:, :n_observed] += _regress(starts, changes, _DYNAMICS_RIDGE).mT
    gradients = _regress(outcomes, rewards, _REWARD_RIDGE)[..., 0]
    return LocalModel(dynamics, gradients, units)


def _deviations(values: np.ndarray, alive: np.ndarray) -> np.ndarray:
    """Return ``values``, (T, n, m), less the mean of the living, and 0 for the dead."""
    is_alive = alive[..., None]
    n_alive = is_alive.sum(axis=1, keepdims=True)
    values = np.where(is_alive, values, 0.0)
    mean = values.sum(axis=1, keepdims=True) / np.maximum(n_alive, 1)
    deviations = values - mean
    return deviations * (is_alive & (np.abs(deviations) > _ROUNDING * np.abs(mean)))


def _regress(inputs: np.ndarray, targets: np.ndarray, ridge: float) -> np.ndarray:
    """Return (T, p, q) coefficients, from ``inputs``, (T, n, p), to ``targets``, (T, n, q)."""
    n_moves, _, n_inputs = inputs.shape
    products = inputs.mT @ np.concatenate([inputs, targets], -1)
    # Rollouts part as they go on, and the later moves must not drown the earlier ones.
    spreads = (inputs**2).mean(axis=(1, 2)) + 1e-9
    times = np.arange(n_moves)
    weights = np.exp(-np.abs(times[:, None] - times) / _WINDOW) / spreads
    pooled = (weights @ products.reshape(n_moves, -1)).reshape(products.shape)

    gram = pooled[..., :n_inputs]
    variances = np.diagonal(gram, axis1=1, axis2=2)
    scales = (variances + _ROUNDING * variances.max(axis=0) + _TINY)[..., None] ** -0.5
    correlations = gram * scales * scales.mT + ridge * np.eye(n_inputs)
    return scales * np.linalg.solve(correlations, scales * pooled[..., n_inputs:])
