"""The README's picture: Ms. Pac-Man played with the defaults, under the paths that are imagined.

python -m benchmarks.pictures
"""

import argparse
import itertools
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image, ImageDraw

import fragile_plan as fp
from fragile_plan import viz
from fragile_plan.files.video import write_video

GAME, SEED = "ALE/MsPacman-v5", 0
HERO = Path(__file__).parents[1] / "docs" / "images" / "hero.gif"
# Nothing moves during the opening tune.
OPENING, DECISIONS = 18, 40
MOVES_SHOWN = 28  # Of all lines but the best. Further on, they fill the whole maze.
STRIDE = 3  # Frames of the game to a frame of the picture.
ROWS, ZOOM = 198, (3, 2)  # An Atari pixel is wider than it is high.
PLACE_IN_RAM, PLACE_OFFSET = [10, 16], (-8.5, 6)
FLOOR = (0, 28, 136)

Line = tuple[int, ...]


class Tracer:
    """Finds where a line of actions takes the player. A tree holds moves only, so it plays them."""

    def __init__(self, env: fp.Environment) -> None:
        self._env = env
        self._known: dict[Line, tuple[Any, np.ndarray]] = {(): (env.reset(seed=SEED), np.empty(0))}

    def last_move(self, line: Line) -> tuple[Any, np.ndarray]:
        """Return the state after ``line``, and the places, (points, 2), of its last move."""
        if line not in self._known:
            states = [self.last_move(line[:-1])[0]]
            for _ in range(self._env.default_dt // STRIDE):
                states.append(self._env.act(states[-1], line[-1], STRIDE)[0])
            places = np.array([state.observs[0, PLACE_IN_RAM] for state in states])
            self._known[line] = states[-1], (places + PLACE_OFFSET) * ZOOM
        return self._known[line]


def imagined_paths(planner: fp.StepSwarm, tracer: Tracer) -> np.ndarray:
    """Return the planner's look-ahead as a transparent layer over the maze."""
    tree, walkers = planner.tree, planner.walkers
    played = tuple(planner.result().actions.tolist())
    best = tree.nodes_to(walkers.states.id_walkers[walkers.get_best_index()])
    layer = Image.new("RGBA", (160 * ZOOM[0], ROWS * ZOOM[1]))
    pen = ImageDraw.Draw(layer)
    near = [node for node in range(1, len(tree)) if len(tree.nodes_to(node)) <= MOVES_SHOWN]
    for nodes, color, width in ((near, "#8FD3FF", 2), (best, "#FF7A1A", 4)):
        for node in nodes:
            _, places = tracer.last_move(played + tuple(tree.path(node)[0].tolist()))
            for start, end in itertools.pairwise(places):
                if np.abs(end - start).max() < 40:  # Not through a tunnel, or back to the start.
                    pen.line([*start, *end], fill=color, width=width)
    return np.array(layer)


def tree_panel(planner: fp.StepSwarm, horizon: int) -> np.ndarray:
    figure = Figure((4.0, ROWS * ZOOM[1] / 100), dpi=100)
    ax = figure.add_axes((0.1, 0.13, 0.85, 0.72))
    viz.plot_tree(planner, ax, max_branches=40)
    ax.set(xlabel="frames ahead", ylabel="", xlim=(0, horizon))
    ax.spines[["left", "top", "right"]].set_visible(False)
    for line in ax.lines:  # Smooth lines would double the size of the file.
        line.set_antialiased(False)
    figure.suptitle("What the swarm imagines. No training.", y=0.97)
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return np.array(canvas.buffer_rgba())[:, :, :3]


def frames(n_decisions: int, opening: int, **options: Any) -> Iterator[np.ndarray]:
    planner = fp.StepSwarm(GAME, seed=SEED, **options)
    tracer, views, horizon = Tracer(fp.make_env(GAME)), [], 0
    for decision in range(opening + n_decisions):
        if decision >= opening:
            horizon = horizon or planner.walkers.states.steps.max() + 30
            views.append((imagined_paths(planner, tracer), tree_panel(planner, horizon)))
        planner.run_step()
    result, dt = planner.result(), planner.env.default_dt
    print(result)
    screens = planner.env.frames(SEED, result.actions, result.dts)
    pairs = itertools.pairwise(itertools.islice(screens, opening * dt, None))
    for index, (before, screen) in enumerate(pairs):
        if index % STRIDE == 0:
            paths, panel = views[index // dt]
            # The console draws the ghosts in turns, so it takes two frames to show them all.
            game = np.where(is_floor(screen), before, screen)[:ROWS]
            game = game.repeat(ZOOM[0], axis=1).repeat(ZOOM[1], axis=0)
            game = np.where(is_floor(game) & (paths[..., 3:] > 0), paths[..., :3], game)
            yield np.hstack([game, panel])


def is_floor(screen: np.ndarray) -> np.ndarray:
    return (screen == FLOOR).all(axis=-1, keepdims=True)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a moment of it, written elsewhere")
    parser.add_argument("--out", type=Path, help="the file to write")
    given = parser.parse_args(arguments)
    path = given.out or (Path(tempfile.mkdtemp()) / HERO.name if given.quick else HERO)
    film = frames(1, 1, samples_per_step=2) if given.quick else frames(DECISIONS, OPENING)
    write_video(path, film, 60 / STRIDE)
    print(f"{path}: {path.stat().st_size / 1000:.0f} kB")


if __name__ == "__main__":
    main()
