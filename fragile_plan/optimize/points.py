"""The search of a ``FunctionMapper``: its walkers are points, and its rewards their values."""

import contextlib
import copy
import dataclasses
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fragile_plan import checks
from fragile_plan.bounds import Bounds
from fragile_plan.envs.base import Environment
from fragile_plan.envs.function import Function, start_box
from fragile_plan.errors import InvalidValueError
from fragile_plan.models.base import Model
from fragile_plan.models.choose import make_model
from fragile_plan.models.continuous import NormalContinuous
from fragile_plan.optimize.models import AdaptiveModel, PortfolioModel
from fragile_plan.optimize.niches import clone_but_spare_leaders, distinct
from fragile_plan.optimize.searches.base import Scene
from fragile_plan.optimize.trials import Trials, checked_trials
from fragile_plan.optimize.wrapper import MinimizerWrapper
from fragile_plan.population.tree import Tree
from fragile_plan.runs.checkpoint import pack_population, unpack_population
from fragile_plan.runs.settings import Settings
from fragile_plan.search.epoch import Solver
from fragile_plan.search.presets import make_walkers

EVALS_PER_AXIS = 2000
# Epochs in a row that may propose nothing inside the domain.
_LONGEST_DROUGHT = 2000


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


class PointSearch(Solver):
    """Tries points, and moves walkers to those worth holding. See ``FunctionMapper``."""

    n_nonfinite: int
    _scene: Scene
    _rng: np.random.Generator
    _trials: Trials | None
    _leaders: np.ndarray
    _placed: bool
    _drought: int

    def __init__(
        self, env: Environment, model: Any, settings: Settings, start_same_pos: bool, x0: Any
    ) -> None:
        self.env, self.settings, self.function = env, settings, _function_of(env)
        self.model = make_model(_default_model if model is None else model, env, False)
        if isinstance(self.function, MinimizerWrapper) and isinstance(self.model, AdaptiveModel):
            raise InvalidValueError(
                f"{type(self.model).__name__} does its own local search: use the plain Function."
            )
        self.start_same_pos = start_same_pos
        self.x0 = None if x0 is None else self.function.checked_start(x0)
        self.walkers, self.tree = make_walkers(settings), Tree()
        # Placing the walkers must not eat a small budget.
        default_size = max(4, min(32, (settings.max_samples or 10**9) // 16))
        self.n_walkers = settings.n_walkers or default_size

    def propose(self) -> int:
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

    def ask(self, run_step: Callable[[], None]) -> np.ndarray:
        """Return the points whose values are wanted, running epochs that need none."""
        while True:
            self.propose()
            trials: Any = self._trials
            if len(points := trials.unanswered(self.function)):
                return points
            if self._drought >= _LONGEST_DROUGHT:
                raise InvalidValueError("No new point lies in the domain: widen it.")
            run_step()

    def tell(self, points: Any, values: Any, gradients: Any) -> bool:
        """Take in values. Return whether the epoch has all that it asked for."""
        told, trials = checked_trials(self.function, points, values, gradients), self._trials
        if (gradients is None) != (self.function.jac is None):
            raise InvalidValueError("Tell gradients if, and only if, the Function has a jac.")
        unasked = np.ones(len(told.points), dtype=bool) if trials is None else trials.answer(told)
        if unasked.any():
            self.immigrate(told.points[unasked], told.values[unasked])
            self.n_samples += int(unasked.sum())
        return trials is not None and trials.waiting is not None and not trials.waiting.any()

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

    def minima(self, count: int, radius: float) -> tuple[np.ndarray, np.ndarray]:
        """Return distinct good minima and their values, best first."""
        scene, count = self._scene, checks.check_int("count", count)
        radius = checks.check_float("radius", radius, above=0)
        if len(scene.depths):
            return distinct(scene, scene.minima, scene.depths, count, radius)
        return distinct(scene, scene.positions(), scene.values, count, radius)

    def reset(self, seed: int | None = None) -> None:
        """Scatter the walkers by ``seed``, or else the run's own. Nothing is evaluated yet."""
        function = self.function
        self.model.reset()
        self.n_samples = self.n_nonfinite = self._drought = 0
        self._rng = np.random.default_rng(self.settings.seed if seed is None else seed)
        scene = Scene(function.bounds, self.x0, function.jac is not None, -self.walkers.sign)
        points = function.sample(self.n_walkers, self._rng, self.x0)
        if self.x0 is not None:
            points[0] = self.x0
        if self.start_same_pos:
            points[:] = points[0]
        walkers = function.unevaluated(points)
        walkers.rewards[:], walkers.oobs[:] = scene.sign * math.inf, True
        fields = self.model.get_params_dict()
        self.walkers.set_population(self.walkers.new_population(walkers, fields))
        scene.walkers, scene.batch = self.walkers.env_states, self.settings.n_walkers or 1
        self._scene, self._best_point, self._placed = scene, points[0].copy(), False
        self._trials = None
        self._leaders = np.empty(0, dtype=np.intp)
        if isinstance(self.model, AdaptiveModel):
            self.model.scene = scene

    def _new_key(self) -> int:
        return int(self._rng.integers(2**63))

    def default_stop(self) -> dict[str, int]:
        return {"max_samples": EVALS_PER_AXIS * self.function.bounds.low.size}

    def set_stops(self, stops: dict[str, Any]) -> None:
        self._limits = stops

    def _samples_left(self) -> float:
        """Return what is left of the budget, which is infinite for a caller who steps past it."""
        left = (self._limits["max_samples"] or 0) - self.n_samples
        return left if left > 0 else math.inf

    def stop_reason(self, epoch: int) -> str | None:
        limit, cost = self._limits["max_samples"], len(self._trials.points) if self._trials else 1
        if limit is not None and self.n_samples + cost > limit:
            return "max_samples"
        if self._placed and self._scene.is_point:
            return "finished"
        return "all_dead" if self._drought >= _LONGEST_DROUGHT else None

    def best(self) -> tuple[float, Any, Any]:
        point = self._best_point.copy()
        return self._scene.sign * self._scene.best_value, point, point

    def plan(self) -> tuple[np.ndarray, np.ndarray]:
        start = self.function.sample(1, np.random.default_rng(self.settings.seed), self.x0)[0]
        if self.x0 is not None:
            with contextlib.suppress(InvalidValueError):  # Only x0 is known to be in the domain.
                start = self.function.sample(1, np.random.default_rng(self.settings.seed))[0]
        # By way of the origin neither sum is rounded, but a local search would not stay there.
        direct = isinstance(self.function, MinimizerWrapper)
        moves = [self._best_point - start] if direct else [-start, self._best_point]
        return np.array(moves), np.ones(len(moves), dtype=np.int64)

    def state_dict(self) -> dict[str, Any]:
        return {
            "search": {
                "n_nonfinite": self.n_nonfinite,
                "drought": self._drought,
                "best_point": self._best_point,
                "placed": self._placed,
                "leaders": self._leaders,
            },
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
        self.walkers.set_population(population)
        self.n_walkers, self._scene.walkers = self.walkers.n_walkers, self.walkers.env_states
        self._scene.load_state_dict(copy.deepcopy(state["scene"]))
        self._trials = state["trials"] and Trials(**copy.deepcopy(state["trials"]))
        self._rng.bit_generator.state = state["random"]
        self.model.load_state_dict(state["model"])
        saved, self.n_samples = state["search"], state["n_samples"]
        self.n_nonfinite, self._drought = saved["n_nonfinite"], saved["drought"]
        self._best_point, self._placed = saved["best_point"], saved["placed"]
        self._leaders = saved["leaders"]
