"""The search of a ``FunctionMapper``: its walkers are points, and its rewards their values."""

import contextlib
import copy
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from fragile_plan.envs.base import Environment
from fragile_plan.errors import InvalidValueError
from fragile_plan.models.base import draw_key
from fragile_plan.optimize.answers import Answers, evaluate, only_evaluates
from fragile_plan.optimize.batch import TrialBatch
from fragile_plan.optimize.draws import random_points, spare_points
from fragile_plan.optimize.ledger import Ledger
from fragile_plan.optimize.models import AdaptiveModel
from fragile_plan.optimize.niches import clone_but_spare_leaders
from fragile_plan.optimize.objective import Objective
from fragile_plan.optimize.observations import MOST_POINTS
from fragile_plan.optimize.problem import Problem
from fragile_plan.optimize.wrapper import MinimizerWrapper
from fragile_plan.population.tree import Tree
from fragile_plan.runs.checkpoint import pack_population, unpack_population
from fragile_plan.runs.settings import Settings
from fragile_plan.search.epoch import Solver
from fragile_plan.search.presets import make_walkers

EVALS_PER_AXIS = 2000
# Epochs in a row that may propose nothing new inside the domain.
LONGEST_DROUGHT = 2000
# After this many, an epoch is given a new point that the model did not ask for.
_LONGEST_IDLING = 8
# The answers of this many points are remembered, however small the budget.
_LEAST_MEMORY = 4096
# Moves for each walker between clonings. Cloning sooner draws all into the first good funnel.
_MOVES_BETWEEN_CLONINGS = 5
_MOVES_BETWEEN_CLONINGS_WITH_GRADIENT = 25


class BestPoint(NamedTuple):
    """The result so far."""

    point: np.ndarray  # (D,)
    measured: np.ndarray  # (1 + m,) the value, and then the constraints.
    standard_error: float  # That of the value under noise, and otherwise NaN.
    is_feasible: bool


