"""The learning half of a round: decisions go into replay, and the learner takes its steps."""

import numpy as np
import torch

from fragile_plan.kernels.random import make_key
from fragile_plan.learning.actors.rollouts import Rollout, Transitions
from fragile_plan.learning.frozen import frozen_params
from fragile_plan.learning.league import League
from fragile_plan.learning.network import PolicyValueNetwork, freezer, seeded_torch
from fragile_plan.learning.replay.prioritized import PrioritizedReplayMemory
from fragile_plan.learning.settings import TrainingSettings
from fragile_plan.learning.stateful import Stateful
from fragile_plan.learning.stats.stats import Stats
from fragile_plan.learning.training.learner import Learner
from fragile_plan.learning.training.noise import NoiseScales
from fragile_plan.learning.training.targets import ValueTargets

_STEPS_BETWEEN_STATS = 32
_STEPS_BETWEEN_NOISE_SCALES = 512
_NOISE_BATCHES = 4
# The replay's beta goes half of the remaining way to 1 in this many steps.
_BETA_HALF_LIFE = 10_000


class Trainer(Stateful):
    """Owns the replay memory, the learner and, in a two-player game, the league."""

    _stored = ("replay", "learner", "_noise", "_targets", "league", "_seed", "_steps_owed")

    def __init__(
        self,
        network: torch.nn.Module,
        settings: TrainingSettings,
        stats: Stats,
        seed: int,
        device: torch.device,
        two_players: bool,
    ) -> None:
        self.settings, self._seed = settings, seed
        self.replay = PrioritizedReplayMemory(
            settings.replay_capacity, settings.priority_alpha, seed=make_key(seed, "replay")
        )
        parameters = list(network.to(device).parameters())
        fused = device.type in ("cpu", "cuda")
        self.learner = Learner(
            network,
            torch.optim.Adam(parameters, settings.learning_rate, fused=fused),
            stats,
            settings.value_coef,
            device=device,
            stats_interval=_STEPS_BETWEEN_STATS,
        )
        self._noise = NoiseScales(self.learner, _STEPS_BETWEEN_NOISE_SCALES)
        self.league = None
        if two_players:
            self.league = League(
                network,
                settings.n_envs,
                settings.n_fielded,
                settings.n_stabled,
                settings.prime_frac,
                settings.stable_interval,
                make_key(seed, "league"),
                stats=stats,
            )
        self._steps_owed = 0.0
        self._targets = None if two_players else ValueTargets(self.replay, settings)
        self._freeze = freezer(network)

    def learn(self, rollout: Rollout) -> None:
        settings, learner, replay = self.settings, self.learner, self.replay
        records = rollout.records
        if not len(records.value_target):
            return
        replay.extend(records)
        if self._targets is not None and rollout.transitions is not None:
            self._update_targets(self._targets, rollout, rollout.transitions)
        elif isinstance(learner.network, PolicyValueNetwork):
            learner.network.standardise_inputs(records.observation)
        self._steps_owed += settings.replay_ratio * len(records.value_target) / settings.batch_size
        n_steps = int(self._steps_owed)
        self._steps_owed -= n_steps
        with seeded_torch(make_key(self._seed, learner.n_steps), learner.device):
            for _ in range(n_steps):
                beta = 1 - (1 - replay.beta) * 0.5 ** (learner.n_steps / _BETA_HALF_LIFE)
                batch, handles, weights = replay.sample(settings.batch_size, beta)
                # Weights against the whole memory's largest would scale the step by chance.
                errors = learner.optimize(batch, weights / weights.mean())
                finite = np.isfinite(errors)
                replay.update_priorities(handles[finite], errors[finite])
                n_batches = _NOISE_BATCHES if self._noise.due else 0
                self._noise.step([replay.sample(settings.batch_size)[0] for _ in range(n_batches)])
                if self.league is not None:
                    self.league.step(learner.network)

    def _update_targets(self, targets: ValueTargets, rollout: Rollout, after: Transitions) -> None:
        """Refresh the returns, and take their spread as the unit, so any size of reward suits."""
        network, seen = self.learner.network, rollout.records.observation
        targets.add(after)
        if isinstance(network, PolicyValueNetwork):
            network.standardise_inputs(seen)
            if not self.learner.n_steps:
                network.set_value_units(targets.mean, 1e-6, keep_outputs=False)
        targets.refresh(self._freeze(frozen_params(network)))
        self.learner.value_unit = targets.spread
        if isinstance(network, PolicyValueNetwork):
            network.set_value_units(targets.mean, targets.spread, keep_outputs=True)
