"""What one decision may spend, and the shape of a swarm that spends it."""

import math
import time

# Look-ahead over the square root of the budget. The rest goes to the number of walkers.
_DEPTH_SHARE = 0.77
# No budget buys more walkers than this unless ``n_walkers`` asks for them.
LARGEST_SWARM = 65_536
# The share of a deadline that goes to searching. The rest is for deciding and for bad luck.
_TIME_SHARE = 0.85


def shape_for(moves: float, n_walkers: int | None, epochs: int | None) -> tuple[int, int]:
    """Return the walkers and epochs that spend ``moves``, keeping either if it is given."""
    if epochs is None:
        epochs = int(moves / n_walkers if n_walkers else _DEPTH_SHARE * math.sqrt(moves))
    epochs = max(epochs, 1)
    return n_walkers or min(max(int(moves / epochs), 1), LARGEST_SWARM), epochs


def deadline_in(seconds: float) -> float:
    """Return the time by which searching must end, for a decision due in ``seconds``."""
    return time.perf_counter() + _TIME_SHARE * seconds


class Budget:
    """Counts samples against a limit, and against the clock if there is a deadline."""

    def __init__(self) -> None:
        self.spent = 0  # Samples since the last reset.
        self.limit = math.inf  # What `spent` may reach in this decision.
        self.rate = math.inf  # Samples that a typical decision adds to the limit.
        self.dt = 1.0  # Simulator steps in a typical move.
        self.saves = True  # What this decision leaves unspent, a later one can spend.
        self.seconds_per_sample: float | None = None
        self._deadline: float | None = None

    def open(
        self, limit: float, rate: float, dt: float, deadline: float | None, saves: bool = True
    ) -> None:
        """Begin a search that must end by ``deadline``, which comes from ``deadline_in``."""
        self.limit, self.dt, self._deadline = limit, dt, deadline
        self.saves = saves and deadline is None
        self.rate = max(min(rate, self._samples_in_time()), dt)

    def _samples_in_time(self) -> float:
        if self._deadline is None or self.seconds_per_sample is None:
            return math.inf
        return (self._deadline - time.perf_counter()) / self.seconds_per_sample

    @property
    def left(self) -> float:
        return max(min(self.limit - self.spent, self._samples_in_time()), 0)

    @property
    def moves_left(self) -> float:
        return self.left / self.dt

    def charge(self, samples: int, started: float) -> None:
        """Count ``samples``, which took the time since ``started``."""
        self.spent += samples
        if samples:
            latest = (time.perf_counter() - started) / samples
            # A slowdown is believed at once, since missing a deadline is the worse mistake.
            blended = math.sqrt(latest * (self.seconds_per_sample or 0))
            self.seconds_per_sample = max(latest, blended)
