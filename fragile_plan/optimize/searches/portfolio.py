"""Sharing the budget between all the searches."""

import math

import numpy as np

from fragile_plan.optimize.searches.axes import Axes
from fragile_plan.optimize.searches.base import Scene, Search
from fragile_plan.optimize.searches.crowd import Crowd
from fragile_plan.optimize.searches.descent import Hops, Polish
from fragile_plan.optimize.searches.evolution import Evolution
from fragile_plan.optimize.searches.sqp import SqpPolish, SqpRestarts

# Each search's share of the budget: while it does not pay, and while it does.
_POLISHING = (0.1, 0.2)
_SHARES = {
    "axes": (0.04, 0.3),
    "evolution": (1.0, 1.0),
    "multistart": (0.06, 1.5),
    "local evolution": (0.06, 0.5),
    "hops": (0.03, 0.5),
    "crowd": (0.03, 0.3),
}
# A gradient makes a descent d times as cheap.
_SHARES_WITH_GRADIENT = _SHARES | {
    "axes": (0.04, 3.0),
    "evolution": (1.0, 10.0),
    "hops": (20.0, 20.0),
}
# Differences of points on a lattice lead along it, where slopes do not.
_SHARES_WITH_INTEGERS = {"crowd": (0.5, 0.5), "multistart": (0.06, 0.06), "sqp hops": (4.0, 4.0)}
_SHARES_WITH_CONSTRAINTS = {
    "multistart": (0.2, 1.0),
    "sqp hops": (0.3, 1.0),
    **{name: _SHARES[name] for name in ("evolution", "local evolution", "crowd")},
}
# These cover a space of few axes well, so below 10 their shares grow.
_SUITED_TO_FEW_AXES = ("multistart", "hops", "crowd")
# Steps that polishing may take before it has to share.
_HEAD_START = 200


class Portfolio(Search):
    """Runs whichever search is furthest behind its share, until that search gives way.

    The search that last lowered the best value pays, and so has its larger share. Random descents
    pay for as long as descending has done as well as evolving.
    """

    stored = ("spent", "current", "payer", "record", "first_descent")

    def __init__(self) -> None:
        self.parts = {
            "polish": Polish(),
            "quadratic polish": SqpPolish(),
            "sqp hops": SqpRestarts(hop=True),
            "axes": Axes(),
            "evolution": Evolution(),
            "multistart": SqpRestarts(),
            "local evolution": Evolution(local=True),
            "hops": Hops(),
            "crowd": Crowd(),
        }
        self.spent: dict[str, int] = {}
        self.current = self.payer = ""
        self.record = self.first_descent = math.inf

    def _choose(self, scene: Scene) -> str:
        shares = _SHARES_WITH_GRADIENT if scene.has_gradient else _SHARES
        shares = _SHARES_WITH_CONSTRAINTS if scene.n_constraints else shares
        if scene.grain.any():
            shares = {name: _SHARES_WITH_INTEGERS.get(name, shares[name]) for name in shares}
        # With a gradient L-BFGS is as quick and far cheaper, but it has only the box's scale.
        plain = scene.has_gradient and (scene.near == scene.width).all() and not scene.n_constraints
        plain = plain or not (scene.grain.all() or self.parts["multistart"].ready(scene))
        polish = "polish" if plain else "quadratic polish"
        shares = {polish: _POLISHING} | shares
        ready = [name for name in shares if self.parts[name].ready(scene)]
        head_start = _HEAD_START * (5 if scene.has_gradient else scene.d + 1)
        if polish in ready and self.spent.get(polish, 0) < head_start + 0.05 * scene.spent:
            return polish
        descended = min(self.first_descent, self.parts["multistart"].reached)
        evolved = self.parts["evolution"].reached
        pays = {name: name == self.payer for name in ready}
        pays["multistart"] = bool(descended <= evolved + 1e-9 * abs(evolved) < math.inf)
        # Without a gradient all take a first turn in order; with one, the largest share starts.
        entry = 10 * scene.d if scene.has_gradient else 0

        def lead(name: str) -> float:
            share = shares[name][pays[name]]
            if name in _SUITED_TO_FEW_AXES:
                share = max(share, shares[name][0] * (10 / scene.d) ** 1.3)
            if name == "multistart" and scene.d <= 2:
                share = shares[name][1]  # In the plane it is always worth its larger share.
            return (self.spent.get(name, 0) + entry) / share

        return min(ready, key=lead)

    def plan(self, scene: Scene, rng: np.random.Generator) -> int:
        self.current = self.current or self._choose(scene)
        return self.parts[self.current].plan(scene, rng)

    def points(self, scene: Scene, first: int, last: int) -> np.ndarray:
        return self.parts[self.current].points(scene, first, last)

    def learn(self, scene: Scene, values: np.ndarray, gradients: np.ndarray | None) -> bool:
        name, best = self.current, scene.best_value
        self.spent[name] = self.spent.get(name, 0) + len(values)
        if not self.parts[name].learn(scene, values, gradients):
            return False
        if best < self.record - 1e-9 * abs(best):
            # Polishing does not take the credit for the last digits of what another search found.
            if "polish" not in name or self.record - best > 1e-3 * abs(best):
                self.payer = name
            self.record = best
        if "polish" in name and self.spent[name] == sum(self.spent.values()):
            self.first_descent = best
        self.current = ""
        return True
