"""The swarm that minimises a function."""

import contextlib
import copy
import dataclasses
import math
from collections.abc import Callable
from typing import Any, ClassVar, Self, Unpack

import numpy as np

from fragile_plan import checks
from fragile_plan.bounds import Bounds
from fragile_plan.envs.base import Environment
from fragile_plan.envs.function import Function, start_box
from fragile_plan.errors import InvalidValueError
from fragile_plan.models.base import Model
from fragile_plan.models.continuous import NormalContinuous
from fragile_plan.optimize.models import AdaptiveModel, PortfolioModel
from fragile_plan.optimize.niches import clone_but_spare_leaders, distinct
from fragile_plan.optimize.searches.base import Scene
from fragile_plan.optimize.trials import Trials, checked_trials
from fragile_plan.optimize.wrapper import MinimizerWrapper
from fragile_plan.runs.checkpoint import pack_population, unpack_population
from fragile_plan.runs.run import Run
from fragile_plan.runs.settings import Options
from fragile_plan.search.swarm import Swarm

EVALS_PER_AXIS = 2000
# Epochs in a row that may propose nothing inside the domain.
_LONGEST_DROUGHT = 2000
_ABOUT_PATHS = ("max_steps", "critic", "accumulate_rewards")
_SAVED = ("n_nonfinite", "_drought", "_best_point", "_placed", "_leaders")


def _function_of(env: Environment) -> Function:
    function = env.unwrapped
    if not isinstance(function, Function):
        raise InvalidValueError(
            f"FunctionMapper got {env.name}: pass a Function, or use FunctionMapper.from_function."
        )
    return function


