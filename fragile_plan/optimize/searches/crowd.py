"""Moves of the walkers themselves, along the differences between them."""

import numpy as np

from fragile_plan.optimize.searches.base import Scene, Search


class Crowd(Search):
    """Differential evolution on the swarm. A walker keeps a move that is no worse.

    The move is current-to-pbest with binomial crossover, and its crossover rate is learnt from the
    moves that gained, as in JADE (Zhang and Sanderson, 2009).
    """

    stored = ("crossover", "rounds", "rows", "rates", "trials")

    def __init__(self) -> None:
        self.crossover, self.rounds = 0.5, 0

    def plan(self, scene: Scene, rng: np.random.Generator, size: int | None = None) -> int:
        n, d = scene.walkers.n, scene.d
        size = size or n
        positions, rewards = scene.positions(), scene.values
        self.rows = rng.permutation(n)[:size]
        own = positions[self.rows]
        leaders = rewards.argsort(kind="stable")[rng.integers(max(1, n // 4), size=size)]
        difference = np.subtract(*positions[rng.integers(n, size=(2, size))])
        # Clones have no difference to move along, so they take a Gaussian step of any size.
        same = ~difference.any(axis=1)
        sizes = scene.width * 10 ** rng.uniform(-3, -0.3, (np.count_nonzero(same), 1))
        sizes = np.maximum(sizes, 0.5 * scene.grain)
        difference[same] = sizes * rng.standard_normal(sizes.shape)
        moves = rng.uniform(0.3, 1.0, (size, 1)) * (positions[leaders] - own + difference)
        self.rates = np.clip(rng.normal(self.crossover, 0.2, size), 0.0, 1.0)
        crossed = rng.random((size, d)) < self.rates[:, None]
        crossed[np.arange(size), rng.integers(d, size=size)] = True
        self.trials = scene.clip(own + moves * crossed)
        for lost in np.flatnonzero(rewards[self.rows] == np.inf):
            self.trials[lost] = scene.uniform(rng)
        return size

    def learn(self, scene: Scene, values: np.ndarray, gradients: np.ndarray | None) -> bool:
        held = scene.values[self.rows]
        if (gained := values < held).any():
            self.crossover += 0.1 * (float(self.rates[gained].mean()) - self.crossover)
            self.reached = min(self.reached, float(values[gained].min()))
        kept = (values <= held) & (values < np.inf)
        scene.move(self.rows[kept], self.trials[kept], values[kept])
        self.rounds += 1
        return self.rounds % 5 == 0
