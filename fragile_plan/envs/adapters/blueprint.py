"""Private copies of a Gymnasium environment, in this process or another.

``copy.deepcopy`` will not do: it rebuilds an ``EzPickle`` environment from its constructor's
arguments, losing every later change. It leaves functions reading the original, and it fails on an
open window.
"""

import contextlib
import copy
import itertools
import types
import warnings
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import gymnasium
from gymnasium.utils import EzPickle

from fragile_plan.envs.adapters import graph, layers
from fragile_plan.envs.adapters.freezing import is_ordinary
from fragile_plan.envs.adapters.ties import Recorder, Tie, members_of, tied_methods, view_into
from fragile_plan.envs.adapters.values import is_plain, same
from fragile_plan.errors import InexactEnvironmentError

# A Monitor that stays in a copy writes no file, and lets it be reset at any time.
_MUTED = {"results_writer": None, "allow_early_resets": True}
_OF_TIES = ("arguments", "attributes", "cell_contents", "build", "args")
_SETTERS = {float: "setFloat", int: "setInt", bool: "setBool", str: "setString"}


class _Layer:
    """The class and attributes of one layer. Other layers' attributes refer to it by this."""

    def __init__(self, kind: type) -> None:
        self.kind: Any = kind
        self.attributes: dict[str, Any] = {}
        self.uncopyable: list[str] = []
        # Large and never changed, so all copies share one.
        self.tables: set[str] = set()
        # For each attribute that cannot be copied, its `native_settings`.
        self.settings: dict[str, dict[str, Any]] = {}

    def __getstate__(self) -> dict[str, Any]:
        # Another process imports the class anew, without what was assigned to it here.
        values = {name: getattr(self.kind, name, graph.ABSENT) for name in dir(self.kind)}
        data = {k: v for k, v in values.items() if is_plain(v) or type(v) is list}
        return vars(self) | {"on_class": {k: v for k, v in data.items() if k[:2] != "__"}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"settings": {}} | state)
        for name, value in vars(self).pop("on_class", {}).items():
            if not same(value, getattr(self.kind, name, graph.ABSENT)):
                self.attributes.setdefault(name, value)
        for name, (owner, *place) in vars(self).pop("views", {}).items():  # File version 1.
            view, memory = self.attributes[name], self.attributes[owner]
            self.attributes[name] = Tie(view_into, memory, None, view.shape, view.dtype, *place)


