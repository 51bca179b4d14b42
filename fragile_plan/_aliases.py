"""Names that stand for something elsewhere: a package's exports, and attributes of a part."""

import importlib
from collections.abc import Callable
from operator import attrgetter
from typing import Any, Self


def public_names(namespace: dict[str, Any], *more: str) -> list[str]:
    """Return ``__all__``: our classes and functions in a package's ``namespace``, and ``more``."""
    homes = {name: getattr(value, "__module__", "") for name, value in namespace.items()}
    ours = [name for name, home in homes.items() if home.startswith("fragile_plan.")]
    return sorted([*(name for name in ours if not name.startswith("_")), *more])


def on_demand(package: str, modules: dict[str, str]) -> Callable[[str], Any]:
    """Return a ``__getattr__`` that imports each name from its module when it is first used."""

    def find(name: str) -> Any:
        if name not in modules:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{package}.{modules[name]}"), name)

    return find


def forwarded(path: str, doc: str | None = "", *, settable: bool = False) -> Any:
    """Return a property for the attribute of a part at ``path``, such as "search.tree"."""
    part, _, name = path.rpartition(".")

    def assign(owner: object, value: Any) -> None:
        setattr(attrgetter(part)(owner), name, value)

    return property(attrgetter(path), assign if settable else None, doc=doc)


class Closing:
    """Makes ``with`` stand for a call of ``close`` at its end."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self: Any, *exception: object) -> None:
        self.close()
