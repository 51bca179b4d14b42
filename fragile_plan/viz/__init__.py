"""Plots of searches and of training. Each takes an ``ax``, or makes a figure, and returns the axes.

They need the ``viz`` extra, and change none of Matplotlib's settings.
"""

from fragile_plan.errors import import_extra

import_extra("matplotlib", "viz", "Plotting")

from fragile_plan.viz.animation import animate_walkers  # noqa: E402
from fragile_plan.viz.landscape import plot_density, plot_landscape, plot_walkers  # noqa: E402
from fragile_plan.viz.live import Live  # noqa: E402
from fragile_plan.viz.recording import Recording  # noqa: E402
from fragile_plan.viz.search import (  # noqa: E402
    plot_action_weights,
    plot_histogram,
    plot_history,
    plot_places,
)
from fragile_plan.viz.training import plot_curriculum, plot_training  # noqa: E402
from fragile_plan.viz.tree import plot_tree  # noqa: E402

__all__ = [
    "Live",
    "Recording",
    "animate_walkers",
    "plot_action_weights",
    "plot_curriculum",
    "plot_density",
    "plot_histogram",
    "plot_history",
    "plot_landscape",
    "plot_places",
    "plot_training",
    "plot_tree",
    "plot_walkers",
]