class Blueprint:
    """A record of ``env``, which is only read, from which any number of copies can be built.

    ``factory`` builds an equal environment, to check copies against or to take their place.
    ``watched`` says that the caller reads ``info``.
    """

    shared_values: Sequence[Any] = ()  # What the copies' functions use but do not own.
    losses: Sequence[str] = ()  # What an object's own way of being copied left out or changed.
    _watched = False
    _factory: Callable[[], Any] | None = None
    # The factory and what it first built. They stay in this process.
    _witness: tuple[Callable[[], Any], Any] | None = None

    def __init__(
        self, env: Any, factory: Callable[[], Any] | None = None, watched: bool = False
    ) -> None:
        stack, chain = layers.layers_of(env), layers.all_layers(env)
        owned = {id(value): value for _, value in graph.walk(stack)}
        owned |= {id(layer): layer for layer in chain}
        methods = {id(layer): dict(tied_methods(layer, owned)) for layer in stack}
        self._watched = watched or any(map(_is_users_function, owned.values()))
        copied = _kept(chain, self._watched)
        copied += [v for v in owned.values() if _is_layer(v) and not any(v is x for x in chain)]
        self._layers = [_Layer(type(layer)) for layer in copied]
        memo = {id(layer): record for layer, record in zip(copied, self._layers, strict=True)}
        for layer in reversed(chain):
            if id(layer) not in memo:
                memo[id(layer)] = memo[id(layer.env)]
        recorder, originals = Recorder(owned, memo), chain.copy()
        # Attributes that nothing can copy, which the copies share with ``env``.
        self.shared: list[str] = []
        self.shared_values, self._original = recorder.shared, None
        for layer, record in zip(copied, self._layers, strict=True):
            for name, value in (vars(layer) | methods.get(id(layer), {}) | _muting(layer)).items():
                self._record(record, name, value, recorder)
            record.tables = layers.tables_of(layer)
            originals += map(vars(layer).get, record.uncopyable)
        leak = None if self.shared else self._leak(originals)
        if factory is not None and (self.shared or leak):
            self.use_factory(factory)
        elif self.shared and (owner := layers.state_owner(stack)) is not None:
            self._original = stack[owner]
        elif factory is not None and not any(map(_shows_or_writes, chain)):
            self._witness = factory, env
        if leak and (factory is None or layers.all_layers(self.build())[-1] is chain[-1]):
            raise InexactEnvironmentError(
                f"A copy of {type(chain[-1]).__name__} would still read the original, through "
                f"{leak}. Reach it through self, or pass a function that builds all of it anew."
            )
        if self.is_cheap and not self._witness and any(map(_copies_itself, owned.values())):
            found = graph.differences(stack, layers.layers_of(self.build()))
            lost = (path for path in found if graph.at(stack, path) is not graph.ABSENT)
            self.losses = [".".join(map(str, (type(stack[p[0]]).__name__, *p[1:]))) for p in lost]

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_witness": None}

    def _record(self, record: _Layer, name: str, value: Any, recorder: Recorder) -> None:
        if layers.is_drawing(value) and name in layers.assigned_by(record.kind):
            if name not in layers.assigned_by(record.kind, constructors=True):
                return
            value = None  # Rendering makes it anew.
        elif name == "_cached_spec":
            value = None
        elif name == "mujoco_renderer" and value is not None:
            value = copy.copy(value)
            value.viewer, value._viewers = None, {}
        elif name in ("render_mode", "_render_mode") and value == "human":
            value = None
        try:
            record.attributes[name] = recorder.copy(value)
        except copy.Error:
            record.uncopyable.append(name)
            record.settings[name] = layers.native_settings(value)
            if not issubclass(record.kind, EzPickle):
                record.attributes[name] = value
                self.shared.append(f"{record.kind.__name__}.{name}")

    def _leak(self, originals: list[Any]) -> str | None:
        """Return the way by which the record, or the code of a class in it, reaches those."""

        def parts(value: Any) -> Any:
            kind: Any = type(value)
            held = graph.referents_of(value)
            if kind is _Layer:
                kind, held = value.kind, value.attributes
                held = {k: v for k, v in held.items() if k not in value.tables}
            members = members_of(kind) if kind is not Tie else ()
            outer = {name: getattr(kind, name) for name, _ in members if name in held}
            code = {f.__qualname__: f for name, f in members if outer.get(name) is not f}
            return {**held, **code} if code else held

        ids = set(map(id, originals))
        for path, value in graph.walk(self._layers, parts):
            if id(value) in ids:
                return " > ".join(k for k in path if isinstance(k, str) and k not in _OF_TIES)
        return None

    def use_factory(self, factory: Callable[[], Any] | None = None) -> None:
        """From now on, have the factory build every copy."""
        self._factory = self._witness[0] if self._witness else factory
        self._layers, self.shared, self._witness = [], [], None
        self.shared_values = self.losses = ()

    @property
    def is_cheap(self) -> bool:
        """Whether a copy needs neither the user's factory nor anything of the original."""
        return self._factory is None and not self.shared

    def build(self) -> Any:
        """Return a new copy, without the wrappers whose absence nothing could notice."""
        if self._factory is not None:
            return _without_watchers(self._factory(), self._watched)
        stack = [_blank(record) for record in self._layers]
        memo = {id(record): layer for record, layer in zip(self._layers, stack, strict=True)}
        for record, layer in zip(self._layers, stack, strict=True):
            held = vars(layer)
            for name, value in record.attributes.items():
                as_is = name in record.uncopyable or name in record.tables
                held[name] = value if as_is else copy.deepcopy(value, memo)
            for name, settings in record.settings.items():
                _apply(settings, held.get(name), layer)
        return stack[0]

    def witness(self) -> Any:
        """Return a new environment from the factory, if that builds the same one every time."""
        if self._witness is None:
            return None
        factory, first = self._witness
        try:
            env = factory()
        except Exception as error:  # noqa: BLE001 (copies serve without it; it is reported)
            warnings.warn(f"The factory's second call raised {error!r}.", stacklevel=1)
            env = first
        old, new = (set(map(id, layers.all_layers(each))) for each in (first, env))
        if old & new or not graph.are_alike(first, env):
            self._witness = None
            return None
        return _without_watchers(env, True)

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
    def borrowed(self, independent: bool = False) -> Iterator[Any]:
        """Yield a new copy, or an ``independent`` environment if there is one, and release it."""
        env = self.witness() if independent else None
        env = self.build() if env is None else env
        try:
            with self.protected():
                yield env
        finally:
            self.release(env)

    def release(self, env: Any) -> None:
        """Close a copy that holds more than memory: a factory's handles, or MuJoCo's context."""
        # Other close() methods quit pygame altogether, which would shut the user's own window.
        drawn = layers.comes_from(layers.all_layers(env)[-1], "gymnasium.envs.mujoco")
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


