"""Splits a batch of walkers among workers so that as few states as possible travel."""

from typing import Any, NamedTuple

import numpy as np

from fragile_plan.states import StatesEnv

# Narrower rows are quicker to send twice than to compare.
_WIDE_BYTES = 1024


def _first_equal_rows(field: np.ndarray) -> np.ndarray | None:
    """Return, for each row, the first that equals it, or None if it does not pay to look."""
    keys: Any
    if field.dtype == object and field.ndim == 1:
        keys = map(id, field)  # Clones share one state object.
    elif not field.dtype.hasobject and field[:1].nbytes >= _WIDE_BYTES:
        keys = (row.tobytes() for row in field)
    else:
        return None
    first: dict[Any, int] = {}
    return np.array([first.setdefault(key, row) for row, key in enumerate(keys)], dtype=np.intp)


class Share(NamedTuple):
    """Some walkers on their way to a worker. Each field is its distinct rows and their order."""

    size: int
    fields: dict[str, tuple[np.ndarray, np.ndarray | None]]

    def unpack(self) -> StatesEnv:
        """Return the walkers."""
        fields = {
            name: rows if order is None else rows[order]
            for name, (rows, order) in self.fields.items()
        }
        return StatesEnv._of(self.size, fields)


def split(
    env_states: StatesEnv, rows: np.ndarray, costs: np.ndarray, n_shares: int
) -> list[tuple[np.ndarray, Share]]:
    """Divide the walkers at ``rows`` into at most ``n_shares`` of nearly equal cost.

    Clones stay together, so a state goes to two workers only where a cut falls among its clones.

    Args:
        env_states: All walkers.
        rows: (m,) the ones to step.
        costs: (m,) the positive cost of each.
        n_shares: The number of workers.

    Returns:
        For each share, its rows in ``env_states`` and its walkers.
    """
    fields = {name: env_states.per_walker(name) for name in env_states.keys()}  # noqa: SIM118
    firsts = {name: _first_equal_rows(field) for name, field in fields.items()}
    if firsts["states"] is not None:
        order = np.argsort(firsts["states"][rows], kind="stable")
        rows, costs = rows[order], costs[order]
    middles = np.cumsum(costs) - costs / 2
    cuts = np.searchsorted(middles, np.arange(1, n_shares) * (costs.sum() / n_shares))
    return [
        (
            part,
            Share(len(part), {name: _squeeze(fields[name], firsts[name], part) for name in fields}),
        )
        for part in np.split(rows, cuts)
        if len(part)
    ]


def _squeeze(
    field: np.ndarray, firsts: np.ndarray | None, rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray | None]:
    if firsts is None or field.dtype == object:  # Pickle sends each object once by itself.
        return field[rows], None
    distinct, order = np.unique(firsts[rows], return_inverse=True)
    return field[distinct], order
