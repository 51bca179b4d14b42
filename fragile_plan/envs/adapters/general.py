"""Any Gymnasium environment, wrappers included, by the fastest method that proves exact."""

import functools
import warnings
from typing import Any, cast

import gymnasium
import numpy as np

from fragile_plan.checks import check_int, check_seed
from fragile_plan.envs.adapters import atari
from fragile_plan.envs.adapters.adapter import Adapter, IsDead, Stepwise, as_reward
from fragile_plan.envs.adapters.blueprint import Blueprint
from fragile_plan.envs.adapters.emulator import ROLL_OVER
from fragile_plan.envs.adapters.endings import Endings
from fragile_plan.envs.adapters.freezing import CannotFreezeError
from fragile_plan.envs.adapters.keepers import Keeper, Snapshots, with_classes
from fragile_plan.envs.adapters.layers import Settings, layers_of, tables_of, time_limit_of
from fragile_plan.envs.adapters.live import LiveReader
from fragile_plan.envs.adapters.masks import mask_in
from fragile_plan.envs.adapters.pins import roots_of
from fragile_plan.envs.adapters.probe import HOW_TO_FIX, TABLE_COST, Probe, is_as
from fragile_plan.envs.adapters.rendering import can_be_drawn, holds_opengl, picture_of
from fragile_plan.envs.adapters.replaying import Replayer
from fragile_plan.envs.adapters.transfer import Transfer
from fragile_plan.envs.base import exclusive
from fragile_plan.errors import FileFormatError, InexactEnvironmentError, InvalidValueError
from fragile_plan.states import StatesEnv, StatesModel, object_array

# Tables are checked for changes after as many steps as freezing them takes microseconds.
_STEPS_PER_AUDIT_MICROSECOND = 1.0
_GAME_FLAGS = ("rolled_over", "lost_life")


