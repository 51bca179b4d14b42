"""Refusing a swarm that cannot fit in memory, before it is allocated."""

import cloudpickle

from fragile_plan.envs.base import Environment
from fragile_plan.limits import check_memory
from fragile_plan.population.walkers import Population

# The swarm's own scratch arrays and tree nodes.
_OVERHEAD_BYTES = 300
# Below this, asking the system and measuring opaque states is not worth its time.
_SURELY_FITS = 2**22


def check_fits(env: Environment, walker: Population, n_walkers: int, backtrack: bool) -> None:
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
    fix = " walkers, or a smaller samples_per_step"
    check_memory("n_walkers", n_walkers, each, f" on {env_name}", fix)
