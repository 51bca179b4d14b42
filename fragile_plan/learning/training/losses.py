"""What the learner minimises, and the checks of the batch that it is given."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch

from fragile_plan.errors import InvalidValueError
from fragile_plan.learning.arrays import check_array
from fragile_plan.learning.replay.records import named_fields

_HALF_LOG_TWO_PI = math.log(2 * math.pi) / 2


class CheckedBatch(NamedTuple):
    """A batch that has been checked: float32 arrays, and a bool mask."""

    observation: np.ndarray
    legal: np.ndarray
    target: np.ndarray
    value_target: np.ndarray
    weights: np.ndarray
    prior: np.ndarray | None


def checked_batch(batch: Any, weights: Any) -> CheckedBatch:
    """Accept a ``Batch``, named arrays, or a list of ``DecisionRecord``."""
    fields = _fields_of(batch)
    legal = check_array("legal", fields["legal"], dtype=bool)
    if legal.ndim != 2 or not legal.size:
        raise InvalidValueError(f"legal has shape {legal.shape}: use (records, actions).")
    n, k = legal.shape
    target = check_array("target", fields["target"], dtype=np.float32)
    if target.shape == (n, 2, k):
        check_array("The target's deviation", target[:, 1], minimum=0)
    else:
        _check_probabilities(target, legal)
    observation = check_array("observation", fields["observation"], dtype=np.float32)
    if observation.shape[:1] != (n,):
        raise InvalidValueError(f"observation has shape {observation.shape}: give {n} rows.")
    prior, weights = fields.get("prior"), np.ones(n) if weights is None else weights
    return CheckedBatch(
        observation,
        legal,
        target,
        check_array("value_target", fields["value_target"], (n,), dtype=np.float32),
        check_array("weights", weights, (n,), dtype=np.float32, minimum=0),
        None if prior is None else check_array("prior", prior, target.shape, dtype=np.float32),
    )


def _fields_of(batch: Any) -> Any:
    fields = named_fields(batch)
    if fields is None and isinstance(batch, list | tuple) and batch:
        rows = [named_fields(record) or {} for record in batch]
        fields = {name: [row.get(name) for row in rows] for name in rows[0]}
    for name in ("observation", "legal", "target", "value_target"):
        if name not in (fields or ()):
            raise InvalidValueError(f"The batch has no {name!r}: pass DecisionRecords.")
    return fields


def _check_probabilities(target: np.ndarray, legal: np.ndarray) -> None:
    if target.shape != legal.shape:
        raise InvalidValueError(f"target has shape {target.shape}, but legal has {legal.shape}.")
    faults = {
        "has no legal action": ~legal.any(axis=1),
        "puts target mass on an illegal action": ((target != 0) & ~legal).any(axis=1),
        "has a target that is not a distribution": (target < 0).any(axis=1)
        | (np.abs(target.sum(axis=1) - 1) > 1e-3),
    }
    for fault, rows in faults.items():
        if rows.any():
            row = int(rows.argmax())
            raise InvalidValueError(
                f"Record {row} {fault}: target={target[row]}, legal={legal[row]}."
            )


def cross_entropy(policy: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
    """Return each record's expected -ln p under the target, (n,)."""
    if policy.shape != target.shape:
        raise InvalidValueError(
            f"The network's policy has shape {tuple(policy.shape)}, but the targets have "
            f"{tuple(target.shape)}: one is for discrete actions and the other is not."
        )
    if policy.ndim == 2:
        return -(target * torch.where(target > 0, policy, 0.0)).sum(-1)
    means, log_stds = policy.unbind(1)
    squared_error = (target[:, 0] - means).square() + target[:, 1].square()
    return (squared_error * torch.exp(-2 * log_stds) / 2 + log_stds + _HALF_LOG_TWO_PI).sum(-1)
