import subprocess
import sys

import numpy as np
import pytest

import fragile_plan as fp
from fragile_plan.optimize import FunctionMapper
from fragile_plan.population.tree import Tree

matplotlib = pytest.importorskip("matplotlib")
viz = pytest.importorskip("fragile_plan.viz")
Figure = pytest.importorskip("matplotlib.figure").Figure
Image = pytest.importorskip("PIL.Image")


@pytest.fixture
def ax():
    """Axes that must be labelled and drawable in the end, with Matplotlib's settings untouched."""
    before = matplotlib.rcParams.copy()
    axes = Figure((3, 2), dpi=40).subplots()
    yield axes
    assert axes.get_xlabel()
    assert axes.get_ylabel()
    axes.figure.draw_without_rendering()
    assert dict.items(matplotlib.rcParams) == dict.items(before)


@pytest.fixture(scope="module")
def swarm():
    swarm = fp.Swarm("CartPole-v1", n_walkers=32, max_steps=30, prune_tree=False, seed=0)
    swarm.run()
    return swarm


def bowl(points):
    return ((points - 1.0) ** 2).sum(axis=1)


def mapper_of(function, bounds, **options):
    mapper = FunctionMapper.from_function(function, bounds, seed=0, max_samples=200, **options)
    mapper.run()
    return mapper


def moves(ax, label):
    """Return the segments, ((x0, y0), (x1, y1)), of one of a tree's lines."""
    (line,) = [line for line in ax.lines if line.get_label() == label]
    return {tuple(map(tuple, move[:2])) for move in line.get_xydata().reshape(-1, 3, 2).tolist()}


def test_history_ends_at_the_result(swarm, ax):
    best = fp.minimize(bowl, [(-2, 2)] * 2, vectorized=True, max_evals=100, seed=0)
    assert viz.plot_history(swarm, ax, label="swarm") is ax
    assert ax.get_ylabel() == "best reward"
    viz.plot_history(best, ax)
    ends = [line.get_xydata()[-1].tolist() for line in ax.lines]
    assert ends == [[swarm.n_samples, 30], [100, best.fun]]
    assert [text.get_text() for text in ax.get_legend().texts] == ["swarm"]


def test_no_axes_means_a_new_figure(swarm):
    from matplotlib import pyplot

    first, second = viz.plot_history(swarm), viz.plot_history(swarm.result())
    assert first.figure is not second.figure
    pyplot.close(first.figure)
    pyplot.close(second.figure)


@pytest.mark.parametrize(
    ("of", "field"),
    [("reward", "cum_rewards"), ("distance", "distances"), ("virtual_reward", "virtual_rewards")],
)
def test_a_histogram_counts_the_living_and_finite(ax, of, field):
    swarm = fp.Swarm("CartPole-v1", n_walkers=6, seed=0)
    swarm.walkers.states[field][:] = [1, 1, 1, 3, np.nan, 50]
    swarm.walkers.env_states.oobs[5] = True
    counts, edges, _ = viz.plot_histogram(swarm, ax, of=of, n_bins=2).patches[0].get_data()
    assert (counts.tolist(), edges.tolist()) == ([3, 1], [1, 2, 3])


@pytest.mark.parametrize("values", [[0, 0], [1e18, 1e18 + 256], [0, 5e-324], [np.inf, np.nan]])
def test_a_histogram_needs_no_spread(ax, values):
    swarm = fp.Swarm("CartPole-v1", n_walkers=2, seed=0)
    swarm.walkers.states.cum_rewards[:] = values
    counts = viz.plot_histogram(swarm, ax).patches[0].get_data().values
    assert counts.sum() == np.isfinite(values).sum()


def test_the_tree_shows_the_plan(swarm, ax):
    path = sorted(moves(viz.plot_tree(swarm, ax, y="reward", max_branches=2), "best path"))
    assert path[0][0] == (0, 0)
    assert path[-1][1] == (30, swarm.best_reward)
    assert len(path) == len(swarm.result().dts)


