"""``check_env``: the proof that restoring a state repeats its outcome."""

import dataclasses
import math
import pickle
import time
from typing import Any

import cloudpickle
import numpy as np

from fragile_plan.envs.adapters import trial
from fragile_plan.envs.adapters.adapter import Adapter
from fragile_plan.envs.adapters.values import describe_difference
from fragile_plan.envs.base import Environment
from fragile_plan.envs.make import as_environment
from fragile_plan.envs.probe import questions
from fragile_plan.envs.probe.walks import Deadline, Stride, Walks
from fragile_plan.errors import InexactEnvironmentError, InvalidValueError
from fragile_plan.states import StatesEnv, StatesModel
from fragile_plan.support.checks import check_int, check_seed

_WALKERS = 4
# Where results depend on the batch, the drift grows, so only this many moves are replayed.
_DRIFTING_MOVES = 3
_STEPPED_SINGLY = (
    "Its step ignores model_states.dt, or was not seen to add up over it, so it is stepped singly."
)
_DRIFT = "Its last digits depend on the batch. StepSwarm does not mind; a Swarm's plan may drift."


@dataclasses.dataclass(frozen=True)
class CheckReport:
    """What ``check_env`` found. ``str`` gives text, and ``to_dict`` JSON values.

    Attributes:
        name: The environment.
        method: How states are saved and restored.
        stochastic: Whether a step drew random numbers.
        n_steps: Steps that were played twice and agreed.
        state_bytes: Size of one pickled state, or None if it cannot be pickled.
        steps_per_second: Rough speed in small batches, saving and restoring included.
        notes: Anything else worth knowing.
    """

    name: str
    method: str
    stochastic: bool
    n_steps: int
    state_bytes: int | None
    steps_per_second: float
    notes: tuple[str, ...] = ()

    def to_dict(self) -> dict[str, Any]:
        return dataclasses.asdict(self) | {"notes": list(self.notes)}

    def __str__(self) -> str:
        size = "cannot be pickled" if self.state_bytes is None else f"{self.state_bytes:,} bytes"
        lines = [
            f"{self.name} restores exactly: {self.n_steps:,} steps were repeated.",
            f"method: {self.method}",
            f"stochastic: {'yes' if self.stochastic else 'no'}",
            f"state: {size}",
            f"speed: about {self.steps_per_second:,.0f} steps a second",
        ]
        return "\n".join(lines + [f"note: {note}" for note in self.notes])


def check_env(env: Any, *, n_moves: int = 40, seed: int | None = 0, **options: Any) -> CheckReport:
    """Play random moves, play each again from its saved state, and compare to the last bit.

    The second time, the moves come backwards and the walkers in another order. One walker's plan
    is then replayed from the seed, on a stock environment if there is one.

    Args:
        env: Anything that ``make_env`` takes.
        n_moves: Moves for each of a few walkers.
        seed: Fixes the episode and the moves.
        **options: Passed to ``make_env``.

    Raises:
        InexactEnvironmentError: It says what differed, and how to fix it.
    """
    n_moves = check_int("n_moves", n_moves)
    seed = check_seed(seed)
    built = as_environment(env, **options)
    try:
        return _Check(built, seed).run(n_moves)
    finally:
        if built is not env:
            built.close()


def _steps_of(stride: Stride) -> np.ndarray:
    return stride.after.get("n_steps", stride.moves.dt)


