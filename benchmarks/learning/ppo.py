"""Stable-Baselines3's PPO, with the settings of RL Baselines3 Zoo (hyperparams/ppo.yml)."""

import time
from pathlib import Path
from typing import Any

import numpy as np
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from benchmarks.learning.race import Policy, Referee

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
    "Pendulum-v1": (
        4,
        100_000,
        False,
        {
            "n_steps": 1024,
            "gamma": 0.9,
            "learning_rate": 1e-3,
            "use_sde": True,
            "sde_sample_freq": 4,
        },
    ),
}
# Elsewhere: the library's defaults, with normalised observations and eight environments.
USUAL = (8, 1_000_000, True, {"n_steps": 256})
SAVED = Path(__file__).parents[2] / "build" / "policies"


def _untrained(env_id: str, seed: int) -> tuple[PPO, int]:
    # PyTorch loads much of itself at the first update; that is kept off the clock for both sides.
    PPO("MlpPolicy", env_id, n_steps=64, n_epochs=1, device="cpu").learn(1)
    n_envs, n_steps, normalise, options = ZOO.get(env_id, USUAL)
    envs = make_vec_env(env_id, n_envs, seed=seed)
    if normalise:
        envs = VecNormalize(envs, gamma=options.get("gamma", 0.99))
    return PPO("MlpPolicy", envs, seed=seed, device="cpu", **options), n_steps


def trained(env_id: str, seed: int, n_steps: int) -> PPO:
    """Return PPO after so many steps. It is trained once, and kept."""
    if not n_steps:
        return _untrained(env_id, seed)[0]
    path = SAVED / f"{env_id}-{seed}-{n_steps}.zip"
    if not path.exists():
        model = _untrained(env_id, seed)[0].learn(n_steps)
        SAVED.mkdir(parents=True, exist_ok=True)
        if (normaliser := model.get_vec_normalize_env()) is not None:
            normaliser.save(path.with_suffix(".pkl"))
        model.save(path)
    envs = make_vec_env(env_id)
    if path.with_suffix(".pkl").exists():
        envs = VecNormalize.load(path.with_suffix(".pkl"), envs)
    return PPO.load(path, envs, device="cpu")


def trained_for(learner: str, env_id: str, seed: int, seconds: float) -> PPO | SAC:
    """Return "PPO" or "SAC", which has the library's defaults, after so many CPU seconds."""
    model = _untrained(env_id, seed)[0]
    if learner == "SAC":
        model = SAC("MlpPolicy", env_id, seed=seed, device="cpu")
    deadline = time.process_time() + seconds
    return model.learn(10**9, lambda *_: time.process_time() < deadline)


def greedy(model: PPO | SAC) -> Policy:
    """Return the model's deterministic policy, as a function of the environment's observations."""

    def act(observs: np.ndarray) -> np.ndarray:
        normaliser = model.get_vec_normalize_env()
        observs = observs if normaliser is None else normaliser.normalize_obs(observs)
        return model.predict(observs, deterministic=True)[0]

    return act


class _UntilTarget(BaseCallback):
    def __init__(self, referee: Referee, max_seconds: float) -> None:
        super().__init__()
        self.referee, self.max_seconds, self.going = referee, max_seconds, True

    def _on_rollout_start(self) -> None:
        self.going = (
            not self.referee.check(greedy(self.model)) and self.referee.seconds < self.max_seconds
        )

    def _on_step(self) -> bool:
        return self.going


def race(env_id: str, seed: int, max_seconds: float, n_episodes: int) -> dict[str, Any]:
    """Train until the target is reached, and return the CPU seconds and samples that it took."""
    model, n_steps = _untrained(env_id, seed)
    referee = Referee(env_id, n_episodes)
    model.learn(n_steps, _UntilTarget(referee, max_seconds))
    return {"seconds_to_target": referee.reached_at, "samples_to_target": model.num_timesteps}
