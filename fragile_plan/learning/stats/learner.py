"""Statistics of one step of the learner."""

from typing import Any

import numpy as np

from fragile_plan.learning.arrays import check_array, entropy, log
from fragile_plan.learning.stats.stats import Stats


def rel_entropy(probs: Any, legal: Any) -> tuple[float, float]:
    """Return the mean entropy of rows of ``probs``, and the mean of its largest possible value."""
    probs = check_array("probs", probs, minimum=0, maximum=1)
    n_legal = check_array("legal", legal, probs.shape, dtype=bool).sum(axis=-1)
    n_legal = check_array("The number of legal actions", n_legal, dtype=np.int64, minimum=1)
    return float(entropy(probs).mean()), float(np.log(n_legal).mean())


def value_stats(targets: np.ndarray, values: np.ndarray, stats: Stats) -> None:
    """Log how the values, (n,), compare with their targets."""
    stats.mean("corr.resid-var", np.mean((targets - values) ** 2), np.mean(targets**2))
    _summarise("v.target", targets, stats)
    _summarise("v.outputs", values, stats)


def policy_stats(
    target: np.ndarray,
    prior: np.ndarray | None,
    log_probs: np.ndarray,
    legal: np.ndarray,
    stats: Stats,
) -> None:
    """Log how the swarm's policy, the network's then and the network's now compare; all (n, k)."""
    stats.mean("policy-conc", target.max(axis=-1).mean())
    stats.mean("rel-entropy.policy", *rel_entropy(np.exp(log_probs).clip(max=1), legal))
    stats.mean("rel-entropy.targets", *rel_entropy(target.clip(max=1), legal))
    if prior is not None:
        stats.mean("kl-div.prior", _divergence(prior, log_probs))
        stats.mean("kl-div.behaviour", _divergence(target, log(prior)))
    _summarise("p.target", log(target), stats)
    _summarise("p.outputs", log_probs, stats)


def gaussian_stats(
    target: np.ndarray, prior: np.ndarray | None, policy: np.ndarray, stats: Stats
) -> None:
    """The same for Gaussians, each (n, 2, action size): means, then standard deviations."""
    if prior is not None:
        stats.mean("kl-div.prior", _gaussian_divergence(prior, policy))
        stats.mean("kl-div.behaviour", _gaussian_divergence(target, prior))
    stats.mean("policy-std", policy[:, 1].mean())


def update_stats(gradient: Any, change: Any, stats: Stats) -> None:
    """Log the gradient and the change of the parameters, both flat tensors."""
    stats.max("grad.max", gradient.abs().max())
    stats.max("grad.std", gradient.square().mean().sqrt())
    stats.max("grad.norm", gradient.norm())
    stats.max("step.max", change.abs().max())
    stats.mean("step.std", change.square().mean().sqrt())


def _divergence(probs: np.ndarray, other_log_probs: np.ndarray) -> float:
    cross = (probs * np.where(probs > 0, other_log_probs, 0.0)).sum(axis=-1)
    return float(np.mean(-cross - entropy(probs)))


def _gaussian_divergence(a: np.ndarray, b: np.ndarray) -> float:
    with np.errstate(divide="ignore", invalid="ignore"):
        ratio, shift = a[:, 1] / b[:, 1], (a[:, 0] - b[:, 0]) / b[:, 1]
        return float(((ratio**2 + shift**2 - 1) / 2 - np.log(ratio)).sum(axis=-1).mean())


def _summarise(name: str, values: np.ndarray, stats: Stats) -> None:
    finite = values[np.isfinite(values)]
    if len(finite):
        stats.mean(f"{name}.mean", finite.mean())
        stats.mean(f"{name}.max", np.abs(finite).max())
    if len(finite) > 1:
        stats.mean(f"{name}.std", finite.std(ddof=1))
