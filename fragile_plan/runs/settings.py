"""The options of ``Swarm`` and ``StepSwarm``. Each is declared once, with its type."""

import dataclasses
import math
import numbers
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self, TypedDict

import numpy as np

from fragile_plan.envs.array_kinds import to_numpy
from fragile_plan.envs.parallel import check_workers
from fragile_plan.errors import InvalidValueError
from fragile_plan.limits import MAX_COUNT, MAX_DELAY, MAX_RIVALS, MAX_SAMPLES
from fragile_plan.models.dt import ConstantDt, DtSampler
from fragile_plan.models.stable_baselines import is_algorithm
from fragile_plan.population.distances import DistanceFunction
from fragile_plan.population.walkers import check_ignore_clone
from fragile_plan.root_models import FollowBestModel, RootModel, make_root_model
from fragile_plan.support import checks
from fragile_plan.support.warning import warn_user

# The share of a plan's worst futures by whose mean it is judged. At least one always counts.
_RISK_SHARES = {"mean": 1.0, "worst": 0.0}
_NO_RATE_LIMIT = 1e30


class Option(NamedTuple):
    """``check(name, value)`` returns a value in its plain type. None passes if it is optional."""

    check: Callable[[str, Any], Any]
    default: Any = None
    optional: bool = False


def _check_critic(name: str, critic: Any) -> Any:
    return critic if is_algorithm(critic) else checks.check_callable(name, critic)


def _check_callbacks(name: str, callbacks: Any) -> tuple[Any, ...]:
    listed = tuple(callbacks) if isinstance(callbacks, list | tuple) else (callbacks,)
    for callback in listed:
        if not (callable(callback) or hasattr(callback, "on_epoch")):
            raise InvalidValueError(f"{name} holds {callback!r}: pass Callbacks or functions.")
    return listed


def _check_dt(name: str, dt: Any) -> DtSampler:
    return dt if isinstance(dt, DtSampler) else ConstantDt(dt)


def _as_given(name: str, value: Any) -> Any:
    return value


def _check_risk(name: str, risk: Any) -> str | float:
    if isinstance(risk, str):
        return checks.check_choice(name, risk, _RISK_SHARES)
    return checks.check_float(name, risk, maximum=1, above=0)


def _check_rate(name: str, rate: Any) -> Any:
    """Return a positive number, or nested lists of them. Infinity is no limit."""
    values = to_numpy(rate) if not isinstance(rate, list | tuple) else np.array(rate, object)
    is_real = all(isinstance(value, numbers.Real) for value in values.ravel().tolist())
    if not (values.size and is_real and values.dtype != bool and (values > 0).all()):
        raise InvalidValueError(f"{name}={rate!r}: use a number above 0, or one for each axis.")
    # JSON has no infinity.
    return np.minimum(values.astype(float), _NO_RATE_LIMIT).tolist()


def _check_root_model(name: str, given: Any) -> RootModel | None:
    """Return the root model, or None if it is the default one."""
    built = make_root_model(given)
    return None if type(built) is FollowBestModel else built


_optional = partial(Option, optional=True)
# A switch that is on by default, and off in the classic preset. ``Annotated`` reuses equal
# values, so its check is a copy that no other option has.
_MECHANISM = _optional(partial(checks.check_bool))
Mechanism = Annotated[bool | None, _MECHANISM]
Count = Annotated[int | None, _optional(checks.check_int)]
Size = Annotated[int | None, _optional(partial(checks.check_int, maximum=MAX_COUNT))]
Power = Annotated[float, Option(partial(checks.check_float, minimum=0), default=1.0)]
On = Annotated[bool, Option(checks.check_bool, default=True)]
Off = Annotated[bool, Option(checks.check_bool, default=False)]


