"""The learning half of a round: decisions go into replay, and the learner takes its steps."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
import torch

from fragile_plan.kernels.random import make_key
from fragile_plan.learning.actors.rollouts import Rollout, Transitions
from fragile_plan.learning.arrays import check_array
from fragile_plan.learning.frozen import Frozen, frozen_params
from fragile_plan.learning.league import League
from fragile_plan.learning.network import PolicyValueNetwork, freezer, seeded_torch
from fragile_plan.learning.replay.memory import RecordRing, ReplayMemory
from fragile_plan.learning.replay.prioritized import PrioritizedReplayMemory
from fragile_plan.learning.returns import reward_to_go
from fragile_plan.learning.settings import TrainingSettings
from fragile_plan.learning.stateful import Commit, Stateful, assign
from fragile_plan.learning.stats.stats import Stats
from fragile_plan.learning.training.learner import Learner
from fragile_plan.learning.training.noise import NoiseScales

# Targets are recomputed whenever this share of the replay is new, so the cost of that for each
# decision does not depend on the capacity.
_NEW_SHARE = 1 / 16
_ROWS_AT_ONCE = 2048
_STEPS_BETWEEN_STATS = 32
_STEPS_BETWEEN_NOISE_SCALES = 512
_NOISE_BATCHES = 4
# The replay's beta goes half of the remaining way to 1 in this many steps.
_BETA_HALF_LIFE = 10_000


class ValueTargets(Stateful):
    """Recomputes the replay's returns from the episodes played, with the newest values.

    A return that was cut off leans on the network of its time. Left so, states that were visited
    at different times would seem to differ in value, and swarms would chase that difference.
    """

    _stored = ("_transitions", "_n_new")
    _keys: ClassVar = {"_transitions": "consequences"}

    def __init__(self, replay: RecordRing, settings: TrainingSettings) -> None:
        self._replay, self.settings = replay, settings
        # Row for row beside the replay.
        self._transitions = ReplayMemory(replay.capacity, seed=0)
        self._n_new = 0
        self.mean, self.spread = 0.0, 1.0  # Of the targets, as last computed.

    def add(self, transitions: Transitions) -> None:
        """Take what followed the decisions that were just pushed: rows of ``n_envs`` each."""
        if not len(self._transitions):
            # The one value that, were it every state's, the returns would confirm.
            going_on = self.settings.gamma * (1 - transitions.terminated.mean())
            self.mean = float(transitions.reward.mean() / max(1 - going_on, 1e-3))
        self._transitions.extend(transitions)
        self._n_new += len(transitions.reward)

    def refresh(self, network: Frozen) -> None:
        """Rewrite the replay's value targets, if enough of it is new."""
        size, width = len(self._replay), self.settings.n_envs
        if self._n_new < _NEW_SHARE * size:
            return
        self._n_new = 0
        seen, after = self._replay.column("observation"), self._transitions.records()
        parts = (after[start : start + _ROWS_AT_ONCE] for start in range(0, size, _ROWS_AT_ONCE))
        values = np.concatenate([network(part.observation, part.legal)[1] for part in parts])
        # The next row may be another actor's, and then does not continue this one.
        cut = after.truncated
        differs = after.observation[:-width] != seen[width:]
        cut[:-width] |= differs.any(axis=tuple(range(1, differs.ndim)))
        steps = (after.reward, values, after.terminated, cut)
        grids = (np.pad(array, (-size % width, 0)).reshape(-1, width) for array in steps)
        returns = reward_to_go(*grids, self.settings.gamma, self.settings.lam).ravel()[-size:]  # type: ignore[call-arg, arg-type]
        self._replay.rewrite("value_target", returns)
        self.mean = float(returns.mean())
        spread = max(float(returns.std()), 0.01 * abs(self.mean))
        self.spread = spread if spread > 1e-9 else self.spread

    def _export(self) -> dict[str, Any]:
        return {"units": [self.mean, self.spread]}

    def _stage(self, state: Mapping[str, Any]) -> Commit:
        mean, spread = check_array("units", state["units"], (2,)).tolist()
        return assign(self, mean=mean, spread=spread)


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
