"""Users' Torch modules as functions of NumPy arrays. PyTorch is never imported here."""

import sys
from typing import Any

import numpy as np


def as_tensor_for(module: Any, array: np.ndarray) -> Any:
    """Return a copy of ``array`` on the module's device, in the float type of its parameters."""
    torch = sys.modules["torch"]
    like = next((p for p in module.parameters() if p.is_floating_point()), None)
    like = torch.zeros(()) if like is None else like
    return torch.tensor(np.ascontiguousarray(array), dtype=like.dtype, device=like.device)
