"""The swarm that minimises a function, or hands its points to evaluators that the caller runs."""

import copy
import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar, Self, Unpack

import numpy as np

from fragile_plan.envs.function import Function
from fragile_plan.envs.variables import NamedBounds
from fragile_plan.errors import InvalidValueError
from fragile_plan.optimize.answers import checked_answers
from fragile_plan.optimize.asking import AskingSearch
from fragile_plan.optimize.problem import Problem
from fragile_plan.optimize.resuming import check_same_problem
from fragile_plan.optimize.scene import SAME_PLACE
from fragile_plan.runs.result import Result
from fragile_plan.runs.settings import Options, Stops
from fragile_plan.search.swarm import Swarm
from fragile_plan.support.checks import check_float, check_int

# Where a function's options have other defaults than a simulator's.
DEFAULTS: Any = {"minimize": True, "accumulate_rewards": False, "patience": None}
_ONLY_FOR_PATHS = ("max_steps", "critic", "accumulate_rewards")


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
        integrality, x_scale, log, noisy, all_minima: As for ``minimize``.
        **options: Those of ``Swarm``. With no stop given, ``max_samples`` is 2,000 per axis.
            Given ``n_walkers``, every epoch tries that many points; by default it tries only
            as many as the model needs, and at most 32. ``clone_interval`` counts moves for
            each walker, not epochs. ``patience`` counts evaluations without progress, and is off.
            Under the default model, walkers clone only if an option about cloning is given.

    Attributes:
        function: The ``Function``, without its workers.
        best_reward: It is infinite until a point is feasible. ``maxcv`` says how far off that is.
    """

    file_kind: ClassVar[str] = "FunctionMapper checkpoint"
    # The numbers that are remembered of the answers paid for: 2 MB of a checkpoint.
    _memory: ClassVar[int] = 2**18
    search: AskingSearch

    def __init__(
        self,
        env: Any,
        model: Any = None,
        *,
        start_same_pos: bool = False,
        x0: Any = None,
        integrality: Any = None,
        x_scale: Any = None,
        log: Any = None,
        noisy: bool = False,
        all_minima: bool = False,
        **options: Unpack[Options],
    ) -> None:
        for name in _ONLY_FOR_PATHS:
            if options.get(name):
                raise InvalidValueError(
                    f"{name} is for paths, and a function has none: leave it out."
                )
        self._stated = {
            "start_same_pos": start_same_pos,
            "x0": x0,
            "integrality": integrality,
            "x_scale": x_scale,
            "log": log,
            "noisy": noisy,
            "all_minima": all_minima,
        }
        if isinstance(env, Function) and isinstance(env.bounds, NamedBounds):
            env = copy.copy(env)  # The function is to get whole numbers as `int`.
            env.bounds = env.bounds.with_whole(integrality)
        super().__init__(env, model, **DEFAULTS | options)
        self.function = self.search.function

    def make_search(self, model: Any) -> AskingSearch:
        problem = Problem(self.env, self.settings, self._stated, model)
        return AskingSearch(self.env, self.settings, problem, self._memory)

    @classmethod
    def from_function(
        cls,
        function: Callable[[np.ndarray], Any] | None,
        bounds: Any,
        custom_domain_check: Callable[[np.ndarray], Any] | None = None,
        *,
        jac: Callable[[np.ndarray], Any] | bool | None = None,
        constraints: Any = (),
        **options: Any,
    ) -> Self:
        """Build the ``Function`` too. ``function`` maps (n, D) to (n,), or is None for ``ask``."""
        env = Function(function, bounds, custom_domain_check, jac=jac, constraints=constraints)
        return cls(env, **options)

    @property
    def best_obs(self) -> Any:
        """The best point: an array, or a dict if the variables have names."""
        return self._for_user(self.best_state[None])[0]

    def _for_user(self, points: np.ndarray) -> Any:
        return self.function.bounds.for_user(points)

    def result(self) -> Result:
        """Return the result so far. Its ``observation`` has a choice as its place in the list."""
        return dataclasses.replace(super().result(), observation=self.best_state)

    @property
    def maxcv(self) -> float:
        """The most by which ``best_obs`` breaks a constraint."""
        columns = self.search.best_point().measured[1:]
        return float(columns.max(initial=0.0)) + 0.0  # Adding 0 makes -0 into 0.

    @property
    def n_nonfinite(self) -> int:
        """Evaluations whose values were not finite."""
        return self.search.ledger.n_nonfinite

    def resume(self, **stops: Unpack[Stops]) -> Result:
        """As for any run. An exception carries the result so far as its ``partial_result``."""
        try:
            return super().resume(**stops)
        except Exception as error:
            vars(error)["partial_result"] = self.result()
            raise

    def ask(self, n: int | None = None) -> Any:
        """Return the points, (k, D), whose values are wanted next; the same until they are told.

        Given ``n``, return n points that nobody has been given yet, whatever is still awaited.
        There are fewer only when a box of whole numbers runs out. Where the variables have
        names, the points are a list of dicts. The search goes on without a point that is still
        out when many others have come back.
        """
        count = None if n is None else self.search.problem.checked_count("n", n)
        return self._for_user(self.search.ask(count, self.run_step))

    def tell(
        self,
        points: Any,
        values: Any,
        *third: Any,
        constraint_values: Any = None,
        gradients: Any = None,
    ) -> None:
        """Give the values, (n,), of points, (n, D). The epoch ends when all asked for are told.

        They may come in any order and a few at a time, and points that were not asked for are
        welcome. Give NaN for an evaluation that failed. ``constraint_values``, (n, m), are feasible
        at or below 0; give an equality as two columns, h and -h. ``gradients``, (n, D), are for
        ``jac=True``. Either may come third, which is read as the gradients if there is a ``jac``.
        A point that comes back rounded is taken for the one that was given out.
        """
        if len(third) == 1 and gradients is None and self.function.jac is not None:
            gradients = third[0]
        elif len(third) == 1 and constraint_values is None:
            constraint_values = third[0]
        elif third:
            raise InvalidValueError("Too many arguments: name constraint_values= and gradients=.")
        epoch_is_complete = self.search.tell(points, values, gradients, constraint_values)
        if epoch_is_complete:
            self.run_step()

    def emigrants(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the ``count`` best distinct points held, (k, D), and their values, (k,)."""
        scene = self.search.scene
        return scene.distinct(scene.positions(), scene.values, count, SAME_PLACE)

    def immigrate(self, points: Any, values: Any) -> None:
        """Let points whose values are known take the place of worse walkers. It costs no sample."""
        told = checked_answers(self.function, self._for_user(np.asarray(points)), values)
        if len(told.points) > 0:
            keys = self.search.ledger.keys(told.points)
            self.search.take(told, keys, asked=keys, calls=0)

    def minima(self, count: int = 10, radius: float = 0.02) -> tuple[Any, np.ndarray]:
        """Return up to ``count`` distinct good minima, (k, D), and their values, (k,), best first.

        They are the points at which descents converged or, under a model that makes none, the
        walkers that have no better one nearby. Points are one if they differ on every axis by less
        than ``radius`` of its width.
        """
        count = check_int("count", count)
        radius = check_float("radius", radius, above=0)
        points, values = self._minima(count, radius)
        return self._for_user(points), values

    def _minima(self, count: int, radius: float) -> tuple[np.ndarray, np.ndarray]:
        scene = self.search.scene
        if self.search.problem.noisy:
            # Only one point has been measured fairly, if any has.
            n_known = 1 if np.isfinite(self.best_reward) else 0
            return self.best_state[None][:n_known], np.full(n_known, self.best_reward)
        if len(scene.depths) > 0 or self.search.problem.all_minima:
            return scene.distinct(scene.minima, scene.depths, count, radius)
        return scene.distinct(scene.positions(), scene.values, count, radius)

    def check_problem(self) -> None:
        check_same_problem(self.search)

    def described_traits(self) -> dict[str, bool]:
        return {"function": True}

    def arguments(self) -> dict[str, Any]:
        x0 = self.search.problem.x0
        if x0 is not None and isinstance(self.function.bounds, NamedBounds):
            x0 = self.function.bounds.for_file(x0)
        arguments = super().arguments() | self._stated | {"x0": x0}
        return self.settings.without_unstated("cloning", arguments)  # To state it turns it on.