class Stops(TypedDict, total=False):
    """When a run ends. Each counts from the last reset."""

    max_epochs: Count
    max_steps: Size
    max_samples: Count
    max_seconds: Annotated[float | None, _optional(partial(checks.check_float, above=0))]
    reward_limit: Annotated[float | None, _optional(checks.check_float)]
    patience: Annotated[int | None, _optional(checks.check_int, default=5000)]


class Options(Stops, total=False):
    """The keyword arguments of ``Swarm``, which describes them."""

    n_walkers: Size
    reward_scale: Power
    distance_scale: Power
    distance_function: Annotated[DistanceFunction | None, _optional(checks.check_callable)]
    selection: Annotated[Callable[..., Any] | None, _optional(checks.check_callable)]
    accumulate_rewards: On
    minimize: Off
    ignore_clone: Annotated[
        Mapping[str, Collection[str]] | None, _optional(lambda _, names: check_ignore_clone(names))
    ]
    dt: Annotated[int | DtSampler | None, _optional(_check_dt)]
    critic: Annotated[Callable[..., Any] | None, _optional(_check_critic)]
    gamma: Annotated[float | None, _optional(partial(checks.check_float, maximum=1, above=0))]
    preset: Annotated[
        Literal["default", "classic"],
        Option(partial(checks.check_choice, choices=("default", "classic")), "default"),
    ]
    cloning: On
    clone_interval: Count
    n_rivals: Annotated[int | None, _optional(partial(checks.check_int, maximum=MAX_RIVALS))]
    learn_value: Mechanism
    follow_leaders: Mechanism
    niching: Mechanism
    scale_observs: Mechanism
    hold_actions: Mechanism
    share_moves: Mechanism
    recycle_finished: Mechanism
    backtrack: Mechanism
    explore: Annotated[bool | None, _optional(checks.check_bool)]
    cell_function: Annotated[Callable[..., Any] | None, _optional(checks.check_callable)]
    prune_tree: On
    seed: Annotated[int | None, Option(lambda _, seed: checks.check_seed(seed))]
    workers: Annotated[int | Literal["ray"], Option(lambda _, count: check_workers(count), 1)]
    threads: Count
    callbacks: Annotated[Sequence[Any], _optional(_check_callbacks)]
    show_pbar: Annotated[bool | None, _optional(checks.check_bool)]


class StepOptions(Options, total=False):
    """The keyword arguments of ``StepSwarm``, which describes them."""

    planner: Annotated[Any, Option(_as_given, "auto")]  # ``planners.auto`` checks it.
    risk: Annotated[Literal["mean", "worst"] | float, Option(_check_risk, "mean")]
    root_model: Annotated[Any, _optional(_check_root_model)]
    step_epochs: Count
    samples_per_step: Count
    keep_swarm: Mechanism
    revise: Mechanism
    prefer_sooner: Mechanism
    average_chance: Mechanism
    pool_moves: Mechanism
    approximate: Off
    borrow: Annotated[int, Option(partial(checks.check_int, minimum=0), default=30)]
    compile: Off
    delay: Annotated[int, Option(partial(checks.check_int, minimum=0, maximum=MAX_DELAY), 0)]
    max_rate: Annotated[Any, _optional(_check_rate)]
    reweight: On


def _declared(options: Any) -> dict[str, Option]:
    return {name: hint.__metadata__[0] for name, hint in options.__annotations__.items()}


