"""Stable-Baselines3's PPO, with the settings of RL Baselines3 Zoo (hyperparams/ppo.yml)."""

from typing import Any

import numpy as np
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from benchmarks.learning.race import Referee

# Environments side by side, total steps, whether to normalise, and PPO's own options.
ZOO: dict[str, tuple[int, int, bool, dict[str, Any]]] = {
    "CartPole-v1": (
        8,
        100_000,
        False,
        {
            "n_steps": 32,
            "batch_size": 256,
            "gae_lambda": 0.8,
            "gamma": 0.98,
            "n_epochs": 20,
            "learning_rate": lambda remaining: 0.001 * remaining,
            "clip_range": lambda remaining: 0.2 * remaining,
        },
    ),
    "Acrobot-v1": (
        16,
        1_000_000,
        True,
        {"n_steps": 256, "gae_lambda": 0.94, "gamma": 0.99, "n_epochs": 4},
    ),
}


class _UntilTarget(BaseCallback):
    def __init__(self, referee: Referee, max_seconds: float) -> None:
        super().__init__()
        self.referee, self.max_seconds, self.going = referee, max_seconds, True

    def _act(self, observs: np.ndarray) -> np.ndarray:
        normaliser = self.model.get_vec_normalize_env()
        observs = observs if normaliser is None else normaliser.normalize_obs(observs)
        return self.model.predict(observs, deterministic=True)[0]

    def _on_rollout_start(self) -> None:
        self.going = not self.referee.check(self._act) and self.referee.seconds < self.max_seconds

    def _on_step(self) -> bool:
        return self.going


def race(env_id: str, seed: int, max_seconds: float, n_episodes: int) -> dict[str, Any]:
    """Train until the target is reached, and return the CPU seconds and samples that it took."""
    # PyTorch loads much of itself at the first update; that is kept off the clock for both sides.
    PPO("MlpPolicy", env_id, n_steps=64, n_epochs=1, device="cpu").learn(1)
    n_envs, n_steps, normalise, options = ZOO[env_id]
    referee = Referee(env_id, n_episodes)
    envs = make_vec_env(env_id, n_envs, seed=seed)
    if normalise:
        envs = VecNormalize(envs, gamma=options["gamma"])
    model = PPO("MlpPolicy", envs, seed=seed, device="cpu", **options)
    model.learn(n_steps, _UntilTarget(referee, max_seconds))
    return {"seconds_to_target": referee.reached_at, "samples_to_target": model.num_timesteps}
