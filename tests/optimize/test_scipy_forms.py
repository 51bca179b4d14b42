"""What SciPy's own methods take and say, ``scipy_method`` does too."""

import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import optimize

from fragile_plan.optimize import minimize, scipy_method
from fragile_plan.optimize.scipy_forms import processes_for


def solve(fun=optimize.rosen, x0=(-1.2, 1), options=None, **arguments):
    options = {"seed": 0} | ({"maxfev": 600} if options is None else options)
    return optimize.minimize(fun, x0, method=scipy_method, options=options, **arguments)


@pytest.mark.parametrize("limit", ["maxiter", "maxfev", "maxfun"])
def test_a_limit_that_cuts_the_descent_short_is_no_success(limit):
    cut = solve(options={limit: 20})
    assert (cut.success, cut.status, cut.converged) == (False, 1, False)
    assert cut.fun > 1e-3
    ample = solve(options={limit: 600})
    assert (ample.success, ample.converged) == (True, True)
    assert ample.fun < 1e-10


def test_an_option_left_at_none_gives_way_to_scipys_name_for_it():
    assert solve(options={"max_evals": None, "maxfev": 20}).nfev == 20
    assert solve(options={"maxfev": 20, "max_evals": None}).nfev == 20


def test_tolerances_are_met_and_other_options_are_named():
    with warnings.catch_warnings(action="error"):
        options = {"ftol": 1e-9, "xtol": 1e-6, "gtol": 1e-5, "disp": False, "maxfev": 600}
        assert solve(options=options, tol=1e-8).fun < 1e-10
    with pytest.warns(optimize.OptimizeWarning, match="hess, maxcor") as caught:
        assert solve(options={"maxcor": 5, "maxfev": 600}, hess=optimize.rosen_hess).success
    assert caught[0].filename == __file__


@pytest.mark.parametrize("args", [np.array([1.0, 2.0]), [1.0, 2.0], range(1, 3)])
def test_a_constraints_args_are_unpacked(args):
    least = {"type": "ineq", "fun": lambda x, a, b: x.sum() - a * b, "args": args}
    assert solve(lambda x: x @ x, constraints=least).x == pytest.approx([1, 1], abs=1e-5)


@pytest.mark.parametrize("bounds", [[(2, 3)], (2, 3), np.array([[2, 3]]), [(2, None)]])
def test_one_pair_of_bounds_serves_all_axes(bounds):
    assert solve(lambda x: x @ x, [3, 3, 3], bounds=bounds).x.tolist() == [2, 2, 2]


def test_workers_as_every_core_or_as_a_map():
    assert processes_for(-1) >= 1
    options = {"bounds": [(-2, 2)] * 2, "max_evals": 600, "seed": 0}
    with ThreadPoolExecutor(2) as pool:
        mapped = minimize(optimize.rosen, workers=pool.map, **options)
    assert np.array_equal(mapped.history, minimize(optimize.rosen, **options).history)


def test_callbacks_of_two_and_of_three_arguments():
    stopped = solve(callback=lambda x, state: state.nit == 3 and state.fun == optimize.rosen(x))
    assert stopped.nit == 3
    assert solve(callback=lambda x, value, context: value == optimize.rosen(x)).nit == 1
