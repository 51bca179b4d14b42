"""Any Gymnasium environment, wrappers included, by the fastest method that proves exact."""

import contextlib
import functools
import warnings
from collections.abc import Iterator
from typing import Any, cast

import gymnasium
import numpy as np

from fragile_plan.envs.adapters import adapter, atari, layers
from fragile_plan.envs.adapters.adapter import Adapter, IsDead, Stepwise
from fragile_plan.envs.adapters.blueprint import Blueprint
from fragile_plan.envs.adapters.emulator import ROLL_OVER
from fragile_plan.envs.adapters.endings import Endings
from fragile_plan.envs.adapters.freezing import CannotFreezeError
from fragile_plan.envs.adapters.keepers import Keeper, Snapshots, roots_of, with_classes
from fragile_plan.envs.adapters.layers import Settings, layers_of, path_of
from fragile_plan.envs.adapters.live import LiveReader, Transfer
from fragile_plan.envs.adapters.observations import mask_in
from fragile_plan.envs.adapters.probe import HOW_TO_FIX, TABLE_COST, Probe, is_as
from fragile_plan.envs.adapters.replaying import Replayer
from fragile_plan.envs.base import exclusive
from fragile_plan.errors import FileFormatError, InexactEnvironmentError, InvalidValueError
from fragile_plan.states import StatesEnv, StatesModel, object_array