def _apply(settings: dict[str, Any], engine: Any, layer: Any) -> None:
    """Give the emulator or world that a constructor made the original's ``native_settings``."""
    stock = layers.native_settings(engine)
    changed = {key: value for key, value in settings.items() if stock.get(key, value) != value}
    for key, value in changed.items():
        if key == "gravity":
            engine.gravity = value
        else:
            getattr(engine, _SETTERS[type(value)])(key, value)
    if changed and hasattr(layer, "load_game"):  # ALE reads its settings when it loads a game.
        layer.load_game()


def _is_layer(value: Any) -> bool:
    """Whether a value is an environment inside another, to be copied as a layer is."""
    kind: Any = type(value)
    if kind in weakref.ProxyTypes or hasattr(kind, "__deepcopy__"):
        return False
    is_env = isinstance(value, gymnasium.Env)
    return isinstance(value, EzPickle) or (is_env and is_ordinary(kind))


def _is_users_function(value: Any) -> bool:
    is_function = type(value) is types.FunctionType
    return is_function and not graph.is_library(graph.home_of(value)) and not graph.is_inert(value)


def _copies_itself(value: Any) -> bool:
    kind: Any = type(value)
    return bool(members_of(kind)) and not is_ordinary(kind) and not isinstance(value, EzPickle)


def _shows_or_writes(layer: Any) -> bool:
    loud = type(layer).__name__ in ("Monitor", "RecordVideo", "HumanRendering")
    return loud or vars(layer).get("render_mode") == "human"


def _muting(layer: Any) -> dict[str, Any]:
    return _MUTED if layers.only_counts(layer) and "results_writer" in vars(layer) else {}


def _kept(chain: list[Any], watched: bool) -> list[Any]:
    """Return the layers of a copy. A counter stays if code other than Gymnasium's could read it."""
    kept = []
    for layer in chain:
        if not layers.only_watches(layer) or (watched and layers.only_counts(layer)):
            kept.append(layer)
            watched |= not type(layer).__module__.startswith("gymnasium.")
    return kept


def _without_watchers(env: Any, watched: bool) -> Any:
    stack = _kept(layers.all_layers(env), watched)
    for layer, inner in itertools.pairwise(stack):
        vars(layer).update(_muting(layer))
        setattr(layer, layers.link_name(layer) or "env", inner)
    if getattr(stack[-1], "render_mode", None) == "human":
        stack[-1].render_mode = None
    return stack[0]
