"""What prioritized replay costs as it grows."""

import time
from typing import Any

import numpy as np

from fragile_plan.learning import Experience, PrioritizedReplayMemory

BATCH = 256


def _full_memory(size: int, rng: np.random.Generator) -> PrioritizedReplayMemory:
    memory, states = PrioritizedReplayMemory(size, seed=0), rng.random((size, 4), np.float32)
    memory.extend(Experience(states, np.arange(size), np.ones(size), states, np.zeros(size, bool)))
    memory.update_priorities(np.arange(size), rng.exponential(size=size))
    return memory


def costs(seed: int, sizes: list[int], repeats: int) -> dict[str, Any]:
    """Return the median microseconds of a push, and of a draw and an update of ``BATCH``."""
    rng = np.random.default_rng(seed)
    memories = {size: _full_memory(size, rng) for size in sizes}
    record = Experience(np.zeros(4, np.float32), 0, 1.0, np.zeros(4, np.float32), False)
    times: dict[int, list[np.ndarray]] = {size: [] for size in sizes}
    # The sizes take turns, in runs long enough to fill the caches, so both meet the same load.
    for _ in range(repeats):
        for size, memory in memories.items():
            for errors in rng.exponential(size=(100, BATCH)):
                marks = [time.perf_counter()]
                memory.push(record)
                marks.append(time.perf_counter())
                _, handles, _ = memory.sample(BATCH)
                marks.append(time.perf_counter())
                memory.update_priorities(handles, errors)
                times[size].append(np.diff([*marks, time.perf_counter()]))
    return {str(size): (1e6 * np.median(times[size], axis=0)).round(1).tolist() for size in sizes}
