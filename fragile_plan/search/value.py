"""Values: states in, the reward still to come out."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from fragile_plan.checks import check_float
from fragile_plan.errors import InvalidValueError
from fragile_plan.models.modules import values_of
from fragile_plan.population.tree import Tree
from fragile_plan.population.walkers import Walkers
from fragile_plan.states import StatesEnv


class Value(ABC):
    """Estimates what walkers have yet to earn. It may learn from the moves that it is shown."""

    @abstractmethod
    def estimate(self, env_states: StatesEnv) -> np.ndarray | None:
        """Return (n,) rewards, 0 where the episode is over, or None if there is nothing to say."""

    def before_step(self, env_states: StatesEnv, dts: np.ndarray) -> None:  # noqa: B027
        """See the walkers, of whom those with ``dts`` above 0 are about to move."""

    def after_step(self, env_states: StatesEnv) -> None:  # noqa: B027
        """See where they went."""

    def reset(self) -> None:  # noqa: B027
        """Forget what was learnt."""

    def state_dict(self) -> dict[str, Any]:
        """Return a copy of what was learnt."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:  # noqa: B027
        """Undo ``state_dict``."""


def add_up(values: Sequence[Value], env_states: StatesEnv) -> np.ndarray | None:
    """Return the sum of the estimates, (n,), or None if no value has one."""
    found = [each for value in values if (each := value.estimate(env_states)) is not None]
    return sum(found[1:], found[0]) if found else None


class Critic(Value):
    """The user's function from observations, (n, ...), to values, (n,).

    If it has an ``evaluate`` method, that gets the whole ``StatesEnv`` instead. The task's own
    ``final_rewards`` are added to it. Either may be None, and with neither it only discounts.

    Attributes:
        informative: Its last values were not all 0.
    """

    def __init__(
        self, function: Any, final_rewards: Any = None, gamma: float | None = None
    ) -> None:
        self._function, self._final_rewards, self._gamma = function, final_rewards, gamma
        self.informative = False

    @property
    def discount(self) -> float:
        """For each simulator step: ``gamma``, or else the function's own ``discount``, or 1."""
        discount = self._gamma or getattr(self._function, "discount", 1.0)
        return check_float("The critic's discount", discount, maximum=1, above=0)

    def estimate(self, env_states: StatesEnv) -> np.ndarray:
        values = 0.0 if self._function is None else self._ask(env_states)
        if self._final_rewards is not None:
            values = values + self._final_rewards(env_states)
        self.informative = bool(np.any(values))
        return np.where(env_states.oobs | env_states.terminals, 0.0, values)

    def _ask(self, env_states: StatesEnv) -> np.ndarray:
        evaluate = getattr(self._function, "evaluate", None)
        found = evaluate(env_states) if evaluate else values_of(self._function, env_states.observs)
        values = np.asarray(found, float)
        if values.size != env_states.n:
            raise InvalidValueError(
                f"The critic returned shape {values.shape}: return one value for each walker, "
                f"shape ({env_states.n},)."
            )
        return values.reshape(-1)

    def appraise(self, walkers: Walkers, tree: Tree) -> None:
        """Set the walkers' ``estimates``, by which they rank: return plus value.

        After n simulator steps that is r_1 + discount r_2 + ... + discount^n value.
        """
        states, values, discount = walkers.states, self.estimate(walkers.env_states), self.discount
        if discount == 1.0:
            states["estimates"][...] = states.cum_rewards + values
        else:
            # The tree discounts a reward to the end of its move, but the first step's counts whole.
            returns = tree.trace(discount)[1][states.id_walkers] / discount
            states["estimates"][...] = returns + discount**states.steps * values
