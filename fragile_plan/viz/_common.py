"""What the plots share: their axes, their colours, and reading a run."""

import math
import re
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter, MaxNLocator

from fragile_plan.envs.function import Function
from fragile_plan.errors import InvalidValueError
from fragile_plan.population.walkers import Walkers

# From Okabe and Ito's palette, which colour-blind readers can tell apart.
WALKERS, BEST, FADED = "#0072B2", "#D55E00", "#C4C4C4"
# What Matplotlib calls an artist that was given no label.
_UNLABELLED = re.compile(r"|None|_nolegend_|_(child|container)\d+")


def axes_or_new(ax: Any) -> Axes:
    if ax is None:
        from matplotlib import pyplot  # Importing it chooses a back end, so only on demand.

        return pyplot.subplots(figsize=(6, 3.6), layout="constrained")[1]
    if not isinstance(ax, Axes):
        raise InvalidValueError(f"ax={ax!r:.80}: pass one Matplotlib Axes, or None.")
    return ax


def count_along(axis: Any) -> None:
    """Give an axis whole-number ticks that stay short: 250k, 1M."""
    axis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
    axis.set_major_formatter(EngFormatter(sep=""))


def add_legend(ax: Axes, **options: Any) -> None:
    """Show every label as typed. Matplotlib would hide ``_a``, and read ``$a$`` as a formula."""
    artists: list[Any] = [*ax.lines, *ax.patches, *ax.collections, *ax.containers]
    named = [artist for artist in artists if not _UNLABELLED.fullmatch(str(artist.get_label()))]
    legend = ax.legend(named, [str(place) for place in range(len(named))], **options)
    for text in legend.get_texts():
        text.set(text=named[int(text.get_text())].get_label(), parse_math=False)


def walkers_of(run: Any) -> Walkers:
    walkers = getattr(run, "walkers", None)
    if not isinstance(walkers, Walkers):
        raise InvalidValueError(
            f"This {type(run).__name__} has no walkers: pass a swarm, but no StepSwarm on Dynamics."
        )
    return walkers


def function_of(subject: Any) -> Function | None:
    env = getattr(getattr(subject, "env", subject), "unwrapped", None)
    return env if isinstance(env, Function) else None


def span_of(values: np.ndarray) -> tuple[float, float]:
    """Return a range that holds the finite ``values`` and is wide enough to cut into bins."""
    finite = values[np.isfinite(values)]
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 1.0)
    if math.isclose(low, high, rel_tol=1e-9, abs_tol=1e-200):
        margin = max(0.5, abs(low) * 1e-6)
        return low - margin, high + margin
    return low, high
