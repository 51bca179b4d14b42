"""Private copies of a Gymnasium environment, in this process or another.

``copy.deepcopy`` will not do: it rebuilds an ``EzPickle`` environment from its constructor's
arguments, losing every later change, and it fails on an open window.
"""

import contextlib
import copy
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from gymnasium.utils import EzPickle

from fragile_plan.envs.adapters.layers import (
    all_layers,
    assigned_by,
    comes_from,
    is_drawing,
    layers_of,
    link_name,
    only_watches,
    state_owner,
    tables_of,
)


class _Layer:
    """The class and attributes of one layer. Other layers' attributes refer to it by this."""

    def __init__(self, kind: type) -> None:
        self.kind: Any = kind
        self.attributes: dict[str, Any] = {}
        self.uncopyable: list[str] = []
        # Large and never changed, so all copies share one.
        self.tables: set[str] = set()
        # Attributes that are views of another: name to (other name, offset, strides).
        self.views: dict[str, tuple[str, int, tuple[int, ...]]] = {}


class Blueprint:
    """A record of ``env`` as it is now, from which any number of copies can be built.

    Args:
        env: It is only read.
        factory: Builds an equal environment. Used only if ``env`` cannot be copied.

    Attributes:
        shared: Attributes that nothing can copy, which the copies share with ``env``.
    """

    def __init__(self, env: Any, factory: Callable[[], Any] | None = None) -> None:
        stack = layers_of(env)
        self._layers = [_Layer(type(layer)) for layer in stack]
        memo: dict[int, Any] = {}
        records = iter(reversed(self._layers))
        for layer in reversed(all_layers(env)):
            link = link_name(layer)
            watcher = link is not None and only_watches(layer)
            memo[id(layer)] = memo[id(layer.env)] if watcher else next(records)
        self.shared: list[str] = []
        self._original = None
        for layer, record in zip(stack, self._layers, strict=True):
            for name, value in vars(layer).items():
                self._record(record, name, value, memo)
            record.tables = tables_of(layer)
            record.views = _views_in(vars(layer))
        self._factory = factory if self.shared else None
        if self._factory is not None:
            self._layers, self.shared = [], []
        elif self.shared and (owner := state_owner(stack)) is not None:
            self._original = stack[owner]

    def _record(self, record: _Layer, name: str, value: Any, memo: dict[int, Any]) -> None:
        if is_drawing(value) and name in assigned_by(record.kind):  # Rendering makes it anew.
            if name not in assigned_by(record.kind, constructors=True):
                return
            value = None
        elif name == "_cached_spec":
            value = None
        elif name == "mujoco_renderer" and value is not None:
            value = copy.copy(value)
            value.viewer, value._viewers = None, {}
        elif name in ("render_mode", "_render_mode") and value == "human":
            value = None
        n_known = len(memo)
        try:
            if comes_from(value, "Box2D"):  # A failed copy of it complains when it is collected.
                raise TypeError(name)
            record.attributes[name] = copy.deepcopy(value, memo)
        except (TypeError, ValueError, RuntimeError, AttributeError, copy.Error):
            while len(memo) > n_known:  # Forget what was left half built.
                memo.popitem()
            record.uncopyable.append(name)
            if not issubclass(record.kind, EzPickle):
                record.attributes[name] = value
                self.shared.append(f"{record.kind.__name__}.{name}")

    @property
    def is_cheap(self) -> bool:
        """Whether a copy needs neither the user's factory nor anything of the original."""
        return self._factory is None and not self.shared

    def build(self) -> Any:
        """Return a new copy, with no wrapper that only watches."""
        if self._factory is not None:
            return _without_watchers(self._factory())
        stack = [_blank(record) for record in self._layers]
        memo = {id(record): layer for record, layer in zip(self._layers, stack, strict=True)}
        for record, layer in zip(self._layers, stack, strict=True):
            held = vars(layer)
            for name, value in record.attributes.items():
                as_is = name in record.uncopyable or name in record.tables
                held[name] = value if as_is else copy.deepcopy(value, memo)
            for name, (owner, offset, strides) in record.views.items():
                view = held[name]
                held[name] = np.ndarray(view.shape, view.dtype, held[owner], offset, strides)
        return stack[0]

    @contextlib.contextmanager
    def protected(self) -> Iterator[None]:
        """Put the original back afterwards, if copies share its simulator."""
        saved = None if self._original is None else copy.deepcopy(self._original.get_state())
        try:
            yield
        finally:
            if self._original is not None:
                self._original.set_state(saved)

    @contextlib.contextmanager
    def borrowed(self) -> Iterator[Any]:
        """Yield a new copy, and release it afterwards."""
        env = self.build()
        try:
            with self.protected():
                yield env
        finally:
            self.release(env)

    def release(self, env: Any) -> None:
        """Close a copy that holds more than memory: a factory's handles, or MuJoCo's context."""
        # Other close() methods quit pygame altogether, which would shut the user's own window.
        drawn = comes_from(all_layers(env)[-1], "gymnasium.envs.mujoco")
        if self._factory is not None or (drawn and not self.shared):
            env.close()


def _blank(record: _Layer) -> Any:
    """Return an empty layer, or a newly constructed one where only that gives its simulator."""
    if not (record.uncopyable and issubclass(record.kind, EzPickle)):
        return object.__new__(record.kind)
    arguments = record.attributes["_ezpickle_args"]
    keywords = record.attributes["_ezpickle_kwargs"]

    def unseen(value: Any) -> Any:
        return None if isinstance(value, str) and value == "human" else value

    return record.kind(*map(unseen, arguments), **{k: unseen(v) for k, v in keywords.items()})


def _views_in(attributes: dict[str, Any]) -> dict[str, tuple[str, int, tuple[int, ...]]]:
    arrays = {name: value for name, value in attributes.items() if type(value) is np.ndarray}
    owners = {id(array): name for name, array in arrays.items() if array.flags.c_contiguous}
    return {
        name: (owners[id(view.base)], view.ctypes.data - view.base.ctypes.data, view.strides)
        for name, view in arrays.items()
        if view.base is not None and id(view.base) in owners
    }


def _without_watchers(env: Any) -> Any:
    stack = layers_of(env)
    for layer, inner in itertools.pairwise(stack):
        setattr(layer, link_name(layer) or "env", inner)
    if getattr(stack[-1], "render_mode", None) == "human":
        stack[-1].render_mode = None
    return stack[0]
