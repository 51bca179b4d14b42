import sys
from functools import partial

import gymnasium
import numpy as np
import pytest

from fragile_plan import Function, Islands, Result, Swarm, make_env
from fragile_plan.errors import InvalidValueError, OtherProblemError
from fragile_plan.islands.island import PlanningIsland
from tests.envs.faulty import Faulty, StubbornError, arm, struck
from tests.ray_cluster import ray_cluster  # noqa: F401


def islands(env, **options):
    defaults = {"n_islands": 3, "n_walkers": 16, "interval": 5, "seed": 1, "workers": 1}
    return Islands(env, **defaults | options)


def play_on_stock(name, result):
    env, total = gymnasium.make(name), 0.0
    env.reset(seed=result.seed)
    for action, dt in zip(result.actions, result.dts, strict=True):
        for _ in range(dt):
            total += env.step(action)[1]
    return total


@pytest.mark.parametrize(
    ("name", "reason"),
    [("Pendulum-v1", "finished"), ("CartPole-v1", "finished"), ("Acrobot-v1", "finished")],
)
def test_the_merged_plan_replays_on_a_stock_environment(name, reason, tmp_path):
    result = islands(name, dt=2, interval=10).run()
    assert result.stop_reason == reason
    assert play_on_stock(name, result) == pytest.approx(result.reward, abs=1e-9)
    result.save(tmp_path / "result")
    assert Result.load(tmp_path / "result").replay() == result.reward


def test_migrants_replace_the_worst_and_bring_their_paths():
    home, abroad = (PlanningIsland("Pendulum-v1", n_walkers=8, seed=0) for _ in range(2))
    for number, island in enumerate((home, abroad)):
        island.begin(number)
        island.resume(max_epochs=7)
    ours, theirs = (sorted(island.walkers.states.cum_rewards) for island in (home, abroad))
    assert not set(ours) & set(theirs)
    home.immigrate(*abroad.emigrants(3))
    states = home.walkers.states
    assert sorted(states.cum_rewards) == sorted(ours[3:] + theirs[-3:])
    for node, reward in zip(states.id_walkers, states.cum_rewards, strict=True):
        assert home.env.replay(0, *home.tree.path(node)).sum() == pytest.approx(reward, abs=1e-12)


def test_one_island_is_one_swarm():
    alone = Swarm("Pendulum-v1", n_walkers=16, seed=1, max_epochs=23).run()
    merged = islands("Pendulum-v1", n_islands=1, max_epochs=23).run()
    assert (merged.reward, merged.n_samples, merged.n_epochs) == (alone.reward, alone.n_samples, 23)
    assert np.array_equal(merged.actions, alone.actions)


def test_migration_spreads_the_best_line():
    apart, joined = (islands("Pendulum-v1", n_migrants=n, max_epochs=100) for n in (0, 4))
    for run in (apart, joined):
        assert run.run().reward == run.island_rewards.max()
    assert len(set(apart.island_rewards)) == 3
    assert np.ptp(joined.island_rewards) < np.ptp(apart.island_rewards) / 2


def test_stops_and_resuming():
    result = islands("Pendulum-v1", max_samples=1000).run()
    assert result.stop_reason == "max_samples"
    assert 1000 - 3 * 16 < result.n_samples <= 1000
    result = islands("Pendulum-v1", max_steps=12).run()
    assert (result.stop_reason, result.dts.sum()) == ("max_steps", 12)
    result = islands("CartPole-v1", reward_limit=12).run()
    assert (result.stop_reason, result.reward) == ("reward_limit", 12)
    assert islands(Faulty(), max_seconds=0.05).run().stop_reason == "max_seconds"
    assert islands("Pendulum-v1", callbacks=[lambda run: run.epoch > 5]).run().n_epochs == 10
    run = islands("Pendulum-v1", max_epochs=7)
    run.run()
    resumed, unbroken = run.resume(max_epochs=22), run.run()
    assert (resumed.reward, resumed.n_samples) == (unbroken.reward, unbroken.n_samples)


def rastrigin(points):
    return (points**2 + 10 - 10 * np.cos(2 * np.pi * points)).sum(axis=1)


def bowl(floor, highest):
    return partial(Function, lambda x: (x**2).sum(axis=1) + floor, [(-5, highest)] * 2)


