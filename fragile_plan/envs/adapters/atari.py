"""Atari games, played directly on the emulator."""

import functools
from typing import Any

import numpy as np
from gymnasium import spaces

from fragile_plan.envs.actions import ActionFormat
from fragile_plan.envs.adapters import layers
from fragile_plan.envs.adapters.adapter import Adapter, IsDead, Stepwise
from fragile_plan.envs.adapters.blueprint import Blueprint
from fragile_plan.envs.adapters.emulator import ROLL_OVER, Emulator
from fragile_plan.envs.base import exclusive
from fragile_plan.states import StatesEnv, StatesModel

FRAMES_PER_DECISION = 15
SAMPLES_PER_STEP = 100
# With other settings, a state may depend on the frames before it. The general adapter finds out.
_ORDINARY = {"frame_skip": 1, "color_averaging": False, "truncate_on_loss_of_life": False}
_OBSERVERS = {"ram": "getRAM", "rgb": "getScreenRGB", "grayscale": "getScreenGrayscale"}


def is_bare_atari(env: Any) -> bool:
    """Return whether ``env`` is a joystick game with a fixed frameskip and at most a time limit."""
    game = layers.layers_of(env)[-1]
    return (
        layers.path_of(type(game)) == "ale_py.env.AtariEnv"
        and layers.is_stock(env)
        and layers.native_settings(game.ale).items() >= _ORDINARY.items()
        and isinstance(game._frameskip, int)
        and isinstance(game.action_space, spaces.Discrete)
        and isinstance(game.observation_space, spaces.Box)
    )


class Atari(Stepwise):
    """A state is the pair of the emulator's state and the steps played.

    Looking ahead, a lost life kills a walker, and so does a score that rolls over, which the field
    ``rolled_over`` marks. ``lost_life`` marks the dead who could play on. In ``act``, only a lost
    game kills.
    """

    method = "emulator"
    default_samples_per_step = SAMPLES_PER_STEP
    _local = (*Adapter._local, "_game", "_present", "_start")
    # The state that the emulator is in, which needs no restoring.
    _present: Any = None

    def __init__(self, env: Any, blueprint: Blueprint, name: str, is_dead: IsDead) -> None:
        game = env.unwrapped
        self.name, self._blueprint, self._is_dead = name, blueprint, is_dead
        self._own_options = {} if is_dead is None else {"is_dead": is_dead}
        self.action_space = spaces.Discrete(game.action_space.n)
        self.observation_space = spaces.Box(0, 255, game.observation_space.shape, np.uint8)
        self._actions = ActionFormat(self.action_space, name)
        self._joystick = [action.value for action in game._action_set]
        self.action_names = [action.name.lower() for action in game._action_set]
        self._frameskip = game._frameskip
        self.max_episode_steps = layers.time_limit_of(env)
        self._step_limit = self.max_episode_steps or 2**62
        self._is_sticky = game.ale.getFloat("repeat_action_probability") > 0
        self.default_dt = max(1, round(FRAMES_PER_DECISION / self._frameskip))

    @functools.cached_property
    def _game(self) -> Any:
        env = self._blueprint.build()
        vars(self)["_settings"] = layers.Settings(env)
        Emulator(env.unwrapped)
        return env.unwrapped

    @property
    def uses_chance(self) -> bool:
        return self._is_sticky

    @property
    def frames_per_second(self) -> float:
        return 60.0 / self._frameskip

    def _first(self, seed: int) -> tuple[Any, np.ndarray, None]:
        self._present = None
        observation, _ = self._game.reset(seed=seed)
        return (self._game.ale.save(), 0), observation, None

    @exclusive
    def timed_out(self, model_states: StatesModel, env_states: StatesEnv) -> np.ndarray:
        limit, self._step_limit = self._step_limit, 2**62
        try:
            return ~self.step(model_states, env_states).terminals
        finally:
            self._step_limit = limit

    def _hold(self, state: Any, action: int, dt: int, cautious: bool) -> tuple[Any, ...]:
        emulator, action = self._game.ale, self._joystick[action]
        present, self._present = self._present, None
        if state is not present:
            emulator.restore(state[0])
        ale, act = emulator.ale, emulator.player()
        get_lives, is_over, more_frames = ale.lives, ale.game_over, range(self._frameskip - 1)
        lives, total, taken = get_lives(), 0, 0
        dead = over = rolled = False
        dt = min(dt, max(1, self._step_limit - state[1]))
        while taken < dt and not (dead or over):
            reward = act(action)
            for _ in more_frames:
                reward += act(action)
            total += reward
            taken += 1
            if is_over() or get_lives() != lives or reward <= ROLL_OVER:
                over, lost_life, lives = is_over(), get_lives() < lives, get_lives()
                if is_over(with_truncation=False):
                    dead = self._died(emulator.is_defeat(reward, lost_life), reward)
                else:
                    rolled |= reward <= ROLL_OVER
                    dead = cautious and (rolled or (lost_life and self._died(True, reward)))
        steps = state[1] + taken
        self._present = emulator.save(), steps
        ended = over or steps >= self._step_limit
        return self._present, self._observed(ale), total, dead, ended, rolled, None, taken

    def _observed(self, ale: Any) -> np.ndarray:
        return getattr(ale, _OBSERVERS[self._game._obs_type])()

    def _died(self, by_default: bool, reward: float) -> bool:
        return self._judged(by_default, self._game._get_obs(), reward, self._game._get_info())

    def _reseeded(self, state: Any, seed: int) -> Any:
        return self._game.ale.reseeded(state, seed)

    def reseed(self, env_states: StatesEnv, seeds: np.ndarray) -> StatesEnv:
        return super().reseed(env_states, seeds) if self._is_sticky else env_states

    @exclusive
    def draw(self, state: Any) -> np.ndarray | None:
        self._present = None
        self._game.ale.restore(state[0])
        return self._game.ale.next_screen()

    def _difference(self, env: Any) -> str | None:
        emulator = self._game.ale
        return super()._difference(env) or emulator.difference(env.unwrapped.ale)

    def _read(self, env: Any, approximate: bool) -> StatesEnv:
        ale = env.unwrapped.ale
        state = self._game.ale.read(ale), self._steps_played(env)
        return self._walker_at(state, self._observed(ale))
