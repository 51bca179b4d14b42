"""Recognising the ids and the objects of the JAX suites, without importing any that is not used."""

import importlib
import importlib.util
import sys
from typing import Any, NamedTuple

from fragile_plan.envs.base import Environment
from fragile_plan.errors import InvalidValueError, MissingExtraError
from fragile_plan.support.extras import how_to_install


class _Library(NamedTuple):
    package: str
    bases: tuple[str, ...]  # The classes of its environments and wrappers, by their full names.
    suite: str  # Our class for it.
    advice: str


# By the prefix of their ids. The extra leaves two out, since they pin versions and bring much else.
_LIBRARIES = {
    "gymnax": _Library(
        "gymnax",
        ("gymnax.environments.environment.Environment", "gymnax.wrappers.purerl.GymnaxWrapper"),
        "GymnaxSuite",
        "Run: pip install gymnax",
    ),
    "pgx": _Library("pgx", ("pgx.core.Env",), "PgxSuite", how_to_install("jax")),
    "playground": _Library(
        "mujoco_playground",
        ("mujoco_playground.MjxEnv",),
        "PlaygroundSuite",
        "Run: pip install playground",
    ),
}


def suite_of(env: Any) -> str | None:
    """Return the prefix of the suite that an id, an environment or gymnax's pair belongs to."""
    if isinstance(env, str):
        prefix, slash, _ = env.partition("/")
        return prefix if slash and prefix in _LIBRARIES else None
    if isinstance(env, tuple) and len(env) == 2:
        return "gymnax" if _belongs_to(env[0], _LIBRARIES["gymnax"]) else None
    return next((prefix for prefix, each in _LIBRARIES.items() if _belongs_to(env, each)), None)


def _belongs_to(env: Any, library: _Library) -> bool:
    for base in library.bases:
        module, _, name = base.rpartition(".")
        if isinstance(env, getattr(sys.modules.get(module), name, ())):
            return True
    return False


def from_suite(
    prefix: str, env: Any, is_dead: Any, general: bool, options: dict[str, Any]
) -> Environment:
    """Do as ``make_env`` for something whose ``suite_of`` is ``prefix``."""
    library = _LIBRARIES[prefix]
    if general or callable(is_dead):
        raise InvalidValueError(
            f"An environment of {prefix} has one adapter, and is_dead is True or False for it: "
            "leave out general, and pass no function."
        )
    if importlib.util.find_spec(library.package) is None:
        raise MissingExtraError(f"{env} needs {library.package}. {library.advice}")
    from fragile_plan.envs.suites.environment import JaxEnvironment

    module = importlib.import_module(f"{__package__}.{prefix}_suite")
    kind = getattr(module, library.suite)
    if not isinstance(env, str):
        suite = kind(*env) if isinstance(env, tuple) else kind(env)
        return JaxEnvironment(suite, bool(is_dead))
    suite = kind.from_id(env.removeprefix(f"{prefix}/"), options)
    suite.name = env
    own_options = {"is_dead": True} if is_dead else {}
    recipe = {"id": env, "options": options | own_options}
    is_plain = all(isinstance(value, bool | int | float | str) for value in options.values())
    return JaxEnvironment(suite, bool(is_dead), recipe if is_plain else None)
