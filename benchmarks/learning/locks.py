"""Each curriculum on a family of combination locks of rising length."""

from typing import Any

import numpy as np
from gymnasium import spaces

from fragile_plan import Environment, StatesEnv, StatesModel
from fragile_plan.learning import ExpertIteration, make_curriculum

N_ACTIONS = 4
LENGTHS = (4, 8, 12, 16)
_RANGE = {"min_return": 0.0, "max_return": 1.0}
# A lock is boring once a longer one is mastered.
_BORING = {a: dict.fromkeys(range(a), False) for a in range(len(LENGTHS))}
# Each strategy keeps its defaults, and is told only the range of the returns.
STRATEGIES: dict[str, dict[str, Any]] = {
    "uniform": {},
    "sequential": {},
    "learning_progress": _RANGE,
    "omni": _RANGE | {"interestingness": _BORING},
    "plr": {},
}


class Lock(Environment):
    """The last ``length`` digits of ``code`` must be entered. A wrong one starts the lock again.

    Opening it pays 1, and twice its length in steps are allowed. The observation is the
    number of digits still to enter, so a short lock teaches the end of every longer one.
    """

    action_space = spaces.Discrete(N_ACTIONS)

    def __init__(self, code: np.ndarray, length: int) -> None:
        self.code, self.length, self.max_episode_steps = code, length, 2 * length
        self._one_hot = np.eye(len(code) + 1, dtype=np.float32)

    def reset(self, batch_size: int = 1, *, seed: int | None = None) -> StatesEnv:
        left = np.full(batch_size, self.length)
        return StatesEnv(batch_size, states=left, observs=self._one_hot[left])

    def step(self, model_states: StatesModel, env_states: StatesEnv) -> StatesEnv:
        before = env_states.states
        left = np.where(model_states.actions == self.code[before - 1], before - 1, self.length)
        return StatesEnv(
            states=left, observs=self._one_hot[left], rewards=left == 0, terminals=left == 0
        )


def episodes_to_master(strategy: str, seed: int, max_episodes: int) -> dict[str, Any]:
    """Train until the network alone would open the longest lock."""
    code = np.random.default_rng(seed).integers(N_ACTIONS, size=LENGTHS[-1])
    curriculum = make_curriculum(len(LENGTHS), strategy, seed=seed, **STRATEGIES[strategy])
    agent = ExpertIteration(
        [Lock(code, length) for length in LENGTHS],
        curriculum=curriculum,
        seed=seed,
        show_pbar=False,
        device="cpu",
        test_episodes=0,
        # Short sight, so that a long lock cannot be opened by search alone.
        step_epochs=3,
        clone_interval=1,
    )
    positions = np.eye(len(code) + 1)[1:]
    report = agent.run(max_episodes, callback=lambda _: (agent.act(positions) == code).all())
    return {
        "episodes": agent.n_episodes if report["stop_reason"] == "callback" else None,
        "decisions": int(report["count.samples"]),
    }
