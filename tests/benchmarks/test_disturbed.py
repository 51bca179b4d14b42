import gymnasium
import numpy as np
import pytest

from benchmarks import comparison, disturbed, episodes
from benchmarks.baselines import UCT
from benchmarks.baselines.race import race
from benchmarks.baselines.spaces import past_edges, search_space
from benchmarks.disturbances import DISTURBANCES, SYSTEMS, Disturbance, play_disturbed
from benchmarks.harness import Store

every_task = pytest.mark.parametrize("task", SYSTEMS)


def play(task, disturbance, dt=1, steps=6, action=0):
    """Hold one action. Return the record and the states that the planner was shown."""
    shown = []

    def decide(sensed):
        shown.append(np.array(sensed.unwrapped.state))
        return action if sensed.action_space.shape == () else np.float32([0.5]), dt

    return play_disturbed(task, disturbance, 0, steps, decide), np.array(shown)


@every_task
def test_with_no_disturbance_a_live_episode_is_the_exact_one(task):
    job = episodes.make_job(task, "shooting", 32, 20, 1000, {"hold": 2, "horizon": 8})
    exact = episodes.play_baseline(job)
    record, n_samples = episodes.play_live(job | {"disturbance": "none"})
    assert (record.score, n_samples) == (pytest.approx(exact.reward), exact.n_samples)


@every_task
@pytest.mark.parametrize("name", ["action5", "physics+10", "physics-10"])
def test_a_disturbance_acts_on_each_step_however_long_the_moves(task, name):
    short, long = (play(task, DISTURBANCES[name], dt)[0].states for dt in (1, 3))
    assert np.array_equal(short, long)
    assert not np.array_equal(short, play(task, Disturbance())[0].states)


@every_task
def test_slight_action_noise_leaves_the_action_itself_alone(task):
    noisy, exact = (play(task, Disturbance(action=size))[0].states for size in (1e-9, 0))
    np.testing.assert_allclose(noisy, exact, atol=1e-7)


def test_noise_has_its_share_of_the_spread():
    exact = play("MountainCar-v0", Disturbance(), steps=200, action=1)[0]
    record, shown = play("MountainCar-v0", DISTURBANCES["sensor5"], steps=200, action=1)
    assert np.array_equal(record.states, exact.states)
    np.testing.assert_allclose((shown - exact.states).std(axis=0), [0.019, 0.0012], rtol=0.15)
    position, speed = play("MountainCar-v0", DISTURBANCES["action5"], 1, 200, 1)[0].states.T
    forces = (np.diff(speed) + 0.0025 * np.cos(3 * position[:-1])) / 0.001
    assert forces.std() == pytest.approx(0.05 * 0.95, rel=0.15)


def test_the_nudge_comes_after_each_decision():
    nudged, exact = (play("CartPole-v1", DISTURBANCES[n], 3)[0].states for n in ("nudge", "none"))
    np.testing.assert_allclose((nudged - exact)[:4, 0], [0, 0, 0, 1e-6], atol=1e-12)


def test_uct_plays_its_best_line_again_from_where_reality_went():
    env = episodes.simulator("Pendulum-v1")
    planner = UCT(
        env=env, samples_per_step=200, max_steps=20, seed=0, greed=1, compile_search=False
    )
    state = env.reset(seed=0)
    state, _ = env.act(state, planner.decide(state, 2000), 1)
    planner.count(1)
    planned, old_root = planner.decide(state, 0), planner.root
    planner.played_edge = planner.nodes[old_root]["edge"]
    state.states[0, 0] += 1e-6
    assert planner.decide(state, planner.rollout) == planned
    assert planner.root > old_root
    assert planner.nodes[planner.root]["visits"] == 1


def test_a_race_climbs_to_the_best_setting_and_drops_the_rest_early():
    def score(setting, seed):
        return seed - abs(setting["x"] - 7)

    winner, trials = race(score, [{"x": 0}], {"x": list(range(10))}, 40, (2, 5))
    assert trials[winner] == ({"x": 7}, [0, 1, 2, 3, 4])
    assert all(len(scores) == 2 for _, scores in trials[winner + 1 :])


def test_a_race_goes_on_past_the_edge_of_its_grid():
    winner, trials = race(
        lambda each, seed: -abs(each["x"] - 30), [{"x": 4}], {"x": [2, 4]}, 0, [1]
    )
    assert [setting["x"] for setting, _ in trials] == [4, 8, 16, 32, 64]
    assert winner == 3


def test_only_an_edge_that_is_no_natural_limit_is_passed():
    start, space = search_space("mppi", "classic", gymnasium.spaces.Discrete(2))
    assert past_edges(start | {"hold": 1, "discount": 1.0, "horizon": 999}, space) == []
    edgy = start | {"hold": 48, "beta": -1.0}
    assert past_edges(edgy, space) == [edgy | {"hold": 72}, edgy | {"beta": -2.0}]


@pytest.mark.parametrize(
    ("ours", "samples", "verdict"),
    [
        ([11, 21.5, 31], 40, comparison.WIN),
        ([11, 21.5, 31], 50, comparison.DEARER),
        ([9, 18.5, 29], 40, comparison.LOSS),
        ([15, 19, 33], 40, comparison.LEVEL),
    ],
)
def test_verdicts_are_paired_and_charge_what_was_spent(tmp_path, ours, samples, verdict):
    store, cell = Store(tmp_path / "results.json", ()), {}
    for planner, scores in {"fmc": ours, "mppi": [10, 20, 30], "uct": [12, 22, 0]}.items():
        cell[planner] = [episodes.make_job("T", planner, 1, 10, seed, {}) for seed in range(3)]
        for job, score in zip(cell[planner], scores, strict=True):
            store.put(job, {"score": score, "steps": 10, "n_samples": samples})
    found = comparison.compare(store, cell)
    assert (found.best, found.verdict) == ("mppi", verdict)


def test_the_script_plays_every_planner_and_counts_the_cells(tmp_path, capsys):
    disturbed.main(["--quick", "--out", str(tmp_path)])
    printed = capsys.readouterr().out
    assert "Of 2 cells" in printed
    assert "20 of 20 results are from the present code" in printed
