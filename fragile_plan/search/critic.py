"""Adding a critic's estimate of what is still to come to each walker's return."""

from typing import Any

import numpy as np

from fragile_plan.checks import check_float
from fragile_plan.errors import InvalidValueError
from fragile_plan.population.tree import Tree
from fragile_plan.population.walkers import Walkers


def add_estimates(critic: Any, walkers: Walkers, tree: Tree) -> None:
    """Set the walkers' ``estimates``: return plus value, which is 0 once an episode is over.

    A critic is a function from observations, (n, ...), to values, (n,). If it has an ``evaluate``
    method, that gets the whole ``StatesEnv`` instead. If it has a ``discount`` below 1, the
    estimate after n simulator steps is r_1 + discount r_2 + ... + discount^n value.
    """
    states, env_states = walkers.states, walkers.env_states
    evaluate = getattr(critic, "evaluate", None)
    values = np.asarray(evaluate(env_states) if evaluate else critic(env_states.observs), float)
    if values.size != states.n:
        raise InvalidValueError(
            f"The critic returned shape {values.shape}: return one value for each walker, "
            f"shape ({states.n},)."
        )
    values = np.where(env_states.oobs | env_states.terminals, 0.0, values.reshape(-1))
    discount = getattr(critic, "discount", 1.0)
    if discount == 1.0:
        states["estimates"][...] = states.cum_rewards + values
    else:
        discount = check_float("The critic's discount", discount, maximum=1, above=0)
        # The tree discounts a reward to the end of its move, but the first step's counts in full.
        returns = tree.trace(discount)[1][states.id_walkers] / discount
        states["estimates"][...] = returns + discount**states.steps * values