class Settings:
    """Checked options, read as attributes. What is None follows from the environment, or is off."""

    _options: ClassVar[dict[str, Option]] = _declared(Options)
    given: frozenset[str]  # The names of those that the user set.

    def __init__(self, **options: Any) -> None:
        values = vars(self)
        for name, option in self._options.items():
            value = options.get(name, option.default)
            if value is not None or not option.optional:
                value = option.check(name, value)
            elif option is _MECHANISM:
                value = values["preset"] != "classic"
            values[name] = value
        values["given"] = frozenset(name for name, value in options.items() if value is not None)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"There is no option {name!r}.")

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"{name} cannot be set on a run: pass it when you build one.")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.described()})"

    @classmethod
    def names(cls) -> list[str]:
        return list(cls._options)

    @classmethod
    def without_implied(cls, options: Mapping[str, Any]) -> dict[str, Any]:
        """Return ``options`` less the mechanisms that are only as their preset has them."""
        on_by_preset = options.get("preset") != "classic"
        mechanisms = {name for name, option in cls._options.items() if option is _MECHANISM}
        implied = {name for name in mechanisms if options.get(name) is on_by_preset}
        return {name: value for name, value in options.items() if name not in implied}

    def without_unstated(self, name: str, options: Mapping[str, Any]) -> dict[str, Any]:
        """Return ``options``, less ``name`` unless the user gave it."""
        return {key: value for key, value in options.items() if key != name or name in self.given}

    def as_options(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._options}

    def replace(self, **changes: Any) -> Self:
        changed = type(self)(**self.as_options() | changes)
        vars(changed)["given"] = self.given | changes.keys()
        return changed

    def asked_for(self, names: Iterable[str]) -> list[str]:
        """Return those of ``names`` that the user turned on, or set to other than the default."""
        given = {name: getattr(self, name) for name in names if name in self.given}
        return [name for name in given if given[name] not in (False, self._options[name].default)]

    def differs(self, name: str) -> bool:
        """Return whether an option is other than it would be if it were left out."""
        option = self._options[name]
        value = getattr(self, name)
        if option is _MECHANISM:
            return value != (self.preset != "classic")
        if name == "ignore_clone":
            return bool(value and any(value.values()))
        return value is not option.default and value != option.default

    def described(self) -> dict[str, Any]:
        """Return the settings that shape a result as JSON values, with objects by name."""
        idle = ("callbacks", "show_pbar", "workers", "threads")
        return {name: _describe(getattr(self, name)) for name in self._options if name not in idle}


class StepSettings(Settings):
    """Checked options of a ``StepSwarm``."""

    _options: ClassVar[dict[str, Option]] = _declared(StepOptions)

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        factors = self._factors_of_decision()
        has_other_end = self.max_seconds is not None or self.max_samples is not None
        if math.prod(factors.values()) > MAX_SAMPLES and not has_other_end:
            shown = " and ".join(f"{name}={value}" for name, value in factors.items())
            raise InvalidValueError(
                f"With {shown}, a decision is past its limit of {MAX_SAMPLES:,} samples. Ask for "
                "fewer, or pass max_seconds."
            )

    def _factors_of_decision(self) -> dict[str, int]:
        """Return by name the given options whose product is the samples of one decision."""
        factors = {}
        if self.n_walkers is not None and self.step_epochs is not None:
            factors["n_walkers"] = self.n_walkers
            factors["step_epochs"] = self.step_epochs
        elif self.samples_per_step is not None:
            factors["samples_per_step"] = self.samples_per_step
        if self.dt is not None:
            factors["dt"] = self.dt.max_dt
        return factors

    @property
    def sign(self) -> float:
        """What a reward is multiplied by, so that higher is better."""
        return -1.0 if self.minimize else 1.0

    @property
    def risk_share(self) -> float:
        """The share of a plan's worst futures by whose mean it is judged."""
        return _RISK_SHARES.get(self.risk, self.risk)


def warn_unused(names: Sequence[str], cause: str, fix: str = "Leave it out.") -> None:
    """Say that the options ``names`` have no effect because of ``cause``, at the user's line."""
    if not names:
        return
    verb = "has" if len(names) == 1 else "have"
    warn_user(f"{', '.join(names)} {verb} no effect {cause}. {fix}")


def _describe(value: Any) -> Any:
    if value is None or isinstance(value, bool | int | float | str | dict | list):
        return value
    if isinstance(value, ConstantDt):
        return value.dt
    if dataclasses.is_dataclass(value):
        return repr(value)
    return getattr(value, "__name__", type(value).__name__)
