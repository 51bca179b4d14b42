"""Saved state that is checked whole before any of it is applied."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import numpy as np

from fragile_plan.checks import check_float
from fragile_plan.errors import InvalidValueError

Commit = Callable[[], None]
"""Applies a state that has passed every check, and so cannot fail."""


class Stateful(ABC):
    """Gives ``state_dict`` and an all-or-nothing ``load_state_dict``."""

    # The type that saved states name, where that is not the class's own name.
    _stored_type: ClassVar[str | None] = None
    # The first turns a state of version 1 into one of version 2, and so on.
    _migrations: ClassVar[tuple[Callable[[dict[str, Any]], dict[str, Any]], ...]] = ()
    # Settings that users anneal by assignment. Loading takes them on, and does not compare them.
    _annealed: ClassVar[tuple[str, ...]] = ()

    def _settings(self) -> dict[str, Any]:
        """Return the constructor's settings, as JSON values. A loaded state must agree."""
        return {}

    def _stateful_parts(self) -> dict[str, "Stateful | None"]:
        """Return what is saved and loaded along with this object, by its key in the state."""
        return {}

    @abstractmethod
    def _export(self) -> dict[str, Any]:
        """Return a copy of everything else that changes."""

    @abstractmethod
    def _stage(self, state: Mapping[str, Any]) -> Commit:
        """Check and copy what ``_export`` gave, changing nothing yet."""

    def state_dict(self) -> dict[str, Any]:
        """Return a copy of the state, from which an equal object goes on with the same draws."""
        header = {
            "version": len(self._migrations) + 1,
            "type": self._stored_type or type(self).__name__,
        }
        parts = {k: p.state_dict() for k, p in self._stateful_parts().items() if p is not None}
        return header | {"settings": self._settings()} | self._export() | parts

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Take on the state of an object of the same type and settings, or change nothing."""
        self.stage_state_dict(state)()

    def stage_state_dict(self, state: Mapping[str, Any]) -> Commit:
        """Check a state and return the function that applies it, to load several as one."""
        name = type(self).__name__
        try:
            stored = self._stored_type or name
            for version, migrate in enumerate(self._migrations, 1):
                if (state["type"], state["version"]) == (stored, version):
                    state = migrate(dict(state)) | {"version": version + 1}
            expected = {"version": len(self._migrations) + 1, "type": stored}
            _require_equal(name, {key: state[key] for key in expected}, expected)
            annealed = {key: check_float(key, state["settings"][key], 0) for key in self._annealed}
            _require_equal(name, state["settings"], self._settings() | annealed)
            parts = self._stateful_parts().items()
            commits = [part.stage_state_dict(state[key]) for key, part in parts if part is not None]
            return assign(self, *commits, self._stage(state), **annealed)
        except InvalidValueError:
            raise
        except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
            raise InvalidValueError(
                f"The state of {name} is incomplete or damaged ({type(error).__name__}: {error}). "
                "Pass what state_dict() returned."
            ) from error


def _require_equal(owner: str, saved: Mapping[str, Any], own: Mapping[str, Any]) -> None:
    for key in sorted(saved.keys() | own.keys()):
        if saved.get(key) != own.get(key):
            raise InvalidValueError(
                f"The state has {key}={saved.get(key)!r}, but this {owner} has {own.get(key)!r}. "
                "Load it into an object built like the one that was saved."
            )


def assign(owner: object, *parts: Commit, **attributes: Any) -> Commit:
    """Return the commit that sets attributes of ``owner`` and commits its ``parts``."""

    def commit() -> None:
        vars(owner).update(attributes)
        for part in parts:
            part()

    return commit


def restored_generator(state: Mapping[str, Any]) -> np.random.Generator:
    """Return a generator in the state that ``bit_generator.state`` gave."""
    generator = np.random.default_rng(0)
    generator.bit_generator.state = state
    return generator
