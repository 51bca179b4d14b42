"""How many samples the tree swarm may spend: what the steps played have earned, and a loan."""

import math

from fragile_plan.errors import InvalidValueError
from fragile_plan.models.dt import DtSampler
from fragile_plan.planners.budget import Budget
from fragile_plan.planners.tree_parts.scenario_values import FEWEST_FUTURES
from fragile_plan.planners.tree_parts.shapes import shape_for
from fragile_plan.runs.settings import StepSettings

# One part in so many of the loan is held back from the search, to look for chance and meet it.
_HELD_BACK = 15


class Loan:
    """Opens the ``budget`` for each phase of a decision.

    Attributes:
        samples_per_step: What a step played earns, or None if the swarm's shape is given whole.
    """

    def __init__(
        self, settings: StepSettings, default_samples_per_step: int, budget: Budget
    ) -> None:
        self.settings = settings
        self.budget = budget
        self.samples_per_step = _samples_per_step(settings, default_samples_per_step)
        self.epoch = 0

    def open(
        self,
        sampler: DtSampler | None,
        deadline: float | None,
        *,
        averaging: bool = False,
        hold_back: bool = False,
        luck_is_unknown: bool = False,
    ) -> None:
        """Set what may be spent from now on, on moves whose lengths ``sampler`` draws.

        Args:
            averaging: The search is over many futures.
            hold_back: Leave part of the loan for the trials of chance that come after the search.
            luck_is_unknown: Those trials have yet to show whether chance matters, and need more.
        """
        settings = self.settings
        each = self.samples_per_step
        dt = self._typical_dt(sampler)
        if each is None:
            rate = settings.n_walkers * settings.step_epochs * dt
            limit = math.inf
            if averaging:
                rate *= FEWEST_FUTURES
                limit = self.budget.spent + rate
        else:
            rate = each * dt
            move = self._sure_move(sampler)
            limit = self.budget.limit_of(settings, each, move)
            if hold_back:
                loan = each * max(settings.borrow, 1) * move
                for_trials = each * move / 2 if luck_is_unknown else 0
                held = max(loan / _HELD_BACK, move, for_trials)
                if self.budget.is_capped:  # The cap is far less than the loan.
                    held = min(held, max(limit - self.budget.spent, 0) / 2)
                limit -= held
        saves = each is not None and settings.borrow > 0
        most = settings.max_samples or math.inf
        if hold_back:  # Averaging, if the trials call for it, makes at least one move.
            most -= self.longest_move(sampler)
        self.budget.open(min(limit, most), rate, dt, deadline, saves)

    def longest_move(self, sampler: DtSampler | None) -> int:
        """Return the most steps of a move. Where the model draws them, it is the most so far."""
        return sampler.max_dt if sampler else max(self.budget.longest_move, 1)

    def _typical_dt(self, sampler: DtSampler | None) -> float:
        if sampler is not None:
            return (sampler.min_dt + sampler.max_dt) / 2
        return self.budget.steps_played / self.epoch if self.epoch else 1.0

    def _sure_move(self, sampler: DtSampler | None) -> int:
        """Return the longest move that the episode is sure to have. The loan counts in those."""
        move = sampler.min_dt if sampler else 1
        if self.settings.borrow:
            move = max(move, self.budget.longest_move)
        return min(move, self.settings.max_steps or move)


def _samples_per_step(settings: StepSettings, default: int) -> int | None:
    n_walkers = settings.n_walkers
    horizon = settings.step_epochs
    given = settings.samples_per_step
    if given is not None:
        if n_walkers is not None and n_walkers > given:
            raise InvalidValueError(
                f"n_walkers={n_walkers} is more than samples_per_step={given} can move even "
                "once. Leave n_walkers out, or raise samples_per_step."
            )
        return given
    if n_walkers and horizon:
        return None
    if settings.keep_swarm:
        return max(default, n_walkers or 0)
    # A fresh swarm of a given size must still look some way ahead, and the other way round.
    usual = shape_for(default)
    return max(default, (n_walkers or usual.n_walkers) * (horizon or usual.horizon))
