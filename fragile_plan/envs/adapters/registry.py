"""From an id to a stock Gymnasium environment, and from an environment back to its id."""

import copy
import difflib
import importlib.util
import inspect
import re
import traceback
from configparser import ConfigParser
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec, load_env_creator
from gymnasium.utils import EzPickle

from fragile_plan.envs.adapters import layers
from fragile_plan.envs.adapters.configuration import Configuration
from fragile_plan.envs.adapters.emulator import STICKINESS
from fragile_plan.envs.adapters.graph import are_alike
from fragile_plan.envs.adapters.stock import is_patched
from fragile_plan.errors import InvalidValueError
from fragile_plan.support import checks, extras

# An Atari id means the plain emulator: `dt` skips frames, and chance is asked for by name.
ATARI_DEFAULTS = {"frameskip": 1, STICKINESS: 0.0, "obs_type": "ram"}
# What any id takes, besides the arguments of its own constructor.
_COMMON_OPTIONS = {"is_dead", "general", "max_episode_steps", "disable_env_checker"}
_NO_TIME_LIMIT = -1  # As ``gymnasium.make`` spells it.
# How alike a registered id must be to a mistyped one, from 0 to 1, to be suggested.
_LEAST_LIKENESS = 0.75
# The family in an entry point's path, which is also its extra, with the package that it needs.
_EXTRAS = {"mujoco": "mujoco", "box2d": "Box2D"}


def find_spec(env_id: str) -> EnvSpec:
    """Return what is registered as ``env_id``, or say in one line which id was meant."""
    module, _, name = env_id.rpartition(":")
    if module:
        try:
            importlib.import_module(module)
        except ModuleNotFoundError as error:
            raise InvalidValueError(f"env={env_id!r}: {error}. Install it first.") from error
    if name not in gymnasium.registry:
        _register_plugins(name)
    if name in gymnasium.registry:
        return gymnasium.registry[name]
    versions = [spec for spec in gymnasium.registry.values() if _stem(spec.id) == name]
    if not versions:
        raise InvalidValueError(f"env={env_id!r} is not registered. {_advice(name)}")
    return max(versions, key=_version_of)


def _version_of(spec: EnvSpec) -> int:
    return spec.version or 0


def _register_plugins(name: str) -> None:
    if name.lower().startswith("ale/") or "NoFrameskip-" in name:
        extras.import_extra("ale_py", "atari", name)
    package = "minigrid" if name.lower().startswith(("minigrid", "babyai")) else "ale_py"
    if importlib.util.find_spec(package):
        importlib.import_module(package)


def _stem(env_id: str) -> str:
    return re.sub(r"-v\d+$", "", env_id)


def _loose(env_id: str) -> str:
    return _stem(env_id).lower().removeprefix("ale/")


def _advice(name: str) -> str:
    for known in gymnasium.registry:
        if known.lower() == name.lower():
            return f"Did you mean {known!r}?"
    by_version = sorted(gymnasium.registry.values(), key=_version_of)
    newest = {_loose(spec.id): spec.id for spec in by_version}
    if close := difflib.get_close_matches(_loose(name), newest, n=1, cutoff=_LEAST_LIKENESS):
        return f"Did you mean {newest[close[0]]!r}?"
    if not importlib.util.find_spec("ale_py"):
        return f"An Atari game needs ale_py. {extras.how_to_install('atari')}"
    return "Import the package that registers it; gymnasium.pprint_registry() lists the ids."


def is_atari(spec: EnvSpec) -> bool:
    return isinstance(spec.entry_point, str) and spec.entry_point.startswith("ale_py")


def make_keywords(spec: EnvSpec, options: dict[str, Any]) -> dict[str, Any]:
    """Check the user's options, and return the keyword arguments of ``gymnasium.make``."""
    creator = _creator_of(spec)
    known = _keyword_names(creator)
    if known is not None:
        known |= _COMMON_OPTIONS
        if is_atari(spec):
            known.add("sticky_actions")
        checks.check_option_names(spec.id, options, known)
    keywords = {name: _as_meant(creator, name, value) for name, value in options.items()}
    if keywords.get("render_mode") == "human":  # Planning opens no window.
        del keywords["render_mode"]
    time_limit = keywords.get("max_episode_steps")
    if time_limit not in (None, _NO_TIME_LIMIT):
        keywords["max_episode_steps"] = checks.check_int("max_episode_steps", time_limit)
    if not is_atari(spec):
        return keywords
    if "sticky_actions" in options and STICKINESS in options:
        raise InvalidValueError(f"sticky_actions is another name for {STICKINESS}: give only one.")
    for name in ("sticky_actions", STICKINESS):
        if name in options:
            keywords[STICKINESS] = checks.check_float(name, options[name], 0.0, 1.0)
    keywords.pop("sticky_actions", None)
    return ATARI_DEFAULTS | keywords


def _creator_of(spec: EnvSpec) -> Any:
    """Return the class or function that builds ``spec``, or name the extra that it needs."""
    if not isinstance(spec.entry_point, str):
        return spec.entry_point
    for extra, package in _EXTRAS.items():
        if f"gymnasium.envs.{extra}" in spec.entry_point and not importlib.util.find_spec(package):
            raise extras.missing_extra(package, extra, spec.id)
    return load_env_creator(spec.entry_point)


