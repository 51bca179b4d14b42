"""Classic engineering designs. Each maps a point to its cost and its constraints, met at <= 0."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

Evaluated = tuple[float, list[float]]
# The plates of a pressure vessel come in sixteenths of an inch.
_PLATE = 0.0625


def welded_beam(x: np.ndarray) -> Evaluated:
    """A bar welded to a wall: the weld's size and length, and the bar's height and thickness."""
    weld, length, height, thickness = x.tolist()
    load, span, young, rigidity = 6000.0, 14.0, 30e6, 12e6
    arm = ((weld + height) / 2) ** 2
    radius = math.sqrt(length**2 / 4 + arm)
    inertia = 2 * math.sqrt(2) * weld * length * (length**2 / 12 + arm)
    direct = load / (math.sqrt(2) * weld * length)
    torsion = load * (span + length / 2) * radius / inertia
    shear = math.sqrt(direct**2 + direct * torsion * length / radius + torsion**2)
    buckling = 4.013 * young * height * thickness**3 / 6 / span**2
    buckling *= 1 - height / (2 * span) * math.sqrt(young / (4 * rigidity))
    bar = 0.04811 * height * thickness * (span + length)
    return 1.10471 * weld**2 * length + bar, [
        shear - 13600,
        6 * load * span / (thickness * height**2) - 30000,
        weld - thickness,
        0.10471 * weld**2 + bar - 5,
        0.125 - weld,
        4 * load * span**3 / (young * height**3 * thickness) - 0.25,
        load - buckling,
    ]


def pressure_vessel(x: np.ndarray) -> Evaluated:
    """A capped cylinder: the thickness of its shell and heads, its radius and its length."""
    shell, head, radius, length = x.tolist()
    cost = 0.6224 * shell * radius * length + 1.7781 * head * radius**2
    cost += shell**2 * (3.1661 * length + 19.84 * radius)
    volume = math.pi * radius**2 * (length + 4 * radius / 3)
    return cost, [0.0193 * radius - shell, 0.00954 * radius - head, 1296000 - volume]


def vessel_of_plates(x: np.ndarray) -> Evaluated:
    """The same vessel, with each thickness a whole number of plates."""
    return pressure_vessel(x * [_PLATE, _PLATE, 1, 1])


def spring(x: np.ndarray) -> Evaluated:
    """A coil spring: the diameters of its wire and its coil, and its number of turns."""
    wire, coil, turns = x.tolist()
    stress = (4 * coil**2 - wire * coil) / (12566 * wire**3 * (coil - wire) or 1e-300)
    return (turns + 2) * coil * wire**2, [
        1 - coil**3 * turns / (71785 * wire**4),
        stress + 1 / (5108 * wire**2) - 1,
        1 - 140.45 * wire / (coil**2 * turns),
        (wire + coil) / 1.5 - 1,
    ]


class Design(NamedTuple):
    """A problem, its best known cost, and how many of its first axes are whole numbers."""

    both: Callable[[np.ndarray], Evaluated]
    bounds: list[tuple[float, float]]
    best: float
    n_integers: int = 0


DESIGNS = {
    "welded beam": Design(welded_beam, [(0.1, 2), (0.1, 10), (0.1, 10), (0.1, 2)], 1.7248523),
    "pressure vessel": Design(pressure_vessel, [(0, 99)] * 2 + [(10, 200)] * 2, 5885.3327),
    "vessel of plates": Design(vessel_of_plates, [(1, 99)] * 2 + [(10, 200)] * 2, 6059.7143, 2),
    "spring": Design(spring, [(0.05, 2), (0.25, 1.3), (2, 15)], 0.01266523),
}
