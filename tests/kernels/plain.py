"""The published formulas in plain NumPy, for the kernels to be compared with."""

import numpy as np


def plain_relativize(values):
    if values.std() == 0:
        return np.ones(len(values))
    z = (values - values.mean()) / values.std()
    return np.where(z > 0, 1 + np.log1p(np.abs(z)), np.exp(-np.abs(z)))


def plain_distances(observs, companions):
    rows = observs.reshape(len(observs), -1).astype(np.float64)
    return np.linalg.norm(rows - rows[companions], axis=1)
