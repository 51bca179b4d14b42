"""Guided swarms at many roots in one batch, so that one forward pass serves them all."""

from typing import NamedTuple, cast

import numpy as np

from fragile_plan.envs.base import Environment
from fragile_plan.learning.guidance import Guide, NetworkCritic, NetworkModel
from fragile_plan.learning.policies import Categorical
from fragile_plan.learning.settings import TrainingSettings
from fragile_plan.planners.futures import draw_stream
from fragile_plan.runs.settings import Settings
from fragile_plan.search.receding import RecedingSearch
from fragile_plan.states import StatesEnv


class SearchResult(NamedTuple):
    """The outcome of a search at each of n roots."""

    target: np.ndarray  # The policy of the surviving walkers' first actions.
    n_leaves: np.ndarray  # (n,) distinct final walkers.
    sims: np.ndarray  # (n,) simulator steps, shared out evenly.


def shared_evenly(total: int, n_parts: int) -> np.ndarray:
    """Return whole numbers, (n_parts,), that sum to ``total`` and differ by at most 1."""
    return (total + np.arange(n_parts)) // n_parts


class GuidedSearch:
    """Runs a fresh swarm at each root, with ``guide`` as its model and critic."""

    def __init__(self, env: Environment, guide: Guide, settings: TrainingSettings, dt: int) -> None:
        self.env = env
        self.guide = guide
        self._n_epochs = settings.step_epochs
        self._n_walkers = settings.n_walkers
        # The published method keeps the walkers a sample, whose shares mean something. The
        # mechanisms that hunt for one best path would bend them.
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
        self._swarm = RecedingSearch(env, NetworkModel(guide, settings.exploration), options)

    def plan(self, roots: StatesEnv, policy: np.ndarray, rng: np.random.Generator) -> SearchResult:
        """Search from ``roots``, at which the network has this ``policy``."""
        self._start(roots, policy, rng)
        samples_before = self._swarm.n_samples
        for _ in range(self._n_epochs):
            self._swarm.run_epoch()
        return SearchResult(
            target=self._vote(),
            n_leaves=self._count_leaves(),
            sims=shared_evenly(self._swarm.n_samples - samples_before, roots.n),
        )

    def _start(self, roots: StatesEnv, policy: np.ndarray, rng: np.random.Generator) -> None:
        stream = draw_stream(rng)
        # A swarm that knew the episode's own random future would teach moves that need luck.
        seeds = rng.integers(2**31, size=roots.n)
        roots = self.env.reseed(roots, np.asarray(seeds)).copy()
        roots[self.guide.field] = policy
        self._swarm.start_from(roots, self._n_walkers, stream)

    def _by_root(self, values: np.ndarray) -> np.ndarray:
        """Return (roots * walkers, ...) as (roots, walkers, ...)."""
        return values.reshape(-1, self._n_walkers, *values.shape[1:])

    def _vote(self) -> np.ndarray:
        """Return each root's target. Its survivors vote, or all its walkers if none survives."""
        walkers = self._swarm.walkers
        alive = ~self._by_root(walkers.env_states.oobs)
        voters = alive | ~alive.any(axis=1, keepdims=True)
        first_actions = self._by_root(walkers.states.init_actions)
        form = cast(Categorical, self.guide.form)
        return form.target(first_actions, voters)

    def _count_leaves(self) -> np.ndarray:
        nodes = np.sort(self._by_root(self._swarm.walkers.states.id_walkers), axis=1)
        return 1 + np.count_nonzero(np.diff(nodes, axis=1), axis=1)
