"""The step that minimises a quadratic model under linear limits."""

import numpy as np
from scipy.linalg.lapack import dpotrf, dtrtri
from scipy.optimize import nnls

# The dual's residual is under this only if the limits contradict each other.
_CONTRADICTION = 1e-13


def best_step(
    hessian: np.ndarray, gradient: np.ndarray, rows: np.ndarray, limits: np.ndarray
) -> tuple[np.ndarray, np.ndarray] | None:
    """Minimise g.p + p.H.p / 2 where ``rows`` @ p <= ``limits``. Return p and the multipliers.

    In the metric of H this is the nearest point of a polyhedron, whose dual is non-negative least
    squares (Lawson and Hanson, 1974). ``rows`` is (k, d). None means that there is no such point,
    or that ``hessian``, (d, d), is not positive definite.
    """
    factor, failed = dpotrf(hessian, lower=True)
    if failed:
        return None
    inverse = dtrtri(factor, lower=True)[0]
    free = -inverse.T @ (inverse @ gradient)
    excess, normals = rows @ free - limits, rows @ inverse.T
    norms = np.linalg.norm(normals, axis=1)
    if not np.isfinite(excess + norms).all() or (excess[norms == 0] > 0).any():
        return None
    if (excess <= 0).all():
        return free, np.zeros(len(rows))
    norms[norms == 0] = 1.0
    size = (excess / norms).max()
    dual = np.vstack([-normals.T, excess / size]) / norms
    target = np.append(np.zeros(len(free)), 1.0)
    try:
        weights = nnls(dual, target, maxiter=10 * len(rows))[0]
    except (RuntimeError, ValueError):  # It cycled or overflowed: the limits are all but parallel.
        return None
    residual = 1.0 - dual[-1] @ weights
    if residual < _CONTRADICTION:
        return None
    multipliers = weights * size / (residual * norms)
    step, active = free - inverse.T @ (normals.T @ multipliers), weights > 0
    # A long free step cancels in that sum, so land on the active limits again.
    sizes, shortfall = np.linalg.norm(rows[active], axis=1), (limits - rows @ step)[active]
    return step + np.linalg.lstsq(rows[active] / sizes[:, None], shortfall / sizes)[0], multipliers
