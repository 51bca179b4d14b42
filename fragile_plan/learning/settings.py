"""The options of ``ExpertIteration``: their names, defaults and checks."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Annotated, Any, Literal, NamedTuple, TypedDict

from fragile_plan.errors import InvalidValueError
from fragile_plan.support import checks
from fragile_plan.support.warning import warn_user


def _widths(name: str, value: Any) -> tuple[int, ...]:
    if not isinstance(value, list | tuple):
        raise InvalidValueError(f"{name}={value!r}: give the layers' widths, such as (64, 64).")
    return tuple(checks.check_int(name, width) for width in value)


_count = partial(checks.check_int, minimum=0)
_share = partial(checks.check_float, minimum=0, maximum=1)
_size = partial(checks.check_float, minimum=0)
_positive = partial(checks.check_float, above=0)
_discount = partial(checks.check_float, maximum=1, above=0)
_replies = partial(checks.check_choice, choices=("greedy", "average"))
# In place of a default: it is the same as for discrete actions.
_SAME = object()
# In place of a default: the option does not apply, and is refused.
_UNUSED = object()

ProblemKind = Literal["discrete", "continuous", "game"]
"""A one-player task with either kind of actions, or a game of two players."""


class _Option(NamedTuple):
    """An option's default for discrete actions, and for the other problems where that differs."""

    check: Callable[[str, Any], Any]
    discrete: Any
    game: Any = _SAME
    continuous: Any = _SAME

    def value(self, name: str, given: Any, resumed: Any, kind: ProblemKind) -> Any:
        """Return the checked value that was given, or else a resumed run's, or the default."""
        default = getattr(self, kind)
        if default is _SAME:
            default = self.discrete
        if default is not _UNUSED:
            chosen = resumed if given is None else given
            return default if chosen is None else self.check(name, chosen)
        if given is not None:
            users = "one-player tasks" if kind == "game" else "two-player games"
            raise InvalidValueError(f"{name}={given!r} is only for {users}: leave it out.")
        return None


class TrainingOptions(TypedDict, total=False):
    """The further keyword arguments of ``ExpertIteration``, which describes them."""

    n_envs: Annotated[int, _Option(checks.check_int, 64, game=256, continuous=32)]
    n_actors: Annotated[int, _Option(checks.check_int, None)]
    chunk_length: Annotated[int, _Option(checks.check_int, 16, game=_UNUSED, continuous=32)]
    max_episode_steps: Annotated[int, _Option(checks.check_int, None, game=_UNUSED)]
    dt: Annotated[int, _Option(checks.check_int, None, game=_UNUSED)]
    temperature: Annotated[float, _Option(_size, 0.5, game=1.0, continuous=0.25)]

    n_walkers: Annotated[int, _Option(checks.check_int, 8, game=16, continuous=2)]
    step_epochs: Annotated[int, _Option(checks.check_int, 8, game=3, continuous=512)]
    exploration: Annotated[float, _Option(_share, 0.5, game=0.25, continuous=0.0)]
    value_noise: Annotated[float, _Option(_size, 0.5, game=_UNUSED, continuous=0.0)]
    reward_scale: Annotated[float, _Option(_size, 1.0, continuous=0.0)]
    distance_scale: Annotated[float, _Option(_size, 0.0, continuous=1.0)]
    clone_interval: Annotated[int, _Option(checks.check_int, 4, game=1, continuous=8)]

    gamma: Annotated[float, _Option(_discount, 0.99, game=1.0)]
    lam: Annotated[float, _Option(_share, 0.95, game=0.8)]
    hidden: Annotated[
        Sequence[int], _Option(_widths, (64, 64), game=(128, 128), continuous=(128, 128))
    ]
    learning_rate: Annotated[float, _Option(_positive, 2e-3, continuous=1e-3)]
    value_coef: Annotated[float, _Option(_size, 1.0, continuous=8.0)]
    batch_size: Annotated[int, _Option(checks.check_int, 256)]
    replay_capacity: Annotated[int, _Option(checks.check_int, 16384, game=65536, continuous=4096)]
    replay_ratio: Annotated[float, _Option(_positive, 4.0)]
    priority_alpha: Annotated[float, _Option(_size, 0.3, continuous=0.0)]

    report_interval: Annotated[int, _Option(checks.check_int, 16, continuous=128)]
    test_episodes: Annotated[int, _Option(_count, 16, game=128)]

    opening_moves: Annotated[int, _Option(_count, _UNUSED, game=8)]
    replies: Annotated[str, _Option(_replies, _UNUSED, game=None)]
    reply_temperature: Annotated[float, _Option(_positive, _UNUSED, game=0.25)]
    n_fielded: Annotated[int, _Option(_count, _UNUSED, game=4)]
    n_stabled: Annotated[int, _Option(checks.check_int, _UNUSED, game=32)]
    prime_frac: Annotated[float, _Option(_share, _UNUSED, game=0.75)]
    stable_interval: Annotated[int, _Option(checks.check_int, _UNUSED, game=128)]


_OPTIONS = {name: hint.__metadata__[0] for name, hint in TrainingOptions.__annotations__.items()}
_Fields: Any = dataclasses.make_dataclass("_Fields", list(_OPTIONS), frozen=True)


class TrainingSettings(_Fields):
    """Checked options. Those that do not apply, or that the environment decides, are None."""

    @classmethod
    def of(
        cls, options: Mapping[str, Any], kind: ProblemKind, resumed: Mapping[str, Any] | None = None
    ) -> "TrainingSettings":
        """Check the options given, and fill in the rest. None asks for the default.

        A ``resumed`` run's options take the place of the defaults, which may have changed since.
        """
        resumed = resumed or {}
        checks.check_option_names("ExpertIteration", options, _OPTIONS)
        values = {
            name: option.value(name, options.get(name), resumed.get(name), kind)
            for name, option in _OPTIONS.items()
        }
        if kind == "continuous":
            is_chosen = any(each.get("replay_capacity") is not None for each in (options, resumed))
            values["replay_capacity"] = _capacity_for_walkers(values, is_chosen)
        if options.get("value_noise") and values["reward_scale"] == 0:
            warn_user("value_noise has no effect while reward_scale is 0: give reward_scale=1 too.")
        return cls(**values)


def _capacity_for_walkers(values: Mapping[str, Any], is_chosen: bool) -> int:
    """Return a replay's capacity that holds a round, or warn that the user's does not."""
    capacity: int = values["replay_capacity"]
    a_round: int = values["n_envs"] * values["n_walkers"] * values["chunk_length"]
    if not is_chosen:
        return max(capacity, a_round)
    if capacity < a_round:
        warn_user(
            f"replay_capacity={capacity} is less than a round's {a_round} steps, so some are never "
            "learnt from. Leave it out, or lower n_envs, n_walkers or chunk_length."
        )
    return capacity
