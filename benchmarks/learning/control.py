"""The network alone on CartPole and Acrobot, and the swarms that it then guides."""

from typing import Any

import numpy as np

from benchmarks.learning.race import FIRST_TEST_SEED, Referee, mean_return, train_for, warm_up
from fragile_plan import StepSwarm
from fragile_plan.learning import ExpertIteration

GUIDED_TASK = "Acrobot-v1"
# The default budget of a StepSwarm, and a tenth of it.
BUDGETS = (1280, 128)


def race(env_id: str, seed: int, max_seconds: float, n_episodes: int) -> dict[str, Any]:
    """Train until the target is reached, and return the CPU seconds and samples that it took."""
    warm_up(env_id)
    referee = Referee(env_id, n_episodes)
    agent = ExpertIteration(env_id, seed=seed, show_pbar=False, device="cpu")
    report = agent.run(
        max_seconds=1e9,
        callback=lambda _: referee.check(agent.act) or referee.seconds >= max_seconds,
    )
    return {"seconds_to_target": referee.reached_at, "samples_to_target": int(report["count.sims"])}


def train(env_id: str, seed: int, seconds: float, n_episodes: int) -> dict[str, Any]:
    """Train with the default settings for so many CPU seconds, and score what comes of it."""
    agent = train_for(env_id, seed, seconds)
    outcome: dict[str, Any] = {
        "final": mean_return(env_id, agent.act, n_episodes),
        "curve": [[report["rounds"], round(report["test.reward"])] for report in agent.history],
    }
    if env_id == GUIDED_TASK:
        # Each training seed is tried on episodes of its own.
        episodes = FIRST_TEST_SEED + seed * n_episodes + np.arange(max(n_episodes // 20, 1))
        guides = {"model": agent.model, "critic": agent.critic}
        swarms = {f"unguided {budget}": {"samples_per_step": budget} for budget in BUDGETS}
        swarms[f"guided {BUDGETS[1]}"] = {"samples_per_step": BUDGETS[1], **guides}
        swarms[f"guided {BUDGETS[1]}, short"] = swarms[f"guided {BUDGETS[1]}"] | {"step_epochs": 8}
        outcome["swarms"] = {
            name: [_play(env_id, episode, options) for episode in episodes.tolist()]
            for name, options in swarms.items()
        }
    return outcome


def _play(env_id: str, seed: int, options: dict[str, Any]) -> list[float]:
    result = StepSwarm(env_id, seed=seed, show_pbar=False, **options).run()
    return [result.reward, result.n_samples]
