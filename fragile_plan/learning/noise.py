"""The gradient noise scale: the batch size beyond which larger batches stop paying.

After McCandlish et al. (arXiv:1812.06162): the variance of one record's gradient over the square
of the true gradient.
"""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from fragile_plan.checks import check_int
from fragile_plan.errors import InvalidValueError
from fragile_plan.learning.arrays import check_array
from fragile_plan.learning.stateful import Commit, Stateful, assign

if TYPE_CHECKING:
    from fragile_plan.learning.learner import Learner

_KINDS = ("policy", "value", "joint")
_ESTIMATES = {"plain": "noise", "corrected": "noise.corrected"}


def noise_scale_components(gradients: Any, batch_size: int) -> dict[str, Any]:
    """Measure the noise in gradients, (K, D), of independent batches at the same parameters.

    Returns:
        ``mean_sq``, ``sq_mean`` and ``variance``, each averaged over parameters; ``n_params``,
        ``batch_size`` and ``batches``; and the estimates ``plain``, which levels off near
        ``batch_size`` * K, and ``corrected``. An undefined estimate is None.
    """
    gradients, batch_size = check_array("gradients", gradients), check_int("batch_size", batch_size)
    if gradients.ndim != 2 or len(gradients) < 2 or not gradients.size:
        raise InvalidValueError(
            f"gradients has shape {gradients.shape}: pass a row for each of two or more batches."
        )
    mean_sq = float(np.mean(gradients.mean(axis=0) ** 2))
    variance = float(gradients.var(axis=0, ddof=1).mean())
    return {
        "mean_sq": mean_sq,
        "sq_mean": float(np.mean(gradients**2)),
        "variance": variance,
        "n_params": gradients.shape[1],
        "batch_size": batch_size,
        "batches": len(gradients),
        "plain": _ratio(batch_size * variance, mean_sq),
        "corrected": _ratio(batch_size * variance, mean_sq - variance / len(gradients)),
    }


def noise_scale(batch_size: int, optimizer: Any) -> float | None:
    """Return a rough, free estimate from Adam's moments, or None where it is undefined.

    It needs two steps, and assumes that the true gradient drifts slowly.
    """
    batch_size = check_int("batch_size", batch_size)
    signal = noise = 0.0
    for group in optimizer.param_groups:
        for parameter in group["params"]:
            state = optimizer.state.get(parameter, {})
            if not {"exp_avg", "exp_avg_sq"} <= state.keys() or state["step"] < 2:
                continue
            (beta1, beta2), t = group["betas"], float(state["step"])
            first = float(state["exp_avg"].double().square().sum()) / (1 - beta1**t) ** 2
            second = float(state["exp_avg_sq"].double().sum()) / (1 - beta2**t)
            # The share of the noise that averaging has left in the first moment.
            kept = (1 - beta1) * (1 + beta1**t) / ((1 + beta1) * (1 - beta1**t))
            if kept < 1:
                variance = (second - first) / (1 - kept)
                noise, signal = noise + variance, signal + first - kept * variance
    return _ratio(batch_size * noise, signal)


def _ratio(noise: float, signal: float) -> float | None:
    return noise / signal if noise >= 0 and signal > 0 else None


class NoiseScales(Stateful):
    """Now and then measures the noise scale of a learner's policy, value and joint losses.

    Args:
        learner: Whose ``stats`` receive the figures.
        interval: Calls of ``step`` between measurements.
    """

    def __init__(self, learner: "Learner", interval: int = 64) -> None:
        self.learner, self.interval = learner, check_int("interval", interval)
        self._calls = 0

    @property
    def due(self) -> bool:
        """Whether the next ``step`` will measure, and so needs its batches."""
        return self._calls % self.interval == 0

    def step(self, batches: Sequence[Any]) -> dict[str, dict[str, Any]]:
        """Count a call, and return the components by kind of loss if it measured.

        Parameters, gradients and optimizer are left as they are.

        Args:
            batches: Two or more of one size, drawn independently. Consecutive steps of the same
                episodes are not: they hide noise.
        """
        measured = self._measure(batches) if self.due else {}
        self._calls += 1
        stats = self.learner.stats
        for kind, components in measured.items():
            for name, value in components.items():
                if stats is not None and name not in _ESTIMATES:
                    stats.silent(f"noise.{name}.{kind}", value)
                elif stats is not None and value is not None:
                    stats.mean(f"{_ESTIMATES[name]}.{kind}", value)
        return measured

    def _measure(self, batches: Sequence[Any]) -> dict[str, dict[str, Any]]:
        gradients, sizes = [], set()
        for batch in batches:
            size, policy, value = self.learner.gradients(batch)
            gradients.append((policy, value, policy + self.learner.value_weight * value))
            sizes.add(size)
        if len(gradients) < 2 or len(sizes) > 1:
            raise InvalidValueError(
                f"Got {len(gradients)} batches of sizes {sorted(sizes)}: pass two or more of one "
                "size."
            )
        by_kind = zip(_KINDS, np.stack(gradients, axis=1), strict=True)
        return {
            kind: noise_scale_components(rows, size)
            for kind, rows in by_kind
            if np.isfinite(rows).all()
        }

    def _settings(self) -> dict[str, Any]:
        return {"interval": self.interval}

    def _export(self) -> dict[str, Any]:
        return {"calls": self._calls}

    def _stage(self, state: Mapping[str, Any]) -> Commit:
        return assign(self, _calls=check_int("calls", state["calls"], minimum=0))
