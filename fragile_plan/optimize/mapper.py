"""The swarm that minimises a function."""

from collections.abc import Callable
from typing import Any, ClassVar, Self, Unpack

import numpy as np

from fragile_plan import checks
from fragile_plan.envs.function import Function
from fragile_plan.errors import InvalidValueError
from fragile_plan.optimize.points import PointSearch
from fragile_plan.runs.settings import Options
from fragile_plan.search.swarm import Swarm

_ABOUT_PATHS = ("max_steps", "critic", "accumulate_rewards")


class FunctionMapper(Swarm):
    """A swarm whose walkers are points and whose rewards are a function's values, minimised.

    The first epoch evaluates the starting points. After it an adaptive model, which is the
    default, tries points and moves walkers to those worth holding; under any other model, every
    walker takes its step. A sample is one evaluation, and ``max_samples`` is never exceeded.

    Args:
        env: A ``Function``.
        model: A ``Model``, or a function from the environment to one.
        start_same_pos: All walkers start at one point.
        x0: A point to start from. It is clipped to the bounds.
        **options: Those of ``Swarm``. With no stop given, ``max_samples`` is 2,000 per axis.
            Given ``n_walkers``, every epoch tries that many points; by default it tries only
            as many as the model needs, and at most 32. ``clone_interval`` counts moves for
            each walker, not epochs.

    Attributes:
        function: The ``Function``, without its workers.
    """

    _file_kind: ClassVar[str] = "FunctionMapper checkpoint"

    def __init__(
        self,
        env: Any,
        model: Any = None,
        *,
        start_same_pos: bool = False,
        x0: Any = None,
        **options: Unpack[Options],
    ) -> None:
        for name in filter(options.get, _ABOUT_PATHS):
            raise InvalidValueError(f"{name} is for paths, and a function has none: leave it out.")
        self.start_same_pos, self.x0 = checks.check_bool("start_same_pos", start_same_pos), x0
        options = {"minimize": True, "accumulate_rewards": False, **options}
        super().__init__(env, model, **options)
        self.function, self.x0 = self.search.function, self.search.x0

    def _make_search(self, model: Any) -> PointSearch:
        return PointSearch(self.env, model, self.settings, self.start_same_pos, self.x0)

    @classmethod
    def from_function(
        cls,
        function: Callable[[np.ndarray], Any] | None,
        bounds: Any,
        custom_domain_check: Callable[[np.ndarray], Any] | None = None,
        *,
        jac: Callable[[np.ndarray], Any] | bool | None = None,
        **options: Any,
    ) -> Self:
        """Build the ``Function`` too. ``function`` maps (n, D) to (n,), or is None for ``ask``."""
        return cls(Function(function, bounds, custom_domain_check, jac=jac), **options)

    @property
    def n_nonfinite(self) -> int:
        """Evaluations that gave NaN or an infinity."""
        return self.search.n_nonfinite

    def ask(self) -> np.ndarray:
        """Return the points, (n, D), whose values are wanted next; the same until they are told."""
        return self.search.ask(self.run_step)

    def tell(self, points: Any, values: Any, gradients: Any = None) -> None:
        """Give the values, (n,), of points, (n, D). The epoch ends when all asked for are told.

        They may come in any order and a few at a time, and points that were not asked for are
        welcome. Give NaN for an evaluation that failed, and ``gradients`` if ``jac=True``.
        """
        if self.search.tell(points, values, gradients):
            self.run_step()

    def emigrants(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the ``count`` best distinct points held, (k, D), and their values, (k,)."""
        return self.search.emigrants(count)

    def immigrate(self, points: Any, values: Any) -> None:
        """Let points whose values are known take the place of worse walkers. It costs no sample."""
        self.search.immigrate(points, values)

    def minima(self, count: int = 10, radius: float = 0.02) -> tuple[np.ndarray, np.ndarray]:
        """Return up to ``count`` distinct good minima, (k, D), and their values, (k,), best first.

        They are the points at which descents converged or, under a model that makes none, the
        walkers that have no better one nearby.

        Args:
            count: The most to return.
            radius: Points are one if they differ on every axis by less than this part of its width.
        """
        return self.search.minima(count, radius)

    def _arguments(self) -> dict[str, Any]:
        return super()._arguments() | {"start_same_pos": self.start_same_pos, "x0": self.x0}