class _Check(Walks):
    """One call of ``check_env``: walks whose actions are held, compared to the last bit."""

    def __init__(self, env: Environment, seed: int) -> None:
        super().__init__(env, seed)
        self.seed = seed
        self.notes = list(getattr(env, "notes", ()))
        if env.action_space is None:
            self.notes.append("It has no action_space, so only the actions 0 and 1 were tried.")

    def run(self, n_moves: int) -> CheckReport:
        env = self.env
        start = self.start(_WALKERS, self.seed)
        self._compare(f"a second reset(seed={self.seed})", self.start(_WALKERS, self.seed), start)
        history = self.wander(start, n_moves, Deadline(math.inf))
        began = time.perf_counter()
        n_steps = self._repeat_backwards(history)
        speed = n_steps / (time.perf_counter() - began)
        if env.rounding:
            self._repeat_whole_batches(history)
        self._replay(history[:_DRIFTING_MOVES] if env.rounding else history)
        self._note_what_the_probe_finds()
        return CheckReport(
            name=env.name,
            method=getattr(env, "method", "own step"),
            stochastic=bool(env.uses_chance),
            n_steps=n_steps,
            state_bytes=self._size_of(history[-1].after.states[0]),
            steps_per_second=float(f"{speed:.2g}"),
            notes=tuple(self.notes),
        )

    def _note_what_the_probe_finds(self) -> None:
        env = self.env.unwrapped
        questions.probe(env)
        if env.probe_error:
            self.notes.append(f"The probe before a run is cut short by {env.probe_error}.")
        if env.steps_singly:
            self.notes.append(_STEPPED_SINGLY)
        if env.foreseeable and not env.foresight:
            self.notes.append(f"A StepSwarm refuses it. {env.foreseeable}")

    def _repeat_backwards(self, history: list[Stride]) -> int:
        """Repeat the moves from last to first, the walkers reversed too. Return the steps taken."""
        backwards = np.arange(_WALKERS)[::-1]
        n_steps = 0
        for number, played in reversed(list(enumerate(history, start=1))):
            again = self.step(played.moves.take(backwards), played.before.take(backwards))
            what = f"repeating move {number}"
            self._compare(what, again.take(backwards), played.after, rebatched=True)
            n_steps += int(_steps_of(played).sum())
        return n_steps

    def _repeat_whole_batches(self, history: list[Stride]) -> None:
        """Rounding may depend on the batch, but the very same batch has no excuse."""
        for moves, before, after in history:
            self._compare("repeating a whole batch", self.step(moves, before), after)

    def moves(self, walkers: StatesEnv) -> StatesModel:
        moves = super().moves(walkers)
        may_turn_illegal = "action_masks" in walkers
        if not (may_turn_illegal or self.env.unwrapped.steps_singly):
            longest = max(2, self.env.default_dt)
            moves.update(dt=self.rng.integers(1, longest, _WALKERS, endpoint=True))
        return moves

    def step(self, moves: StatesModel, walkers: StatesEnv) -> StatesEnv:
        try:
            raw = self.env.step(moves.copy(), walkers.copy())
        except (TypeError, ValueError, IndexError) as error:
            if self.env.action_space is not None or isinstance(error, InvalidValueError):
                raise
            raise InvalidValueError(
                f"{self.env.name} has no action_space, and the actions 0 and 1 raised {error!r}. "
                "Set its action_space."
            ) from error
        outcome = self.env.checked(raw, _WALKERS).take(np.arange(_WALKERS))
        if "n_steps" in raw:
            outcome.update(n_steps=raw.per_walker("n_steps").copy())
        # A point outside a function's domain has no value.
        if (np.isnan(outcome.rewards) & ~outcome.oobs).any():
            raise InvalidValueError(f"{self.env.name} returned the reward nan: return a number.")
        return outcome

    def _compare(
        self, what: str, got: StatesEnv, wanted: StatesEnv, rebatched: bool = False
    ) -> None:
        for name, array in wanted.items():
            if array.dtype.hasobject or name not in got:
                continue
            if rebatched and self._only_drifts(got[name], array):
                continue
            for ours, theirs in zip(got[name], array, strict=True):
                if fault := describe_difference(name, ours, theirs):
                    raise self._inexact(f"{what} gave {fault}")

    def _replay(self, history: list[Stride]) -> None:
        """Replay the first walker's first episode from the seed."""
        episode = []
        for played in history:
            episode.append(played)
            if played.after.oobs[0] or played.after.terminals[0]:
                break
        actions = np.array([played.moves.actions[0] for played in episode])
        dts = np.array([max(_steps_of(played)[0], 1) for played in episode])
        rewards = np.array([played.after.rewards[0] for played in episode])
        replayed = self.env.replay(self.seed, actions, dts)
        fault = describe_difference("reward", replayed, rewards)
        if fault and not self._only_drifts(replayed, rewards):
            raise self._inexact(f"replaying a plan from the seed gave {fault}")

    def _only_drifts(self, got: np.ndarray, wanted: np.ndarray) -> bool:
        """Whether two batches differ by no more than the environment's ``rounding``."""
        rounding = self.env.rounding
        if not rounding or wanted.dtype.kind != "f" or got.shape != wanted.shape:
            return False
        if not np.allclose(got, wanted, rtol=rounding, atol=rounding, equal_nan=True):
            return False
        if _DRIFT not in self.notes and not np.array_equal(got, wanted, equal_nan=True):
            self.notes.append(_DRIFT)
        return True

    def _inexact(self, fault: str) -> InexactEnvironmentError:
        fix = trial.HOW_TO_FIX if isinstance(self.env, Adapter) else questions.HOW_TO_FIX
        return InexactEnvironmentError(f"{self.env.name} is not exact: {fault}. {fix}")

    def _size_of(self, state: Any) -> int | None:
        if isinstance(state, np.ndarray | np.generic):
            return state.nbytes
        try:
            return len(cloudpickle.dumps(state))
        except (TypeError, pickle.PicklingError) as error:
            self.notes.append(f"Its states cannot go to workers or into files: {error}.")
            return None
