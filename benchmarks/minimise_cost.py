"""What minimising costs beyond the objective: beside ``cma`` in 10-D, and from 100-D to 1,000-D.

Run ``python -m benchmarks.minimise_cost`` on a quiet machine.
"""

import argparse
import json
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path

import cma
import cocoex
import numpy as np

from benchmarks.provenance import stamp
from fragile_plan.optimize import minimize
from fragile_plan.optimize.functions import Ackley, Rosenbrock

RESULTS = Path(__file__).parent / "results" / "minimise_cost.json"
SOURCES = ("benchmarks/minimise_cost.py", "fragile_plan/optimize")
# One of each group, so that every search has its turn. No run stops before its budget.
BBOB_FUNCTIONS = (3, 8, 10, 15, 21)
Solver = Callable[[Callable, list, int], int]


def ours(fun: Callable, bounds: list, budget: int) -> int:
    """Run ``minimize``, and return the evaluations made."""
    return minimize(fun, bounds, max_evals=budget, seed=1).nfev


def ipop_cma(fun: Callable, bounds: list, budget: int) -> int:
    """Run ``cma`` in its leanest form: ask and tell, with no bounds, logs or output."""
    rng, spent, size = np.random.default_rng(1), 0, 4 + int(3 * np.log(len(bounds)))
    while spent < budget:
        options = {"seed": 1, "verbose": -9, "popsize": size}
        strategy = cma.CMAEvolutionStrategy(rng.uniform(-4, 4, len(bounds)), 2.0, options)
        while spent < budget and not strategy.stop():
            points = strategy.ask()
            strategy.tell(points, [fun(x) for x in points])
            spent += len(points)
        size *= 2
    return spent


def own_microseconds(solver: Solver, fun: Callable, bounds: list, budget: int) -> float:
    """Return the time for each evaluation, less that of calling ``fun`` in a bare loop."""
    start = time.perf_counter()
    spent = solver(fun, bounds, budget)
    total = (time.perf_counter() - start) / spent
    points = list(np.random.default_rng(0).uniform(-4, 4, (1000, len(bounds))))
    start = time.perf_counter()
    for x in points:
        fun(x)
    return 1e6 * (total - (time.perf_counter() - start) / len(points))


def overhead(functions: tuple[int, ...], budget: int, repeats: int) -> dict:
    """Return each solver's own time on each function, the least of some interleaved runs."""
    rows, solvers = {}, {"minimize": ours, "cma": ipop_cma}
    for number in functions:
        fun, bounds = cocoex.BareProblem("bbob", number, 10, 1), [(-5.0, 5.0)] * 10
        runs = [
            [own_microseconds(solver, fun, bounds, budget) for solver in solvers.values()]
            for _ in range(repeats)
        ]
        rows[f"f{number}"] = dict(zip(solvers, np.min(runs, axis=0).round(2).tolist(), strict=True))
    return rows


def scaling(dimensions: tuple[int, ...], evals_per_axis: int) -> dict:
    """Return the own time for each evaluation and the peak of allocated memory, by dimension."""
    rows = {}
    for kind in (Ackley, Rosenbrock):
        for dims in dimensions:
            fun, bounds, budget = kind(dims), [(-4.0, 5.0)] * dims, evals_per_axis * dims
            inside = 0.0

            def clocked(points: np.ndarray, fun: Callable = fun) -> np.ndarray:
                nonlocal inside
                start = time.perf_counter()
                values = fun(points)
                inside += time.perf_counter() - start
                return values

            start = time.perf_counter()
            minimize(clocked, bounds, max_evals=budget, seed=1, vectorized=True)
            own = (time.perf_counter() - start - inside) / budget
            tracemalloc.start()
            minimize(fun, bounds, max_evals=budget, seed=1, vectorized=True)
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            figures = {"microseconds": round(1e6 * own, 2), "megabytes": round(peak / 1e6, 2)}
            rows[f"{fun.name} {dims}-D"] = figures
    return rows


def main(arguments: list[str] | None = None) -> dict:
    """Measure, print and save."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="Small sizes; saves elsewhere.")
    quick = parser.parse_args(arguments).quick
    # Load the kernels before the clock starts.
    minimize(Ackley(3), [(-4, 5)] * 3, seed=0)
    Rosenbrock(3)(np.zeros(3))
    results = {
        "overhead": overhead((8,), 500, 1) if quick else overhead(BBOB_FUNCTIONS, 20_000, 5),
        "scaling": scaling((10, 20), 20) if quick else scaling((100, 1000), 250),
    }
    for name, row in results["overhead"].items():
        print(f"{name}: {row} microseconds, ratio {row['minimize'] / row['cma']:.2f}")
    for name, row in results["scaling"].items():
        print(f"{name}: {row}")
    path = Path(tempfile.mkdtemp()) / RESULTS.name if quick else RESULTS
    path.write_text(json.dumps(results | stamp(SOURCES), separators=(",", ":")))
    return results


if __name__ == "__main__":
    main()
