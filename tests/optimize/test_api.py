import signal
import time
from fractions import Fraction

import numba
import numpy as np
import pytest
from scipy import optimize

from fragile_plan.optimize import minimize, objective, scipy_method

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
BOX = [(-5, 5)] * 3


def sphere(x):
    return float(((x - 1) ** 2).sum())


def rastrigin(x):
    return float((x - 1) @ (x - 1) + 10 * (1 - np.cos(2 * np.pi * (x - 1))).sum())


class Recorded:
    def __init__(self, fun):
        self.fun, self.points, self.values = fun, [], []

    def __call__(self, x):
        self.points.append(x.copy())
        self.values.append(self.fun(x))
        return self.values[-1]


@pytest.mark.parametrize("budget", [1, 2, 5, 33, 200, 1501])
def test_the_budget_is_spent_exactly_and_the_best_point_ever_is_returned(budget):
    fun = Recorded(rastrigin)
    result = minimize(fun, BOX, max_evals=budget, seed=0)
    assert result.nfev == len(fun.values) == budget
    assert result.fun == min(fun.values) == rastrigin(result.x)
    assert np.abs(fun.points).max() <= 5
    assert result.history[-1].tolist() == [budget, result.fun]
    assert (np.diff(result.history[:, 1]) <= 0).all()


def test_a_separable_function_with_many_minima_is_solved():
    assert minimize(rastrigin, [(-5, 5)] * 10, target=1e-9, max_evals=6000, seed=0).success


def test_a_rotated_ill_conditioned_kink_is_solved():
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(6, 6)))[0]
    weights = np.geomspace(1, 1e3, 6)
    result = minimize(lambda x: weights @ abs(rotation @ (x - 1)), [(-5, 5)] * 6, seed=0)
    assert result.fun < 1e-4


@pytest.mark.parametrize(
    ("bounds", "optimum", "scale"),
    [
        ([(0, 3)], [1.3], 1),
        ([(-1e9, 1e9)] * 2, [1e-3, -2], 1),
        ([(-1e308, 1e308)] * 2, [30, -2], 1),
        ([(0, 1e-9), (1e12, 1e15)], [3e-10, 4e14], [1e-9, 1e15]),
        ([(None, None), (0, None), (None, -3)], [1e4, 7, -500], 1),
        ([(1e6, 1e6 + 1)] * 2, [1e6 + 0.3] * 2, 1),
        ([(0, 1), (2, 2), (0, 1)], [0.3, 2, 0.6], 1),
    ],
)
def test_bounds_of_any_scale(bounds, optimum, scale):
    result = minimize(lambda x: np.square((x - optimum) / scale).sum(), bounds, seed=0)
    assert result.fun < 1e-14


@pytest.mark.parametrize(("factor", "offset"), [(1e-100, 0), (1e100, 0), (1, 1e6)])
def test_values_of_any_scale(factor, offset):
    result = minimize(lambda x: factor * optimize.rosen(x) + offset, BOX, seed=0)
    assert result.x == pytest.approx([1, 1, 1], abs=1e-3)


def test_an_optimum_on_the_boundary_is_hit_exactly():
    result = minimize(sphere, [(1.1, 3), (-2, 0.7), (0, 5)], max_evals=300, seed=0)
    assert result.x[:2].tolist() == [1.1, 0.7]


def test_a_box_that_is_one_point():
    result = minimize(sphere, [(2, 2), (3, 3)], seed=0)
    assert (result.x.tolist(), result.fun, result.nfev, result.success) == ([2, 3], 5, 1, True)


def test_a_function_with_no_lower_limit_ends_finite():
    assert -np.inf < minimize(lambda x: x[0], [(None, None)], seed=0).fun < -1e20


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_half_the_box_is_not_finite(bad):
    fun = Recorded(lambda x: bad if x[0] > 0 else sphere(x))
    result = minimize(fun, BOX, seed=0)
    assert result.fun == pytest.approx(1, abs=1e-6)
    assert result.n_nonfinite == np.sum(~np.isfinite(fun.values)) > 0


def test_no_finite_value():
    result = minimize(lambda x: np.nan, BOX, max_evals=300, seed=0)
    assert not result.success
    assert "no finite value" in result.message
    assert result.nfev == result.n_nonfinite == 300


def test_flat_stepped_and_noisy_objectives():
    assert minimize(lambda x: 3, BOX, max_evals=2000, seed=0).fun == 3
    assert minimize(lambda x: int(np.abs(np.round(x - 2)).sum()), [(-50, 50)] * 5, seed=0).fun == 0
    rng = np.random.default_rng(0)
    noisy = minimize(lambda x: sphere(x) + 0.1 * rng.normal(), [(-5, 5)] * 5, seed=0)
    assert sphere(noisy.x) < 0.2


def test_an_objective_may_write_on_its_argument():
    def careless(x):
        x -= 1
        return (x * x).sum(axis=-1)

    for vectorized in (False, True):
        result = minimize(careless, BOX, max_evals=200, seed=0, vectorized=vectorized)
        assert result.x == pytest.approx([1, 1, 1], abs=1e-6)


@pytest.mark.parametrize("wrap", [lambda v: [v], np.array, lambda v: np.array([[v]]), Fraction])
def test_forms_of_one_number(wrap):
    assert minimize(lambda x: wrap(sphere(x)), BOX, max_evals=200, seed=0).fun < 1e-10


