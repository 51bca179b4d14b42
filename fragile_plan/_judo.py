"""The one place that imports judo.

judo 0.0.15 cannot be imported plainly:

- a default argument reads ``numpy.NINF``, which NumPy 2 removed;
- the import reseeds NumPy's global generator;
- it imports PyTorch when that is installed, which takes seconds, and reseeds it too;
- its tensors are built with ``copy=False``, which NumPy 2 refuses when a copy is needed.

So the name is lent and PyTorch is hidden for the length of the import, and the generator is put
back. judo is left with its NumPy back end alone. To use its PyTorch one, import judo first.
"""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np


@contextmanager
def _lent(namespace: dict[str, Any], name: str, value: Any) -> Iterator[None]:
    before = {name: namespace[name]} if name in namespace else {}
    namespace[name] = value
    try:
        yield
    finally:
        del namespace[name]
        namespace.update(before)


if "judo" not in sys.modules:
    with ExitStack() as _undo:
        _undo.callback(np.random.set_state, np.random.get_state(legacy=False))  # noqa: NPY002
        _undo.enter_context(_lent(vars(np), "NINF", -np.inf))
        _undo.enter_context(_lent(sys.modules, "torch", None))
        import judo

        judo.Backend.set_backend(copy=True)

import judo as judo  # noqa: E402
