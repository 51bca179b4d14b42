"""The 24 noiseless BBOB functions: fragile_plan.minimize beside IPOP-CMA-ES and SciPy.

Run ``python -m benchmarks.bbob``. Finished problems are kept, so a stopped run goes on where it
left off; ``--redo`` forgets the chosen solvers' results first.
"""

import argparse
import contextlib
import functools
import json
import math
import tempfile
from pathlib import Path

import cocoex
import numpy as np

RESULTS = Path(__file__).parent / "results" / "bbob.json"
PLOT = Path(__file__).parents[1] / "docs" / "images" / "bbob.png"
TARGETS = (10.0 ** np.linspace(2, -8, 51)).tolist()
EVALS_PER_AXIS = 2000
GROUPS = {
    "f1-5": (1, 5),
    "f6-9": (6, 9),
    "f10-14": (10, 14),
    "f15-19": (15, 19),
    "f20-24": (20, 24),
}


class Finished(Exception):
    """The budget is spent, or the last target is hit."""


class Problem:
    """One BBOB problem, which notes the evaluation at which each target is first hit."""

    def __init__(self, function: int, dimension: int, instance: int, budget: int) -> None:
        self.function = cocoex.BareProblem("bbob", function, dimension, instance)
        self.dimension, self.budget = dimension, budget
        self.bounds = [(-5.0, 5.0)] * dimension
        self.levels = [self.function.best_value() + target for target in TARGETS] + [-math.inf]
        self.evaluations = 0
        self.hits: list[int] = []

    def __call__(self, x: np.ndarray) -> float:
        value = self.function(x)
        self.evaluations += 1
        while value <= self.levels[len(self.hits)]:
            self.hits.append(self.evaluations)
        if self.evaluations == self.budget or len(self.hits) == len(TARGETS):
            raise Finished
        return value


def ipop_cma(problem: Problem, seed: int, larger: int = 1) -> None:
    """Active CMA-ES with doubling restarts, set up for BBOB as its authors do."""
    import cma

    rng = np.random.default_rng(seed)
    options = {"seed": seed, "verbose": -9, "verb_log": 0, "verb_disp": 0}
    options["popsize"] = larger * (4 + int(3 * math.log(problem.dimension)))
    cma.fmin2(problem, lambda: rng.uniform(-4, 4, problem.dimension), 2.0, options, restarts=9)


def differential_evolution(problem: Problem, seed: int) -> None:
    """SciPy's DE, restarted, with 5 x D members: its default 15 x D is too slow for the budget."""
    from scipy import optimize

    rng = np.random.default_rng(seed)
    while True:
        optimize.differential_evolution(
            problem, problem.bounds, popsize=5, tol=0, atol=1e-9, seed=rng, updating="deferred"
        )


def dual_annealing(problem: Problem, seed: int) -> None:
    """SciPy's dual annealing with its defaults, restarted."""
    from scipy import optimize

    rng = np.random.default_rng(seed)
    while True:
        optimize.dual_annealing(problem, problem.bounds, seed=rng)


def ours(problem: Problem, seed: int) -> None:
    """``minimize`` with its defaults."""
    from fragile_plan.optimize import minimize

    minimize(problem, problem.bounds, max_evals=problem.budget, seed=seed)


def ablated(problem: Problem, seed: int, **options: object) -> None:
    """The swarm behind ``minimize``, with a part switched off."""
    from fragile_plan.optimize import FunctionMapper

    FunctionMapper.from_function(
        lambda points: [problem(x) for x in points],
        problem.bounds,
        max_samples=problem.budget,
        seed=seed,
        show_pbar=False,
        **options,
    ).run()


SOLVERS = {
    "minimize": ours,
    "no-cloning": functools.partial(ablated, cloning=False),
    "no-distance": functools.partial(ablated, distance_scale=0.0),
    "ipop-cma": ipop_cma,
    # Starting as large as minimize does suits this budget better than the default does.
    "ipop-cma-large": functools.partial(ipop_cma, larger=8),
    "dual-annealing": dual_annealing,
    "differential-evolution": differential_evolution,
}


def solve(solver: str, function: int, dimension: int, instance: int, budget: int) -> list[int]:
    """Return the evaluations at which the targets were hit, easiest first."""
    problem = Problem(function, dimension, instance, budget)
    with contextlib.suppress(Finished):
        SOLVERS[solver](problem, 1000 * function + instance)
    return problem.hits


