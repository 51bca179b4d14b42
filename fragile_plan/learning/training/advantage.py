"""Learning from single steps: an action becomes likelier as far as its return beat the value.

The loss is the clipped one of Schulman et al., Proximal Policy Optimization (arXiv:1707.06347).
"""

from typing import Any

import numpy as np
import torch

from fragile_plan.errors import InvalidValueError
from fragile_plan.learning.policies import tempered
from fragile_plan.learning.training.batches import CheckedBatch
from fragile_plan.learning.training.learner import Learner

# A record stops pulling once its action has become this share likelier, or less likely.
_CLIP = 0.2
# Nor does it push once it is e to this power likelier: one stale record would swamp its batch.
_MOST_LOG_RATIO = 1.0
# The weight on the square of how far a mean lies outside the box. There, noise changes nothing, so
# no record could bring it back.
_OUTSIDE_PENALTY = 0.1
# Keeps the advantages defined where all are equal.
_LEAST_SPREAD = 1e-20
# Most gradients are longer than this, so a batch with a rare fall weighs no more than another.
_MOST_GRADIENT_NORM = 2.0
# Large steps find a gait, and small ones polish it. No run says beforehand how long it will be.
_STEPS_AT_FULL_RATE = 2000
# With many joints, or little noise, a step of the same size changes the policy far more. So the
# rate falls by this factor at each step while the drift is over the limit, and else rises by it.
_MOST_DRIFT = 0.04
_RATE_FACTOR = 0.99
# Old records show a drift that no rate would mend, so it keeps this share of its ceiling.
_LEAST_RATE_SHARE = 0.1


def log_density(actions: torch.Tensor, means: torch.Tensor, stds: torch.Tensor) -> torch.Tensor:
    """Return the Gaussian's, (n,), less a constant. All three are (n, action size)."""
    return -(((actions - means) / stds).square() / 2 + stds.log()).sum(-1)


def clipped_losses(log_ratios: torch.Tensor, advantages: torch.Tensor) -> torch.Tensor:
    """Return the losses, (n,), of actions whose densities have changed by ``log_ratios``."""
    ratios = log_ratios.clamp(max=_MOST_LOG_RATIO).exp()
    clipped = ratios.clamp(1 - _CLIP, 1 + _CLIP)
    return -torch.minimum(ratios * advantages, clipped * advantages)


def rate_share(n_steps: int) -> float:
    """Return the share of its first learning rate that a run may have after so many steps."""
    return (1 + n_steps / _STEPS_AT_FULL_RATE) ** -0.5


def policy_drift(log_ratios: torch.Tensor) -> float:
    """Estimate the KL divergence from the policy that drew some actions to the present one.

    The estimator is Schulman's r - 1 - ln r, which is never negative.
    """
    return float((log_ratios.expm1() - log_ratios).mean())


def next_rate(rate: float, ceiling: float, drift: float) -> float:
    """Return the learning rate that follows ``rate``, now that the policy has this ``drift``."""
    wanted = rate / _RATE_FACTOR if drift <= _MOST_DRIFT else rate * _RATE_FACTOR
    return min(max(wanted, _LEAST_RATE_SHARE * ceiling), ceiling)


class AdvantageLearner(Learner):
    """A ``Learner`` of records whose target's mean is the action that was drawn from the prior.

    The network is put in evaluation mode, as it is when it acts. Dropout would otherwise pass for
    a change of the policy.

    Args:
        bounded: (action size,) whether each axis ends at -1 and 1.
        temperature: What the prior's variance was multiplied by for the draw.
    """

    stored_type = "Learner"

    def __init__(
        self, *arguments: Any, bounded: np.ndarray, temperature: float, **options: Any
    ) -> None:
        super().__init__(*arguments, **options)
        self.network.eval()
        self._bounded = self._on_device(bounded)
        self._temperature = temperature
        self._drift = 0.0  # On the batch in hand.

    def _step(self) -> None:
        torch.nn.utils.clip_grad_norm_(self.parameters, _MOST_GRADIENT_NORM)
        ceiling = self.optimizer.defaults["lr"] * rate_share(self.n_steps)
        for group in self.optimizer.param_groups:
            group["lr"] = next_rate(group["lr"], ceiling, self._drift)
        super()._step()

    def _policy_losses(
        self, batch: CheckedBatch, policy: torch.Tensor, advantages: torch.Tensor
    ) -> torch.Tensor:
        if batch.prior is None:
            raise InvalidValueError("The batch has no 'prior': pass DecisionRecords.")
        actions, _ = self._on_device(batch.target).unbind(1)
        old_means, old_stds = self._on_device(batch.prior).unbind(1)
        means, log_stds = policy.unbind(1)
        before = log_density(actions, old_means, tempered(old_stds, self._temperature))
        now = log_density(actions, means, tempered(log_stds.exp(), self._temperature))
        log_ratios = now - before
        self._drift = policy_drift(log_ratios.detach())
        losses = clipped_losses(log_ratios, self._standardised(advantages))
        excess = (means[:, self._bounded].abs() - 1).relu()
        return losses + _OUTSIDE_PENALTY * excess.square().sum(-1)

    def _standardised(self, advantages: torch.Tensor) -> torch.Tensor:
        if len(advantages) == 1:  # Less its own mean, it would be 0.
            return advantages / self.value_unit
        spread, mean = torch.std_mean(advantages, correction=0)
        return (advantages - mean) / (spread + _LEAST_SPREAD)
