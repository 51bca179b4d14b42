"""The options of ``ExpertIteration``: their names, defaults and checks."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypedDict

from fragile_plan.checks import check_choice, check_float, check_int, check_option_names
from fragile_plan.errors import InvalidValueError


class TrainingOptions(TypedDict, total=False):
    """The further keyword arguments of ``ExpertIteration``; docs/learning.md describes them."""

    n_envs: int
    n_actors: int
    chunk_length: int
    max_episode_steps: int
    dt: int
    temperature: float
    n_walkers: int
    step_epochs: int
    exploration: float
    value_noise: float
    reward_scale: float
    distance_scale: float
    clone_interval: int
    gamma: float
    lam: float
    hidden: Sequence[int]
    learning_rate: float
    value_coef: float
    batch_size: int
    replay_capacity: int
    replay_ratio: float
    priority_alpha: float
    report_interval: int
    test_episodes: int
    opening_moves: int
    replies: str
    reply_temperature: float
    n_fielded: int
    n_stabled: int
    prime_frac: float
    stable_interval: int


def _widths(name: str, value: Any) -> tuple[int, ...]:
    if not isinstance(value, list | tuple):
        raise InvalidValueError(f"{name}={value!r}: give the layers' widths, such as (64, 64).")
    return tuple(check_int(name, width) for width in value)


_count = partial(check_int, minimum=0)
_share = partial(check_float, minimum=0, maximum=1)
_size = partial(check_float, minimum=0)
_positive = partial(check_float, above=0)
_replies = partial(check_choice, choices=("greedy", "average"))
_SAME, _UNUSED = object(), object()


def _option(check: Callable[[str, Any], Any], default: Any, in_games: Any = _SAME) -> Any:
    """Declare an option with its default for one player, and for two where that differs."""
    defaults = (default, default if in_games is _SAME else in_games)
    return dataclasses.field(metadata={"check": check, "defaults": defaults})


@dataclasses.dataclass(frozen=True)
class TrainingSettings:
    """Checked options. Those that do not apply, or that the environment decides, are None."""

    n_envs: int = _option(check_int, 64, 256)
    n_actors: int | None = _option(check_int, None)
    chunk_length: int = _option(check_int, 16, _UNUSED)
    max_episode_steps: int | None = _option(check_int, None, _UNUSED)
    dt: int | None = _option(check_int, None, _UNUSED)
    temperature: float = _option(_size, 0.5, 1.0)

    n_walkers: int = _option(check_int, 8, 16)
    step_epochs: int = _option(check_int, 8, 3)
    exploration: float = _option(_share, 0.5, 0.25)
    value_noise: float = _option(_size, 0.5, _UNUSED)
    reward_scale: float = _option(_size, 1.0)
    distance_scale: float = _option(_size, 0.0)
    clone_interval: int = _option(check_int, 4, 1)

    gamma: float = _option(partial(check_float, maximum=1, above=0), 0.99, 1.0)
    lam: float = _option(_share, 0.95, 0.8)
    hidden: tuple[int, ...] = _option(_widths, (64, 64), (128, 128))
    learning_rate: float = _option(_positive, 2e-3)
    value_coef: float = _option(_size, 1.0)
    batch_size: int = _option(check_int, 256)
    replay_capacity: int = _option(check_int, 16384, 65536)
    replay_ratio: float = _option(_positive, 4.0)
    priority_alpha: float = _option(_size, 0.3)

    report_interval: int = _option(check_int, 16)
    test_episodes: int = _option(_count, 16, 128)

    opening_moves: int = _option(_count, _UNUSED, 8)
    replies: str | None = _option(_replies, _UNUSED, None)
    reply_temperature: float = _option(_positive, _UNUSED, 0.25)
    n_fielded: int = _option(_count, _UNUSED, 4)
    n_stabled: int = _option(check_int, _UNUSED, 32)
    prime_frac: float = _option(_share, _UNUSED, 0.75)
    stable_interval: int = _option(check_int, _UNUSED, 128)

    @classmethod
    def of(cls, options: Mapping[str, Any], two_players: bool) -> "TrainingSettings":
        """Check the options given, and fill in the rest. None asks for the default."""
        fields = dataclasses.fields(cls)
        check_option_names("ExpertIteration", options, [field.name for field in fields])
        values: dict[str, Any] = {}
        for field in fields:
            default, given = field.metadata["defaults"][two_players], options.get(field.name)
            if given is None:
                values[field.name] = None if default is _UNUSED else default
            elif default is _UNUSED:
                kind = "one-player tasks" if two_players else "two-player games"
                raise InvalidValueError(f"{field.name}={given!r} is only for {kind}: leave it out.")
            else:
                values[field.name] = field.metadata["check"](field.name, given)
        return cls(**values)