def test_a_worked_tree(ax, monkeypatch):
    planner = fp.StepSwarm("CartPole-v1", n_walkers=2, step_epochs=1, seed=0)
    tree = Tree()
    columns = {"parents": [-1, 0, 0, 1, 1], "dts": [0, 1, 2, 3, 1], "rewards": [0.0] * 5}
    tree.load_state_dict(columns | {"actions": [0] * 5})
    walkers = fp.Swarm("CartPole-v1", n_walkers=2, seed=0).walkers
    walkers.states.id_walkers[:] = 3, 4
    walkers.states.cum_rewards[:] = 0, 1
    monkeypatch.setattr(fp.StepSwarm, "tree", tree)
    monkeypatch.setattr(fp.StepSwarm, "walkers", walkers)
    viz.plot_tree(planner, ax)
    # The leaves 3, 4 and 2 take rows 0, 1 and 2.
    assert moves(ax, "best path") == {((0, 1), (1, 0.5)), ((1, 0.5), (2, 1))}
    assert moves(ax, "living") - moves(ax, "best path") == {((1, 0.5), (4, 0))}
    assert moves(ax, "died out") == {((0, 1), (2, 2))}


def test_action_weights_mark_the_choice(ax):
    decision = fp.Decision(action=2, dt=1, weights=np.array([0.75, 0.0, 0.25]), value=0.0)
    viz.plot_action_weights(decision, ax, names=["left", "stay", "right"])
    other, chosen = ax.patches
    assert [(bar.get_center()[1], bar.get_width()) for bar in ax.patches] == [(0, 0.75), (2, 0.25)]
    assert chosen.get_facecolor()[0] > 0.5 > other.get_facecolor()[0]
    assert [label.get_text() for label in ax.get_yticklabels()] == ["left", "stay", "right"]


def test_a_landscape_is_the_right_way_up_and_stays_in_its_domain(ax):
    def slope(points):
        assert (points[:, 0] < 1.5).all()
        return points[:, 0] + 10 * points[:, 1]

    function = fp.Function(slope, [(0, 2), (0, 4)], lambda points: points[:, 0] >= 1.5)
    (image,) = viz.plot_landscape(function, ax, resolution=3).images
    assert image.get_array().tolist() == [[0, 1, None], [20, 21, None], [40, 41, None]]
    assert (image.origin, list(image.get_extent())) == ("lower", [0, 2, 0, 4])


@pytest.mark.parametrize("value", [1.0, np.nan])
def test_a_flat_landscape_with_a_fixed_axis(ax, value):
    function = fp.Function(lambda points: np.full(len(points), value), [(0, 1), (2, 2)])
    (image,) = viz.plot_landscape(function, ax, resolution=2).images
    assert image.get_array().count() == 4 * np.isfinite(value)


def test_walkers_stand_on_a_curve(ax):
    mapper = mapper_of(bowl, [(-3, 3)])
    viz.plot_walkers(mapper, viz.plot_landscape(mapper, ax))
    for line in ax.lines:
        np.testing.assert_allclose(line.get_ydata(), (line.get_xdata() - 1) ** 2)
    assert ax.lines[-1].get_xydata().tolist() == [[mapper.best_obs[0], mapper.best_reward]]
    assert mapper.n_samples == 200


def test_walkers_of_named_variables_stand_in_the_order_of_the_names(ax):
    bounds = {"a": (-1, 1), "b": (2, 3)}
    mapper = FunctionMapper.from_function(lambda x: x["a"] + x["b"], bounds, seed=0, max_samples=8)
    mapper.run()
    dots, star = viz.plot_walkers(mapper, ax).lines
    assert dots.get_xydata().tolist() == mapper.walkers.env_states.states.tolist()
    assert star.get_xydata().tolist() == [[mapper.best_obs["a"], mapper.best_obs["b"]]]


def test_density_counts_each_walker_in_its_cell(ax):
    swarm = fp.Swarm("CartPole-v1", n_walkers=4, seed=0)
    swarm.walkers.env_states.observs[:, [3, 1]] = [(0, 0), (4, 0), (4, 0.1), (4, 1)]
    (mesh,) = viz.plot_density(swarm, ax, dims=(3, 1), n_bins=2).collections
    assert mesh.get_array().tolist() == [[1, 2], [None, 1]]
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("observation[3]", "observation[1]")


