"""Guided swarms at many roots in one batch, so that one forward pass serves them all."""

from typing import Any, NamedTuple

import numpy as np

from fragile_plan.control.receding import RecedingSearch
from fragile_plan.envs.base import Environment
from fragile_plan.learning.guidance import Guide, NetworkCritic, NetworkModel
from fragile_plan.learning.settings import TrainingSettings
from fragile_plan.models.base import KeyedModel
from fragile_plan.runs.settings import Settings
from fragile_plan.states import StateDict, StatesEnv, StatesModel

# What is left of a variation after each move, and the smallest variation over the largest.
_FADING, _SMALLEST = 0.8, 0.1


class HeldVariations(KeyedModel):
    """For continuous actions: the policy's mean, plus an offset for each walker that fades.

    With fresh noise at every move, a walker's return would say almost nothing about its first
    action. The offsets are opposite pairs of mixed sizes, and each root's first walker has none.
    """

    def __init__(self, guide: Guide, exploration: float) -> None:
        self._guide, self._exploration = guide, exploration

    def get_params_dict(self) -> StateDict:
        return {"actions": self._guide.form.action_field}

    def start(self, policy: np.ndarray, n_walkers: int, rng: np.random.Generator) -> None:
        """Draw the offsets of a search from roots at which the network has this ``policy``."""
        n_roots, _, size = policy.shape
        n_pairs = (n_walkers + 1) // 2
        spread = policy[:, 1:] + 2 * self._exploration
        scales = np.geomspace(1, _SMALLEST, n_pairs)[::-1, None] * spread
        drawn = scales * rng.standard_normal((n_roots, n_pairs, size))
        offsets = np.stack([drawn, -drawn], axis=2).reshape(n_roots, -1, size)[:, -n_walkers:]
        offsets[:, 0] = 0
        self._offsets = offsets.reshape(-1, size)

    def _draw(self, key: int, env_states: Any, moves: StatesModel) -> None:
        form: Any = self._guide.form
        moves.actions[...] = form.unscaled(env_states[self._guide.field][:, 0] + self._offsets)
        self._offsets = _FADING * self._offsets


class SearchResult(NamedTuple):
    """The outcome of a search at each of n roots."""

    target: np.ndarray  # The policy of the surviving walkers' first actions.
    n_leaves: np.ndarray  # (n,) distinct final walkers.
    sims: np.ndarray  # (n,) simulator steps, shared out evenly.


class GuidedSearch:
    """Runs a fresh swarm at each root, with ``guide`` as its model and critic."""

    def __init__(self, env: Environment, guide: Guide, settings: TrainingSettings, dt: int) -> None:
        self._env, self._guide, self._epochs = env, guide, settings.step_epochs
        # The published method keeps the walkers a sample, whose shares mean something. The
        # mechanisms that hunt for one best path would bend them.
        self._n_walkers = settings.n_walkers
        options = Settings(
            critic=NetworkCritic(guide, settings.gamma ** (1 / dt)),
            preset="classic",
            share_moves=True,
            scale_observs=settings.distance_scale > 0,
            reward_scale=settings.reward_scale,
            distance_scale=settings.distance_scale,
            clone_interval=settings.clone_interval,
            dt=dt,
            seed=0,
        )
        model = HeldVariations if guide.form.continuous else NetworkModel
        self._swarm = RecedingSearch(env, model(guide, settings.exploration), options)

    def plan(self, roots: StatesEnv, policy: np.ndarray, rng: np.random.Generator) -> SearchResult:
        swarm, guide, n_roots = self._swarm, self._guide, roots.n
        stream, seeds = int(rng.integers(2**62)), rng.integers(2**31, size=n_roots)
        # A swarm that knew the episode's own random future would teach moves that need luck.
        roots = self._env.reseed(roots, np.asarray(seeds)).copy()
        roots[guide.field] = policy
        swarm.start_from(roots, self._n_walkers, stream)
        if isinstance(swarm.model, HeldVariations):
            swarm.model.start(policy, self._n_walkers, rng)
        spent = swarm.n_samples
        for _ in range(self._epochs):
            swarm.run_epoch()
        walkers = swarm.walkers
        alive = ~walkers.env_states.oobs.reshape(n_roots, -1)
        voters = alive | ~alive.any(axis=1, keepdims=True)
        first_actions = walkers.states.init_actions
        first_actions = first_actions.reshape(*voters.shape, *first_actions.shape[1:])
        nodes = np.sort(walkers.states.id_walkers.reshape(n_roots, -1), axis=1)
        return SearchResult(
            guide.form.target(first_actions, voters, walkers.returns().reshape(voters.shape)),
            1 + np.count_nonzero(np.diff(nodes, axis=1), axis=1),
            (swarm.n_samples - spent + np.arange(n_roots)) // n_roots,
        )
