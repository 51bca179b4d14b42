"""Standard test functions, compiled, with their usual bounds and known minima."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fragile_plan.bounds import Bounds
from fragile_plan.checks import check_bool, check_int
from fragile_plan.envs.function import Function
from fragile_plan.errors import InvalidValueError
from fragile_plan.kernels.jit import kernel

# Putative global minima, from the Cambridge Cluster Database (Wales and Doye, 1997).
_CLUSTER_ENERGIES = {
    2: -1.0,
    3: -3.0,
    4: -6.0,
    5: -9.103852,
    6: -12.712062,
    7: -16.505384,
    8: -19.821489,
    9: -24.113360,
    10: -28.422532,
    11: -32.765970,
    12: -37.967600,
    13: -44.326801,
    19: -72.659782,
    38: -173.928427,
    55: -279.248470,
}


@kernel
def _sphere(points: np.ndarray, out: np.ndarray) -> None:
    for k, x in enumerate(points):
        for a in x:
            out[k] += a * a


@kernel
def _rastrigin(points: np.ndarray, out: np.ndarray) -> None:
    for k, x in enumerate(points):
        for a in x:
            out[k] += a * a + 10 * (1 - math.cos(2 * math.pi * a))


@kernel
def _rosenbrock(points: np.ndarray, out: np.ndarray) -> None:
    for k, x in enumerate(points):
        for i in range(len(x) - 1):
            out[k] += 100 * (x[i + 1] - x[i] ** 2) ** 2 + (1 - x[i]) ** 2


@kernel
def _ackley(points: np.ndarray, out: np.ndarray) -> None:
    for k, x in enumerate(points):
        squares, waves = 0.0, 0.0
        for a in x:
            squares += a * a
            waves += math.cos(2 * math.pi * a)
        funnel = -20 * math.expm1(-0.2 * math.sqrt(squares / len(x)))
        out[k] = funnel + (math.e - math.exp(waves / len(x)))


@kernel
def _styblinski_tang(points: np.ndarray, out: np.ndarray) -> None:
    for k, x in enumerate(points):
        for a in x:
            out[k] += 0.5 * (a**4 - 16 * a * a + 5 * a)


@kernel
def _egg_holder(points: np.ndarray, out: np.ndarray) -> None:
    for k in range(len(points)):
        x, y = points[k, 0], points[k, 1] + 47
        out[k] = -y * math.sin(math.sqrt(abs(x / 2 + y))) - x * math.sin(math.sqrt(abs(x - y)))


@kernel
def _easom(points: np.ndarray, out: np.ndarray) -> None:
    for k in range(len(points)):
        x, y = points[k, 0], points[k, 1]
        out[k] = -math.cos(x) * math.cos(y) * math.exp(-((x - math.pi) ** 2) - (y - math.pi) ** 2)


@kernel
def _holder_table(points: np.ndarray, out: np.ndarray) -> None:
    for k in range(len(points)):
        x, y = points[k, 0], points[k, 1]
        out[k] = -abs(math.sin(x) * math.cos(y) * math.exp(abs(1 - math.hypot(x, y) / math.pi)))


@kernel
def _lennard_jones(points: np.ndarray, out: np.ndarray, gradients: np.ndarray) -> None:
    for k, x in enumerate(points):
        gradient, energy = gradients[k], 0.0
        for i in range(0, len(x), 3):
            xi, yi, zi = x[i], x[i + 1], x[i + 2]
            along_x = along_y = along_z = 0.0
            for j in range(0, i, 3):
                dx, dy, dz = xi - x[j], yi - x[j + 1], zi - x[j + 2]
                inverse = 1 / (dx * dx + dy * dy + dz * dz)
                sixth = inverse * inverse * inverse
                energy += 4 * sixth * (sixth - 1)
                pull = 24 * sixth * (1 - 2 * sixth) * inverse
                along_x += pull * dx
                along_y += pull * dy
                along_z += pull * dz
                gradient[j] -= pull * dx
                gradient[j + 1] -= pull * dy
                gradient[j + 2] -= pull * dz
            gradient[i], gradient[i + 1], gradient[i + 2] = along_x, along_y, along_z
        out[k] = energy


class KnownFunction(Function):
    """A test function. Calling it on a point, (D,), or a batch, (n, D), gives the values.

    Attributes:
        minimum: The lowest value, or None if it is not known.
        minimizer: A point, (D,), that has it, or None.
    """

    _kernel: Callable[..., None]

    def __init__(
        self, dims: int, reach: float, minimum: float | None, minimizer: Any = None
    ) -> None:
        super().__init__(self._values, Bounds(low=-reach, high=reach, shape=(dims,)))
        self.name, self.minimum = type(self).__name__, minimum
        self.minimizer = None if minimizer is None else np.full(dims, minimizer, dtype=np.float64)

    def __call__(self, x: Any) -> Any:
        values = self._values(x)
        return float(values[0]) if np.ndim(x) == 1 else values

    def _batch(self, x: Any) -> np.ndarray:
        points = np.array(x, dtype=np.float64, order="C", ndmin=2)
        if points.shape[1:] != self.shape:
            raise InvalidValueError(
                f"{self.name} got shape {np.shape(x)}: pass points of shape {self.shape}."
            )
        return points

    def _values(self, x: Any) -> np.ndarray:
        points = self._batch(x)
        values = np.zeros(len(points))
        type(self)._kernel(points, values)
        return values


class Sphere(KnownFunction):
    """The sum of squares."""

    _kernel = _sphere

    def __init__(self, dims: int = 2) -> None:
        super().__init__(check_int("dims", dims), 5.12, 0.0, 0.0)


class Rastrigin(KnownFunction):
    """A bowl with a local minimum near every point of the integer grid."""

    _kernel = _rastrigin

    def __init__(self, dims: int = 2) -> None:
        super().__init__(check_int("dims", dims), 5.12, 0.0, 0.0)


class Rosenbrock(KnownFunction):
    """A narrow, curved valley."""

    _kernel = _rosenbrock

    def __init__(self, dims: int = 2) -> None:
        super().__init__(check_int("dims", dims, minimum=2), 5.0, 0.0, 1.0)


class Ackley(KnownFunction):
    """A rippled plain with one funnel."""

    _kernel = _ackley

    def __init__(self, dims: int = 2) -> None:
        super().__init__(check_int("dims", dims), 32.768, 0.0, 0.0)


class StyblinskiTang(KnownFunction):
    """Two unequal wells along each axis."""

    _kernel = _styblinski_tang

    def __init__(self, dims: int = 2) -> None:
        dims = check_int("dims", dims)
        super().__init__(dims, 5.0, -39.16616570377142 * dims, -2.903534027771177)


class EggHolder(KnownFunction):
    """Many deep minima in the plane, the lowest on the boundary."""

    _kernel = _egg_holder

    def __init__(self) -> None:
        super().__init__(2, 512.0, -959.6406627208509, (512.0, 404.2318051))


class Easom(KnownFunction):
    """One small hole in a flat plane."""

    _kernel = _easom

    def __init__(self) -> None:
        super().__init__(2, 100.0, -1.0, math.pi)


class HolderTable(KnownFunction):
    """Four equal minima in the plane, one near each corner."""

    _kernel = _holder_table

    def __init__(self) -> None:
        super().__init__(2, 10.0, -19.208502567886732, (8.05502347, 9.66459002))


class LennardJones(KnownFunction):
    """The energy of a cluster of atoms, in reduced units. A point is x, y and z of each in turn.

    Args:
        n_atoms: The cluster's size. ``minimum`` is known for 2 to 13, 19, 38 and 55.
        gradient: Whether a swarm is given the gradient too.
    """

    def __init__(self, n_atoms: int = 13, *, gradient: bool = True) -> None:
        n_atoms = check_int("n_atoms", n_atoms, minimum=2)
        super().__init__(3 * n_atoms, 0.75 * n_atoms ** (1 / 3), _CLUSTER_ENERGIES.get(n_atoms))
        self.jac = self.gradient if check_bool("gradient", gradient) else None

    def value_and_gradient(self, x: Any) -> tuple[Any, np.ndarray]:
        """Return the energy and its gradient at a point, (D,), or at a batch, (n, D)."""
        points = self._batch(x)
        values, gradients = np.zeros(len(points)), np.zeros(points.shape)
        _lennard_jones(points, values, gradients)
        return (float(values[0]), gradients[0]) if np.ndim(x) == 1 else (values, gradients)

    def gradient(self, x: Any) -> np.ndarray:
        """Return the gradient at a point or at a batch."""
        return self.value_and_gradient(x)[1]

    def _values(self, x: Any) -> np.ndarray:
        return self.value_and_gradient(np.atleast_2d(x))[0]

    def evaluate(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        values, gradients = self.value_and_gradient(points)
        return values, None if self.jac is None else gradients


FUNCTIONS: dict[str, type[KnownFunction]] = {
    "sphere": Sphere,
    "rastrigin": Rastrigin,
    "rosenbrock": Rosenbrock,
    "ackley": Ackley,
    "styblinski-tang": StyblinskiTang,
    "eggholder": EggHolder,
    "easom": Easom,
    "holder-table": HolderTable,
    "lennard-jones": LennardJones,
}
