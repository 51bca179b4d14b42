"""Where walkers are, as points in a plane."""

from typing import Any, NamedTuple

import numpy as np

from fragile_plan.envs.function import start_box
from fragile_plan.errors import InvalidValueError
from fragile_plan.support.checks import check_int
from fragile_plan.viz.common import function_of, span_of, walkers_of

Limits = tuple[float, float]


class Snapshot(NamedTuple):
    """A swarm at one moment. ``points``, (n, 2), are its living walkers; ``best`` is (2,)."""

    points: np.ndarray
    best: np.ndarray
    epoch: int
    n_samples: int
    best_reward: float


class Plane:
    """Two entries of a run's observations, or one entry against the reward.

    Attributes:
        dims: The one or two entries, counted in the flattened observation.
        function: The run's ``Function``, if it has one.
        labels: The names of both axes.
    """

    def __init__(self, run: Any, dims: Any = None) -> None:
        walkers_of(run)  # Refuses a run that has none.
        size = _best_place(run).size
        given = range(min(size, 2)) if dims is None else np.atleast_1d(dims).tolist()
        self.dims = [check_int("dims", dim, minimum=0) for dim in given]
        if len(self.dims) not in (1, 2) or max(self.dims) >= size:
            raise InvalidValueError(
                f"dims={dims!r}: name one or two entries of the observation, from 0 to {size - 1}."
            )
        self.function = function_of(run)
        entry = "observation" if self.function is None else "x"
        self.labels = [f"{entry}[{dim}]" for dim in self.dims]
        if len(self.dims) == 1:
            self.labels.append("reward" if self.function is None else "value")

    def snapshot(self, run: Any) -> Snapshot:
        """Return where the run's walkers are now."""
        walkers = walkers_of(run)
        observs = walkers.env_states.observs
        best_place = _best_place(run)
        places = np.empty((0, 2))
        living = np.empty((0, 2))
        # A look-ahead that has not begun holds one placeholder, with no real observation.
        if observs[0].size == best_place.size:
            places = self.project(observs, walkers.states.cum_rewards)
            living = places[~walkers.env_states.oobs]

        if not np.isfinite(run.best_reward):
            best = np.full(2, np.nan)
        elif hasattr(run, "decision") and len(living):
            # A StepSwarm's own best is its root, whose return the walkers' do not include.
            best = places[walkers.get_best_index()]
        else:
            (best,) = self.project(best_place[None], np.array([run.best_reward]))
        points = living[np.isfinite(living).all(axis=1)]
        return Snapshot(points, best, run.epoch, run.n_samples, run.best_reward)

    def project(self, observs: np.ndarray, rewards: np.ndarray) -> np.ndarray:
        """Return the points, (n, 2), of ``observs``, (n, ...), that have ``rewards``, (n,)."""
        entries = observs.reshape(len(observs), -1)[:, self.dims]
        return np.column_stack([entries, rewards])[:, :2].astype(np.float64)

    def limits(self, points: np.ndarray) -> list[Limits]:
        """Return the range of both axes: the function's box, widened to hold ``points``."""
        columns = list(points.T)
        if self.function is not None:
            box = start_box(self.function.bounds)
            for axis, dim in enumerate(self.dims):
                columns[axis] = np.append(columns[axis], [box.low.flat[dim], box.high.flat[dim]])
        return [span_of(column) for column in columns]


def _best_place(run: Any) -> np.ndarray:
    """Return the best observation as walkers hold it: an array, even if variables have names."""
    best = run.best_obs
    return np.asarray(run.best_state if isinstance(best, dict) else best)
