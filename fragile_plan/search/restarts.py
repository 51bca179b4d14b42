"""Restarts watch the walkers, and offer states to go back to."""

from collections.abc import Callable
from typing import Any

from fragile_plan.population.walkers import Population, Walkers


class Restarts:
    """The seam, and the rule that remembers nothing. A depth is a number of epochs from the start.

    Args:
        root: One walker at the start of the search.
        caution: What to begin with.
    """

    def __init__(self, root: Population, caution: int = 0) -> None:
        self.caution = 0  # The fewest simulator steps that the search leaves between selections.

    def note(self, walkers: Walkers, depth: int) -> None:
        """See the walkers, some of whom live, before they are selected."""

    def go_back(self, walkers: Walkers, depth: int, key: int, reach: float) -> int:
        """Replace walkers who all died by ones at most ``reach`` epochs back. Return the depth."""
        return depth

    def move_root(self, root: Population, depth: int) -> None:
        """Start from a later root, once the tree has been pruned to it."""

    def populations(self) -> list[Population]:
        """Return all that is remembered. The tree must keep their nodes."""
        return []

    def state_dict(self, pack: Callable[[Population], Any]) -> dict[str, Any] | None:
        return None

    def load_state_dict(self, state: Any, unpack: Callable[[Any], Population]) -> None:
        """Undo ``state_dict``."""
