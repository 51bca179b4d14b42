"""The 20 niching problems of CEC 2013: ``all_minima=True``, its ablations, and restarts.

Run ``python -m benchmarks.niching``. The problems, their budgets and the counting of peaks are
those of Li, Engelbrecht and Epitropakis (2013), with the functions of the ``ioh`` package.
"""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import ioh
import numpy as np

from benchmarks import harness
from benchmarks.bbob import Finished, open_store

BUDGETS = [50_000] * 5 + [200_000] * 2 + [400_000] * 2 + [200_000] * 4 + [400_000] * 7
ACCURACIES = (1e-1, 1e-2, 1e-3, 1e-4, 1e-5)
GROUPS = {"F1-5": (1, 5), "F6-10": (6, 10), "F11-15": (11, 15), "F16-20": (16, 20)}
Batch = Callable[[np.ndarray], np.ndarray]


def mapper(fun: Batch, bounds: np.ndarray, budget: int, seed: int, **options: Any) -> np.ndarray:
    """Return the minima, (k, D), of the swarm behind ``minimize``."""
    from fragile_plan.optimize import FunctionMapper

    swarm = FunctionMapper.from_function(
        fun, bounds, max_samples=budget, seed=seed, show_pbar=False, **options
    )
    swarm.run()
    return swarm.minima(count=budget, radius=1e-6)[0]


def restarted_lbfgs(fun: Batch, bounds: np.ndarray, budget: int, seed: int) -> np.ndarray:
    """Return the ends, (k, D), of SciPy's L-BFGS-B from the best of each 32 random points."""
    from scipy import optimize

    rng, ends, left = np.random.default_rng(seed), [], budget

    def paid(points: np.ndarray) -> np.ndarray:
        nonlocal left
        if (left := left - len(points)) < 0:
            raise Finished
        return fun(points)

    with contextlib.suppress(Finished):
        while True:
            sample = rng.uniform(*bounds.T, (32, len(bounds)))
            start = sample[paid(sample).argmin()]
            ends.append(optimize.minimize(lambda x: paid(x[None])[0], start, bounds=bounds).x)
    return np.array(ends)


SOLVERS = {
    "all_minima": functools.partial(mapper, all_minima=True),
    "no-cloning": functools.partial(mapper, all_minima=True, cloning=False),
    "no-distance": functools.partial(mapper, all_minima=True, distance_scale=0.0),
    "restarted-lbfgs": restarted_lbfgs,
}


def count_peaks(points: np.ndarray, gaps: np.ndarray, radius: float, accuracy: float) -> int:
    """Count the points within ``accuracy`` of the top that have no better one within ``radius``."""
    peaks = np.empty((0, points.shape[1]))
    for row in gaps.argsort()[: np.count_nonzero(gaps <= accuracy)]:
        if not (np.linalg.norm(peaks - points[row], axis=1) <= radius).any():
            peaks = np.vstack([peaks, points[row]])
    return len(peaks)


def work(job: harness.Job) -> harness.Outcome:
    """Return the share of the global optima that were reported, at each accuracy."""
    problem = ioh.get_problem(1100 + job["function"], 1, 1, ioh.ProblemClass.CEC2013)

    def gaps(points: np.ndarray) -> np.ndarray:
        return problem.optimum.y - np.array(problem(points.tolist()))

    bounds = np.column_stack([problem.bounds.lb, problem.bounds.ub])
    found = SOLVERS[job["solver"]](
        lambda x: -np.array(problem(x.tolist())), bounds, job["budget"], job["seed"]
    )
    counts = [count_peaks(found, gaps(found), problem.rho, accuracy) for accuracy in ACCURACIES]
    return {"ratios": [min(1.0, count / problem.n_optima) for count in counts]}


def main(arguments: list[str] | None = None) -> dict[str, np.ndarray]:
    """Run what is missing. Return each solver's peak ratios: (seeds, functions, accuracies)."""
    parser = harness.make_parser(__doc__)
    parser.add_argument("--solvers", nargs="+", choices=SOLVERS, default=list(SOLVERS))
    parser.add_argument("--functions", type=harness.parse_seeds, default=list(range(1, 21)))
    parser.add_argument("--seeds", type=harness.parse_seeds, default=[0])
    options = parser.parse_args(arguments)
    if options.quick:
        options.functions = [4]
    cases = [
        {"function": f, "budget": 2000 if options.quick else BUDGETS[f - 1]}
        for f in options.functions
    ]
    grid = {
        solver: [
            [case | {"solver": solver, "seed": seed} for case in cases] for seed in options.seeds
        ]
        for solver in options.solvers
    }
    store = open_store(harness.output_folders(options)[0], "niching", tuple(SOLVERS)[:-1])
    jobs = [job for runs in grid.values() for run in runs for job in run]
    if not options.no_run:
        harness.run_jobs(work, jobs, store, processes=options.processes, redo=options.redo)
    results, rows, functions = {}, [], np.array(options.functions)
    for solver, runs in grid.items():
        whole = [found for found in map(store.outcomes, runs) if len(found) == len(cases)]
        if whole:
            ratios = results[solver] = np.array([[row["ratios"] for row in run] for run in whole])
            middle = ratios[:, :, ACCURACIES.index(1e-3)]
            groups = [middle[:, (functions >= a) & (functions <= b)] for a, b in GROUPS.values()]
            cells = [f"{group.mean():.2f}" if group.size else "-" for group in groups]
            seeds = ", ".join(f"{mean:.3f}" for mean in middle.mean(axis=1))
            rows.append([solver, seeds, f"{ratios.mean():.3f}", *cells])
    print(harness.markdown_table(["Solver", "At 1e-3, by seed", "All accuracies", *GROUPS], rows))
    print(store.provenance(jobs))
    return results


if __name__ == "__main__":
    main()