@pytest.mark.parametrize("returned", [[1.0, 2.0], None, "1.0", 1j])
def test_anything_else_is_refused_at_the_first_call(returned):
    fun = Recorded(lambda x: returned)
    with pytest.raises(ValueError, match="one real number"):
        minimize(fun, BOX)
    assert len(fun.values) == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bounds": [(0, 1), (3, 2)]}, "Axis 1"),
        ({"bounds": None}, "x0"),
        ({"x0": [1, 2]}, r"x0=.*\(3,\)"),
        ({"x0": [1, 2, np.nan]}, "x0="),
        ({"max_evals": 0}, "max_evals=0"),
        ({"target": "low"}, "target='low'"),
        ({"jac": True}, r"\(value, gradient\)"),
        ({"jac": lambda x: x[:2]}, r"shape \(3,\)"),
        ({"jac": 3}, "jac=3"),
        ({"vectorized": True}, "shape"),
        ({"callback": 3}, "callback=3"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        minimize(**{"fun": sphere, "bounds": BOX} | options)


def test_x0_is_evaluated_first_and_descended_from_even_if_it_is_poor():
    def needle(x):
        square = ((x - 4) ** 2).sum()
        return 0.01 * x @ x - 10 * np.exp(-square / 0.002)

    fun = Recorded(needle)
    result = minimize(fun, BOX, x0=[4.1, 4, 4], max_evals=400, seed=0)
    assert fun.points[0].tolist() == [4.1, 4, 4]
    assert result.fun < -9


def test_args_and_both_forms_of_jac():
    def both(x, shift):
        return optimize.rosen(x - shift), optimize.rosen_der(x - shift)

    options = {"args": (0.5,), "target": 1e-12, "max_evals": 400, "seed": 0}
    joint = minimize(both, [(-5, 5)] * 10, jac=True, **options)
    apart = minimize(lambda *a: both(*a)[0], [(-5, 5)] * 10, jac=lambda *a: both(*a)[1], **options)
    assert joint.success
    assert np.array_equal(joint.x, apart.x)


def test_a_missed_target_is_no_success():
    result = minimize(sphere, BOX, target=-1, max_evals=100, seed=0)
    assert not result.success
    assert "not reached" in result.message


def test_one_seed_one_result_however_it_is_evaluated():
    state = np.random.get_state()[1].copy()  # noqa: NPY002
    plain = minimize(rastrigin, BOX, max_evals=600, seed=3)
    batched = minimize(lambda X: [*map(rastrigin, X)], BOX, max_evals=600, seed=3, vectorized=True)
    spread = minimize(lambda x: rastrigin(x), BOX, max_evals=600, seed=3, workers=2)
    assert np.array_equal(plain.history, batched.history)
    assert np.array_equal(plain.history, spread.history)
    assert not np.array_equal(plain.history, minimize(rastrigin, BOX, max_evals=600).history)
    assert np.array_equal(state, np.random.get_state()[1])  # noqa: NPY002


def test_a_numba_objective_is_not_called_from_python(monkeypatch):
    @numba.njit
    def compiled(x, shift):
        return (x[0] - shift) ** 2 + x[1] ** 2

    monkeypatch.delattr(objective.Objective, "_loop")
    result = minimize(compiled, BOX[:2], args=(2.0,), max_evals=200, seed=0)
    assert result.x == pytest.approx([2, 0], abs=1e-6)


def test_callbacks_as_in_scipy():
    seen = []
    assert minimize(sphere, BOX, max_evals=99, seed=0, callback=seen.append).nit == len(seen)
    assert seen[-1].shape == (3,)
    assert minimize(sphere, BOX, seed=0, callback=lambda x: True).nit == 1
    assert minimize(sphere, BOX, seed=0, callback=lambda x, convergence: True).nit == 1

    def stop(intermediate_result):
        if intermediate_result.fun < 1e-3:
            raise StopIteration

    result = minimize(sphere, BOX, seed=0, callback=stop)
    assert result.fun < 1e-3
    assert "callback" in result.message


@pytest.mark.parametrize("presses", [1, 2])
def test_ctrl_c_returns_the_best_so_far(presses):
    def pressing(x):
        if len(fun.values) == 20:
            for _ in range(presses):
                signal.raise_signal(signal.SIGINT)
        return rastrigin(x)

    fun = Recorded(pressing)
    result = minimize(fun, BOX, seed=0)
    assert "interrupted" in result.message
    assert (result.fun, result.nfev) == (min(fun.values), len(fun.values))
    assert result.nfev == (32 if presses == 1 else 20)


def test_the_time_limit_cuts_a_slow_batch_short():
    fun = Recorded(lambda x: time.sleep(0.05) or sphere(x))
    result = minimize(fun, BOX, max_seconds=0.2, seed=0)
    assert result.nfev == len(fun.values) < 10
    assert (result.fun, result.success) == (min(fun.values), True)


def test_an_error_of_the_objective_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        minimize(lambda x: 1 / 0, BOX)


def test_as_a_scipy_method():
    calls = Recorded(lambda x: (optimize.rosen(x), optimize.rosen_der(x)))
    options = {"maxfev": 300, "seed": 0}
    result = optimize.minimize(calls, [-1.2, 1], jac=True, method=scipy_method, options=options)
    assert result.x == pytest.approx([1, 1], abs=1e-6)
    assert result.nfev == len(calls.values) == 300
    box = optimize.Bounds(2, 3)
    assert optimize.minimize(sphere, [3, 3], bounds=box, method=scipy_method, tol=1e-9).fun == 2
    with pytest.raises(ValueError, match="max_evals"):
        optimize.minimize(sphere, [0], method=scipy_method, options={"max_eval": 5})