class GymnasiumAdapter(Stepwise):
    """A state is the pair of a keeper's state and the last step's reward."""

    _local = (*Adapter._local, "_keeper", "_easel", "_live", "_transfer", "_start")

    def __init__(self, blueprint: Blueprint, name: str, is_dead: IsDead, general: bool) -> None:
        self.name, self._blueprint, self._is_dead = name, blueprint, is_dead
        self._own_options = {} if is_dead is None else {"is_dead": is_dead}
        self._own_options |= {"general": True} if general else {}
        with blueprint.protected():
            probe = Probe(blueprint, name)
            if not probe.is_faithful():
                blueprint.use_factory()
                probe = Probe(blueprint, name)
            self.method, self._build_keeper, vars(self)["_keeper"] = probe.choose()
        self._actions, self._observations = probe.actions, probe.observations
        self.action_space, self.observation_space = probe.actions.space, probe.observations.space
        steps = [step for episode in probe.episodes for step in episode.outcomes[1:]]
        self._endings = Endings.from_rewards([step.reward for step in steps if not step.terminated])
        self._has_masks, self._changing = probe.has_masks, probe.changing
        self._draws_in_vain = _draws_in_vain(self._keeper.env)
        self.max_episode_steps = layers.time_limit_of(self._keeper.env)
        self._drew = probe.drew or self._keeper.drew
        self._tables = probe.tables if self.method not in ("get_state", "replay") else {}
        self._unaudited = 0
        self._classes: dict[str, type] = {}
        if isinstance(self._keeper, Snapshots):
            for state in probe.samples:
                with_classes(state, lambda kind: self._classes.setdefault(path_of(kind), kind))
        if probe.frames_per_step:
            self.default_dt = max(1, round(atari.FRAMES_PER_DECISION / probe.frames_per_step))
            self.default_samples_per_step = atari.SAMPLES_PER_STEP
        self.notes = probe.notes(self.method)  # What the user should know about the method chosen.
        for note in self.notes:
            warnings.warn(note, stacklevel=4)

    @functools.cached_property
    def _keeper(self) -> Keeper:
        return self._build_keeper()

    @functools.cached_property
    def _easel(self) -> Keeper:
        """A copy kept for drawing, which may change attributes and draw random numbers."""
        return self._build_keeper()

    @functools.cached_property
    def _settings(self) -> Settings:
        with self._blueprint.borrowed() as env:
            return Settings(env, self._changing)

    @functools.cached_property
    def _live(self) -> LiveReader:
        return LiveReader(self._blueprint, self._actions, self._observations, self._keeper)

    @functools.cached_property
    def _transfer(self) -> Transfer:
        return Transfer(self._blueprint, self._actions, cast(Snapshots, self._keeper))

    def __getstate__(self) -> dict[str, Any]:
        if self._blueprint.shared:
            raise InvalidValueError(
                f"{self.name} cannot go to another process, since "
                f"{', '.join(self._blueprint.shared)} cannot be copied. Pass a function that "
                "builds the environment."
            )
        return super().__getstate__()

    @property
    def uses_chance(self) -> bool:
        return self._drew and not self._draws_in_vain

    def convert_observation(self, observation: Any) -> np.ndarray:
        return self._observations.convert(observation)

    @contextlib.contextmanager
    def _in_use(self) -> Iterator[None]:
        keeper = self._keeper
        if self._blueprint.shared:  # The user's own steps move its simulator too.
            keeper.forget()
        try:
            with self._blueprint.protected():
                yield
        finally:
            self._drew |= keeper.drew
            self.n_replayed += keeper.n_replayed
            keeper.n_replayed = 0
        if self._tables:
            self._audit()

    def _first(self, seed: int) -> tuple[Any, np.ndarray, np.ndarray | None]:
        with self._in_use():
            state, observation, info = self._keeper.start(seed)
            if not self._has_masks:
                return (state, 0.0), self._observations.convert(observation), None
            self._keeper.restore(state)
            return (state, 0.0), *self._seen(observation, info)

    def _seen(self, observation: Any, info: Any) -> tuple[np.ndarray, np.ndarray | None]:
        mask = mask_in(self._keeper.env, observation, info, self._actions)
        return self._observations.convert(observation), mask

    def act(self, env_states: StatesEnv, action: Any, dt: int) -> tuple[StatesEnv, int]:
        walker, taken = super().act(env_states, action, dt)
        if "_live" in vars(self):
            self._live.expect(walker.copy())
        return walker, taken

    def timed_out(self, model_states: StatesModel, env_states: StatesEnv) -> np.ndarray:
        def terminates(state: Any, action: Any, dt: int) -> bool:
            self._keeper.restore(state[0])
            steps = [self._keeper.step(self._actions.another(action)) for _ in range(dt)]
            self._keeper.save()
            return steps[-1][2]

        return ~np.array(self._each_move(model_states, env_states, terminates), bool)

    def _hold(self, state: Any, action: Any, dt: int, cautious: bool) -> tuple[Any, ...]:
        keeper, (saved, reward) = self._keeper, state
        keeper.restore(saved)
        self._unaudited += 1
        emulator, total, taken = keeper.emulator, 0.0, 0
        dead = ended = rolled = barred = False
        mask = None
        while taken < dt and not (dead or ended or barred):
            taken += 1
            lives, before = emulator.ale.lives() if emulator else 0, reward
            given = action if taken == dt else self._actions.another(action)
            observation, reward, terminated, truncated, info = keeper.step(given)
            reward = adapter.as_reward(reward, self.name)
            total += reward
            ended = terminated or truncated
            if emulator is not None:
                lost_life = emulator.ale.lives() < lives
                rolled |= reward <= ROLL_OVER and not terminated
                if terminated or (cautious and lost_life):
                    lost = lost_life or emulator.is_defeat(reward, lost_life)
                    dead = self._judged(lost, observation, reward, info)
                dead |= cautious and rolled
            elif terminated:
                lost = not self._endings.is_goal(reward, before)
                dead = self._judged(lost, observation, reward, info)
            if self._has_masks:  # A method need not have an answer once the episode is over.
                mask = mask_in(None if ended else keeper.env, observation, info, self._actions)
                if mask is not None and taken < dt:
                    barred = not self._actions.allows(mask[None], self._actions.row(action)[None])
        seen = self._observations.convert(observation)
        return (keeper.save(), reward), seen, total, dead, ended, rolled, mask, taken

    def _audit(self) -> None:
        """Check that the tables are unchanged, after as many moves as that takes microseconds."""
        if self._unaudited < sum(max(cost, TABLE_COST) for _, cost in self._tables.values()):
            return
        self._unaudited = 0
        for path, (frozen, _) in self._tables.items():
            if not is_as(self._keeper.env, path, frozen):
                raise InexactEnvironmentError(
                    f"{self.name} changed its attribute {path[-1]!r}, which had seemed "
                    f"constant, so it was not being saved. {HOW_TO_FIX}"
                )

    def _reseeded(self, state: Any, seed: int) -> Any:
        return self._keeper.reseeded(state, seed)

    def _play(self, env: Any, seed: int, actions: Any, dts: Any) -> Any:
        if not self._blueprint.is_cheap:  # Its copies may all drive one simulator.
            self._keeper.forget()
        return super()._play(env, seed, actions, dts)

    @exclusive
    def draw(self, state: Any) -> np.ndarray | None:
        if not adapter.can_be_drawn(self._keeper.env):
            return None
        easel = self._easel
        if not self._blueprint.is_cheap:  # Its copies may all drive one simulator.
            self._keeper.forget()
            easel.forget()
        with self._blueprint.protected():
            easel.restore(state[0])
            if easel.emulator is not None:
                return easel.emulator.next_screen()
            picture = adapter.picture_of(easel.env, self.name, restored=True)
            if isinstance(easel, Replayer):  # The next state to draw is likely to follow this one.
                easel.save()
        # Left open, its OpenGL context would be spoilt by the closing of any other.
        if layers.comes_from(layers_of(easel.env)[-1], "gymnasium.envs.mujoco"):
            self._close_easel()
        return picture

    def _close_easel(self) -> None:
        if "_easel" in vars(self):
            vars(self).pop("_easel").close()

    def _difference(self, env: Any) -> str | None:
        physics = self._keeper.physics
        difference = self._settings.difference(env, physics.changing if physics else ())
        if difference is None and self._keeper.emulator is not None:
            return self._keeper.emulator.difference(layers_of(env)[-1].ale)
        for path, (frozen, _) in () if difference else self._tables.items():
            if not is_as(env, path, frozen):
                return f"its attribute {path[-1]!r} differs"
        return difference

    def _misfit(self, stack: list[Any]) -> str | None:
        if not isinstance(self._keeper, Snapshots):
            return "its state is known only by the actions that led to it, under these physics"
        return self._settings.misfit(stack)

    def _read(self, env: Any, approximate: bool) -> StatesEnv:
        keeper = self._keeper
        if isinstance(keeper, Snapshots):
            stack = self._settings.counterparts(layers_of(env))
            whose = "approximate" if approximate else "live"
            with self._blueprint.protected():
                try:
                    state = keeper.read(roots_of(env, stack), whose)
                except CannotFreezeError as error:
                    raise self._not_planned_for(str(error), "Plan on one built as it is") from error
                if approximate:
                    with self._blueprint.protected():
                        state = self._transfer.with_own_physics(state)
                return self._walker_at((state, 0.0), *self._live.read(stack, state))
        found = keeper.find(env) if isinstance(keeper, Replayer) else None
        if found is None:
            raise InvalidValueError(
                f"{self.name} is restored by replaying its actions, and those that led the live "
                "environment here are unknown. On Box2D, reset it with a seed and plan before "
                f"every move. Otherwise use run(), or change the environment. {HOW_TO_FIX}"
            )
        return self._walker_at((found[0], 0.0), *self._seen(*found[1:]))

    def state_parts(self, state: Any) -> dict[str, Any]:
        if not isinstance(self._keeper, Snapshots):
            return super().state_parts(state)
        parts = self._keeper.parts(state[0]) | {"reward": state[1]}
        return parts | {"generators": None} if self._draws_in_vain else parts

    def pack_states(self, states: np.ndarray) -> Any:
        # Classes that the probe met go by name. Any other needs pickle.
        known = self._classes
        packed = self._with_classes(states, lambda k: path_of(k) if path_of(k) in known else k)
        if packed and isinstance(self._keeper, Snapshots):
            packed[0] = (*packed[0], self._keeper.implied())  # It may be a copy of a used one.
        return packed

    def unpack_states(self, packed: Any) -> np.ndarray:
        def known(kind: Any) -> Any:
            if isinstance(kind, str) and kind not in self._classes:
                raise FileFormatError(f"A saved state holds a {kind}, and {self.name} has none.")
            return self._classes[kind] if isinstance(kind, str) else kind

        states, keeper = self._with_classes(packed, known), self._keeper
        if isinstance(keeper, Snapshots) and len(packed) and len(packed[0]) > 2:
            missing = [
                {name: v for name, v in theirs.items() if repr(v) != repr(ours.get(name, ...))}
                for theirs, ours in zip(packed[0][2], keeper.implied(), strict=False)
            ]
            if any(missing):
                states = [(keeper.completed(state, missing), reward) for state, reward in states]
        return object_array(states)

    def _with_classes(self, states: Any, change: Any) -> list[Any]:
        if self.method == "replay":
            return list(states)
        distinct = {id(state): state for state in states}
        made = {key: (with_classes(s[0], change), s[1]) for key, s in distinct.items()}
        return [made[id(state)] for state in states]

    def close(self) -> None:
        if "_keeper" in vars(self):
            self._keeper.close()
        self._close_easel()
        super().close()


def _draws_in_vain(env: Any) -> bool:
    """Return whether ``env`` is a toy-text task that draws among one outcome at every step."""
    *wrappers, simulator = layers_of(env)
    return (
        bool(layers.tables_of(simulator) & vars(simulator).keys() & {"P"})
        and all(type(wrapper) is gymnasium.wrappers.TimeLimit for wrapper in wrappers)
        and not getattr(simulator, "fickle_passenger", False)
        and all(len(moves) == 1 for row in simulator.P.values() for moves in row.values())
    )