def shares(runs: dict[str, list[int]], first: int = 1, last: int = 24) -> dict[str, float]:
    """Return the share of targets hit on each problem, keyed "function/instance", in a range."""
    return {
        key: len(hits) / len(TARGETS)
        for key, hits in runs.items()
        if first <= int(key.partition("/")[0]) <= last
    }


def standard_error(runs: dict[str, list[int]]) -> float:
    """Return the standard error of the mean share over instances, the functions being fixed."""
    groups = [list(shares(runs, f, f).values()) for f in range(1, 25)]
    groups = [group for group in groups if len(group) > 1]
    if not groups:
        return math.nan
    return math.sqrt(sum(np.var(group, ddof=1) / len(group) for group in groups)) / len(groups)


def print_table(results: dict) -> None:
    """Print the share of targets hit, overall and by group of functions."""
    print("| D | Solver | All | " + " | ".join(GROUPS) + " |")
    for dimension, solvers in results.items():
        for solver in filter(solvers.get, SOLVERS):
            runs = solvers[solver]
            groups = [list(shares(runs, *span).values()) for span in GROUPS.values()]
            cells = [f"{np.mean(group):.2f}" if group else "-" for group in groups]
            total = f"{np.mean(list(shares(runs).values())):.3f} ± {standard_error(runs):.3f}"
            print(f"| {dimension} | {solver} | {total} | " + " | ".join(cells) + " |")


def plot(results: dict, path: Path, evals_per_axis: int) -> None:
    """Draw the share of targets hit against evaluations."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(5.2 * len(results), 4), layout="constrained")
    panels = figure.subplots(1, len(results), sharey=True, squeeze=False)[0]
    grid = np.geomspace(1, evals_per_axis, 200)
    for panel, (dimension, solvers) in zip(panels, results.items(), strict=True):
        for solver in filter(solvers.get, SOLVERS):
            hits = np.sort([hit for run in solvers[solver].values() for hit in run])
            count = np.searchsorted(hits, grid * int(dimension), side="right")
            style = {"color": "C0", "linewidth": 1} if solver.startswith("no-") else {}
            dashes = {"no-cloning": "--", "no-distance": ":"}.get(solver, "-")
            share = count / (len(TARGETS) * len(solvers[solver]))
            panel.semilogx(grid, share, dashes, label=solver, **style)
        panel.set(title=f"BBOB, {dimension}-D", xlabel="evaluations / D", ylim=(0, 1))
        panel.grid(alpha=0.3)
    panels[0].set_ylabel("share of targets hit")
    panels[0].legend(loc="upper left")
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=110)


def main(arguments: list[str] | None = None) -> dict:
    """Run what is missing from the results, then print and plot them."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--solvers", nargs="+", choices=SOLVERS, default=list(SOLVERS))
    parser.add_argument("--dimensions", nargs="+", type=int, default=[10, 20])
    parser.add_argument("--instances", nargs="+", type=int, default=[1, 2, 3, 4, 5])
    parser.add_argument("--out", type=Path, help="Results file; the plot goes beside it.")
    parser.add_argument("--redo", action="store_true")
    parser.add_argument("--quick", action="store_true", help="Two small problems.")
    options = parser.parse_args(arguments)
    functions, evals_per_axis = list(range(1, 25)), EVALS_PER_AXIS
    if options.quick:
        functions, evals_per_axis, options.dimensions, options.instances = [1, 8], 200, [2], [6]
        options.out = options.out or Path(tempfile.mkdtemp()) / "bbob.json"
    path = options.out or RESULTS
    results = json.loads(path.read_text()) if path.exists() else {}
    for dimension in options.dimensions:
        budget = evals_per_axis * dimension
        for solver in options.solvers:
            runs = results.setdefault(str(dimension), {}).setdefault(solver, {})
            if options.redo:
                runs.clear()
            for function in functions:
                for instance in options.instances:
                    if (key := f"{function}/{instance}") not in runs:
                        runs[key] = solve(solver, function, dimension, instance, budget)
                partial = path.with_suffix(".partial")
                partial.write_text(json.dumps(results, separators=(",", ":")))
                partial.replace(path)
    print_table(results)
    plot(results, path.with_suffix(".png") if options.out else PLOT, evals_per_axis)
    return results


if __name__ == "__main__":
    main()
