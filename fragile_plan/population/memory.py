"""Refusing a swarm that cannot fit in memory, before it is allocated."""

import cloudpickle
import psutil

from fragile_plan.envs.base import Environment
from fragile_plan.errors import InvalidValueError
from fragile_plan.population.walkers import Population

# The swarm's own scratch arrays and tree nodes.
_OVERHEAD_BYTES = 300
# Below this, asking the system and measuring opaque states is not worth its time.
_SURELY_FITS = 2**22


def check_fits(env: Environment, walker: Population, n_walkers: int, backtrack: bool) -> None:
    """Raise if ``n_walkers`` like the one ``walker`` need more memory than is free."""
    row_bytes = sum(array.nbytes for part in walker for _, array in part.items())
    # Cloning needs a second buffer, a step a third, and backtracking keeps snapshots.
    copies = 12 if backtrack else 3
    each = copies * row_bytes + _OVERHEAD_BYTES
    if each * n_walkers < _SURELY_FITS:
        return
    states = walker.env_states.states
    if states.dtype.hasobject:
        each += (copies - 1) * len(cloudpickle.dumps(env.pack_states(states)))
    check_bytes(env.name, n_walkers, each)


def check_bytes(env_name: str, n_walkers: int, each: int) -> None:
    """Raise if ``n_walkers`` of ``each`` bytes need more memory than is free."""
    free = psutil.virtual_memory().available
    if each * n_walkers > free:
        raise InvalidValueError(
            f"n_walkers={n_walkers} needs about {each * n_walkers / 1e9:,.1f} GB on {env_name}, "
            f"and {free / 1e9:,.1f} GB is free. Use at most {free // each:,} walkers, or a "
            "smaller samples_per_step."
        )