def test_islands_minimise_a_function():
    calls = []

    def counted(points):
        calls.append(len(points))
        return rastrigin(points)

    run = islands(Function(counted, [(-5, 4)] * 2), n_walkers=None, max_samples=12_000)
    result = run.run()
    assert result.reward == rastrigin(result.observation[None])[0] == run.island_rewards.min()
    assert result.reward < 1e-6
    assert sum(calls) == result.n_samples <= 12_000
    assert result.replay() == pytest.approx(result.reward, abs=1e-9)


def test_as_in_a_mapper_points_clone_only_if_that_is_asked_for(tmp_path):
    def saved_half_way(**options):
        run = islands(Function(rastrigin, [(-5, 4)] * 4), max_epochs=15, **options)
        run.run()
        run.save(tmp_path / "run.fmc")
        return Islands.load(tmp_path / "run.fmc", env=run.env, workers=1)

    assert not saved_half_way()._island.search.problem.clones
    assert saved_half_way(cloning=True)._island.search.problem.clones


@pytest.mark.parametrize(
    "options",
    [{"n_islands": 0}, {"interval": 0}, {"n_migrants": 16}, {"timeout": -1}, {"isles": 2}],
)
def test_bad_options_are_refused(options):
    with pytest.raises(InvalidValueError, match=next(iter(options))):
        islands(Faulty(), **options)


def test_every_island_clones_by_the_given_selection():
    sizes = []

    def follow_the_best(merits, observs, rng):
        sizes.append(len(merits))
        return np.full(len(merits), merits.argmax())

    options = {"selection": follow_the_best, "max_epochs": 12}
    merged = islands("Pendulum-v1", n_islands=1, **options).run()
    assert merged.reward == Swarm("Pendulum-v1", n_walkers=16, seed=1, **options).run().reward
    calls_of_one = len(sizes) // 2
    islands("Pendulum-v1", **options).run()
    assert sizes == [16] * 5 * calls_of_one != []


@pytest.mark.parametrize(
    ("saved_on", "other"),
    [
        (partial(make_env, "Pendulum-v1", g=9.0), partial(make_env, "Pendulum-v1", g=2.0)),
        (bowl(0.0, 4), bowl(1.0, 4)),
        (bowl(0.0, 4), bowl(0.0, -1)),
    ],
)
def test_a_checkpoint_resumes_only_on_its_own_problem(saved_on, other, tmp_path):
    run = islands(saved_on(), max_epochs=10)
    run.run()
    run.save(tmp_path / "run.fmc")
    with pytest.raises(OtherProblemError, match="saved on another problem"):
        Islands.load(tmp_path / "run.fmc", env=other())
    loaded = Islands.load(tmp_path / "run.fmc", env=saved_on())
    assert loaded.resume(max_epochs=20) == run.resume(max_epochs=20)


def test_processes_give_the_same_result():
    with islands("Pendulum-v1", max_epochs=20, workers=2) as run:
        assert run.run() == islands("Pendulum-v1", max_epochs=20).run()


@pytest.mark.skipif(sys.platform == "win32", reason="The faults are POSIX signals.")
@pytest.mark.usefixtures("ray_cluster")
class TestOnRay:
    def test_minimising_gives_the_same_result(self):
        function = Function(rastrigin, [(-5, 4)] * 4)
        with islands(function, max_samples=3000, workers="ray") as run:
            assert run.run() == islands(function, max_samples=3000).run()

    def test_a_lost_actor_and_a_lost_node_change_nothing(self, ray_cluster, tmp_path):  # noqa: F811
        def sabotage(run):
            if run.epoch == 5:
                arm(tmp_path, "kill")
            if run.epoch == 15:
                ray_cluster.remove_second_node()

        with islands(Faulty(tmp_path), max_epochs=30, workers="ray", callbacks=[sabotage]) as run:
            result = run.run()
            assert len(struck(tmp_path)) == 1
            assert result == islands(Faulty(), max_epochs=30).run()
            assert result.replay() == result.reward
            arm(tmp_path, "raise")
            with pytest.raises(StubbornError):
                run.resume(max_epochs=40)
            assert run.best_reward == result.reward
