"""What a call of ``plan`` gave, for the simulator's functions to read while that call lasts.

It is kept for each thread, and not on the simulator, which several planners may share.
"""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any, NamedTuple


class Given(NamedTuple):
    params: Any = None
    form: Any = None  # Of the state, for a ``Dynamics``.


_GIVEN: ContextVar[tuple[object, Given] | None] = ContextVar("given", default=None)


@contextlib.contextmanager
def giving(simulator: object, given: Given) -> Iterator[None]:
    token = _GIVEN.set((simulator, given))
    try:
        yield
    finally:
        _GIVEN.reset(token)


def given_to(simulator: object) -> Given:
    """Return what ``simulator`` was given. Outside a call of ``plan``, that is nothing."""
    latest = _GIVEN.get()
    if latest is None:
        return Given()
    receiver, given = latest
    return given if receiver is simulator else Given()
