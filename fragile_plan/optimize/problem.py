"""What the user has said about a function, and the model and the swarm that follow from it."""

from functools import partial
from typing import Any

import numpy as np

from fragile_plan.bounds import Bounds
from fragile_plan.envs.base import Environment
from fragile_plan.envs.function import Function, start_box
from fragile_plan.envs.variables import NamedBounds
from fragile_plan.errors import InvalidValueError
from fragile_plan.models.base import Model
from fragile_plan.models.choose import make_model
from fragile_plan.models.continuous import NormalContinuous
from fragile_plan.optimize.models import AdaptiveModel, PortfolioModel, SearchModel
from fragile_plan.optimize.observations import MOST_POINTS, Observations
from fragile_plan.optimize.scene import Scene
from fragile_plan.optimize.searches.basins import Basins
from fragile_plan.optimize.searches.stages import Stages
from fragile_plan.optimize.space import Space
from fragile_plan.optimize.unused import CLONING_OPTIONS, warn_of_unused
from fragile_plan.optimize.wrapper import MinimizerWrapper
from fragile_plan.runs.settings import Settings
from fragile_plan.support.checks import check_bool, check_int

# The minima that are remembered with ``all_minima``, and without.
MOST_MINIMA = 4096
_FEW_MINIMA = 64
# Numbers in one batch of points: the most that is allowed (2 GB), and that a default swarm takes.
_MOST_NUMBERS = 2**28
_USUAL_NUMBERS = 2**22
# However few its axes, a point also has a key, an answer and a walker's fields.
_LEAST_NUMBERS_FOR_A_POINT = 64
# The size of a default swarm, which takes at most one evaluation in so many to place.
_FEWEST_WALKERS = 4
_MOST_WALKERS = 32
_PLACING_ONE_IN = 16
# The budgets up to which a surrogate has the first turn, with finite differences to follow or not.
_SMALL_BUDGET = 500
_SMALL_BUDGET_WITHOUT_SLOPES = 1000


