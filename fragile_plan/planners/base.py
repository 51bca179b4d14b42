"""What ``planner=`` takes: the base of all planners, and that of a user's own."""

import math
from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple

import numpy as np
from gymnasium import spaces

from fragile_plan.core import Array, proposals
from fragile_plan.envs.base import Environment
from fragile_plan.envs.dynamics import Dynamics
from fragile_plan.errors import InvalidValueError
from fragile_plan.models.dt import ConstantDt
from fragile_plan.planners.lookahead import SEGMENTS, Lookahead
from fragile_plan.runs.settings import StepSettings, Stops

Memory = dict[str, Array]
"""What a planner keeps from one search to the next: arrays by name. A checkpoint saves it."""

# The default horizon is this times the sixth root of the budget, which is 24 moves at 1,280,
_HORIZON_FACTOR = 7.6
# up to this. More samples then buy precision, so a budget that a deadline cuts short does no harm.
_LONGEST_HORIZON = 30
_ACTION_SPACES = (
    spaces.Box,
    spaces.Discrete,
    spaces.MultiDiscrete,
    spaces.MultiBinary,
    spaces.Dict,
    spaces.Tuple,
)


class BasePlanner(ABC):
    """A way to look ahead. It holds its own settings, and nothing that changes during a run.

    Attributes:
        options: The options of ``StepSwarm`` that it honours. The user is told of any other.
    """

    options: ClassVar[frozenset[str]] = frozenset(
        {
            *Stops.__annotations__,
            "planner",
            "samples_per_step",
            "n_walkers",
            "step_epochs",
            "borrow",
            "dt",
            "minimize",
            "gamma",
            "critic",
            "root_model",
            "keep_swarm",
            "average_chance",
            "approximate",
            "seed",
            "workers",
            "threads",
            "callbacks",
            "show_pbar",
            "delay",
        }
    )

    @property
    def name(self) -> str:
        """What ``Decision.planner`` and messages call it."""
        return type(self).__name__

    @abstractmethod
    def objection(self, env: Environment, model: Any, settings: StepSettings) -> str | None:
        """Return what it cannot take of this task, to follow "cannot take", or None."""


class Candidates(NamedTuple):
    """What a search found.

    Attributes:
        plans: (n, moves, n_axes) plans that were simulated.
        returns: (n,) their returns.
        chosen: (moves, n_axes) the plan to play, if that is not simply the best of those.
    """

    plans: Array
    returns: Array
    chosen: Array | None = None


class Planner(BasePlanner):
    """A planner that samples plans and sees their returns. Subclass it, and write ``search``.

    Attributes:
        first_plan: Actions, (moves, ...), to start the first search from. The last is repeated up
            to the horizon. By default, the command in force, or else the action nearest to 0.
        futures: Under chance, the futures in which each plan is played. By default, a few.
        death_penalty: Taken from the return of a plan that dies. By default the longer life wins.
        ordered: Write a ``Discrete`` action as one rounded number, as suits a force.
        borrow_rate: The share of the samples saved or still to be borrowed that a decision may
            spend on further searches.
        fewest_walkers: A search of fewer plans is no use. On a budget too small for one in every
            decision, the kept plan is followed while samples are saved.
        takes_batches: Whether ``search`` allows for ``lookahead.batch``. If not, ``plan_batch``
            calls it for one root at a time.
        outlasts_failures: On a ``Dynamics``, a reward that is not finite is a death like any other,
            unless it is the first step's. That reads the rewards, so it cannot be compiled.
    """

    options = BasePlanner.options | {"risk", "compile", "max_rate", "reweight"}
    first_plan: Any = None
    futures: int | None = None
    death_penalty: float | None = None
    ordered: bool = False
    borrow_rate: float = 0.0
    fewest_walkers: ClassVar[int] = 2
    takes_batches: ClassVar[bool] = False
    outlasts_failures: ClassVar[bool] = False

    @abstractmethod
    def search(self, lookahead: Lookahead, memory: Memory) -> tuple[Candidates, Memory]:
        """Simulate up to ``lookahead.n_walkers`` plans. Return them, and what to remember.

        It may be called several times for one decision. The move played is that of the last call.
        """

    def first_memory(self, lookahead: Lookahead, plan: Array) -> Memory:
        """Return the memory of an episode's first search, whose first plan is (horizon, n_axes)."""
        return {"plan": plan}

    def shift(self, lookahead: Lookahead, memory: Memory) -> Memory:
        """Return the memory one move later. By default, ``plan`` and ``plans`` lose a move."""
        return {
            name: proposals.shift(lookahead.xp, array) if name in ("plan", "plans") else array
            for name, array in memory.items()
        }

    def default_horizon(self, n_moves: int) -> int:
        """Return the moves to look ahead, given those that a decision can simulate in all."""
        horizon = min(_HORIZON_FACTOR * n_moves ** (1 / 6), math.sqrt(n_moves), _LONGEST_HORIZON)
        # Equal segments share one compiled graph.
        return SEGMENTS * round(horizon / SEGMENTS) or round(horizon)

    def objection(self, env: Environment, model: Any, settings: StepSettings) -> str | None:
        if not isinstance(env.action_space, _ACTION_SPACES):
            return f"action_space={env.action_space!r}"
        if self.ordered and not isinstance(env.action_space, spaces.Discrete):
            return f"ordered=True for action_space={env.action_space!r}"
        if self.ordered and isinstance(env, Dynamics) and "legal" in env.functions.by_name:
            return "ordered=True with legal"
        if settings.max_rate is not None and (cause := _cannot_limit_rate(env, settings)):
            return cause
        if model is not None:
            return "a model, since it draws its own actions"
        if not (settings.dt is None or isinstance(settings.dt, ConstantDt)):
            return "a random dt"
        if not settings.accumulate_rewards:
            return "accumulate_rewards=False"
        if settings.compile and (cause := _not_compilable(env, settings)):
            return f"compile=True with {cause}"
        if settings.preset == "classic":
            return 'preset="classic"'
        for name in ("cell_function", "ignore_clone"):
            if settings.differs(name):
                return name
        return None


def _cannot_limit_rate(env: Environment, settings: StepSettings) -> str | None:
    space = env.action_space
    if not (isinstance(space, spaces.Box) and space.dtype.kind == "f"):
        return f"max_rate for action_space={space!r}, which is not a Box of floats"
    if np.shape(settings.max_rate) not in ((), space.shape):
        raise InvalidValueError(
            f"max_rate has shape {np.shape(settings.max_rate)}: pass one number, or one for each "
            f"axis of an action, shape {space.shape}."
        )
    return "max_rate with a root_model" if settings.root_model is not None else None


def _not_compilable(env: Environment, settings: StepSettings) -> str | None:
    if not isinstance(env.unwrapped, Dynamics):
        return "anything but a Dynamics"
    if env is not env.unwrapped:
        return "workers"
    # These are functions of NumPy arrays, which would be called in the middle of a search.
    on_the_host = ("critic", "distance_function", "selection")
    return next((name for name in on_the_host if settings.differs(name)), None)
