import math

import numpy as np
import pytest
from scipy import optimize

from fragile_plan.optimize import functions as known
from fragile_plan.optimize import minimize

AWAY = [
    (known.Sphere(3), [1, 2, 3], 14),
    (known.Rastrigin(2), [0.5, 1], 21.25),
    (known.Rosenbrock(2), [-1.2, 1], 24.2),
    (known.Ackley(2), [1, 1], 20 * (1 - math.exp(-0.2))),
    (known.StyblinskiTang(2), [1, 2], -24),
    (known.EggHolder(), [0, 0], -47 * math.sin(math.sqrt(47))),
    (known.Easom(), [math.pi, math.pi + 1], -math.cos(1) / math.e),
    (known.HolderTable(), [math.pi / 2, 0], -math.exp(0.5)),
]


@pytest.mark.parametrize(("function", "point", "value"), AWAY, ids=[f.name for f, *_ in AWAY])
def test_values_at_the_minimum_and_away_from_it(function, point, value):
    assert function(point) == pytest.approx(value, rel=1e-12)
    assert function(function.minimizer) == pytest.approx(function.minimum, abs=1e-9)
    options = {"target": function.minimum + 1e-8, "max_evals": 20_000, "seed": 0}
    found = minimize(function, function.bounds, vectorized=True, **options)
    assert found.fun == pytest.approx(function.minimum, abs=1e-7)


def test_lennard_jones_pairs_and_gradient():
    pair = known.LennardJones(2)
    assert pair([0, 0, 0, 2 ** (1 / 6), 0, 0]) == pytest.approx(-1)
    assert pair([0, 0, 0, 0, 2, 0]) == pytest.approx(4 * (2**-12 - 2**-6))
    cluster, x = known.LennardJones(4), np.random.default_rng(3).uniform(-1.5, 1.5, 12)
    numeric = optimize.approx_fprime(x, cluster, 1e-8)
    assert cluster.gradient(x) == pytest.approx(numeric, rel=1e-4, abs=1e-4)


@pytest.mark.parametrize("n_atoms", [*range(2, 14), 19])
def test_lennard_jones_minima_are_reached_and_never_beaten(n_atoms):
    cluster = known.LennardJones(n_atoms)
    found = minimize(
        cluster.value_and_gradient,
        cluster.bounds,
        jac=True,
        vectorized=True,
        target=cluster.minimum + 2e-6,
        max_evals=200_000,
        seed=0,
    )
    assert found.fun == pytest.approx(cluster.minimum, abs=2e-6)


def test_the_truncated_octahedron_has_the_energy_of_38_atoms():
    grid = np.indices((5, 5, 5)).reshape(3, -1).T - 2
    atoms = 0.78 * grid[(grid.sum(axis=1) % 2 == 1) & ((grid**2).sum(axis=1) <= 5)]
    cluster = known.LennardJones(38)
    relaxed = optimize.minimize(cluster.value_and_gradient, atoms.ravel(), jac=True)
    assert relaxed.fun == pytest.approx(cluster.minimum, abs=1e-6)


def test_a_point_of_the_wrong_size_is_refused():
    with pytest.raises(ValueError, match=r"shape \(2,\)"):
        known.Easom()([1.0])
