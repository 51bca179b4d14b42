"""Where the classes and functions that released pickles name are now."""

import io
import pickle
import sys
from typing import Any

_PACKAGE = "fragile_plan."
# A released module, and the one that now holds its names.
MODULES = {
    "callbacks": "runs.callbacks",
    "decision": "control.decision",
    "learning.learner": "learning.training.learner",
    "learning.noise": "learning.training.noise",
    "learning.ray_actors": "learning.actors.group",
    "result": "runs.result",
    "step_swarm": "control.step_swarm",
    "swarm": "search.swarm",
    "tree": "population.tree",
    "walkers": "population.walkers",
}
# A released "module:name" that was renamed, or that left a module which is still there.
NAMES = {
    "learning.noise:noise_scale": "learning.stats.learner:noise_scale",
    "learning.noise:noise_scale_components": "learning.stats.learner:noise_scale_components",
    "optimize.searches.descent:Multistart": "optimize.searches.sqp:SqpRestarts",
}


class Unpickler(pickle.Unpickler):
    """Reads the pickles of any release."""

    def find_class(self, module: str, name: str) -> Any:
        if module.startswith(_PACKAGE):
            short, (outer, dot, inner) = module.removeprefix(_PACKAGE), name.partition(".")
            now = NAMES.get(f"{short}:{outer}", f"{MODULES.get(short, short)}:{outer}")
            module, name = f"{_PACKAGE}{now}{dot}{inner}".split(":")
        return super().find_class(module, name)


def unpickle(data: bytes) -> Any:
    """Like ``pickle.loads``, and as unsafe."""
    return Unpickler(io.BytesIO(data)).load()


def keep_old_names() -> None:
    """Let ``pickle`` itself find the moved modules that are loaded, as for a user's own pickles."""
    for old, new in MODULES.items():
        if _PACKAGE + new in sys.modules:
            sys.modules.setdefault(_PACKAGE + old, sys.modules[_PACKAGE + new])
