"""Constraints and whole numbers: fragile_plan.minimize beside pycma and SciPy.

Run ``python -m benchmarks.constrained``. The suites are COCO's ``bbob-constrained`` and
``bbob-mixint``, and four engineering designs. An evaluation is a point at which the objective or
the constraints are computed, so asking for both at one point costs one.
"""

import contextlib
import functools
import math
import tempfile
from collections.abc import Callable
from typing import Any

import cocoex
import numpy as np
from scipy import optimize

from benchmarks import harness
from benchmarks.bbob import TARGETS, Finished, open_store
from benchmarks.designs import DESIGNS

EVALS_PER_AXIS = 1000
DESIGN_EVALS = 4000
# A design is solved by a feasible point whose cost is within this part of the best known.
DESIGN_TOLERANCE = 1e-4
N_FUNCTIONS = {"bbob-constrained": 54, "bbob-mixint": 24}
# Differential evolution asks for a generation's constraints first, and for its values later.
_REMEMBERED = 1024


class Problem:
    """Counts evaluations, and keeps the least ``error(value, constraint values)`` met."""

    def __init__(
        self,
        both: Callable[[np.ndarray], tuple[float, Any]],
        error: Callable[[float, np.ndarray], float],
        bounds: np.ndarray,
        integers: np.ndarray,
        x0: np.ndarray | None,
        budget: int,
    ) -> None:
        self.both, self.error, self.budget = both, error, budget
        self.bounds, self.integers, self.x0 = bounds, integers, x0
        self.constrained = len(both(bounds.mean(axis=1))[1]) > 0
        self.evaluations, self.least = 0, math.inf
        self._evaluate = functools.lru_cache(_REMEMBERED)(self._pay)

    def _pay(self, point: bytes) -> tuple[float, np.ndarray]:
        if self.evaluations == self.budget or self.least <= TARGETS[-1]:
            raise Finished
        value, limits = self.both(np.frombuffer(point))
        limits = np.array(limits, dtype=float)
        self.evaluations += 1
        self.least = min(self.least, self.error(value, limits))
        return float(value), limits

    def _at(self, x: Any) -> tuple[float, np.ndarray]:
        return self._evaluate(np.where(self.integers, np.round(x), x).tobytes())

    def value(self, x: Any) -> float:
        """Return the objective."""
        return self._at(x)[0]

    def limits(self, x: Any) -> np.ndarray:
        """Return the constraints, which are met at or below 0."""
        return self._at(x)[1].copy()

    def scipy_constraints(self) -> list[optimize.NonlinearConstraint]:
        """Return the constraints in SciPy's form."""
        return [optimize.NonlinearConstraint(self.limits, -np.inf, 0)] * self.constrained

    def start(self, rng: np.random.Generator) -> np.ndarray:
        """Return the suite's starting point the first time, and then random ones."""
        fresh = self.x0 is not None and not self.evaluations
        return self.x0 if fresh else rng.uniform(*self.bounds.T)


def coco_problem(suite: str, function: int, dimension: int, instance: int, budget: int) -> Problem:
    """Return a problem whose error is the gap to the optimum plus the sum of the violations."""
    chosen = f"dimensions:{dimension} function_indices:{function}"
    problems = cocoex.Suite(suite, f"instances:{instance}", chosen)
    coco = problems.get_problem(0)
    constrained = coco.number_of_constraints > 0
    # COCO gives the optimum away only by writing it to a file.
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        coco._best_parameter("print")
        lowest = coco(np.loadtxt("._bbob_problem_best_parameter.txt"))
    return Problem(
        lambda x, _alive=problems: (coco(x), coco.constraint(x) if constrained else ()),
        lambda value, limits: max(value - lowest, 0.0) + np.maximum(limits, 0.0).sum(),
        np.column_stack([coco.lower_bounds, coco.upper_bounds]),
        np.arange(dimension) < coco.number_of_integer_variables,
        coco.initial_solution if constrained else None,
        budget,
    )


def design_problem(name: str, budget: int) -> Problem:
    """Return a problem whose error is a feasible point's relative gap to the best known cost."""
    design = DESIGNS[name]
    return Problem(
        design.both,
        lambda value, limits: value / design.best - 1 if (limits <= 0).all() else math.inf,
        np.array(design.bounds, dtype=float),
        np.arange(len(design.bounds)) < design.n_integers,
        None,
        budget,
    )


def ours(problem: Problem, seed: int) -> None:
    """``minimize`` with its defaults."""
    from fragile_plan.optimize import minimize

    minimize(
        problem.value,
        problem.bounds,
        x0=problem.x0,
        constraints=problem.scipy_constraints(),
        integrality=problem.integers,
        max_evals=problem.budget,
        seed=seed,
    )


def pycma(problem: Problem, seed: int, larger: int = 1) -> None:
    """CMA-ES with doubling restarts: ``fmin_con2`` under constraints, and integer variables."""
    import cma

    rng, (low, high) = np.random.default_rng(seed), problem.bounds.T
    margin = 0.499 * problem.integers
    size = larger * (4 + int(3 * math.log(len(low))))
    while True:
        options = {
            "seed": int(rng.integers(1, 2**31)),
            "verbose": -9,
            "verb_log": 0,
            "bounds": [low - margin, high + margin],
            "CMA_stds": high - low + 2 * margin,
            "integer_variables": np.flatnonzero(problem.integers).tolist(),
            "popsize": size,
        }
        if problem.constrained:
            options["tolstagnation"] = 0
            cma.fmin_con2(problem.value, problem.start(rng), 0.2, problem.limits, options=options)
        else:
            cma.fmin2(problem.value, problem.start(rng), 0.2, options)
        size *= 2


