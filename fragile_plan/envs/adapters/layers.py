"""An environment as a stack of layers: its wrappers, outermost first, then the simulator."""

import contextlib
import dis
import functools
import importlib.util
import inspect
import sys
import types
from collections.abc import Iterable
from typing import Any

import gymnasium
import numpy as np

from fragile_plan.envs.adapters.values import is_plain, same

# Wrappers that only watch. Private copies drop them: planning must not write videos or logs.
_WATCHERS = {
    "gymnasium": {"HumanRendering", "OrderEnforcing", "PassiveEnvChecker"}
    | {"RecordEpisodeStatistics", "RecordVideo", "RenderCollection"},
    "stable_baselines3": {"Monitor"},
}
# Those that add to `info`, and stay where something could read that, with their clocks and logs.
_COUNTERS = {
    "RecordEpisodeStatistics": {"episode_start_time", "time_queue"},
    "Monitor": {"t_start", "episode_times", "results_writer", "allow_early_resets"},
}
# What can be set on an emulator, by its type, apart from seeds and windows.
_ALE_SETTINGS = {
    "Float": "repeat_action_probability",
    "Int": "max_num_frames_per_episode max_num_frames frame_skip reward_min reward_max paddle_min "
    "paddle_max",
    "Bool": "color_averaging truncate_on_loss_of_life restricted_action_set",
    "String": "cpu palette",
}
_PHYSICS = ("body_", "dof_", "jnt_", "geom_", "actuator_", "tendon_", "eq_", "pair_", "qpos")
# Attributes that describe or draw an environment, and have no say in what a step does.
_DESCRIPTIONS = frozenset(
    """
    spec _cached_spec _saved_kwargs _ezpickle_args _ezpickle_kwargs metadata _metadata
    render_mode _render_mode _gym_env_kwargs mujoco_renderer _np_random_seed tmp_xml_file_path
    """.split()  # noqa: SIM905
)
DRAWING_SIZES = frozenset(
    """
    width height camera_id camera_name screen_width screen_height screen_dim screen_size
    window_size cell_size highlight
    """.split()  # noqa: SIM905
)
# Not all of pygame: its rectangles, vectors and sprites are often the state of a game.
_DRAWING_PACKAGES = (
    *(f"pygame.{module}" for module in ("surface", "time", "font", "freetype", "window", "mixer")),
    *("pyglet", "glfw", "OpenGL", "matplotlib"),
)


def comes_from(value: Any, *packages: str) -> bool:
    """Return whether the class of ``value``, or a base of it, is defined under ``packages``."""
    return _is_defined_under(type(value), packages)  # type: ignore[arg-type]


@functools.lru_cache(maxsize=1024)
def _is_defined_under(kind: type, packages: tuple[str, ...]) -> bool:
    prefixes = tuple(f"{package}." for package in packages)
    return any(f"{base.__module__}.".startswith(prefixes) for base in kind.__mro__)