def test_a_recording_is_even_bounded_and_the_same_when_resumed(ax):
    whole, halves = viz.Recording(max_frames=8), viz.Recording(max_frames=8)
    options = {"n_walkers": 4, "seed": 0}
    swarm = fp.Swarm("Pendulum-v1", max_epochs=30, callbacks=[whole], **options)
    swarm.run()
    swarm.run()
    broken = fp.Swarm("Pendulum-v1", max_epochs=11, callbacks=[halves], **options)
    broken.run()
    broken.resume(max_epochs=30)
    for recording in (whole, halves):
        assert [snapshot.epoch for snapshot in recording.track().snapshots] == [1, 9, 17, 25, 30]
    np.testing.assert_array_equal(whole.track().all_points(), halves.track().all_points())
    assert viz.plot_density(whole, ax).collections[0].get_array().sum() == 5 * 4


def test_an_animation_shows_the_best_where_it_was(tmp_path, ax):
    pytest.importorskip("imageio_ffmpeg")
    recording = viz.Recording(max_frames=6)
    mapper_of(bowl, [(-30, 30)] * 2, callbacks=[recording])
    canvas = ax.figure.canvas
    assert viz.animate_walkers(recording, tmp_path / "walk.gif", ax) is ax
    assert ax.figure.canvas is canvas
    with Image.open(tmp_path / "walk.gif") as gif:
        assert gif.n_frames == len(recording)
        for index, snapshot in enumerate(recording.track().snapshots):
            gif.seek(index)
            pixels = np.array(gif.convert("RGB"), dtype=int)[::-1]
            star = np.argwhere(pixels[..., 0] - pixels[..., 2] > 150).mean(axis=0)[::-1]
            np.testing.assert_allclose(star, ax.transData.transform(snapshot.best), atol=1.5)


REPORTS = [
    {"episodes": 0, "test.reward": 9.0, "task_weights": [0.5, 0.5]},
    {"episodes": 8, "test.reward": 20.0, "episode.reward": 70.0, "task_weights": [0.25, 0.75]},
]


def test_training_curves_skip_what_was_not_reported(ax):
    curves = {c.get_label(): c.get_xydata().tolist() for c in viz.plot_training(REPORTS, ax).lines}
    assert curves == {"guided swarm": [[8, 70]], "network alone": [[0, 9], [8, 20]]}


def test_curriculum_weights_stack_to_one(ax):
    lower, upper = (band.get_paths()[0] for band in viz.plot_curriculum(REPORTS, ax).collections)
    assert lower.contains_point((7.9, 0.2))
    assert upper.contains_point((7.9, 0.3))


def test_many_tasks_make_a_heat_map(ax):
    weights = np.arange(20) / 190
    (mesh,) = viz.plot_curriculum([{"episodes": 5, "task_weights": weights}], ax).collections
    np.testing.assert_array_equal(mesh.get_array().ravel(), weights)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda s: viz.plot_history(3), "has no history"),
        (lambda s: viz.plot_history(s, [1]), r"ax=\[1\]"),
        (lambda s: viz.plot_tree(s.result()), "Result has no walkers"),
        (lambda s: viz.plot_histogram(s, of="rewards"), "Did you mean 'reward'"),
        (lambda s: viz.plot_walkers(s, dims=(0, 4)), "from 0 to 3"),
        (lambda s: viz.plot_action_weights(s), "holds no decision"),
        (lambda s: viz.plot_action_weights(fp.Decision(0.5, 1, None, 0)), "Only Discrete"),
        (lambda s: viz.plot_landscape(bowl), r"Function\(function, bounds\)"),
        (lambda s: viz.plot_landscape(fp.Function(bowl, [(0, 1)] * 3)), "3 variables"),
        (lambda s: viz.plot_density(viz.Recording()), "recording is empty"),
        (lambda s: viz.animate_walkers(s, "a.gif"), "pass a Recording"),
        (lambda s: viz.plot_training(REPORTS, of="test.rewrd"), "Did you mean 'test.reward'"),
        (lambda s: viz.plot_curriculum([]), "no report"),
        (lambda s: viz.Live(viz.plot_tree), "pass a list"),
    ],
)
def test_mistakes_are_named(swarm, call, message):
    with pytest.raises(ValueError, match=message):
        call(swarm)


def test_matplotlib_is_imported_only_on_request_and_missed_in_one_line():
    script = (
        "import sys, fragile_plan; print('matplotlib' in sys.modules); "
        "sys.modules['matplotlib'] = None; import fragile_plan.viz"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == "False\n"
    assert done.stderr.endswith(
        'matplotlib. In your clone of fragile_plan, run: pip install ".[viz]"\n'
    )