def _as_meant(creator: Any, name: str, value: Any) -> Any:
    """Catch text given for a switch or a number: any text counts as True, "no" included."""
    if not isinstance(value, str):
        return value
    kind = _kind_of(creator, name)
    if kind in (int, "int", float, "float") and re.fullmatch(r"[+-]?[0-9]+", value):
        return int(value)  # No literal begins with a zero, so 007 arrives as text.
    if kind in (bool, "bool"):
        return checks.check_bool(name, ConfigParser.BOOLEAN_STATES.get(value.lower(), value))
    has_comma = re.fullmatch(r"-?\d+,\d+", value)
    if kind in (float, "float") or (kind in (int, "int") and has_comma):
        raise InvalidValueError(f"{name}={value!r} is text: write a number, as 0.5 or 1000.")
    return value


def _kind_of(creator: Any, name: str) -> Any:
    """Return the type, or the name of the type, that an option is declared with, or None."""
    if name == "max_episode_steps":
        return int
    parameter = inspect.signature(creator).parameters.get(name)
    if parameter is None:
        return None
    has_hint = parameter.annotation is not parameter.empty
    return parameter.annotation if has_hint else type(parameter.default)


def _keyword_names(creator: Any) -> set[str] | None:
    """Return the keywords that ``creator`` takes, following ``**kwargs``, or None for any."""
    chain = _constructors_of(creator) if isinstance(creator, type) else [creator]
    if not chain:
        return set()
    names = set()
    for function in chain:
        passes_on_others = False
        for parameter in inspect.signature(function).parameters.values():
            if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                names.add(parameter.name)
            passes_on_others |= parameter.kind is parameter.VAR_KEYWORD
        if not passes_on_others:
            return names - {"self"}
    return None


def _constructors_of(kind: type) -> list[Any]:
    constructors = [vars(base)["__init__"] for base in kind.__mro__ if "__init__" in vars(base)]
    return [each for each in constructors if each not in (object.__init__, EzPickle.__init__)]


def make_stock(spec: EnvSpec, keywords: dict[str, Any]) -> gymnasium.Env[Any, Any]:
    """Call ``gymnasium.make``, turning its complaints into ours."""
    try:
        return gymnasium.make(spec, **keywords)
    except (ImportError, MemoryError, Warning):
        raise
    except Exception as error:
        if not (keywords or isinstance(error, gymnasium.error.Error | AssertionError | KeyError)):
            raise  # No option is to blame, so the traceback says most.
        cause = _in_one_line(error)
        raise InvalidValueError(f"{spec.id} cannot be made with {keywords}: {cause}") from error


def _in_one_line(error: Exception) -> str:
    text = type(error).__name__
    if first_line := str(error).partition("\n")[0]:
        text += f": {first_line}"
    # A bare ``assert`` has no message, and a ``KeyError`` has only the key.
    if isinstance(error, KeyError) or not str(error):
        text += f" at `{traceback.extract_tb(error.__traceback__)[-1].line}`"
    return text


def recipe_of(env: Any) -> dict[str, Any] | None:
    """Return the id and plain options that build an equal of ``env``, which is reset, if any do."""
    stack = layers.layers_of(env)
    own_spec = vars(stack[-1]).get("spec")
    if not isinstance(own_spec, EnvSpec):
        return None
    spec = gymnasium.registry.get(own_spec.id)
    if spec is None or spec.entry_point != own_spec.entry_point:
        return None
    options = _options_of(env, spec, own_spec.kwargs)
    if not _is_data(options) or any(is_patched(type(layer)) for layer in stack):
        return None
    try:
        stock = make_stock(spec, make_keywords(spec, copy.deepcopy(options)))
    except InvalidValueError:  # Its constructor changed an option in place, say.
        return None
    if Configuration(stock).difference(env):
        return None
    stock.reset(seed=0)
    env.reset(seed=0)
    return {"id": spec.id, "options": options} if are_alike(stock, env) else None


def _options_of(env: Any, spec: EnvSpec, arguments: dict[str, Any]) -> dict[str, Any]:
    """Return the ``arguments`` that ``env`` was made with, less those that its id implies."""
    implied = spec.kwargs | ATARI_DEFAULTS if is_atari(spec) else spec.kwargs
    simulator = layers.simulator_of(env)
    if layers.comes_from(simulator, "ale_py"):
        arguments = arguments | _atari_arguments(simulator)
    options = {
        name: value
        for name, value in arguments.items()
        if name not in implied or repr(implied[name]) != repr(value)
    }
    options.pop("render_mode", None)
    time_limit = layers.time_limit_of(env)
    if time_limit != spec.max_episode_steps:
        options["max_episode_steps"] = time_limit or _NO_TIME_LIMIT
    return options


def _atari_arguments(game: Any) -> dict[str, Any]:
    arguments = {name: game._ezpickle_kwargs[name] for name in ATARI_DEFAULTS}
    stickiness = game.ale.getFloat(STICKINESS)
    if stickiness != np.float32(arguments[STICKINESS]):  # It was set on the emulator afterwards.
        arguments[STICKINESS] = stickiness
    return arguments


def _is_data(value: Any) -> bool:
    """Return whether a file holds ``value`` without pickle, and gives back the very same types."""
    if type(value) is dict:
        return all(map(_is_data, value.items()))
    if type(value) in (tuple, list):
        return all(map(_is_data, value))
    return value is None or type(value) in (bool, int, float, str, np.float64)