def path_of(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"


def link_name(layer: Any) -> str | None:
    """Return the attribute that holds the next layer, or None at the simulator."""
    if isinstance(layer, gymnasium.Wrapper):
        return "env"
    holds_one = isinstance(vars(layer).get("_gym_env"), gymnasium.Env)
    return getattr(type(layer), "inner_attribute", None) or ("_gym_env" if holds_one else None)


def all_layers(env: Any) -> list[Any]:
    stack = [env]
    while name := link_name(stack[-1]):
        stack.append(getattr(stack[-1], name))
    return stack


def only_watches(layer: Any) -> bool:
    """Return whether a layer leaves actions, observations, rewards and endings alone."""
    kind = type(layer)
    return kind.__name__ in _WATCHERS.get(kind.__module__.partition(".")[0], ())


def only_counts(layer: Any) -> bool:
    """Return whether a layer only watches, but adds an episode's statistics to ``info``."""
    return type(layer).__name__ in _COUNTERS and only_watches(layer)


def layers_of(env: Any) -> list[Any]:
    """Return the layers that have a say in the episode."""
    return [layer for layer in all_layers(env) if not only_watches(layer)]


def is_drawing(value: Any) -> bool:
    return comes_from(_first_of(value), *_DRAWING_PACKAGES)


def _first_of(value: Any) -> Any:
    items = value.values() if type(value) is dict else value
    return next(iter(items), None) if type(value) in (list, tuple, dict) else value


def time_limit_of(env: Any) -> int | None:
    limits = (x for x in all_layers(env) if isinstance(x, gymnasium.wrappers.TimeLimit))
    return min((limit._max_episode_steps for limit in limits), default=None)


def contents_of(layer: Any) -> dict[str, Any]:
    """Return the attributes of a layer that can bear on a step."""
    skipped = {link_name(layer), *(_COUNTERS[type(layer).__name__] if only_counts(layer) else ())}
    named = ((k, v) for k, v in vars(layer).items() if k not in skipped and k not in _DESCRIPTIONS)
    return {name: value for name, value in named if not is_drawing(value)}


def state_owner(stack: list[Any]) -> int | None:
    """Return the index of the outermost layer that has ``get_state`` and ``set_state``."""
    for index, layer in enumerate(stack):
        if all(callable(getattr(type(layer), name, None)) for name in ("get_state", "set_state")):
            # plangym's pair misses counters and generators that the layers inside it show.
            if comes_from(layer, "plangym") and link_name(layer):
                continue
            with contextlib.suppress(TypeError):  # MuJoCo's set_state takes two arguments.
                inspect.signature(layer.set_state).bind(None)
                return index
    return None


def tables_of(layer: Any) -> set[str]:
    if not type(layer).__module__.startswith("gymnasium.envs.toy_text"):
        return set()
    return {"P", "desc", "initial_state_distrib", "locs", "locs_colors", "_cliff"}


def fixed_names(layer: Any) -> set[str]:
    """Return the mutable attributes that are known never to change in a step or reset."""
    names = {name for name, value in vars(layer).items() if isinstance(value, gymnasium.Space)}
    names |= tables_of(layer)
    if comes_from(layer, "gymnasium.envs.mujoco"):
        names |= {"model", "observation_structure"}
    module = type(layer).__module__
    if module.startswith("gymnasium.envs.mujoco") and "pusher" not in module:
        # Pusher moves its starting pose in a reset, and a subclass might. No other stock task does.
        names |= {"init_qpos", "init_qvel"}
    if comes_from(layer, "ale_py"):
        names.add("_action_set")
    return names & set(vars(layer))


@functools.cache
def assigned_by(kind: Any, constructors: bool = False) -> frozenset[str]:
    """Return the attributes that a class's constructors assign to, or its other methods."""
    members = (item for base in kind.__mro__ for item in vars(base).items())
    chosen = (getattr(v, "fset", v) for name, v in members if (name == "__init__") == constructors)
    steps = (step for f in chosen if inspect.isfunction(f) for step in dis.get_instructions(f))
    return frozenset(step.argval for step in steps if step.opname == "STORE_ATTR")


def is_stock(env: Any) -> bool:
    """Return whether ``env`` runs only its library's code, under at most one time limit."""
    stack = layers_of(env)
    wrappers = stack[:-1]
    return (
        [type(wrapper) for wrapper in wrappers] in ([], [gymnasium.wrappers.TimeLimit])
        and all(wrapper._action_space is None for wrapper in wrappers)
        and not any(is_patched(type(layer)) for layer in stack)
        and not any(callable(getattr(type(x), name, None)) for x in stack for name in vars(x))
    )


def is_patched(kind: type) -> bool:
    """Return whether one of Gymnasium's or ALE's classes, or its module, differs from its file."""
    for base in kind.__mro__:
        if base.__module__.startswith(("gymnasium.envs.", "gymnasium.wrappers.", "ale_py.")):
            ours, stock = vars(sys.modules[base.__module__]), _stock_module(base.__module__)
            for held, original in ((ours, stock), (vars(base), vars(stock[base.__name__]))):
                names = [name for name in held if name[:2] != "__" or name == "__init__"]
                if not all(_is_unpatched(held[name], original.get(name, held)) for name in names):
                    return True
    return False


@functools.cache
def _stock_module(name: str) -> dict[str, Any]:
    spec: Any = sys.modules[name].__spec__
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return vars(module)


def _is_unpatched(ours: Any, stock: Any) -> bool:
    ours, stock = (getattr(value, "fget", value) for value in (ours, stock))
    # A second run of a file makes new classes and type variables, and metadata is only for drawing.
    is_data = is_plain(stock) or isinstance(stock, list | np.ndarray | types.FunctionType)
    return same(ours, stock) if is_data else type(ours) is type(stock)


def native_settings(value: Any) -> dict[str, Any]:
    """Return what can be set on an emulator or a Box2D world, which no copy would keep."""
    if comes_from(value, "Box2D") and hasattr(value, "gravity"):
        return {"gravity": tuple(value.gravity)}
    if not comes_from(value, "ale_py._ale_py") or not hasattr(value, "getInt"):
        return {}
    keys = ((key, kind) for kind, keys in _ALE_SETTINGS.items() for key in keys.split())
    return {key: getattr(value, f"get{kind}")(key) for key, kind in keys}


class Settings:
    """What makes a private copy the kind that it is. Names known to be ``changing`` are state."""

    def __init__(self, env: Any, changing: Iterable[str] = ()) -> None:
        stack = layers_of(env)
        self._kinds: list[Any] = [type(layer) for layer in stack]
        self._skipped = _DESCRIPTIONS.union(changing, *map(assigned_by, self._kinds))
        self._settings = []
        for layer in stack:
            fixed = fixed_names(layer)
            stock = type(layer).__module__.startswith(("gymnasium.", "ale_py."))
            self._settings.append(
                {
                    name: value
                    for name, value in contents_of(layer).items()
                    if not (stock and name in DRAWING_SIZES)
                    and (name in fixed or (is_plain(value) and name not in self._skipped))
                }
            )
        self._build = _build_of(stack[-1])
        self._own_names = [set(vars(layer)) for layer in stack]

    def counterparts(self, stack: list[Any]) -> list[Any]:
        """Return the layers of ``stack`` that stand for ours, passing over further wrappers."""
        rest = iter(stack)
        return [next((x for x in rest if isinstance(x, kind)), None) for kind in self._kinds]

    def misfit(self, stack: list[Any], simulator_only: bool = False) -> str | None:
        """Return why the state of ``stack`` cannot be ours even under other physics, or None."""
        whole = simulator_only or all(x is not None for x in self.counterparts(stack))
        if not (whole and isinstance(stack[-1], self._kinds[-1])):
            return self._other_layers(stack)
        for name, theirs in _build_of(stack[-1]).items():
            if theirs != self._build[name]:
                return f"its {name} is {theirs!r}, not {self._build[name]!r}"
        return None

    def _other_layers(self, stack: list[Any]) -> str:
        theirs = " > ".join(type(layer).__name__ for layer in stack)
        return f"it is {theirs}, not {' > '.join(kind.__name__ for kind in self._kinds)}"

    def difference(self, env: Any, edited: Iterable[str] = ()) -> str | None:
        """Return how ``env`` is of another kind, but for ``edited`` fields of a MuJoCo model."""
        stack = layers_of(env)
        if [type(layer) for layer in stack] != self._kinds:
            return self._other_layers(stack)
        for layer, settings, own in zip(stack, self._settings, self._own_names, strict=True):
            kind, held = type(layer), vars(layer)
            added = held.keys() - own - self._skipped
            overridden = {name: getattr(kind, name) for name in added if hasattr(kind, name)}
            for name, ours in (settings | overridden).items():
                theirs = held.get(name, getattr(kind, name, None))
                if not same_setting(ours, theirs, edited):
                    values = f" is {theirs!r}, not {ours!r}" if is_plain(ours) else " differs"
                    return f"{kind.__name__}.{name}{values}"
        return None


def _build_of(simulator: Any) -> dict[str, Any]:
    """Return what two simulators must share for a state of one to be a state of the other."""
    if comes_from(simulator, "ale_py"):
        return {"game": simulator._game}
    build = {}
    for name in ("observation", "action"):
        space: Any = getattr(simulator, f"{name}_space", None)
        is_discrete = isinstance(space, gymnasium.spaces.Discrete)
        build[f"{name} size"] = int(space.n) if is_discrete else getattr(space, "shape", None)
    return build


def same_setting(ours: Any, theirs: Any, edited: Iterable[str] = ()) -> bool:
    """Like ``same``, but of an engine only the settings count, and not its state."""
    if type(ours) is float or type(ours) is dict:  # Large transition tables compare fast this way.
        with contextlib.suppress(ValueError):  # It holds arrays.
            if type(ours) is type(theirs) and ours == theirs:
                return True
    if comes_from(ours, "dm_control.mujoco.engine") and type(ours) is type(theirs):
        ours, theirs = ours.model.ptr, theirs.model.ptr
    if type(ours).__name__ == "MjModel" == type(theirs).__name__:
        return same(_physics_of(ours, edited), _physics_of(theirs, edited))
    if comes_from(_first_of(ours), "mujoco", "Box2D", "ale_py._ale_py") and not is_plain(ours):
        return native_settings(ours) == native_settings(theirs)
    return same(ours, theirs)


def _physics_of(model: Any, edited: Iterable[str]) -> list[Any]:
    fields = [(model.opt, name) for name in field_names(model.opt)]
    fields += [(model, name) for name in field_names(model) if name.startswith(_PHYSICS)]
    return [getattr(holder, name) for holder, name in fields if name not in edited]


def field_names(structure: Any) -> list[str]:
    return [k for k, v in vars(type(structure)).items() if isinstance(v, property) and k[0] != "_"]
