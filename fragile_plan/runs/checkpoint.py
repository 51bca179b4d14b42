"""Checkpoint files: how to build a run again, and the state to put it in."""

import dataclasses
import reprlib
from typing import Any

from fragile_plan.envs.base import Environment
from fragile_plan.envs.make import from_recipe, make_env
from fragile_plan.errors import FileFormatError, InvalidValueError
from fragile_plan.files.codec import OptionalPickle, Unloaded
from fragile_plan.files.container import PathLike
from fragile_plan.models.continuous import ContinuousUniform, NormalContinuous
from fragile_plan.models.discrete import BinarySwap, DiscreteUniform
from fragile_plan.models.dt import ConstantDt, GaussianDt, UniformDt
from fragile_plan.population.walkers import Population
from fragile_plan.root_models import FollowBestModel, MajorityDiscreteModel
from fragile_plan.runs.migrations import FORMATS
from fragile_plan.states import StatesEnv, StatesModel, StatesWalkers

_MODELS = (DiscreteUniform, BinarySwap, ContinuousUniform, NormalContinuous)
_PLAIN = (ConstantDt, UniformDt, GaussianDt, FollowBestModel, MajorityDiscreteModel)
# The only classes that a file can have built without pickle.
_BUILT_IN: dict[str, Any] = {cls.__name__: cls for cls in (*_MODELS, *_PLAIN)}


def env_source(env: Environment) -> dict[str, Any] | Environment:
    return env.recipe() or env.unwrapped


def checked_source(source: Any) -> dict[str, Any] | Environment | Unloaded:
    """Return what a file holds in the place of ``env_source``, if it can be that.

    ``make_env`` would import the module that a text names, so no text from a file may reach it.
    """
    if isinstance(source, dict | Environment | Unloaded):
        return source
    raise FileFormatError(
        f"The file's environment is {reprlib.repr(source)}, which no release saves, and a file may "
        "not import a module. Do not trust it."
    )


def write_checkpoint(
    path: PathLike, kind: str, env: Environment, arguments: dict[str, Any], state: dict[str, Any]
) -> None:
    content = {
        "env_name": env.name,
        "env": OptionalPickle(env_source(env)),
        "arguments": {name: _encode(value, env) for name, value in arguments.items()},
        "state": state,
    }
    FORMATS[kind].write(path, content)


def read_checkpoint(
    path: PathLike, kind: str, env: Any, allow_pickle: bool, given: dict[str, Any]
) -> tuple[Environment, dict[str, Any], dict[str, Any]]:
    """Return the environment, arguments and state. What is ``given`` replaces what was saved."""
    content = FORMATS[kind].read(path, allow_pickle)
    with FORMATS[kind].unpacking(path):
        saved = {name: value for name, value in content["arguments"].items() if name not in given}
        source = checked_source(content["env"]) if env is None else env
        env_name, state = content["env_name"], dict(content["state"])
        if saved.keys() & {"env", "workers"} or not all(map(str.isidentifier, saved)):
            raise KeyError(*saved)
    for name, value in (saved | {"env": source}).items():
        if isinstance(value, Unloaded):
            raise FileFormatError(
                f"{path} needs {value.what}: {value.reason}. Pass {name}= to load(), or "
                "allow_pickle=True if you trust the file."
            )
    built = from_recipe(source) if isinstance(source, dict) else make_env(source)
    if built.name != env_name:
        raise InvalidValueError(
            f"{path} was saved on {env_name}, not {built.name}. Pass that environment."
        )
    with FORMATS[kind].unpacking(path):
        arguments = {name: _decode(value, built) for name, value in saved.items()}
    return built, arguments | given, state


def _encode(value: Any, env: Environment) -> Any:
    name = type(value).__name__
    if type(value) in _PLAIN:
        fields = dataclasses.asdict(value) if dataclasses.is_dataclass(type(value)) else {}
        return {"built_in": name, "takes_env": False, "arguments": fields}
    if type(value) in _MODELS and value.space in (None, env.action_space):
        takes_env = value.space is not None
        return {"built_in": name, "takes_env": takes_env, "arguments": value.arguments}
    return OptionalPickle(value)


def _decode(value: Any, env: Environment) -> Any:
    if not (isinstance(value, dict) and "built_in" in value):
        return value
    return _BUILT_IN[value["built_in"]](*[env] * bool(value["takes_env"]), **value["arguments"])


def pack_env_states(env: Environment, env_states: StatesEnv) -> dict[str, Any]:
    fields = dict(env_states.copy().items())
    return fields | {"states": env.pack_states(fields["states"])}


def unpack_env_states(env: Environment, packed: dict[str, Any]) -> StatesEnv:
    fields: dict[str, Any] = packed | {"states": env.unpack_states(packed["states"])}
    return StatesEnv(**fields).copy()


def pack_population(env: Environment, population: Population) -> list[dict[str, Any]]:
    states, env_states, moves = population
    own, proposed = dict(states.copy().items()), dict(moves.copy().items())
    return [own, pack_env_states(env, env_states), proposed]


def unpack_population(env: Environment, packed: list[Any], n_nodes: int = 2**31) -> Population:
    """Undo ``pack_population``. Kernels trust each walker to be at a node of the tree, or -1."""
    states, env_states = StatesWalkers(**packed[0]).copy(), unpack_env_states(env, packed[1])
    if env_states.n != states.n:
        raise FileFormatError(f"The file holds {states.n} walkers but {env_states.n} states.")
    if not ((states.id_walkers >= -1) & (states.id_walkers < n_nodes)).all():
        raise FileFormatError("The file holds a walker that is at no node of its tree.")
    return Population(states, env_states, StatesModel(states.n, **packed[2]).copy())
