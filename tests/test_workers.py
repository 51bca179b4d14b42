"""One seed gives one result, however many workers there are."""

import functools

import pytest

import fragile_plan as fp
from tests.envs.faulty import Faulty, arm, struck


def ripples():
    return fp.Function(lambda x: (x**2 + abs(x % 1 - 0.5)).sum(axis=1), [(-3, 3)] * 4)


def _on_a_slippery_lake(workers):
    with fp.StepSwarm(
        "FrozenLake8x8-v1", samples_per_step=32, max_epochs=6, seed=0, workers=workers
    ) as player:
        result = player.run()
        assert player.stochastic
        return result, fp.Swarm(player.env, n_walkers=7, max_epochs=30, seed=0).run()


def _minimising(workers):
    with fp.FunctionMapper(ripples(), max_samples=600, seed=0, workers=workers) as mapper:
        return mapper.run()


def _playing_atari(workers):
    pytest.importorskip("ale_py")
    options = {"n_walkers": 5, "dt": 15, "max_epochs": 24, "seed": 0, "workers": workers}
    with fp.Swarm("ALE/MsPacman-v5", **options) as swarm:
        result = swarm.run()
        assert result.replay() == result.reward > 0
        return result


SEARCHES = {"chance": _on_a_slippery_lake, "function": _minimising, "atari": _playing_atari}


@functools.cache
def alone(name):
    return SEARCHES[name](1)


@pytest.mark.parametrize(
    ("name", "workers"),
    [("chance", 2), ("chance", 3), ("function", 2), ("function", 3), ("atari", 3)],
)
def test_processes_give_the_result_of_one(name, workers):
    assert SEARCHES[name](workers) == alone(name)


def test_a_worker_killed_in_mid_run_changes_nothing(tmp_path):
    def sabotage(run):
        if run.epoch == 5:
            arm(tmp_path, "kill")

    options = {"n_walkers": 16, "max_epochs": 20, "seed": 0}
    with fp.Swarm(Faulty(tmp_path), workers=2, callbacks=[sabotage], **options) as swarm:
        assert swarm.run() == fp.Swarm(Faulty(), **options).run()
    assert len(struck(tmp_path)) == 1
