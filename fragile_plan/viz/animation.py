"""Walkers on the move, as a video."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from fragile_plan.errors import InvalidValueError
from fragile_plan.files.container import PathLike
from fragile_plan.files.video import check_video_path, write_video
from fragile_plan.viz._common import axes_or_new
from fragile_plan.viz.landscape import add_markers, plot_landscape
from fragile_plan.viz.recording import Recording

_CAPTION = "{0.n_samples:,} samples, best {0.best_reward:.5g}"


def animate_walkers(
    recording: Recording, path: PathLike, ax: Axes | None = None, *, fps: float = 10
) -> Axes:
    """Write the walkers' moves to a ``.gif`` or ``.mp4`` file, and return the axes at the end.

    Args:
        recording: A ``Recording`` that has watched a run.
        path: The file.
        ax: Its whole figure is filmed, with whatever you drew there. By default a figure that is
            not shown, with ``plot_landscape`` for a function of one or two variables.
        fps: Recorded frames a second.
    """
    if not isinstance(recording, Recording):
        raise InvalidValueError(
            f"recording={recording!r:.80}: pass a Recording that was among a swarm's callbacks."
        )
    plane = recording._plane_seen()
    check_video_path(path)
    if ax is None:
        ax = Figure(figsize=(5.6, 4.4), dpi=100, layout="constrained").subplots()
        function = plane.function
        if function and function.function and plane.dims == list(range(function.bounds.low.size)):
            plot_landscape(function, ax)
    figure: Any = axes_or_new(ax).get_figure()
    figure = figure.figure  # The whole one, if that was a subfigure.
    shown_on = figure.canvas
    try:
        write_video(path, _film(recording, ax, FigureCanvasAgg(figure)), fps)
    finally:
        figure.set_canvas(shown_on)
    return ax


def _film(recording: Recording, ax: Axes, canvas: Any) -> Iterator[np.ndarray]:
    """Draw the figure once, and then only what moves."""
    snapshots = recording._snapshots
    dots, star = add_markers(ax, recording._plane, snapshots[-1], recording._all_points())
    title = ax.set_title(_CAPTION.format(snapshots[-1]), loc="left", fontsize="medium")
    canvas.draw()  # With the title in place, so that the layout leaves room for it.
    engine = canvas.figure.get_layout_engine()
    canvas.figure.set_layout_engine("none")
    dots.set_data([], [])
    star.set_data([], [])
    title.set_text(" ")
    canvas.draw()
    canvas.figure.set_layout_engine(engine or "none")
    background = canvas.copy_from_bbox(canvas.figure.bbox)
    for snapshot in snapshots:
        dots.set_data(snapshot.points.T)
        star.set_data(snapshot.best[:, None])
        title.set_text(_CAPTION.format(snapshot))
        canvas.restore_region(background)
        for artist in (dots, star, title):
            ax.draw_artist(artist)
        yield np.asarray(canvas.buffer_rgba())[:, :, :3]
