"""Each curriculum on a family of combination locks of rising length, alone or among many others."""

from typing import Any

import numpy as np
from gymnasium import spaces

from fragile_plan import Environment, StatesEnv, StatesModel
from fragile_plan.learning import ExpertIteration, make_curriculum

N_ACTIONS = 4
LENGTHS = (4, 8, 12, 16)
N_OTHERS = 28
# The length of each further lock, and whether it is jammed.
FAMILIES = {
    "alone": [],
    "unlearnable": [(4, True)] * N_OTHERS,
    "mastered": [(1, False)] * N_OTHERS,
}
_RANGE = {"min_return": 0.0, "max_return": 1.0}
# A lock is boring once a longer one is mastered.
_BORING = {a: dict.fromkeys(range(a), False) for a in range(len(LENGTHS))}
# All but the last keep their defaults, and are told only the range of the returns.
STRATEGIES: dict[str, dict[str, Any]] = {
    "uniform": {},
    "sequential": {},
    "learning_progress": _RANGE,
    "omni": _RANGE | {"interestingness": _BORING},
    "plr": {},
    "plr, temperature=0.5": {"temperature": 0.5},
}
# Among many unrelated tasks, the order of a sequence and a table of what is boring mean nothing.
_UNORDERED = ["uniform", "learning_progress", "plr", "plr, temperature=0.5"]
COMPARED = {
    "alone": list(STRATEGIES),
    "unlearnable": _UNORDERED,
    "mastered": ["uniform", "plr, temperature=0.5"],
}


class Lock(Environment):
    """The last ``length`` digits of ``code`` must be entered. A wrong one starts the lock again.

    Opening it pays 1, and twice its length in steps are allowed. A jammed lock takes no digit.
    The observation is the row of ``sights`` for the number of digits still to enter, so a short
    lock teaches the end of every longer one with the same code and sights.
    """

    action_space = spaces.Discrete(N_ACTIONS)

    def __init__(self, code: np.ndarray, length: int, sights: np.ndarray) -> None:
        self.code, self.length, self.max_episode_steps = code, length, 2 * length
        self._sights = sights

    def reset(self, batch_size: int = 1, *, seed: int | None = None) -> StatesEnv:
        left = np.full(batch_size, self.length)
        return StatesEnv(batch_size, states=left, observs=self._sights[left])

    def step(self, model_states: StatesModel, env_states: StatesEnv) -> StatesEnv:
        before = env_states.states
        left = np.where(model_states.actions == self.code[before - 1], before - 1, self.length)
        return StatesEnv(
            states=left, observs=self._sights[left], rewards=left == 0, terminals=left == 0
        )


def episodes_to_master(family: str, strategy: str, seed: int, max_episodes: int) -> dict[str, Any]:
    """Train until the network alone would open the longest lock."""
    rng, others = np.random.default_rng(seed), FAMILIES[family]
    code = rng.integers(N_ACTIONS, size=LENGTHS[-1])
    sights = np.eye(len(code) + 1 + len(others), dtype=np.float32)
    locks = [Lock(code, length, sights) for length in LENGTHS]
    for sight, (length, jammed) in zip(sights[len(code) + 1 :], others, strict=True):
        digits = np.full(length, -1) if jammed else rng.integers(N_ACTIONS, size=length)
        locks.append(Lock(digits, length, np.tile(sight, (length + 1, 1))))
    curriculum = make_curriculum(
        len(locks), strategy.partition(",")[0], seed=seed, **STRATEGIES[strategy]
    )
    agent = ExpertIteration(
        locks,
        curriculum=curriculum,
        seed=seed,
        show_pbar=False,
        device="cpu",
        test_episodes=0,
        # Short sight, so that a long lock cannot be opened by search alone.
        step_epochs=3,
        clone_interval=1,
        # Short rounds and much replay, so that episodes are what learning waits for.
        n_envs=16,
        chunk_length=8,
        replay_ratio=16,
    )
    positions = sights[1 : len(code) + 1]
    report = agent.run(max_episodes, callback=lambda _: (agent.act(positions) == code).all())
    return {
        "episodes": agent.n_episodes if report["stop_reason"] == "callback" else None,
        "task_episodes": curriculum.task_episodes().tolist(),
        "decisions": int(report["count.samples"]),
    }