class Problem:
    """A ``Function``, and the arguments ``stated`` that ``FunctionMapper`` adds to ``Swarm``'s."""

    def __init__(
        self, env: Environment, settings: Settings, stated: dict[str, Any], model: Any
    ) -> None:
        function = env.unwrapped
        if not isinstance(function, Function):
            raise InvalidValueError(
                f"FunctionMapper got {env.name}: pass a Function, or use "
                "FunctionMapper.from_function."
            )
        self.function = function
        self.stated = stated
        self._settings = settings
        self.start_same_pos = check_bool("start_same_pos", stated["start_same_pos"])
        self.noisy = check_bool("noisy", stated["noisy"])
        self.all_minima = check_bool("all_minima", stated["all_minima"])
        self._given_model = model
        self._axes = _kinds_of_axes(function.bounds, stated)
        self.x0 = None
        if stated["x0"] is not None:
            x0 = function.checked_start(stated["x0"])
            self.x0 = Space(function.bounds, x0, *self._axes).legal(x0[None])[0]
        self.n_walkers = self.checked_count("n_walkers", settings.n_walkers or self._usual_swarm())

    @property
    def _has_default_search(self) -> bool:
        model = self._given_model
        if model is None:
            return not self.all_minima and not isinstance(self.function, MinimizerWrapper)
        return model is PortfolioModel or isinstance(model, PortfolioModel)

    @property
    def clones(self) -> bool:
        """Whether the walkers clone. The default search gains nothing by it, unless it is asked."""
        settings = self._settings
        is_asked = "cloning" in settings.given or any(map(settings.differs, CLONING_OPTIONS))
        return settings.cloning and not self.noisy and (is_asked or not self._has_default_search)

    @property
    def is_dear(self) -> bool:
        """Whether an evaluation is worth some milliseconds of thought, and descents are not all."""
        function = self.function
        bounds = function.bounds
        if function.jac is not None or not self._has_default_search:
            return False
        if bounds.unordered().any():
            return True  # No other strategy compares choices well.
        box = start_box(bounds)
        is_open = (box.low != bounds.low).any() or (box.high != bounds.high).any()
        if is_open:
            return False
        budget = self._settings.max_samples
        if budget is None:
            return function.function is None or isinstance(bounds, NamedBounds)
        integrality, _, _ = self._axes
        has_slopes = not (self.noisy or np.any(integrality) or bounds.whole)
        return budget <= (_SMALL_BUDGET if has_slopes else _SMALL_BUDGET_WITHOUT_SLOPES)

    def _usual_swarm(self) -> int:
        """Placing the walkers must not eat a small budget, or the memory."""
        size = min(_MOST_WALKERS, _USUAL_NUMBERS // self.function.bounds.low.size)
        budget = self._settings.max_samples
        if budget is None and self.is_dear:
            budget = MOST_POINTS
        if budget is not None:
            size = min(size, budget // _PLACING_ONE_IN)
        return max(_FEWEST_WALKERS, size)

    def checked_count(self, name: str, count: Any) -> int:
        """Return a number of points, unless a batch of them would be too large."""
        most = _MOST_NUMBERS // max(self.function.bounds.low.size, _LEAST_NUMBERS_FOR_A_POINT)
        if check_int(name, count) > most:
            raise InvalidValueError(f"{name}={count}: a batch holds at most {most:,} such points.")
        return int(count)

    def new_scene(self) -> Scene:
        scene = Scene(
            self.function.bounds,
            self.x0,
            *self._axes,
            sign=1.0 if self._settings.minimize else -1.0,
            has_gradient=self.function.jac is not None,
            batch=self._settings.n_walkers or 1,
            kept=MOST_MINIMA if self.all_minima else _FEW_MINIMA,
        )
        if self.is_dear:
            no_points = np.empty((0, scene.d))
            scene.observations = Observations(no_points, merits=np.empty(0), exact=not self.noisy)
        return scene

    def make_model(self, env: Environment) -> Model:
        """Return the model, and name the options that it leaves without effect."""
        given = self._given_model
        choices = [self.noisy, self.all_minima, given is not None]
        if choices.count(True) > 1:
            raise InvalidValueError("noisy, all_minima and model each choose a search: give one.")
        if self._settings.selection is not None and (self.noisy or self.all_minima):
            raise InvalidValueError(
                "noisy and all_minima have rules of their own: leave out selection."
            )
        if given is None:
            model = self._default_model()
        else:
            model = make_model(given, env, hold_actions=False)
        if isinstance(self.function, MinimizerWrapper):
            self._check_fit_for_wrapper(model)
        warn_of_unused(self._settings, self.stated, self.function, model, self.clones)
        return model

    def _default_model(self) -> Model:
        if self.all_minima:
            return SearchModel(partial(Basins, self._settings))
        if self.noisy:
            return SearchModel(Stages)
        if not isinstance(self.function, MinimizerWrapper):
            return PortfolioModel()
        box = start_box(self.function.bounds)
        width = box.high - box.low
        scale = np.where(width > 0, 0.1 * width, 1.0)
        return NormalContinuous(bounds=Bounds(low=-width, high=width), scale=scale)

    def _check_fit_for_wrapper(self, model: Model) -> None:
        fix = "needs its own local search: use the plain Function."
        if isinstance(model, AdaptiveModel):
            raise InvalidValueError(f"{type(model).__name__} {fix}")
        if any(np.any(option) for option in self._axes):
            raise InvalidValueError(f"integrality, x_scale or log {fix}")


def _kinds_of_axes(bounds: Bounds, stated: dict[str, Any]) -> tuple[Any, Any, Any]:
    """Return ``integrality``, ``x_scale`` and ``log`` by axis, if they were given by name."""
    if not isinstance(bounds, NamedBounds):
        return stated["integrality"], stated["x_scale"], stated["log"]
    whole = bounds.flags("integrality", stated["integrality"])
    if bounds.with_whole(stated["integrality"]).whole_names != bounds.whole_names:
        raise InvalidValueError("integrality by name needs the Function itself, with workers=.")
    return whole, bounds.sizes("x_scale", stated["x_scale"]), bounds.flags("log", stated["log"])
