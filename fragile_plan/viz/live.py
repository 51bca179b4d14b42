"""A dashboard that follows a run in Jupyter."""

import functools
import io
import math
import sys
import time
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from fragile_plan import checks
from fragile_plan.callbacks import Callback
from fragile_plan.errors import InvalidValueError, MissingExtraError
from fragile_plan.result import Result
from fragile_plan.run import Run
from fragile_plan.step_swarm import StepSwarm
from fragile_plan.viz._common import function_of
from fragile_plan.viz.landscape import plot_landscape, plot_walkers
from fragile_plan.viz.search import plot_action_weights, plot_histogram, plot_history
from fragile_plan.viz.training import plot_curriculum, plot_training
from fragile_plan.viz.tree import plot_tree

Plot = Callable[[Any, Axes], Any]

_COLUMNS = 4
_PANEL_INCHES = (3.3, 2.8)
_DPI = 80


class Live(Callback):
    """Shows plots of a run, and its best walker's frame, in the Jupyter cell that runs it.

    Pass it in a swarm's ``callbacks``, or as the ``callback`` of ``ExpertIteration.run``. It never
    changes the result. Outside Jupyter it draws only ``figure``, when the run ends.

    Args:
        plots: Functions of ``(run, ax)``, one for each panel. By default they suit the run.
            ``plot_landscape`` is drawn once, and the walkers move over it.
        frame: Show the best walker, or a ``StepSwarm``'s real episode, if it can be drawn.
        every_seconds: The least time between updates.
        max_share: The part of the run's time that updates may take. Slow ones come less often.

    Attributes:
        figure: The Matplotlib figure as last drawn, or None.
    """

    def __init__(
        self,
        plots: Sequence[Plot] | None = None,
        *,
        frame: bool = True,
        every_seconds: float = 0.5,
        max_share: float = 0.1,
    ) -> None:
        if plots is not None and not (isinstance(plots, list | tuple) and plots):
            raise InvalidValueError(f"plots={plots!r}: pass a list, such as [plot_history].")
        self._plots = plots and [checks.check_callable("plots", plot) for plot in plots]
        self._wants_frame = checks.check_bool("frame", frame)
        self._every_seconds = checks.check_float("every_seconds", every_seconds, minimum=0)
        self._max_share = checks.check_float("max_share", max_share, maximum=1, above=0)
        self.figure: Figure | None = None
        self._run: Any = None

    def on_start(self, run: Any) -> None:
        self._run, self.figure = run, None
        self._output: Any = None
        self._can_draw = self._wants_frame and hasattr(type(run), "best_state")
        self._due = time.perf_counter() + self._every_seconds if _in_jupyter() else math.inf

    def on_epoch(self, run: Any) -> None:
        started = time.perf_counter()
        if started >= self._due:
            self.update(run)
            ended = time.perf_counter()
            rest = (ended - started) * (1 / self._max_share - 1)
            self._due = ended + max(rest, self._every_seconds)

    def on_end(self, run: Any, result: Result | None) -> None:
        if result is not None and run.between_epochs:
            self.update(run)

    def __call__(self, run: Any) -> None:
        """Update if it is time to, for loops that call a function after each round."""
        if run is not self._run:
            self.on_start(run)
        self.on_epoch(run)

    def update(self, run: Any) -> None:
        """Draw ``run`` now."""
        if run is not self._run:
            self.on_start(run)
        picture = self._picture_of(run)
        is_new = self.figure is None or (picture is not None and self._image is None)
        if self.figure is None or is_new:
            self.figure = self._new_figure(run, picture)
        elif picture is not None:
            self._image.set_data(picture)
        for panel in self._panels:
            panel.redraw(run)
        self._title.set_text(_headline(run))
        if is_new:  # Laying out costs as much as drawing, so it is done once, with room to spare.
            self.figure.tight_layout(pad=1.0, w_pad=1.5)
        if _in_jupyter():
            self._show(self.figure)

    def _picture_of(self, run: Any) -> np.ndarray | None:
        if not self._can_draw:
            return None
        try:
            return run.env.unwrapped.draw(run.best_state)
        except MissingExtraError as error:  # A missing renderer is no reason to lose the run.
            warnings.warn(f"Live shows no frame. {error}", stacklevel=2)
            self._can_draw = False
            return None

    def _new_figure(self, run: Any, picture: np.ndarray | None) -> Figure:
        plots = self._plots or _plots_for(run)
        n_panels = len(plots) + (picture is not None)
        n_rows = math.ceil(n_panels / _COLUMNS)
        n_columns = math.ceil(n_panels / n_rows)
        width, height = _PANEL_INCHES
        figure = Figure((width * n_columns, height * n_rows + 0.3), dpi=_DPI, layout="none")
        FigureCanvasAgg(figure)
        axes = [figure.add_subplot(n_rows, n_columns, 1 + index) for index in range(n_panels)]
        self._title = figure.suptitle("", fontsize="medium")
        self._image: Any = None
        if picture is not None:
            ax = axes.pop(0)
            self._image = ax.imshow(picture)
            ax.set(
                xticks=[], yticks=[], xlabel="now" if isinstance(run, StepSwarm) else "best walker"
            )
        self._panels = [_Panel(run, plot, ax) for plot, ax in zip(plots, axes, strict=True)]
        return figure

    def _show(self, figure: Any) -> None:
        from IPython.display import display

        figure.canvas.draw()
        png = io.BytesIO()
        pixels = Image.fromarray(np.asarray(figure.canvas.buffer_rgba()))
        pixels.convert("RGB").save(png, "png", compress_level=1)
        content = {"image/png": png.getvalue(), "text/plain": self._title.get_text()}
        if self._output is None:
            self._output = display(content, raw=True, display_id=True)
        else:
            self._output.update(content, raw=True)


