"""Training checkpoints: how to build the run again, and its state at one moment."""

from collections.abc import Mapping
from typing import Any

from fragile_plan.errors import FileFormatError
from fragile_plan.files.codec import OptionalPickle, Unloaded
from fragile_plan.files.container import Format, PathLike
from fragile_plan.learning.actors.problem import from_source
from fragile_plan.learning.curricula.factory import make_curriculum
from fragile_plan.learning.settings import TrainingOptions

# The parts of its ``state`` have versions and migrations of their own: see ``Stateful``.
TRAINING = Format("training checkpoint")
# The parts that may be the user's own objects, and so may need pickle.
_PARTS = ("env_or_tasks", "curriculum", "network")


def write_checkpoint(path: PathLike, parts: tuple[Any, ...], state: dict[str, Any]) -> None:
    content = {name: OptionalPickle(part) for name, part in zip(_PARTS, parts, strict=True)}
    TRAINING.write(path, content | {"state": state})


def read_state(path: PathLike, allow_pickle: bool = False) -> dict[str, Any]:
    content = TRAINING.read(path, allow_pickle)
    with TRAINING.unpacking(path):
        return {name: content[name] for name in (*_PARTS, "state")}


def _first_unloaded(part: Any) -> Unloaded | None:
    if isinstance(part, list):
        return next(filter(None, map(_first_unloaded, part)), None)
    return part if isinstance(part, Unloaded) else None


def read_checkpoint(
    path: PathLike, given: Mapping[str, Any], allow_pickle: bool
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the constructor's arguments and the state. A part that is ``given`` is not read."""
    content = read_state(path, allow_pickle)
    parts = {name: content[name] for name in _PARTS if given[name] is None}
    for name, part in parts.items():
        if part := _first_unloaded(part):
            raise FileFormatError(
                f"{path} needs {part.what}: {part.reason}. Pass {name}= to load(), or "
                "allow_pickle=True if you trust the file."
            )
    with TRAINING.unpacking(path):
        if "env_or_tasks" in parts:
            parts["env_or_tasks"] = from_source(parts["env_or_tasks"])
        if isinstance(parts.get("curriculum"), dict):
            parts["curriculum"] = make_curriculum(**parts["curriculum"])
        options = dict(content["state"]["settings"])
        del options["env_names"]
        # A file may not choose where a run writes, or start workers.
        if unknown := options.keys() - TrainingOptions.__annotations__.keys():
            raise KeyError(*unknown)
    return options | dict(given) | parts, content["state"]