class GymnasiumAdapter(Stepwise):
    """A state is the pair of a keeper's state and the last step's reward.

    Attributes:
        notes: What the user should know about the method chosen.
    """

    _local = (*Adapter._local, "_keeper", "_easel", "_live", "_transfer", "_start")
    # The last seed, with its state, observation and mask.
    _start: Any = None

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
        self._endings = Endings.from_rewards(probe.ordinary_rewards())
        self._has_masks, self._changing = probe.has_masks, probe.changing
        self._draws_in_vain = _draws_in_vain(self._keeper.env)
        self.max_episode_steps = time_limit_of(self._keeper.env)
        self._drew = probe.drew or self._keeper.drew
        self._tables = probe.tables if self.method in ("attributes", "mujoco", "emulator") else {}
        self._unaudited = 0
        self._classes: dict[str, type] = {}
        if isinstance(self._keeper, Snapshots):
            for state in probe.samples:
                with_classes(state, lambda kind: self._classes.setdefault(_path_of(kind), kind))
        if probe.frames_per_step:
            self.default_dt = max(1, round(atari.FRAMES_PER_DECISION / probe.frames_per_step))
            self.default_samples_per_step = atari.SAMPLES_PER_STEP
        self.notes = probe.notes(self.method)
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

    def _walkers_at(self, state: Any, observation: Any, mask: Any, batch_size: int) -> StatesEnv:
        walkers = StatesEnv(
            batch_size,
            states=object_array([(state, 0.0)] * batch_size),
            observs=np.repeat(observation[None], batch_size, axis=0),
        )
        if self._has_masks:
            walkers.update(action_masks=self._all_masks([mask] * batch_size))
        if self._keeper.emulator is not None:
            walkers.update({name: np.zeros(batch_size, bool) for name in _GAME_FLAGS})
        return walkers

    def _all_masks(self, masks: list[Any]) -> np.ndarray:
        free = np.ones(self._actions.n_choices, bool)
        return np.array([free if mask is None else mask for mask in masks]).reshape(-1, len(free))

    @exclusive
    def reset(self, batch_size: int = 1, *, seed: int | None = None) -> StatesEnv:
        batch_size, seed = check_int("batch_size", batch_size), check_seed(seed)
        if self._start is None or self._start[0] != seed:
            state, observation, info = self._keeper.start(seed)
            self._drew |= self._keeper.drew
            mask = None
            if self._has_masks:
                with self._blueprint.protected():
                    self._keeper.restore(state)
                    mask = mask_in(self._keeper.env, observation, info, self._actions)
            self._start = seed, (state, self._observations.convert(observation), mask)
        state, observation, mask = self._start[1]
        return self._walkers_at(state, observation, mask, batch_size)

    def act(self, env_states: StatesEnv, action: Any, dt: int) -> tuple[StatesEnv, int]:
        walker, taken = super().act(env_states, action, dt)
        if "_live" in vars(self):
            self._live.expect(walker.copy())
        return walker, taken

    @exclusive
    def timed_out(self, model_states: StatesModel, env_states: StatesEnv) -> np.ndarray:
        n, keeper = env_states.n, self._keeper
        actions, dts = self._actions.moves(model_states, n)
        moves = zip(self._states_of(env_states, n), self._actions.each(actions), dts, strict=True)
        terminated, another = [], self._actions.another
        if self._blueprint.shared:
            keeper.forget()
        with self._blueprint.protected():
            for (saved, _), action, dt in moves:
                keeper.restore(saved)
                terminated.append([keeper.step(another(action)) for _ in range(dt)][-1][2])
                keeper.save()
        return ~np.array(terminated, bool)

    @exclusive
    def _step_all(
        self, states: list[Any], actions: np.ndarray, dts: np.ndarray, cautious: bool
    ) -> StatesEnv:
        keeper, n = self._keeper, len(states)
        if self._blueprint.shared:  # The user's own steps move its simulator too.
            keeper.forget()
        moves = zip(states, self._actions.each(actions), dts.tolist(), strict=True)
        try:
            with self._blueprint.protected():
                rows = [self._hold(state, action, dt, cautious) for state, action, dt in moves]
        finally:
            self._drew |= keeper.drew
            self.n_replayed += keeper.n_replayed
            keeper.n_replayed = 0
        saved, observs, rewards, oobs, terminals, flags, masks, n_steps = (
            list(zip(*rows, strict=True)) or [()] * 8
        )
        fields = {
            "states": object_array(saved),
            "observs": np.array(observs, self._observations.dtype).reshape(
                n, *self._observations.shape
            ),
            "rewards": np.array(rewards, np.float64),
            "oobs": np.array(oobs, bool),
            "terminals": np.array(terminals, bool),
            "n_steps": np.array(n_steps, np.int64),
        }
        if self._has_masks:
            fields["action_masks"] = self._all_masks(list(masks))
        if keeper.emulator is not None:
            fields.update(
                zip(_GAME_FLAGS, np.array(flags, bool).reshape(n, 2).T.copy(), strict=True)
            )
        if self._tables:
            self._audit(n)
        return StatesEnv._of(n, fields)

    def _hold(self, state: Any, action: Any, dt: int, cautious: bool) -> tuple[Any, ...]:
        """Return one walker's fields after its move."""
        keeper, (saved, reward) = self._keeper, state
        keeper.restore(saved)
        emulator, total, taken = keeper.emulator, 0.0, 0
        dead = ended = rolled = barred = False
        mask = None
        while taken < dt and not (dead or ended or barred):
            taken += 1
            lives, before = emulator.ale.lives() if emulator else 0, reward
            given = action if taken == dt else self._actions.another(action)
            observation, reward, terminated, truncated, info = keeper.step(given)
            reward = as_reward(reward, self.name)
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
                    barred = not self._actions.allows(mask[None], self._actions.row(action)[None])[
                        0
                    ]
        seen = self._observations.convert(observation)
        flags = rolled, dead and not (ended or rolled) and self._is_dead is None
        return (keeper.save(), reward), seen, total, dead, ended and not dead, flags, mask, taken

    def _judged(self, by_default: bool, observation: Any, reward: float, info: Any) -> bool:
        if callable(self._is_dead):
            return bool(self._is_dead(observation, reward, info))
        return by_default if self._is_dead is None else self._is_dead

    def _audit(self, n_steps: int) -> None:
        """Now and then, make sure that the attributes too large to save have not changed."""
        self._unaudited += n_steps
        cost = sum(max(cost, TABLE_COST) for _, cost in self._tables.values())
        if self._unaudited < cost * _STEPS_PER_AUDIT_MICROSECOND:
            return
        self._unaudited = 0
        for path, (frozen, _) in self._tables.items():
            if not is_as(self._keeper.env, path, frozen):
                raise InexactEnvironmentError(
                    f"{self.name} changed its attribute {path[-1]!r}, which had seemed "
                    f"constant, so it was not being saved. {HOW_TO_FIX}"
                )

    @exclusive
    def reseed(self, env_states: StatesEnv, seeds: np.ndarray) -> StatesEnv:
        reseeded = self._keeper.reseeded
        with self._blueprint.protected():
            return self._reseed_each(env_states, seeds, lambda s, k: (reseeded(s[0], k), s[1]))

    def _play(self, env: Any, seed: int, actions: Any, dts: Any) -> Any:
        if not self._blueprint.is_cheap:  # Its copies may all drive one simulator.
            self._keeper.forget()
        return super()._play(env, seed, actions, dts)

    @exclusive
    def draw(self, state: Any) -> np.ndarray | None:
        if not can_be_drawn(self._keeper.env):
            return None
        easel = self._easel
        if not self._blueprint.is_cheap:  # Its copies may all drive one simulator.
            self._keeper.forget()
            easel.forget()
        with self._blueprint.protected():
            easel.restore(state[0])
            if easel.emulator is not None:
                return easel.emulator.next_screen()
            picture = picture_of(easel.env, self.name, restored=True)
            if isinstance(easel, Replayer):  # The next state to draw is likely to follow this one.
                easel.save()
        if holds_opengl(easel.env):  # Left open, it would be spoilt by the closing of any other.
            self._close_easel()
        return picture

    def _close_easel(self) -> None:
        easel = vars(self).pop("_easel", None)
        if isinstance(easel, Snapshots):
            self._blueprint.release(easel.env)
        elif easel is not None:
            easel.close()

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
                return self._walkers_at(state, *self._live.read(stack, state), 1)
        found = keeper.find(env) if isinstance(keeper, Replayer) else None
        if found is None:
            raise InvalidValueError(
                f"{self.name} is restored by replaying its actions, and those that led the live "
                "environment here are unknown. On Box2D, reset it with a seed and plan before "
                f"every move. Otherwise use run(), or change the environment. {HOW_TO_FIX}"
            )
        state, observation, info = found
        mask = mask_in(keeper.env, observation, info, self._actions)
        return self._walkers_at(state, self._observations.convert(observation), mask, 1)

    def state_parts(self, state: Any) -> dict[str, Any]:
        if not isinstance(self._keeper, Snapshots):
            return super().state_parts(state)
        parts = self._keeper.parts(state[0]) | {"reward": state[1]}
        return parts | {"generators": None} if self._draws_in_vain else parts

    def pack_states(self, states: np.ndarray) -> Any:
        # Classes that the probe met go by name. Any other needs pickle.
        return self._with_classes(
            states, lambda kind: _path_of(kind) if _path_of(kind) in self._classes else kind
        )

    def unpack_states(self, packed: Any) -> np.ndarray:
        def known(kind: Any) -> Any:
            if isinstance(kind, str) and kind not in self._classes:
                raise FileFormatError(f"A saved state holds a {kind}, and {self.name} has none.")
            return self._classes[kind] if isinstance(kind, str) else kind

        return object_array(self._with_classes(packed, known))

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
        for name in self._local:
            vars(self).pop(name, None)


def _path_of(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"


def _draws_in_vain(env: Any) -> bool:
    """Return whether ``env`` is a toy-text task that draws among one outcome at every step."""
    *wrappers, simulator = layers_of(env)
    return (
        bool(tables_of(simulator) & vars(simulator).keys() & {"P"})
        and all(type(wrapper) is gymnasium.wrappers.TimeLimit for wrapper in wrappers)
        and not getattr(simulator, "fickle_passenger", False)
        and all(len(moves) == 1 for row in simulator.P.values() for moves in row.values())
    )