def _default_model(env: Environment) -> Model:
    function = _function_of(env)
    if not isinstance(function, MinimizerWrapper):
        return PortfolioModel()
    box = start_box(function.bounds)
    width = box.high - box.low
    scale = np.where(width > 0, 0.1 * width, 1.0)
    return NormalContinuous(bounds=Bounds(low=-width, high=width), scale=scale)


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
        n_nonfinite: Evaluations that gave NaN or an infinity.
    """

    _file_kind: ClassVar[str] = "FunctionMapper checkpoint"
    n_nonfinite: int
    _scene: Scene
    _rng: np.random.Generator
    _trials: Trials | None
    _leaders: np.ndarray
    _placed: bool
    _drought: int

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
        super().__init__(env, _default_model if model is None else model, **options)
        self._given_model = model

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

    def _propose(self) -> int:
        """Choose the points to try, unless some are waiting. Return how many there are."""
        if self._trials is not None:
            return len(self._trials.points)
        walkers, left = self.walkers, self._samples_left()
        self._scene.budget = self._scene.spent + left
        room = int(min(walkers.n_walkers, left))
        if not self._placed:
            alike = self.start_same_pos or self._scene.is_point
            points = walkers.env_states.states[: 1 if alike else room].copy()
        elif isinstance(self.model, AdaptiveModel):
            points = self.model.next_points(room, self.settings.n_walkers is not None, self._rng)
        else:
            moves, env_states = walkers.model_states, walkers.env_states
            self.model.propose(self._new_key(), env_states, moves, walkers.states)
            points = self.function.bounds.clip(self.function.destinations(moves, env_states)[:room])
            if self._scene.best_value == math.inf:
                points = self.function.sample(room, self._rng)
        self._trials = Trials(points)
        return len(points)

    def _step(self) -> None:
        """Evaluate the points, unless ``tell`` has given their values."""
        trials: Any = self._trials
        if trials.waiting is None or trials.waiting.any():
            trials.evaluate(self.env, self.walkers.env_states, self._samples_left())

    def _record(self) -> None:
        """Look for a new best point, and move the walkers."""
        trials: Any = self._trials
        self._trials, scene = None, self._scene
        values = self._note(trials)
        self._drought = 0 if trials.n_evaluations else self._drought + 1
        if self._placed and isinstance(self.model, AdaptiveModel):
            gradients = trials.gradients
            self.model.learn(values, None if gradients is None else scene.sign * gradients)
            return
        # A leader of a niche takes only the steps that lead down.
        limits = np.full(self.walkers.n_walkers, math.inf)
        limits[self._leaders] = scene.values[self._leaders]
        rows = sources = np.flatnonzero(values < limits[: len(values)])
        if self.start_same_pos and not self._placed and len(rows):
            rows = np.arange(self.walkers.n_walkers)
            sources = np.zeros_like(rows)
        scene.move(rows, scene.inward(trials.points)[sources], values[sources])
        if trials.gradients is not None:
            self.walkers.env_states["gradients"][rows] = trials.gradients[sources]
        self._placed = True

    def _clone(self) -> None:
        """Score the walkers and clone, once they have moved enough to be worth it."""
        walkers, scene = self.walkers, self._scene
        if not scene.moved:
            return
        walkers.states.cum_rewards[...] = walkers.env_states.rewards
        due = self.settings.clone_interval or 1
        if isinstance(self.model, AdaptiveModel) and not self.settings.clone_interval:
            # Cloning sooner draws all walkers into the first good funnel.
            due = 25 if scene.has_gradient else 5
        if self.settings.cloning and scene.moved >= due * walkers.n_walkers:
            scene.moved = 0
            self._leaders = clone_but_spare_leaders(walkers, scene.values, self._new_key())

    def _note(self, trials: Trials) -> np.ndarray:
        """Count ``trials`` and keep the best. Return what to minimise, infinite if unknown."""
        scene, values = self._scene, self._scene.sign * trials.values
        finite = np.isfinite(values)
        if unknown := len(values) - int(np.count_nonzero(finite)):
            values[~finite] = math.inf
            self.n_nonfinite += unknown - trials.n_refused
        self.n_samples += trials.n_evaluations
        scene.spent += len(values)
        row = values.argmin()
        if values[row] < scene.best_value:
            self._best_point = trials.points[row].copy()
            scene.best, scene.best_value = scene.inward(self._best_point[None])[0], values.item(row)
        return values

    def ask(self) -> np.ndarray:
        """Return the points, (n, D), whose values are wanted next; the same until they are told."""
        while True:
            self._propose()
            trials: Any = self._trials
            if len(points := trials.unanswered(self.function)):
                return points
            if self._drought >= _LONGEST_DROUGHT:
                raise InvalidValueError("No new point lies in the domain: widen it.")
            self.run_step()

    def tell(self, points: Any, values: Any, gradients: Any = None) -> None:
        """Give the values, (n,), of points, (n, D). The epoch ends when all asked for are told.

        They may come in any order and a few at a time, and points that were not asked for are
        welcome. Give NaN for an evaluation that failed, and ``gradients`` if ``jac=True``.
        """
        told, trials = checked_trials(self.function, points, values, gradients), self._trials
        if (gradients is None) != (self.function.jac is None):
            raise InvalidValueError("Tell gradients if, and only if, the Function has a jac.")
        unasked = np.ones(len(told.points), dtype=bool) if trials is None else trials.answer(told)
        if unasked.any():
            self.immigrate(told.points[unasked], told.values[unasked])
            self.n_samples += int(unasked.sum())
        if trials is not None and trials.waiting is not None and not trials.waiting.any():
            self.run_step()

    def emigrants(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the ``count`` best distinct points held, (k, D), and their values, (k,)."""
        return distinct(self._scene, self._scene.positions(), self._scene.values, count, 1e-3)

    def immigrate(self, points: Any, values: Any) -> None:
        """Let points whose values are known take the place of worse walkers. It costs no sample."""
        trials, scene = checked_trials(self.function, points, values), self._scene
        if len(trials.points):
            for point, value in zip(scene.inward(trials.points), self._note(trials), strict=True):
                scene.adopt(point, value)
            self.walkers.states.cum_rewards[...] = self.walkers.env_states.rewards

    def minima(self, count: int = 10, radius: float = 0.02) -> tuple[np.ndarray, np.ndarray]:
        """Return up to ``count`` distinct good minima, (k, D), and their values, (k,), best first.

        They are the points at which descents converged or, under a model that makes none, the
        walkers that have no better one nearby.

        Args:
            count: The most to return.
            radius: Points are one if they differ on every axis by less than this part of its width.
        """
        scene, count = self._scene, checks.check_int("count", count)
        radius = checks.check_float("radius", radius, above=0)
        if len(scene.depths):
            return distinct(scene, scene.minima, scene.depths, count, radius)
        return distinct(scene, scene.positions(), scene.values, count, radius)

    def reset(self) -> None:
        """Scatter the walkers, and forget everything. Nothing is evaluated yet."""
        function = self.function = _function_of(self.env)
        if isinstance(function, MinimizerWrapper) and isinstance(self.model, AdaptiveModel):
            raise InvalidValueError(
                f"{type(self.model).__name__} does its own local search: use the plain Function."
            )
        self._clear_counters()
        self.model.reset()
        self.n_samples = self.n_nonfinite = self._drought = 0
        self._rng = np.random.default_rng(self.settings.seed)
        self.x0 = None if self.x0 is None else function.checked_start(self.x0)
        scene = Scene(function.bounds, self.x0, function.jac is not None, -self.walkers.sign)
        points = function.sample(self.n_walkers, self._rng, self.x0)
        if self.x0 is not None:
            points[0] = self.x0
        if self.start_same_pos:
            points[:] = points[0]
        walkers = function.unevaluated(points)
        walkers.rewards[:], walkers.oobs[:] = scene.sign * math.inf, True
        self._begin(self._new_population(walkers, np.zeros(walkers.n, dtype=np.int64)))
        scene.walkers, scene.batch = self.walkers.env_states, self.settings.n_walkers or 1
        self._scene, self._best_point, self._placed = scene, points[0].copy(), False
        self._trials = None
        self._leaders = np.empty(0, dtype=np.intp)
        if isinstance(self.model, AdaptiveModel):
            self.model.scene = scene

    def _new_key(self) -> int:
        return int(self._rng.integers(2**63))

    def _default_size(self, dt: int) -> int:
        # Placing the walkers must not eat a small budget.
        return max(4, min(32, (self.settings.max_samples or 10**9) // 16))

    def _apply_stops(self) -> None:
        n_axes = _function_of(self.env).bounds.low.size
        self._default_stop = {"max_samples": EVALS_PER_AXIS * n_axes}
        Run._apply_stops(self)

    def _samples_left(self) -> float:
        """Return what is left of the budget, which is infinite for a caller who steps past it."""
        left = (self._limits["max_samples"] or 0) - self.n_samples
        return left if left > 0 else math.inf

    def _own_stop_reason(self) -> str | None:
        limit, cost = self._limits["max_samples"], len(self._trials.points) if self._trials else 1
        if limit is not None and self.n_samples + cost > limit:
            return "max_samples"
        if self._placed and self._scene.is_point:
            return "finished"
        return "all_dead" if self._drought >= _LONGEST_DROUGHT else None

    @property
    def best_reward(self) -> float:
        """The best finite value seen, or an infinity if there is none."""
        return self._scene.sign * self._scene.best_value

    @property
    def best_obs(self) -> np.ndarray:
        """The point, (D,), that has it."""
        return self._best_point.copy()

    @property
    def best_state(self) -> np.ndarray:
        """The same point."""
        return self._best_point.copy()

    def _plan(self) -> tuple[np.ndarray, np.ndarray]:
        start = self.function.sample(1, np.random.default_rng(self.settings.seed), self.x0)[0]
        if self.x0 is not None:
            with contextlib.suppress(InvalidValueError):  # Only x0 is known to be in the domain.
                start = self.function.sample(1, np.random.default_rng(self.settings.seed))[0]
        # By way of the origin neither sum is rounded, but a local search would not stay there.
        direct = isinstance(self.function, MinimizerWrapper)
        moves = [self._best_point - start] if direct else [-start, self._best_point]
        return np.array(moves), np.ones(len(moves), dtype=np.int64)

    def _arguments(self) -> dict[str, Any]:
        return super()._arguments() | {"start_same_pos": self.start_same_pos, "x0": self.x0}

    def state_dict(self) -> dict[str, Any]:
        return Run.state_dict(self) | {
            "search": {name.lstrip("_"): getattr(self, name) for name in _SAVED},
            "walkers": pack_population(self.env, self.walkers.population),
            "scene": copy.deepcopy(self._scene.state_dict()),
            "trials": self._trials and dataclasses.asdict(self._trials),
            "random": self._rng.bit_generator.state,
            "model": self.model.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        population = unpack_population(self.env, state["walkers"])
        if population.env_states.states.shape[1:] != self.function.shape:
            raise InvalidValueError(
                f"The saved points have shape {population.env_states.states.shape[1:]}, but the "
                f"bounds {self.function.shape}: pass the function that was being minimised."
            )
        Run.load_state_dict(self, state)
        self._begin(population)
        self.n_walkers, self._scene.walkers = self.walkers.n_walkers, self.walkers.env_states
        self._scene.load_state_dict(copy.deepcopy(state["scene"]))
        self._trials = state["trials"] and Trials(**copy.deepcopy(state["trials"]))
        self._rng.bit_generator.state = state["random"]
        self.model.load_state_dict(state["model"])
        for name in _SAVED:
            setattr(self, name, state["search"][name.lstrip("_")])
