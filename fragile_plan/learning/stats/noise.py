"""The gradient noise scale: the batch size beyond which larger batches stop paying.

After McCandlish et al. (arXiv:1812.06162): the variance of one record's gradient over the square
of the true gradient.
"""

from typing import Any

import numpy as np

from fragile_plan.checks import check_int
from fragile_plan.errors import InvalidValueError
from fragile_plan.learning.arrays import check_array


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
