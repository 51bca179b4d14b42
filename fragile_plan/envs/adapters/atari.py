"""Atari games, played directly on the emulator."""

import functools
from typing import Any

import numpy as np
from gymnasium import spaces

from fragile_plan.envs.actions import ActionFormat
from fragile_plan.envs.adapters import layers
from fragile_plan.envs.adapters.adapter import Adapter
from fragile_plan.envs.adapters.blueprint import Blueprint
from fragile_plan.envs.adapters.configuration import Configuration, native_settings
from fragile_plan.envs.adapters.emulator import FRAME_RATE, ROLL_OVER, STICKINESS, Emulator
from fragile_plan.envs.adapters.stepwise import Arrival, IsDead, Stepwise
from fragile_plan.envs.adapters.stock import is_stock
from fragile_plan.envs.base import exclusive
from fragile_plan.errors import InexactEnvironmentError
from fragile_plan.states import StatesEnv, StatesModel

FRAMES_PER_DECISION = 15
SAMPLES_PER_STEP = 100
# With other settings, a state may depend on the frames before it. The general adapter finds out.
_ORDINARY = {"frame_skip": 1, "color_averaging": False, "truncate_on_loss_of_life": False}
_OBSERVERS = {"ram": "getRAM", "rgb": "getScreenRGB", "grayscale": "getScreenGrayscale"}
_NO_STEP_LIMIT = 2**62
# The probe of a game: so many random moves, each held for so many frames.
_MOVES_PROBED = 32
_FRAMES_HELD = 4
_GAMES_THAT_REPEAT: set[str] = set()


def is_bare_atari(env: Any) -> bool:
    """Return whether ``env`` is a joystick game with a fixed frameskip and at most a time limit."""
    game = layers.simulator_of(env)
    return (
        layers.path_of(type(game)) == "ale_py.env.AtariEnv"
        and is_stock(env)
        and native_settings(game.ale).items() >= _ORDINARY.items()
        and isinstance(game._frameskip, int)
        and isinstance(game.action_space, spaces.Discrete)
        and isinstance(game.observation_space, spaces.Box)
    )


def _restores_every_frame(ale: Any, joystick: list[int]) -> bool:
    """Play some frames, then each again from its saved state, in another order."""
    rng = np.random.default_rng(0)
    frames = []
    for action in rng.choice(joystick, _MOVES_PROBED).repeat(_FRAMES_HELD).tolist():
        before = ale.cloneState()
        ale.act(action)
        frames.append((before, action, ale.getRAM()))
    for index in rng.permutation(len(frames)):
        before, action, memory = frames[index]
        ale.restoreState(before)
        ale.act(action)
        if not np.array_equal(ale.getRAM(), memory):
            return False
    return True


