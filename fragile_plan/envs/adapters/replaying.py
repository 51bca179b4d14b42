"""Restoring a state by playing its episode again, for simulators that cannot be copied."""

from collections import deque
from collections.abc import Iterator
from typing import Any

import gymnasium
import numpy as np

from fragile_plan.envs.actions import ActionFormat
from fragile_plan.envs.adapters.blueprint import Blueprint
from fragile_plan.envs.adapters.graph import are_alike, generators_in
from fragile_plan.envs.adapters.keepers import Keeper
from fragile_plan.envs.adapters.layers import comes_from, layers_of
from fragile_plan.envs.adapters.values import generator_state, replace_futures

History = tuple[int, bytes, tuple[tuple[int, int], ...]]
"""The seed, the bytes of every step's action, and each reseeding as (bytes before it, seed)."""

_COPIES_KEPT = 256
_HISTORIES_REMEMBERED = 4096
_LONGEST_MOVE = 64


class Replayer(Keeper):
    """Keeps a copy waiting in each recent state, so that only a walker's clones start over.

    With ``reuse`` it resets one copy again and again, where building another is costly.
    """

    def __init__(self, blueprint: Blueprint, actions: ActionFormat, reuse: bool) -> None:
        self._blueprint, self._actions, self._reuse = blueprint, actions, reuse
        self._capacity = _COPIES_KEPT if blueprint.is_cheap else 1
        self._stride = actions.dtype.itemsize * actions.low.size
        self._waiting: dict[History, Any] = {}
        self._recent: deque[History] = deque(maxlen=_HISTORIES_REMEMBERED)
        self._found: History | None = None
        self.env = blueprint.build() if reuse else None

    def _begin(self, seed: int) -> tuple[Any, dict[str, Any]]:
        if self._reuse:
            self._waiting.clear()
        else:
            self.env = self._blueprint.build()
        return self.env.reset(seed=seed)

    def start(self, seed: int) -> tuple[Any, Any, dict[str, Any]]:
        observation, info = self._begin(seed)
        self._park((seed, b"", ()))
        return (seed, b"", ()), observation, info

    def _park(self, state: History) -> None:
        if state in self._waiting:
            self._release(self._waiting.pop(state))
        self._waiting[state] = self.env
        while len(self._waiting) > self._capacity:
            self._release(self._waiting.pop(next(iter(self._waiting))))

    def _release(self, env: Any) -> None:
        if env is not self.env:
            self._blueprint.release(env)

    def restore(self, state: History) -> None:
        seed, played, reseedings = state
        nearest: History | None = state
        if state not in self._waiting:
            earlier = (known for known in self._waiting if _leads_to(known, state))
            nearest = max(earlier, key=lambda known: len(known[1]), default=None)
        if nearest is None:
            self._begin(seed)
            nearest = seed, b"", ()
        else:
            self.env = self._waiting.pop(nearest)
        done = len(nearest[1])
        for position, future in reseedings[len(nearest[2]) :]:
            self._repeat(played[done:position])
            replace_futures(self._generators(), future)
            done = position
        self._repeat(played[done:])
        self._parent, self._played = state, [played]
        self._chance_before = None if self.drew else self._chance()

    def _decoded(self, played: bytes) -> list[Any]:
        actions = np.frombuffer(played, self._actions.dtype).reshape(-1, *self._actions.shape)
        return self._actions.each(actions)

    def _repeat(self, played: bytes) -> None:
        step = self.env.step
        for action in self._decoded(played):
            step(action)
        self.n_replayed += len(played) // self._stride

    def _generators(self) -> list[Any]:
        return generators_in(layers_of(self.env))

    def _chance(self) -> list[Any]:
        return [generator_state(generator) for generator in self._generators()]

    def step(self, action: Any) -> Any:
        self._played.append(self._actions.row(action).astype(self._actions.dtype).tobytes())
        return self.env.step(action)

    def save(self) -> History:
        self.drew = self.drew or self._chance() != self._chance_before
        state = self._parent[0], b"".join(self._played), self._parent[2]
        self._park(state)
        self._recent.append(state)
        return state

    def reseeded(self, state: History, seed: int) -> History:
        episode, played, reseedings = state
        earlier = tuple(event for event in reseedings if event[0] < len(played))
        return episode, played, (*earlier, (len(played), seed))

    def forget(self) -> None:
        for env in self._waiting.values():
            self._release(env)
        self._waiting.clear()

    def close(self) -> None:
        self.forget()
        if self.env is not None:
            self._blueprint.release(self.env)

    def find(self, live: Any) -> tuple[History, Any, dict[str, Any]] | None:
        """Return the state, observation and info of a live Box2D environment, if one is known.

        Nothing records what the user played. So one move on from the last state found, or from
        the start, is tried for each likely action, until every attribute and body agrees.
        """
        stack = layers_of(live)
        seed = getattr(stack[-1], "_np_random_seed", None)
        if seed is None or seed < 0 or not _bodies_of(live):
            return None
        limits = [layer for layer in stack if isinstance(layer, gymnasium.wrappers.TimeLimit)]
        elapsed = limits[0]._elapsed_steps if limits else None
        origins = [self._found] if self._found and self._found[0] == seed else []
        for origin in dict.fromkeys([*origins, (seed, b"", ())]):
            steps = _LONGEST_MOVE if elapsed is None else elapsed - len(origin[1]) // self._stride
            for state, observation, info in self._continuations(origin, steps):
                if _bodies_of(self.env) == _bodies_of(live) and are_alike(self.env, live):
                    self._found = state
                    self._park(state)
                    return state, observation, info
        return None

    def _continuations(self, origin: History, steps: int) -> Iterator[tuple[History, Any, Any]]:
        """Bring ``env`` to ``origin``, then to each step of each likely move from there."""
        seed, played, _ = origin
        if steps < 0:
            return
        if played:  # Its last step is played again, for the observation.
            self.restore((seed, played[: -self._stride], ()))
            observation, *_, info = self.env.step(self._decoded(played[-self._stride :])[0])
        else:
            observation, info = self._begin(seed)
        yield origin, observation, info
        self._park(origin)
        for action in self._likely_actions(origin) if steps else ():
            self.restore(origin)
            for held in range(1, steps + 1):
                observation, _, terminated, truncated, info = self.env.step(*self._decoded(action))
                self.n_replayed += 1
                yield (seed, played + action * held, ()), observation, info
                if terminated or truncated:
                    break

    def _likely_actions(self, origin: History) -> list[bytes]:
        seed, played, _ = origin
        tried = [
            known[1][len(played) : len(played) + self._stride]
            for known in reversed(self._recent)
            if known[0] == seed and len(known[1]) > len(played) and known[1].startswith(played)
        ]
        if self._actions.is_discrete:
            every = np.arange(int(self._actions.low), int(self._actions.high) + 1, dtype=np.int64)
            tried += [action.tobytes() for action in every]
        return list(dict.fromkeys(tried))


def _leads_to(earlier: History, later: History) -> bool:
    shared = len(earlier[2])
    return (
        earlier[0] == later[0]
        and later[1].startswith(earlier[1])
        and earlier[2] == later[2][:shared]
        and all(position >= len(earlier[1]) for position, _ in later[2][shared:])
    )


def _bodies_of(env: Any) -> list[tuple[float, ...]]:
    """Return the place and speed of each Box2D body, less the sparks that drawing adds."""
    simulator = layers_of(env)[-1]
    world = vars(simulator).get("world")
    if not comes_from(world, "Box2D"):
        return []
    sparks = vars(simulator).get("particles", [])
    bodies = (body for body in world.bodies if body not in sparks)
    return [(*b.position, b.angle, *b.linearVelocity, b.angularVelocity) for b in bodies]