def differential_evolution(problem: Problem, seed: int) -> None:
    """SciPy's DE, restarted, with 5 x D members: its default 15 x D is too slow for the budget."""
    rng = np.random.default_rng(seed)
    while True:
        optimize.differential_evolution(
            problem.value,
            problem.bounds,
            x0=problem.start(rng),
            constraints=problem.scipy_constraints(),
            integrality=problem.integers,
            popsize=5,
            tol=0,
            atol=1e-9,
            polish=False,
            seed=rng,
            updating="deferred",
        )


def slsqp(problem: Problem, seed: int) -> None:
    """SciPy's SLSQP, restarted, with the objective scaled to its size at each start."""
    rng = np.random.default_rng(seed)
    while True:
        start = problem.start(rng)
        size = max(1.0, abs(problem.value(start)))
        optimize.minimize(
            lambda x, size=size: problem.value(x) / size,
            start,
            method="SLSQP",
            bounds=problem.bounds,
            constraints={"type": "ineq", "fun": lambda x: -problem.limits(x)},
            options={"ftol": 1e-15, "maxiter": 200},
        )


SOLVERS = {
    "minimize": ours,
    "pycma": pycma,
    "pycma-large": functools.partial(pycma, larger=3),
    "differential-evolution": differential_evolution,
    "slsqp": slsqp,
}
PEERS = {
    "bbob-constrained": ("pycma", "differential-evolution", "slsqp"),
    "bbob-mixint": ("pycma", "pycma-large", "differential-evolution"),
    "designs": ("pycma", "differential-evolution", "slsqp"),
}


def work(job: harness.Job) -> harness.Outcome:
    """Run one solver on one problem, and return the least error, or None if nothing counted."""
    if job["suite"] == "designs":
        problem, seed = design_problem(job["function"], job["budget"]), job["seed"]
    else:
        where = (job["suite"], job["function"], job["dimension"], job["instance"])
        problem, seed = coco_problem(*where, job["budget"]), 1000 * job["function"] + where[-1]
    with contextlib.suppress(Finished):
        SOLVERS[job["solver"]](problem, seed)
    return {"error": float(f"{problem.least:.4g}") if problem.least < math.inf else None}


def errors(store: harness.Store, jobs: list[harness.Job], **match: Any) -> np.ndarray:
    """Return the errors of the jobs that have the fields ``match``."""
    found = store.outcomes(job for job in jobs if match.items() <= job.items())
    return np.array([math.inf if row["error"] is None else row["error"] for row in found])


def report(store: harness.Store, jobs: list[harness.Job]) -> None:
    """Print the shares of targets, with the lead of ``minimize`` problem by problem."""
    rows, solved = [], {}
    for suite, dimension, solver in dict.fromkeys(
        (job["suite"], job.get("dimension"), job["solver"]) for job in jobs
    ):
        if suite == "designs":
            runs = [errors(store, jobs, function=name, solver=solver) for name in DESIGNS]
            solved[solver] = [f"{sum(run <= DESIGN_TOLERANCE)} of {len(run)}" for run in runs]
            continue
        theirs, own = (
            (errors(store, jobs, suite=suite, dimension=dimension, solver=name)[:, None] <= TARGETS)
            for name in (solver, "minimize")
        )
        paired = solver != "minimize" and own.shape == theirs.shape
        lead = harness.format_interval(own.mean(axis=1) - theirs.mean(axis=1)) if paired else ""
        if len(theirs):
            rows.append([suite, dimension, solver, len(theirs), f"{theirs.mean():.3f}", lead])
    print(harness.markdown_table(["Suite", "D", "Solver", "Runs", "Share", "Lead"], rows))
    print(harness.markdown_table(["Solver", *DESIGNS], ([k, *v] for k, v in solved.items())))


def main(arguments: list[str] | None = None) -> harness.Store:
    """Run what is missing from the results, then print them."""
    parser = harness.make_parser(__doc__)
    parser.add_argument("--suites", nargs="+", choices=PEERS, default=list(PEERS))
    parser.add_argument("--solvers", nargs="+", choices=SOLVERS, default=list(SOLVERS))
    parser.add_argument("--dimensions", nargs="+", type=int, default=[5, 10])
    parser.add_argument("--instances", type=harness.parse_seeds, default=[1])
    parser.add_argument("--seeds", type=harness.parse_seeds, default=list(range(10)))
    options = parser.parse_args(arguments)
    jobs = []
    for suite in options.suites:
        if suite == "designs":
            cases = [
                {"function": name, "seed": seed, "budget": DESIGN_EVALS}
                for name in DESIGNS
                for seed in options.seeds
            ]
        else:
            cases = [
                {"function": f + 1, "dimension": d, "instance": i, "budget": EVALS_PER_AXIS * d}
                for d in options.dimensions
                for f in range(N_FUNCTIONS[suite])
                for i in options.instances
            ]
        if options.quick:
            cases = [cases[0] | {"budget": 300}]
        solvers = [name for name in ("minimize", *PEERS[suite]) if name in options.solvers]
        jobs += [case | {"suite": suite, "solver": name} for name in solvers for case in cases]
    store = open_store(harness.output_folders(options)[0], "constrained", ("minimize",))
    if not options.no_run:
        harness.run_jobs(work, jobs, store, processes=options.processes, redo=options.redo)
    report(store, jobs)
    print(store.provenance(jobs))
    return store


if __name__ == "__main__":
    main()
