"""The options of ``Swarm`` and ``StepSwarm``: their names, defaults and checks."""

# Ruff cannot see that _option returns a dataclasses.field.
# ruff: noqa: RUF009

import dataclasses
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any, Literal, TypedDict

from fragile_plan import checks
from fragile_plan.envs.workers import check_workers
from fragile_plan.errors import InvalidValueError
from fragile_plan.models.dt import ConstantDt, DtSampler
from fragile_plan.population.distances import DistanceFunction
from fragile_plan.population.walkers import check_ignore_clone


class Stops(TypedDict, total=False):
    """When a run ends. Each counts from the last reset."""

    max_epochs: int | None
    max_steps: int | None
    max_samples: int | None
    max_seconds: float | None
    reward_limit: float | None
    patience: int | None


class Options(Stops, total=False):
    """The keyword arguments of ``Swarm``, which describes them."""

    n_walkers: int | None
    reward_scale: float
    distance_scale: float
    distance_function: DistanceFunction | None
    accumulate_rewards: bool
    minimize: bool
    ignore_clone: Mapping[str, Collection[str]] | None
    dt: int | DtSampler | None
    critic: Callable[..., Any] | None
    preset: Literal["default", "classic"]
    cloning: bool
    clone_interval: int | None
    n_rivals: int | None
    learn_value: bool | None
    follow_leaders: bool | None
    niching: bool | None
    scale_observs: bool | None
    hold_actions: bool | None
    share_moves: bool | None
    recycle_finished: bool | None
    backtrack: bool | None
    prune_tree: bool
    seed: int | None
    workers: int | Literal["ray"]
    callbacks: Sequence[Any]
    show_pbar: bool


class StepOptions(Options, total=False):
    """The keyword arguments of ``StepSwarm``, which describes them."""

    root_model: Any
    step_epochs: int | None
    samples_per_step: int | None
    keep_swarm: bool | None
    revise: bool | None
    prefer_sooner: bool | None
    average_chance: bool | None
    pool_moves: bool | None


def _check_dt(name: str, dt: Any) -> DtSampler:
    return dt if isinstance(dt, DtSampler) else ConstantDt(dt)


def _check_callbacks(name: str, callbacks: Any) -> tuple[Any, ...]:
    listed = tuple(callbacks) if isinstance(callbacks, list | tuple) else (callbacks,)
    for callback in listed:
        if not (callable(callback) or hasattr(callback, "on_epoch")):
            raise InvalidValueError(f"{name} holds {callback!r}: pass Callbacks or functions.")
    return listed


def _option(default: Any, check: Callable[[str, Any], Any]) -> Any:
    return dataclasses.field(default=default, metadata={"check": check})


def _mechanism() -> Any:
    """A switch that is on by default and off in the classic preset."""
    return dataclasses.field(default=None, metadata={"check": checks.check_bool, "mechanism": True})


@dataclasses.dataclass(frozen=True)
class Settings:
    """Checked options. What is still None is chosen from the environment, or does not apply."""

    n_walkers: int | None = _option(None, checks.check_int)
    reward_scale: float = _option(1.0, partial(checks.check_float, minimum=0))
    distance_scale: float = _option(1.0, partial(checks.check_float, minimum=0))
    distance_function: DistanceFunction | None = _option(None, checks.check_callable)
    accumulate_rewards: bool = _option(True, checks.check_bool)
    minimize: bool = _option(False, checks.check_bool)
    ignore_clone: dict[str, list[str]] | None = _option(None, lambda _, v: check_ignore_clone(v))
    dt: DtSampler | None = _option(None, _check_dt)
    critic: Any = _option(None, checks.check_callable)
    preset: str = _option("default", partial(checks.check_choice, choices=("default", "classic")))
    cloning: bool = _option(True, checks.check_bool)
    clone_interval: int | None = _option(None, checks.check_int)
    n_rivals: int | None = _option(None, checks.check_int)
    learn_value: bool = _mechanism()
    follow_leaders: bool = _mechanism()
    niching: bool = _mechanism()
    scale_observs: bool = _mechanism()
    hold_actions: bool = _mechanism()
    share_moves: bool = _mechanism()
    recycle_finished: bool = _mechanism()
    backtrack: bool = _mechanism()
    prune_tree: bool = _option(True, checks.check_bool)

    max_epochs: int | None = _option(None, checks.check_int)
    max_steps: int | None = _option(None, checks.check_int)
    max_samples: int | None = _option(None, checks.check_int)
    max_seconds: float | None = _option(None, partial(checks.check_float, above=0))
    reward_limit: float | None = _option(None, checks.check_float)
    patience: int | None = _option(5000, lambda n, v: v if v is None else checks.check_int(n, v))

    seed: int = _option(None, lambda _, seed: checks.check_seed(seed))
    workers: int | str = _option(1, lambda _, workers: check_workers(workers))
    callbacks: tuple[Any, ...] = _option(None, _check_callbacks)
    show_pbar: bool = _option(True, checks.check_bool)

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if value is not None or field.default is not None or field.name == "seed":
                value = field.metadata["check"](field.name, value)
            elif field.metadata.get("mechanism"):
                value = self.preset != "classic"
            object.__setattr__(self, field.name, value)

    @classmethod
    def names(cls) -> list[str]:
        """Return the name of every option."""
        return [field.name for field in dataclasses.fields(cls)]

    def as_options(self) -> dict[str, Any]:
        """Return keyword arguments that give these settings."""
        return {name: getattr(self, name) for name in self.names()}

    def described(self) -> dict[str, Any]:
        """Return the settings that shape a result as JSON values, with objects by name."""
        options = self.as_options()
        for name in ("callbacks", "show_pbar", "workers"):
            del options[name]
        return {name: _describe(value) for name, value in options.items()}


@dataclasses.dataclass(frozen=True)
class StepSettings(Settings):
    """Checked options of a ``StepSwarm``."""

    root_model: Any = _option(None, lambda _, root_model: root_model)
    step_epochs: int | None = _option(None, checks.check_int)
    samples_per_step: int | None = _option(None, checks.check_int)
    keep_swarm: bool = _mechanism()
    revise: bool = _mechanism()
    prefer_sooner: bool = _mechanism()
    average_chance: bool = _mechanism()
    pool_moves: bool = _mechanism()


def _describe(value: Any) -> Any:
    if value is None or isinstance(value, bool | int | float | str | dict):
        return value
    if isinstance(value, ConstantDt):
        return value.dt
    if dataclasses.is_dataclass(value):
        return repr(value)
    return getattr(value, "__name__", type(value).__name__)
