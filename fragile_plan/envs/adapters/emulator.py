"""An Atari emulator whose saved states hold all that the next frame depends on.

ALE's own states miss two things. One is the action that a sticky frame repeats; so the emulator
runs with stickiness off, and it is applied here, from the same stream of random numbers. The other
is a frame that a reset left half drawn, as in Q*bert.
"""

import functools
import re
from typing import Any

import numpy as np

from fragile_plan.envs.adapters.layers import native_settings
from fragile_plan.errors import InexactEnvironmentError

# A counter that wraps around pays at least this much less than nothing, in one frame.
ROLL_OVER = -900
_STICKY = "repeat_action_probability"
_NOOP = (0, 1.0)
_FRAMES_COMPARED = 12

EmulatorState = tuple[bytes, bytes | int, int, tuple[int, float]]
"""ALE's state, the random future, frames played in that future, and the (action, strength) held."""


@functools.lru_cache(maxsize=256)
def _fresh_frames(future: bytes | int, stickiness: float, length: int) -> bytes:
    """Return, for each frame, whether it takes the new action."""
    if isinstance(future, int):
        return (np.random.default_rng(future).random(length) >= stickiness).tobytes()
    words, twister = np.frombuffer(future, "<u4"), np.random.MT19937(0)
    twister.state = {"bit_generator": "MT19937", "state": {"key": words[:-1], "pos": words[-1]}}
    # ALE draws once for each of the two players.
    return (twister.random_raw(2 * length)[::2] / 2**32 >= stickiness).tobytes()


def _future_of(ale: Any) -> bytes:
    """Return ALE's Mersenne Twister, which its state holds as text: 624 words and a position."""
    texts = re.findall(rb"(?:\d+ ){623,}\d+", ale.cloneState(include_rng=True).serialize())
    words = [int(word) for word in texts[-1].split()] if texts else []
    if len(words) not in (624, 625):
        raise InexactEnvironmentError(
            "This build of ale-py hides its random state, so sticky actions cannot be replayed. "
            "Use sticky_actions=0."
        )
    return np.array([*words, 624][:625], "<u4").tobytes()


class Emulator:
    """Stands in for the ``ale`` of a private ``AtariEnv``."""

    def __init__(self, game: Any) -> None:
        self.ale = ale = game.ale
        self._state_type = type(ale.cloneState())
        # The chance that a frame repeats the action before.
        self.stickiness = float(ale.getFloat(_STICKY))
        self._future: bytes | int = 0
        self._played, self._held = 0, _NOOP
        self._rom: Any = None
        if self.stickiness:
            ale.setFloat(_STICKY, 0.0)
            game.load_game()
        ale.reset_game()
        start, self.has_lives = ale.cloneState(), ale.lives() > 0
        first = self._opening()
        ale.restoreState(start)
        self._reset_leaves_a_trace = self._opening() != first
        # Whether it charges for time, as Skiing does.
        self.living_costs = bool(np.median([reward for reward, _ in first]) < 0)
        self._just_reset = False
        game.ale = self

    def _opening(self) -> list[tuple[int, bytes]]:
        return [(self.ale.act(0), self.ale.getRAM().tobytes()) for _ in range(_FRAMES_COMPARED)]

    def __getattr__(self, name: str) -> Any:
        return getattr(self.ale, name)

    def loadROM(self, rom: Any) -> None:
        """Load as the stock emulator does, since starting some games draws random numbers."""
        self.ale.setFloat(_STICKY, self.stickiness)
        self.ale.loadROM(rom)
        self._rom = rom if self.stickiness else None

    def reset_game(self) -> None:
        """Start a game, then turn ALE's own stickiness off."""
        ale = self.ale
        ale.reset_game()
        if self._rom is not None:
            start, self._future, self._played = ale.cloneState(), _future_of(ale), 0
            ale.setFloat(_STICKY, 0.0)
            ale.loadROM(self._rom)
            ale.restoreState(start)
            self._rom, self._held = None, _NOOP
        self._just_reset = True

    def act(self, action: Any, strength: float = 1.0) -> int:
        self._just_reset = False
        if not self.stickiness:
            return self.ale.act(action, strength)
        length = max(1024, 1 << self._played.bit_length())
        if _fresh_frames(self._future, self.stickiness, length)[self._played]:
            self._held = getattr(action, "value", action), float(strength)
        self._played += 1
        return self.ale.act(*self._held)

    def player(self) -> Any:
        """Return the fastest ``act``, for a caller that is about to use it."""
        self._just_reset = False
        return self.act if self.stickiness else self.ale.act

    def save(self) -> EmulatorState:
        return self.ale.cloneState().serialize(), self._future, self._played, self._held

    def read(self, ale: Any) -> EmulatorState:
        """Return the state of another emulator. ALE does not tell which action it holds."""
        if isinstance(ale, Emulator):
            return ale.save()
        return ale.cloneState().serialize(), _future_of(ale) if self.stickiness else 0, 0, _NOOP

    def restore(self, state: EmulatorState) -> None:
        """Go back to a state. The screen is stale until the next frame."""
        saved = self._state_type(state[0])
        if self._reset_leaves_a_trace:
            at_start = saved.getEpisodeFrameNumber() == 0
            if at_start and not self._just_reset:
                self.ale.reset_game()
            elif self._just_reset and not at_start:
                self.ale.reset_game()
                self.ale.act(0)
            self._just_reset = at_start
        self.ale.restoreState(saved)
        _, self._future, self._played, self._held = state

    def next_screen(self) -> np.ndarray | None:
        """Play an idle frame, since no state holds a screen, and return it. None if it is over."""
        if self.ale.game_over():
            return None
        self.act(0)
        return self.ale.getScreenRGB()

    def reseeded(self, state: EmulatorState, seed: int) -> EmulatorState:
        return (state[0], seed, 0, state[3]) if self.stickiness else state

    def is_defeat(self, reward: float, lost_life: bool) -> bool:
        if self.has_lives:
            return lost_life or reward <= 0
        return reward < 0 and not self.living_costs

    def difference(self, ale: Any) -> str | None:
        ours, theirs = (_settings_of(each) for each in (self, ale))
        other = (f"{k} is {theirs[k]!r}, not {v!r}" for k, v in ours.items() if theirs[k] != v)
        return next(other, None)


def _settings_of(ale: Any) -> dict[str, Any]:
    if isinstance(ale, Emulator):
        return native_settings(ale.ale) | {_STICKY: ale.stickiness}
    return native_settings(ale)