class _Panel:
    """One plot, redrawn on axes that are kept: making their ticks anew would be most of the cost."""

    def __init__(self, run: Any, plot: Plot, ax: Axes) -> None:
        self._plot, self._ax = plot, ax
        if getattr(plot, "func", plot) is plot_landscape:
            plot(run, ax)
            self._plot = plot_walkers
        self._lasting = set(self._drawn())

    def _drawn(self) -> list[Any]:
        ax = self._ax
        return [*ax.lines, *ax.patches, *ax.collections, *ax.images, *ax.texts]

    def redraw(self, run: Any) -> None:
        for artist in self._drawn():
            if artist not in self._lasting:
                if getattr(artist, "colorbar", None) is not None:
                    artist.colorbar.remove()
                artist.remove()
        self._ax.containers.clear()
        self._ax.relim()
        self._ax.set_prop_cycle(None)
        # Before the first decision or report there is nothing to plot.
        if getattr(run, "epoch", None) or getattr(run, "history", None):
            self._plot(run, self._ax)


def _plots_for(run: Any) -> list[Plot]:
    if not isinstance(run, Run):
        many_tasks = len(run.curriculum.task_weights()) > 1
        return [plot_training, plot_curriculum] if many_tasks else [plot_training]
    if not hasattr(run, "walkers"):
        return [plot_history]
    if function_of(run) is not None:
        return [plot_history, plot_walkers, plot_histogram]
    if isinstance(run, StepSwarm) and isinstance(run.env.action_space, spaces.Discrete):
        return [plot_history, plot_tree, plot_action_weights]
    return [plot_history, plot_tree, functools.partial(plot_histogram, of="virtual_reward")]


def _headline(run: Any) -> str:
    if not isinstance(run, Run):
        return repr(run)
    score = "reward" if isinstance(run, StepSwarm) else "best"
    return f"{run.env.name}: {score} {run.best_reward:.6g} after {run.n_samples:,} samples"


def _in_jupyter() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")
