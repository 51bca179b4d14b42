"""Any Gymnasium environment, wrappers included, by the fastest method that proves exact."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any, cast

import gymnasium
import numpy as np

from fragile_plan.envs.adapters import atari, burden, graph, hidden, jax_keys, layers, packing
from fragile_plan.envs.adapters.adapter import Adapter
from fragile_plan.envs.adapters.blueprint import Blueprint
from fragile_plan.envs.adapters.configuration import Configuration
from fragile_plan.envs.adapters.easel import Easel
from fragile_plan.envs.adapters.emulator import ROLL_OVER
from fragile_plan.envs.adapters.endings import Endings
from fragile_plan.envs.adapters.freezing import CannotFreezeError
from fragile_plan.envs.adapters.keepers import Keeper
from fragile_plan.envs.adapters.live import LiveReader
from fragile_plan.envs.adapters.methods import choose_method
from fragile_plan.envs.adapters.observations import as_reward, mask_in
from fragile_plan.envs.adapters.physics import Whose
from fragile_plan.envs.adapters.rendering import can_be_drawn
from fragile_plan.envs.adapters.replaying import Replayer
from fragile_plan.envs.adapters.snapshots import Snapshots
from fragile_plan.envs.adapters.stepwise import Arrival, IsDead, Stepwise
from fragile_plan.envs.adapters.tables import changed_tables, cost_of_checking
from fragile_plan.envs.adapters.transfer import Transfer
from fragile_plan.envs.adapters.trial import HOW_TO_FIX, Trial
from fragile_plan.envs.base import exclusive
from fragile_plan.errors import InexactEnvironmentError, InvalidValueError
from fragile_plan.states import StatesEnv, StatesModel, object_array
from fragile_plan.support.warning import warn_user

# Looking at the size of a state takes as long as a few moves.
_MOVES_BETWEEN_WEIGHINGS = 1000


class GymnasiumAdapter(Stepwise):
    """A state is the pair of a keeper's state and the last step's reward.

    Attributes:
        notes: What the user should know about the method chosen.
        guard: If the probe has set one, it steps each batch, and watches what copies share.
    """

    process_local = (
        *Adapter.process_local,
        "_keeper",
        "_easel",
        "_live",
        "_transfer",
        "_start",
        "guard",
    )
    guard: Callable[[Callable[[], StatesEnv]], StatesEnv] | None = None
    _has_keys = False  # Whether its states hold JAX keys.
    # The most items in a state of the trial, until the user has been told that states are a burden.
    _usual_items: int | None = None
    _unweighed = 0  # Moves since the size of a state was last looked at.

    def __init__(self, blueprint: Blueprint, name: str, is_dead: IsDead, general: bool) -> None:
        self.name = name
        self.blueprint = blueprint
        self._is_dead = is_dead
        self.own_options = {} if is_dead is None else {"is_dead": is_dead}
        if general:
            self.own_options["general"] = True
        with blueprint.protected():
            trial = _faithful_trial(blueprint, name)
            method = choose_method(trial)
        self.method = method.name
        self.notes = method.notes
        self._build_keeper = method.build_keeper
        self._keeper = method.keeper
        self._learn_from(trial)
        self._classes: dict[str, type] = {}
        if self.method != "replay":
            self._classes = packing.classes_in(method.states)
            self._has_keys = jax_keys.hold_keys(values for _, values, _, _ in method.states)
            if not self.notes:
                self._usual_items = max(map(burden.n_items_in, method.states))
        self._learn_what_is_hidden()

    def _learn_from(self, trial: Trial) -> None:
        self.action_format = trial.actions
        self._observations = trial.observations
        self.action_space = trial.actions.space
        self.observation_space = trial.observations.space
        self.max_episode_steps = layers.time_limit_of(self._keeper.env)
        steps = [step for episode in trial.episodes for step in episode.results[1:]]
        self._endings = Endings.from_rewards([step.reward for step in steps if not step.terminated])
        self._has_masks = trial.has_masks
        self._changing = trial.changing
        self._drew = trial.drew or self._keeper.drew
        self._draws_in_vain = _draws_in_vain(self._keeper.env)
        self._tables = {} if self.method in ("get_state", "replay") else trial.tables
        self._unaudited = 0  # Moves since the tables were last checked.
        if trial.frames_per_step:
            self.default_dt = max(1, round(atari.FRAMES_PER_DECISION / trial.frames_per_step))
            self.default_samples_per_step = atari.SAMPLES_PER_STEP

    def _learn_what_is_hidden(self) -> None:
        stack = layers.layers_of(self._keeper.env)
        self.foresight = any(layers.own_attribute(layer, "foresight") is True for layer in stack)
        has_hook = bool(hidden.hooks_of(self._keeper.env))
        self._drew |= has_hook or self._has_keys
        if self.method == "replay" and not has_hook:
            for path, value in graph.walk(stack):
                if jax_keys.is_key(value):  # Only a snapshot's keys can be replaced.
                    self.note_foreseeable(f"its attribute {path[1]!r}")

    def note_foreseeable(self, part: str) -> None:
        """Refuse from now on to imagine a future, since ``part`` of a state would give it away."""
        self.foreseeable = (
            f"A planner would foresee the luck of {self.name}, which {part} fixes. Draw from "
            "self.np_random, or replace it in a method redraw_hidden(rng). Set foresight = True "
            "on it if a planner may know that."
        )

    def name_of_part(self, path: graph.Path) -> str:
        """Return what the user would call the value at ``path`` in a first walker's fields."""
        saved, _ = self.first_walker(0).states[0]
        labels = [label for label, _ in burden.labelled_parts(saved, self.method)]
        # A state's first half is a snapshot, whose second part has the attributes' values.
        is_attribute = path[:3] == ("states", 0, 1)
        return labels[path[3]] if is_attribute else labels[-1]

    @contextlib.contextmanager
    def unnoticed(self) -> Iterator[None]:
        """Let no trace remain of the steps taken meanwhile."""
        drew = self._drew
        try:
            yield
        finally:
            self._drew = drew
            self._keeper.drew = drew
            self._start = None
            self.n_replayed = 0
            self._unaudited = 0
            self._unweighed = 0

    @functools.cached_property
    def _keeper(self) -> Keeper:
        return self._build_keeper()

    @functools.cached_property
    def _easel(self) -> Easel:
        return Easel(self.blueprint, self._build_keeper, self.name)

    @functools.cached_property
    def configuration(self) -> Configuration:
        with self.blueprint.borrowed() as env:
            return Configuration(env, self._changing)

    @functools.cached_property
    def _live(self) -> LiveReader:
        keeper = cast(Snapshots, self._keeper)
        return LiveReader(self.blueprint, self.action_format, self._observations, keeper)

    @functools.cached_property
    def _transfer(self) -> Transfer:
        return Transfer(self.blueprint, self.action_format, cast(Snapshots, self._keeper))

    def __getstate__(self) -> dict[str, Any]:
        if self.blueprint.shared:
            raise InvalidValueError(
                f"{self.name} cannot go to another process, since "
                f"{', '.join(self.blueprint.shared)} cannot be copied. Pass a function that "
                "builds the environment."
            )
        return super().__getstate__()

    @property
    def uses_chance(self) -> bool:
        return self._drew and not self._draws_in_vain

    @property
    def guesses_deaths(self) -> bool:  # type: ignore[override]
        return self._is_dead is None and self._keeper.emulator is None

    def convert_observation(self, observation: Any) -> np.ndarray:
        return self._observations.convert(observation)

    def restore_observations(self, observs: np.ndarray) -> Any:
        """Return rows of ``observs`` as one batch of the Gymnasium environment's own space."""
        return self._observations.restore(observs)

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        keeper = self._keeper
        if self.blueprint.shares_simulator:
            keeper.forget()
        try:
            with self.blueprint.protected():
                yield
        finally:
            self._drew |= keeper.drew
            self.n_replayed += keeper.n_replayed
            keeper.n_replayed = 0
        if self._tables:
            self._audit_tables()

    def _audit_tables(self) -> None:
        """Check that the tables are unchanged, after as many moves as that takes microseconds."""
        if self._unaudited < cost_of_checking(self._tables):
            return
        self._unaudited = 0
        if changed := changed_tables(self._keeper.env, self._tables):
            raise InexactEnvironmentError(
                f"{self.name} changed its attribute {changed[0][-1]!r}, which had seemed "
                f"constant, so it was not being saved. {HOW_TO_FIX}"
            )

    def start_episode(self, seed: int) -> tuple[Any, np.ndarray, np.ndarray | None]:
        with self.in_use():
            saved, observation, info = self._keeper.start(seed)
            mask = None
            if self._has_masks:
                self._keeper.restore(saved)
                mask = mask_in(self._keeper.env, observation, info, self.action_format)
            return (saved, 0.0), self._observations.convert(observation), mask

    def step(self, model_states: StatesModel, env_states: StatesEnv) -> StatesEnv:
        step = functools.partial(super().step, model_states, env_states)
        walkers = step() if self.guard is None else self.guard(step)
        self._unweighed += walkers.n
        if self._usual_items is not None and self._unweighed >= _MOVES_BETWEEN_WEIGHINGS:
            self._unweighed = 0
            saved, _ = walkers.states[0]
            if note := burden.note_on_growth(self.name, self.method, saved, self._usual_items):
                self._usual_items = None
                self.notes.append(note)
                warn_user(note)
        return walkers

    def hold(self, state: Any, action: Any, dt: int, cautious: bool) -> Arrival:
        saved, reward = state
        keeper = self._keeper
        keeper.restore(saved)
        self._unaudited += 1
        emulator = keeper.emulator
        total = 0.0
        dead = rolled_over = False
        mask = None
        for taken in range(1, dt + 1):
            is_last = taken == dt
            lives = emulator.ale.lives() if emulator else 0
            reward_before = reward
            given = action if is_last else self.action_format.another(action)
            observation, reward, terminated, truncated, info = keeper.step(given)
            reward = as_reward(reward, self.name)
            total += reward
            ended = terminated or truncated
            if emulator is not None:
                lost_life = emulator.ale.lives() < lives
                rolled_over |= reward <= ROLL_OVER and not terminated
                if terminated or (cautious and lost_life):
                    lost = lost_life or emulator.is_defeat(reward, lost_life)
                    dead = self.is_death(lost, observation, reward, info)
                dead |= cautious and rolled_over
            elif terminated:
                lost = not self._endings.is_goal(reward, reward_before)
                dead = self.is_death(lost, observation, reward, info)
            if self._has_masks:  # A method need not have an answer once the episode is over.
                mask = mask_in(None if ended else keeper.env, observation, info, self.action_format)
            if is_last or dead or ended or (mask is not None and self._forbids(mask, action)):
                break
        seen = self._observations.convert(observation)
        return (keeper.save(), reward), seen, total, dead, ended, rolled_over, mask, taken

    def _forbids(self, mask: np.ndarray, action: Any) -> bool:
        return not self.action_format.allows(mask[None], self.action_format.row(action)[None])[0]

    def act(self, env_states: StatesEnv, action: Any, dt: int) -> tuple[StatesEnv, int]:
        walker, taken = super().act(env_states, action, dt)
        if "_live" in vars(self):
            self._live.expect(walker.copy())
        return walker, taken

    def timed_out(self, model_states: StatesModel, env_states: StatesEnv) -> np.ndarray:
        return ~np.array(self.each_move(model_states, env_states, self._terminates), bool)

    def _terminates(self, state: Any, action: Any, dt: int) -> bool:
        saved, _ = state
        self._keeper.restore(saved)
        for _ in range(dt):
            _, _, terminated, _, _ = self._keeper.step(self.action_format.another(action))
        self._keeper.save()
        return terminated

    def reseeded(self, saved: Any, seed: int) -> Any:
        saved = self._keeper.reseeded(saved, seed)
        if not self._has_keys:
            return saved
        names, values, chance, engine = saved
        return names, jax_keys.with_new_keys(values, np.random.default_rng(seed)), chance, engine

    def play_plan(self, env: Any, seed: int, actions: Any, dts: Any) -> Any:
        self._before_using_another_copy()
        return super().play_plan(env, seed, actions, dts)

    def _before_using_another_copy(self) -> None:
        if not self.blueprint.is_cheap:  # Its copies may all drive one simulator.
            self._keeper.forget()

    @exclusive
    def draw(self, state: Any) -> np.ndarray | None:
        if not can_be_drawn(self._keeper.env):
            return None
        saved, _ = state
        self._before_using_another_copy()
        return self._easel.draw(saved)

    def difference_from(self, env: Any) -> str | None:
        keeper = self._keeper
        edited = keeper.physics.carried if keeper.physics else ()
        if difference := self.configuration.difference(env, edited):
            return difference
        if keeper.emulator is not None:
            return keeper.emulator.difference(layers.simulator_of(env).ale)
        if changed := changed_tables(env, self._tables):
            return f"its attribute {changed[0][-1]!r} differs"
        return None

    def misfit_of(self, env: Any) -> str | None:
        if isinstance(self._keeper, Replayer):
            return "its state is known only by the actions that led to it, under these physics"
        return self.configuration.misfit(layers.layers_of(env))

    def read_live(self, env: Any, approximate: bool) -> StatesEnv:
        if isinstance(self._keeper, Replayer):
            return self._find_history(self._keeper, env)
        with self.blueprint.protected():
            return self._take_snapshot(cast(Snapshots, self._keeper), env, approximate)

    def _take_snapshot(self, keeper: Snapshots, env: Any, approximate: bool) -> StatesEnv:
        stack = self.configuration.counterparts(layers.layers_of(env))
        whose: Whose = "approximate" if approximate else "live"
        try:
            saved = keeper.read(layers.roots_of(env, stack), whose)
        except CannotFreezeError as error:
            raise self.not_planned_for(str(error), "Plan on one built as it is") from error
        if approximate:
            with self.blueprint.protected():
                saved = self._transfer.with_own_physics(saved)
        observation, mask = self._live.read(stack, saved)
        return self.walker_at((saved, 0.0), observation, mask)

    def _find_history(self, keeper: Replayer, env: Any) -> StatesEnv:
        found = keeper.find(env)
        if found is None:
            raise InvalidValueError(
                f"{self.name} is restored by replaying its actions, and those that led the live "
                "environment here are unknown. On Box2D, reset it with a seed and plan before "
                f"every move. Otherwise use run(), or change the environment. {HOW_TO_FIX}"
            )
        history, observation, info = found
        mask = mask_in(keeper.env, observation, info, self.action_format)
        return self.walker_at((history, 0.0), self._observations.convert(observation), mask)

    def state_parts(self, state: Any) -> dict[str, Any]:
        if not isinstance(self._keeper, Snapshots):
            return super().state_parts(state)
        saved, reward = state
        parts = self._keeper.parts(saved) | {"reward": reward}
        if self._draws_in_vain:
            parts["generators"] = None
        return parts

    def pack_states(self, states: np.ndarray) -> Any:
        if isinstance(self._keeper, Snapshots):
            return packing.pack(states, self._keeper, self._classes)
        return list(states)

    def unpack_states(self, packed: Any) -> np.ndarray:
        if isinstance(self._keeper, Snapshots):
            packed = packing.unpack(packed, self._keeper, self._classes, self.name)
        return object_array(packed)

    def close(self) -> None:
        if "_keeper" in vars(self):
            self._keeper.close()
        if "_easel" in vars(self):
            self._easel.close()
        super().close()


def _faithful_trial(blueprint: Blueprint, name: str) -> Trial:
    """Try copies. If they behave unlike what the factory builds, try what it builds instead."""
    trial = Trial(blueprint, name)
    if trial.is_faithful():
        return trial
    blueprint.use_factory()
    return Trial(blueprint, name)


def _draws_in_vain(env: Any) -> bool:
    """Return whether ``env`` is a toy-text task that draws among one outcome at every step."""
    *wrappers, simulator = layers.layers_of(env)
    has_transition_table = "P" in layers.tables_of(simulator) and "P" in vars(simulator)
    return (
        has_transition_table
        and all(type(wrapper) is gymnasium.wrappers.TimeLimit for wrapper in wrappers)
        and not getattr(simulator, "fickle_passenger", False)
        and all(len(moves) == 1 for row in simulator.P.values() for moves in row.values())
    )