class Atari(Stepwise):
    """A state is the pair of the emulator's state and the steps played.

    Looking ahead, a lost life kills a walker, and so does a score that rolls over, which the field
    ``rolled_over`` marks. ``lost_life`` marks the dead who could play on. In ``act``, only a lost
    game kills. A plan under sticky actions replays on a stock game with that probability and
    seed. ALE does not tell which action a sticky frame would repeat, so in a live game that is
    taken to be no action.
    """

    method = "emulator"
    default_samples_per_step = SAMPLES_PER_STEP
    process_local = (*Adapter.process_local, "_game", "_present", "_start")
    # The state that the emulator is in, which needs no restoring.
    _present: Any = None

    def __init__(self, env: Any, blueprint: Blueprint, name: str, is_dead: IsDead) -> None:
        game = env.unwrapped
        self.name = name
        self.blueprint = blueprint
        self._is_dead = is_dead
        self.own_options = {} if is_dead is None else {"is_dead": is_dead}
        self.action_space = spaces.Discrete(game.action_space.n)
        self.observation_space = spaces.Box(0, 255, game.observation_space.shape, np.uint8)
        self.action_format = ActionFormat(self.action_space, name)
        self._joystick = [action.value for action in game._action_set]
        self.action_names = [action.name.lower() for action in game._action_set]
        self._frameskip = game._frameskip
        self.max_episode_steps = layers.time_limit_of(env)
        self._step_limit = self.max_episode_steps or _NO_STEP_LIMIT
        self._is_sticky = game.ale.getFloat(STICKINESS) > 0
        self.default_dt = max(1, round(FRAMES_PER_DECISION / self._frameskip))

    @functools.cached_property
    def _game(self) -> Any:
        env = self.blueprint.build()
        self.configuration = Configuration(env)  # It saves loading the game a second time.
        game = env.unwrapped
        emulator = Emulator(game)
        if game._game not in _GAMES_THAT_REPEAT:
            if not _restores_every_frame(emulator.ale, self._joystick):
                raise InexactEnvironmentError(
                    f"{self.name} leaves frames half drawn, which ALE cannot save, so its plans "
                    "would not replay. Pass general=True to make_env, which is exact but slow."
                )
            _GAMES_THAT_REPEAT.add(game._game)
        return game

    @property
    def uses_chance(self) -> bool:
        return self._is_sticky

    @property
    def frames_per_second(self) -> float:
        return FRAME_RATE / self._frameskip

    def start_episode(self, seed: int) -> tuple[Any, np.ndarray, None]:
        self._present = None
        observation, _ = self._game.reset(seed=seed)
        return (self._game.ale.save(), 0), observation, None

    @exclusive
    def timed_out(self, model_states: StatesModel, env_states: StatesEnv) -> np.ndarray:
        limit = self._step_limit
        self._step_limit = _NO_STEP_LIMIT
        try:
            return ~self.step(model_states, env_states).terminals
        finally:
            self._step_limit = limit

    def hold(self, state: Any, action: int, dt: int, cautious: bool) -> Arrival:
        saved, steps_played = state
        emulator = self._game.ale
        is_present = state is self._present
        self._present = None
        if not is_present:
            emulator.restore(saved)
        # The loop runs for every frame, so all that it calls is looked up once.
        act = emulator.player()
        count_lives = emulator.ale.lives
        is_over = emulator.ale.game_over
        further_frames = range(self._frameskip - 1)
        joystick = self._joystick[action]
        dt = min(dt, max(1, self._step_limit - steps_played))
        lives = count_lives()
        total = taken = 0
        dead = over = rolled_over = False
        while taken < dt and not (dead or over):
            reward = act(joystick)
            for _ in further_frames:
                reward += act(joystick)
            total += reward
            taken += 1
            if is_over() or count_lives() != lives or reward <= ROLL_OVER:
                over = is_over()
                lost_life = count_lives() < lives
                lives = count_lives()
                if is_over(with_truncation=False):
                    dead = self._died(emulator.is_defeat(reward, lost_life), reward)
                else:
                    rolled_over |= reward <= ROLL_OVER
                    if cautious:
                        dead = rolled_over or (lost_life and self._died(True, reward))
        steps_played += taken
        self._present = emulator.save(), steps_played
        ended = over or steps_played >= self._step_limit
        observation = self._observed(emulator.ale)
        return self._present, observation, total, dead, ended, rolled_over, None, taken

    def _observed(self, ale: Any) -> np.ndarray:
        return getattr(ale, _OBSERVERS[self._game._obs_type])()

    def _died(self, by_default: bool, reward: float) -> bool:
        return self.is_death(by_default, self._game._get_obs(), reward, self._game._get_info())

    def reseeded(self, saved: Any, seed: int) -> Any:
        return self._game.ale.reseeded(saved, seed)

    def reseed(self, env_states: StatesEnv, seeds: np.ndarray) -> StatesEnv:
        return super().reseed(env_states, seeds) if self._is_sticky else env_states

    @exclusive
    def draw(self, state: Any) -> np.ndarray | None:
        """Return the screen one idle frame later, since no state holds one. Videos are exact."""
        self._present = None
        saved, _ = state
        self._game.ale.restore(saved)
        return self._game.ale.next_screen()

    def difference_from(self, env: Any) -> str | None:
        emulator = self._game.ale
        return super().difference_from(env) or emulator.difference(env.unwrapped.ale)

    def read_live(self, env: Any, approximate: bool) -> StatesEnv:
        ale = env.unwrapped.ale
        state = self._game.ale.read(ale), self.steps_played(env)
        return self.walker_at(state, self._observed(ale))
