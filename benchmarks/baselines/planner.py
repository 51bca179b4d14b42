"""The episode loop and the sample budget that all baselines share."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any

import gymnasium
import numpy as np

from fragile_plan.envs.base import Environment
from fragile_plan.errors import InvalidValueError
from fragile_plan.states import StatesEnv

# A run may borrow this many decisions' worth of samples, as a StepSwarm may.
LOAN = 30


def sample_limit(samples_per_step: int, dts: Any, loan: int | None = None) -> int:
    """Return the most samples for a plan with these ``dts``, given a ``loan`` in steps' worth."""
    loan = LOAN * np.max(dts, initial=0) if loan is None else loan
    return int(samples_per_step * (np.sum(dts) + loan))


@dataclass
class Episode:
    """What a baseline played, under the names that ``fragile_plan.Result`` uses."""

    reward: float = 0.0
    actions: list[Any] = field(default_factory=list)
    dts: list[int] = field(default_factory=list)
    n_samples: int = 0


@dataclass(kw_only=True)
class Planner(ABC):
    """Plays one episode, choosing each move by simulation.

    Attributes:
        env: The simulator. Its actions are ``Discrete`` or a bounded ``Box``.
        samples_per_step: Simulator steps to spend for each step played.
        max_steps: The episode's length. No planner looks beyond it.
        seed: Fixes the episode and the planner's own random numbers.
        hold: Steps that each action is held for, in planning and in play.
        discount: Weight of a reward one step later.
        death_penalty: Taken from the return of a line that dies.
        loan: Steps' worth of samples that may be spent ahead. By default, ``LOAN`` moves' worth.
        loan_rate: Share of the samples in hand, beyond its own, that a decision may spend.
    """

    env: Environment
    samples_per_step: int
    max_steps: int
    seed: int
    hold: int = 1
    discount: float = 1.0
    death_penalty: float = 0.0
    loan: int | None = None
    loan_rate: float = 0.05

    def __post_init__(self) -> None:
        self.rng = np.random.default_rng([self.seed, 1])  # Never the episode's own stream.
        self.n_samples = 0
        self.steps_left = self.max_steps
        self.longest_move = 1
        self.space: Any = self.env.action_space
        self.discrete = isinstance(self.space, gymnasium.spaces.Discrete)
        bounded = isinstance(self.space, gymnasium.spaces.Box) and self.space.is_bounded()
        if not (self.discrete or bounded):
            raise InvalidValueError(
                f"{self.env.name} has actions {self.space}: the baselines need Discrete actions "
                "or a bounded Box."
            )

    @abstractmethod
    def decide(self, root: StatesEnv, allowance: int) -> Any:
        """Return the action to play from ``root``, adding at most ``allowance`` to n_samples."""

    def choose(self, state: StatesEnv) -> tuple[Any, int]:
        """Return the next action and its number of steps. Call ``count`` once it is played."""
        # The episode may end one step into this move, so only that step is counted on.
        in_hand = self._limit() + self.samples_per_step - self.n_samples
        own = min(in_hand, self.samples_per_step * self.hold)
        allowance = own + int(self.loan_rate * (in_hand - own))
        action = self.decide(self.with_new_futures(state.copy()), allowance)
        return action, min(self.hold, self.steps_left)

    def count(self, dt: int) -> None:
        """Note that ``dt`` steps were played."""
        self.steps_left -= dt
        self.longest_move = max(self.longest_move, dt)
        if self.n_samples > self._limit():
            raise RuntimeError(f"{type(self).__name__} overspent: {self.n_samples} samples.")

    def _limit(self) -> int:
        loan = LOAN * self.longest_move if self.loan is None else self.loan
        return self.samples_per_step * (self.max_steps - self.steps_left + loan)

    def play(self, stop_after: int | None = None) -> Episode:
        """Play the episode, or only its first ``stop_after`` steps, within the budget."""
        episode = Episode()
        state = self.env.reset(1, seed=self.seed)
        while self.max_steps - self.steps_left < (stop_after or self.max_steps):
            action, dt = self.choose(state)
            state, dt = self.env.act(state, action, dt)
            self.count(dt)
            episode.reward += float(state.rewards[0])
            episode.actions.append(action)
            episode.dts.append(dt)
            if state.oobs[0] or state.terminals[0]:
                break
        episode.n_samples = self.n_samples
        return episode

    def with_new_futures(self, walkers: StatesEnv) -> StatesEnv:
        """Return the walkers, each with a random future of its own that is not the real one."""
        return self.env.reseed(walkers, self.rng.integers(2**62, size=(walkers.n,)))

    def to_box(self, units: np.ndarray) -> np.ndarray:
        """Map (..., n_axes) numbers in [-1, 1] to actions of the box, in its shape and type."""
        low, high = self.space.low, self.space.high
        units = units.reshape(*units.shape[:-1], *self.space.shape)
        return ((high + low) / 2 + (high - low) / 2 * units).astype(self.space.dtype)