class PointSearch(Solver):
    """Tries points, and moves walkers to those worth holding. See ``FunctionMapper``.

    Args:
        memory: The most numbers to remember of the answers paid for.

    Attributes:
        batch: The points of the epoch.
        out: By key, the points that a caller has been given and has not told.
        drought: Epochs in a row that have evaluated nothing.
        saved_bounds: Those of the checkpoint that was loaded, if it says.
    """

    def __init__(self, env: Environment, settings: Settings, problem: Problem, memory: int) -> None:
        self.env = env
        self.settings = settings
        self.problem = problem
        self.function = problem.function
        self.n_walkers = problem.n_walkers
        self.model = problem.make_model(env)
        self.walkers = make_walkers(settings)
        self.tree = Tree()
        self.saved_bounds: dict[str, Any] | None = None
        self._memory = memory

    def reset(self, seed: int | None = None) -> None:
        """Scatter the walkers by ``seed``, or else the run's own. Nothing is evaluated yet."""
        self.model.reset()
        self._rng = np.random.default_rng(self.settings.seed if seed is None else seed)
        self.scene = self.problem.new_scene()
        points = self._starting_points()
        self._place_unevaluated(points)
        repeatable = not self.problem.noisy and only_evaluates(self.function)
        self.ledger = Ledger(self.scene, points[0], repeatable)
        self.batch = TrialBatch(points[:0])
        self.out: dict[bytes, np.ndarray] = {}
        self.drought = 0
        self._placed = False  # Whether the starting points have been evaluated.
        self._leaders = np.empty(0, dtype=np.intp)
        if isinstance(self.model, AdaptiveModel):
            self.model.scene = self.scene

    def _starting_points(self) -> np.ndarray:
        x0 = self.problem.x0
        points = random_points(self.scene, self.function, self.n_walkers, self._rng, x0)
        if x0 is not None:
            points[0] = x0
        if self.problem.start_same_pos:
            points[:] = points[0]
        return points

    def _place_unevaluated(self, points: np.ndarray) -> None:
        env_states = self.function.unevaluated(points)
        env_states.rewards[:] = self.scene.sign * math.inf
        env_states.oobs[:] = True
        population = self.walkers.new_population(env_states, self.model.get_params_dict())
        self.walkers.set_population(population)
        self.scene.walkers = self.walkers.env_states

    @property
    def n_samples(self) -> int:  # type: ignore[override]
        return self.ledger.n_samples

    def propose(self, wanted: int = 0) -> int:
        """Choose the points to try, unless some are waiting. Return how many are to be paid for.

        An adaptive model may give as many as ``wanted``, though the swarm is smaller.
        """
        while len(self.batch) == 0:
            own = self._model_points(wanted)
            inside = self._open_batch(own, len(own))
            spares = self.fresh_points(self._spares_needed(inside))
            if spares:
                inside = self._open_batch(np.concatenate([own, list(spares.values())]), len(own))
            self.drought = 0 if self.batch.awaited else self.drought + 1
            all_known = not self.batch.awaited and inside.all()
            if all_known and self.drought < _LONGEST_IDLING:
                self.credit_walkers()  # They need no epoch.
        return len(self.batch.awaited)

    def _model_points(self, wanted: int) -> np.ndarray:
        left = self._samples_left()
        self.scene.budget = self.scene.spent + left
        self.scene.wanted = wanted
        self._note_pending()
        room = int(min(self.walkers.n_walkers, left))
        if not self._placed:
            all_alike = self.problem.start_same_pos or self.scene.n_points == 1
            count = 1 if all_alike else room
            return self.walkers.env_states.states[:count].copy()
        if not isinstance(self.model, AdaptiveModel):
            return self._walkers_steps(room)
        fill = self.settings.n_walkers is not None
        if wanted > room and not fill and self.scene.best_value < math.inf:
            room = int(min(wanted, left))
        return self.model.next_points(room, fill, self._rng)

    def _note_pending(self) -> None:
        """Tell the scene which points have been chosen, and have no values yet."""
        if self.scene.observations is not None:
            awaited = {key: self.batch.points[row] for key, row in self.batch.awaited.items()}
            pending = self.out | awaited
            self.scene.pending = self.scene.inward(np.array(list(pending.values())))

    def _walkers_steps(self, count: int) -> np.ndarray:
        """Return where a model that does not adapt takes the first ``count`` walkers."""
        moves = self.walkers.model_states
        env_states = self.walkers.env_states
        self.model.propose(draw_key(self._rng), env_states, moves, self.walkers.states)
        if self.scene.best_value == math.inf:
            return random_points(self.scene, self.function, count, self._rng)
        return self.scene.legal(self.function.destinations(moves, env_states)[:count])

    def _open_batch(self, points: np.ndarray, n_own: int) -> np.ndarray:
        """Make ``points``, (n, D), the epoch's. Return which lie in the domain, (n,)."""
        keys = self.ledger.keys(points)
        inside = ~self.function.outside(points)
        known = self.ledger.answers
        awaited = {keys[row]: row for row in inside.nonzero()[0].tolist() if keys[row] not in known}
        self.batch = TrialBatch(points, keys, awaited, n_own)
        return inside

    def _spares_needed(self, inside: np.ndarray) -> int:
        n_awaited = len(self.batch.awaited)
        needed = 1 if n_awaited == 0 and self.drought >= _LONGEST_IDLING else 0
        if self.settings.n_walkers is not None and self._placed:
            # Every epoch is to pay for that many points, so those already known are replaced.
            needed = max(needed, int(inside.sum()) - n_awaited)
        return needed

    def fresh_points(self, count: int) -> dict[bytes, np.ndarray]:
        """Return by key up to ``count`` points of the domain that are not known, out or awaited."""
        found: dict[bytes, np.ndarray] = {}
        if count == 0:
            return found
        for points in self._spare_points(count):
            for key, point in zip(self.ledger.keys(points), points, strict=True):
                if key in self.ledger.answers or key in self.out or key in self.batch.awaited:
                    continue
                found[key] = point
                if len(found) == count:
                    return found
        return found

    def _spare_points(self, count: int) -> Iterator[np.ndarray]:
        """Yield batches of points of the domain, the most promising first."""
        if isinstance(self.model, AdaptiveModel):
            self._note_pending()
            points = self.model.suggest(count, self._rng)
            yield points[~self.function.outside(points)]
        yield from spare_points(self.scene, self.function, count, self._rng)

    def move_walkers(self) -> None:
        """Evaluate the points whose values ``tell`` has not given."""
        batch = self.batch
        if not batch.awaited:
            return
        keys = list(batch.awaited)
        rows = list(batch.awaited.values())
        points = batch.points[rows]
        try:
            told, calls = evaluate(self.env, points, self.scene.walkers, self._samples_left())
        except BaseException:
            self._keep_unfinished(points, keys)
            raise
        self.ledger.enter(told, keys, calls)
        batch.points[rows] = told.points
        batch.awaited = {}
        self.out = {key: point for key, point in self.out.items() if key not in keys}

    def _keep_unfinished(self, points: np.ndarray, keys: list[bytes]) -> None:
        """Keep the values that an objective gave before its batch was cut short."""
        objective = self.function.function
        if not isinstance(objective, Objective):
            return
        values = objective.take_unfinished()
        done = len(values)
        if done > 0:
            told = Answers(points[:done], self.function.measured(values, points[:done]))
            self.take(told, keys[:done], keys[:done], calls=done)

    def take(self, told: Answers, keys: list[bytes], asked: list[bytes], calls: int) -> None:
        """Take answers at ``keys`` for the points ``asked``. Any not awaited go to the walkers."""
        if self.scene.grain.any() and (self.scene.legal(told.points) != told.points).any():
            raise InvalidValueError(f"points={told.points!r:.80}: integrality needs whole numbers.")
        merits = self.ledger.enter(told, keys, calls)
        for row, key in enumerate(asked):
            self.out.pop(key, None)
            if key in self.batch.awaited and keys[row] in self.ledger.answers:
                self.batch.answer(key, told.points[row], keys[row])
            else:
                self._show(told.points[row : row + 1], merits[row : row + 1], n_own=0)
                self.batch.n_passed += 1
        self.walkers.states.cum_rewards[...] = self.walkers.env_states.rewards

    def _show(self, points: np.ndarray, merits: np.ndarray, n_own: int) -> None:
        """Show the scene the best of ``points``, and the walkers all after the model's own."""
        scene = self.scene
        scene.spent += len(merits)
        if scene.observations is not None and scene.spent <= MOST_POINTS:
            scene.observations.add(scene.inward(points), merits)
        best = merits.argmin()
        if merits[best] < scene.best_value:
            scene.best = scene.inward(points[best, None])[0]
            scene.best_value = merits.item(best)
        for spare in range(n_own, len(merits)):
            scene.adopt(scene.inward(points[spare, None])[0], merits.item(spare))

    def credit_walkers(self) -> None:
        batch = self.batch
        self.batch = TrialBatch(batch.points[:0])
        merits, measured, gradients = self.ledger.recall(batch.keys)
        budget = self._limits["max_samples"] or EVALS_PER_AXIS * self.scene.d
        self.ledger.trim(max(budget, _LEAST_MEMORY), self._memory)
        self._show(batch.points, merits, batch.n_own)
        own = slice(batch.n_own)
        if self._placed and isinstance(self.model, AdaptiveModel):
            self._teach(self.model, merits[own], measured[own], gradients[own])
        else:
            self._take_trials(batch.points, merits[own], gradients)

    def _teach(
        self, model: AdaptiveModel, merits: np.ndarray, measured: np.ndarray, gradients: np.ndarray
    ) -> None:
        scene = self.scene
        n_minima = len(scene.depths)
        measured[:, 0] *= scene.sign
        model.learn(merits, scene.sign * gradients if scene.has_gradient else None, measured)
        if self.problem.all_minima and len(scene.depths) > n_minima:
            self.ledger.progress_at = self.n_samples

    def _take_trials(self, points: np.ndarray, values: np.ndarray, gradients: np.ndarray) -> None:
        """Put each walker at its trial. A leader of a niche takes only the steps that lead down."""
        limits = np.full(self.walkers.n_walkers, math.inf)
        limits[self._leaders] = self.scene.values[self._leaders]
        trials = np.flatnonzero(values < limits[: len(values)])
        rows = trials
        if self.problem.start_same_pos and not self._placed and len(trials) > 0:
            rows = np.arange(self.walkers.n_walkers)
            trials = np.zeros_like(rows)
        self.scene.move(rows, self.scene.inward(points)[trials], values[trials])
        if self.scene.has_gradient:
            self.walkers.env_states["gradients"][rows] = gradients.reshape(points.shape)[trials]
        self._placed = True

    def clone_walkers(self) -> None:
        walkers = self.walkers
        if self.scene.moved == 0:
            return
        walkers.states.cum_rewards[...] = walkers.env_states.rewards
        is_due = self.scene.moved >= self._moves_between_clonings() * walkers.n_walkers
        if self.problem.clones and is_due:
            self.scene.moved = 0
            key = draw_key(self._rng)
            self._leaders = clone_but_spare_leaders(walkers, self.scene.values, key)

    def _moves_between_clonings(self) -> int:
        if self.settings.clone_interval is not None:
            return self.settings.clone_interval
        if not isinstance(self.model, AdaptiveModel) or self.settings.selection is not None:
            return 1
        if self.scene.has_gradient:
            return _MOVES_BETWEEN_CLONINGS_WITH_GRADIENT
        return _MOVES_BETWEEN_CLONINGS

    def default_stop(self) -> dict[str, int]:
        return {"max_samples": EVALS_PER_AXIS * self.function.bounds.low.size}

    def set_stops(self, stops: dict[str, Any]) -> None:
        self._limits = stops

    def _samples_left(self) -> float:
        """Return what is left of the budget, which is infinite for a caller who steps past it."""
        limit = self._limits["max_samples"]
        if limit is None or self.n_samples >= limit:
            return math.inf
        return limit - self.n_samples

    def is_exhausted(self) -> bool:
        """Whether the value of every point of the box is known."""
        return self.ledger.repeatable and len(self.ledger.answers) >= self.scene.n_points

    def stop_reason(self, epoch: int) -> str | None:
        limit = self._limits["max_samples"]
        next_cost = max(1, len(self.batch.awaited))
        if limit is not None and self.n_samples + next_cost > limit:
            return "max_samples"
        is_one_point = self.scene.n_points == 1 and not self.problem.noisy
        if self.is_exhausted() or (self._placed and is_one_point):
            return "finished"
        patience = self._limits["patience"]
        if patience is not None and self.n_samples - self.ledger.progress_at >= patience:
            return "patience"
        return "all_dead" if self.drought >= LONGEST_DROUGHT else None

    def best_point(self) -> BestPoint:
        scene = self.scene
        estimate = scene.estimate
        if estimate is None:
            is_feasible = self.ledger.merit < scene.ceiling or scene.n_constraints == 0
            return BestPoint(self.ledger.point.copy(), self.ledger.measured, math.nan, is_feasible)
        point = scene.outward(estimate.point[None])[0]
        measured = np.append(scene.sign * estimate.mean[0], estimate.mean[1:])
        return BestPoint(point, measured, estimate.standard_error, estimate.violation == 0)

    def best(self) -> tuple[float, Any, Any]:
        point, measured, _, is_feasible = self.best_point()
        # Neither one lucky value nor an infeasible one may reach a target.
        is_lucky = self.problem.noisy and self.scene.estimate is None
        reward = measured.item(0) if is_feasible and not is_lucky else self.scene.sign * math.inf
        return reward, point, point

    def plan(self) -> tuple[np.ndarray, np.ndarray]:
        start = self._episode_start()
        end = self.best_point().point
        # By way of the origin neither sum is rounded, but a local search would not stay there.
        moves = [end - start] if isinstance(self.function, MinimizerWrapper) else [-start, end]
        return np.array(moves), np.ones(len(moves), dtype=np.int64)

    def _episode_start(self) -> np.ndarray:
        """Return the point at which a replay of the plan begins."""
        seed = self.settings.seed
        if self.problem.x0 is not None:
            with contextlib.suppress(InvalidValueError):  # Only x0 is known to be in the domain.
                return self.function.sample(1, np.random.default_rng(seed))[0]
        return self.function.sample(1, np.random.default_rng(seed), self.problem.x0)[0]

    def state_dict(self) -> dict[str, Any]:
        return self.batch.state_dict() | {
            "search": {"drought": self.drought, "placed": self._placed, "leaders": self._leaders},
            "ledger": self.ledger.state_dict(),
            "walkers": pack_population(self.env, self.walkers.population),
            "scene": copy.deepcopy(self.scene.state_dict()),
            "out": {key.hex(): point for key, point in self.out.items()},
            "bounds": self.function.bounds.described(),
            "random": self._rng.bit_generator.state,
            "model": self.model.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        population = unpack_population(self.env, state["walkers"])
        saved_shape = population.env_states.states.shape[1:]
        if saved_shape != self.function.shape:
            raise InvalidValueError(
                f"The saved points have shape {saved_shape}, but the bounds "
                f"{self.function.shape}: pass the function that was being minimised."
            )
        self.walkers.set_population(population)
        self.n_walkers = self.walkers.n_walkers
        self.scene.walkers = self.walkers.env_states
        self.scene.load_state_dict(copy.deepcopy(state["scene"]))
        self._rng.bit_generator.state = state["random"]
        self.model.load_state_dict(state["model"])
        self.ledger.load_state_dict(state["ledger"])
        self.batch = TrialBatch.from_state_dict(state)
        self.out = {bytes.fromhex(key): point for key, point in state["out"].items()}
        self.saved_bounds = state["bounds"]
        self.drought = state["search"]["drought"]
        self._placed = state["search"]["placed"]
        self._leaders = state["search"]["leaders"]
