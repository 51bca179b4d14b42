"""Gymnasium's robots on MuJoCo's threads, against Gymnasium itself."""

import sys
import warnings

import gymnasium
import numpy as np
import pytest

import fragile_plan as fp
from fragile_plan.envs.base import Environment
from fragile_plan.envs.robots import library
from fragile_plan.envs.robots.segment import Verdict
from fragile_plan.envs.robots.tasks import TASKS
from fragile_plan.errors import InvalidValueError, MissingExtraError

mujoco = pytest.importorskip("mujoco")
pytestmark = pytest.mark.filterwarnings("ignore:.*out of date")
IDS = [
    *(f"{name}-v{v}" for name in ("HalfCheetah", "Hopper", "Walker2d", "Swimmer") for v in (4, 5)),
    *(f"{name}-v5" for name in ("Ant", "Humanoid", "HumanoidStandup", "Reacher", "Pusher")),
    *("InvertedPendulum-v5", "InvertedDoublePendulum-v5"),
]
SMALL = {"samples_per_step": 40, "max_steps": 12, "seed": 0, "show_pbar": False}


def random_plans(env, n, k):
    space = env.action_space
    units = np.random.default_rng(1).uniform(-1, 1, (n, k, *space.shape))
    return (units * space.high).astype(space.dtype)


@pytest.mark.parametrize("task", IDS)
def test_a_segment_is_what_gymnasium_plays_to_the_last_bit(task):
    env, stock = fp.make_env(task, max_episode_steps=30), gymnasium.make(task, max_episode_steps=30)
    assert env.method == "mujoco batch"
    actions = random_plans(env, 3, 16)
    asked = np.array([[2] * 16, [1, 0] * 8, [0] * 15 + [3]])
    walkers, dts = env.reset(3, seed=7), asked.copy()
    rewards = env.advance_segment(walkers, actions, dts)
    for row in range(3):
        stock.reset(seed=7)
        paid, taken, dead, late = np.zeros(16), np.zeros(16), False, False
        for move in np.repeat(np.arange(16), asked[row]):
            if not (dead or late):
                observation, reward, dead, late, _ = stock.step(actions[row, move])
                paid[move] += reward
                taken[move] += 1
        assert (rewards[row].tolist(), dts[row].tolist()) == (paid.tolist(), taken.tolist())
        assert walkers.observs[row].tolist() == observation.tolist()
        assert (walkers.oobs[row], walkers.terminals[row]) == (dead, late and not dead)


def test_a_segment_equals_its_moves():
    env = fp.make_env("Hopper-v5")
    actions, outcomes = random_plans(env, 6, 20), []
    for play in (type(env).advance_segment, Environment.advance_segment):
        walkers, dts = env.reset(6, seed=0), np.full((6, 20), 2)
        outcomes.append([play(env, walkers, actions, dts), dts, *dict(walkers.items()).values()])
        assert walkers.oobs.any()
    np.testing.assert_equal(*outcomes)


def test_anything_changed_or_wrapped_takes_the_general_path(monkeypatch):
    task, heavy = "InvertedPendulum-v5", gymnasium.make("InvertedPendulum-v5")
    heavy.unwrapped.model.body_mass[1] *= 2
    changed = [
        fp.make_env(heavy),
        fp.make_env(task, frame_skip=3),
        fp.make_env(task, general=True),
        fp.make_env(task, is_dead=False),
        fp.make_env(gymnasium.wrappers.ClipAction(gymnasium.make(task))),
    ]
    kind = type(heavy.unwrapped)
    with monkeypatch.context() as patch:
        patch.setattr(kind, "step", lambda env, action, step=kind.step: step(env, action))
        changed.append(fp.make_env(task))
    # A formula that is not Gymnasium's, as after a new release of it.
    wrong = TASKS["inverted_pendulum_v5"]._replace(judge=lambda *_: Verdict(np.array([0.5])))
    monkeypatch.setitem(TASKS, "inverted_pendulum_v5", wrong)
    changed.append(fp.make_env(task))
    assert "mujoco batch" not in [env.method for env in changed]


@pytest.mark.parametrize(
    ("name", "callback"), [("time", lambda: 0.0), ("control", lambda *_: None)]
)
def test_a_python_callback_takes_the_general_path(name, callback):
    install = getattr(mujoco, f"set_mjcb_{name}")
    stock = gymnasium.make("InvertedPendulum-v5")
    install(callback)
    try:
        assert fp.make_env(stock).method != "mujoco batch"
    finally:
        install(None)


@pytest.mark.parametrize("kind", [fp.Swarm, fp.StepSwarm])
def test_threads_change_no_result_and_the_plan_replays(kind, tmp_path):
    options = {"max_epochs": 6, "seed": 0, "show_pbar": False}
    options |= SMALL if kind is fp.StepSwarm else {"n_walkers": 8}
    with kind("Hopper-v5", threads=1, **options) as run:
        one = run.run()
        run.save(tmp_path / "run.fmc")
    two = kind("Hopper-v5", threads=2, **options).run()
    assert (one.reward, one.actions.tolist()) == (two.reward, two.actions.tolist())
    assert one.replay() == one.reward
    loaded = kind.load(tmp_path / "run.fmc", threads=2, show_pbar=False)
    assert loaded.resume(max_epochs=8).reward > one.reward


def test_threads_are_counted_checked_and_not_ignored(monkeypatch):
    counts, env = [], fp.make_env("InvertedPendulum-v5")
    batch = mujoco.batch.Batch

    def counted(model, size, threads, **options):
        counts.append(threads)
        return batch(model, size, threads, **options)

    monkeypatch.setattr(mujoco.batch, "Batch", counted)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    fp.StepSwarm(env, threads=1, **SMALL).run()
    assert counts == [1]
    with pytest.raises(InvalidValueError, match="threads=0"):
        fp.StepSwarm(env, threads=0)
    with pytest.warns(UserWarning, match="threads has no effect on FrozenLake-v1"):
        fp.StepSwarm("FrozenLake-v1", threads=2)


def test_workers_on_a_native_robot_are_told_of_threads():
    with pytest.warns(UserWarning, match="workers=2 is slower than threads on Inverted") as caught:
        fp.Swarm("InvertedPendulum-v5", workers=2).close()
    assert caught[0].filename == __file__
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        fp.Swarm(fp.make_env("InvertedPendulum-v5", general=True), workers=2).close()
        fp.Islands("InvertedPendulum-v5", workers=2).close()  # Its workers run whole swarms.


def test_a_hopper_stays_up_and_hops():
    # One coarse Euler step in place of four of Runge-Kutta's: the same task, ten times as fast.
    env = fp.make_env("Hopper-v5")
    model = env.simulator.model
    model.opt.timestep, model.opt.integrator, env.simulator.frame_skip = 0.008, 0, 1
    options = {"n_walkers": 300, "dt": 4, "max_steps": 500, "max_samples": 300_000}
    result = fp.Swarm(env, threads=1, seed=0, show_pbar=False, **options).run()
    assert result.dts.sum() == 500
    assert result.reward > 1000


@pytest.mark.parametrize("general", [False, True])
def test_the_time_limit_is_no_goal(general):
    env = fp.make_env("InvertedPendulum-v5", max_episode_steps=1, general=general)
    start = env.reset(2, seed=0)
    moves = fp.StatesModel(2, actions=np.zeros((2, 1)), dt=1)
    assert env.step(moves, start).terminals.tolist() == [True, True]
    assert env.timed_out(moves, start).tolist() == [True, True]


def test_an_older_mujoco_steps_stock_tasks_and_says_what_a_model_needs(monkeypatch):
    monkeypatch.setitem(sys.modules, "mujoco.batch", None)  # As if it were not installed.
    monkeypatch.setattr(library.mujoco, "__dict__", {})
    assert fp.make_env("InvertedPendulum-v5").method == "mujoco"
    with pytest.raises(MissingExtraError, match=r"needs mujoco 4\.2.*pip install -U mujoco"):
        fp.MujocoDynamics("robot.xml", cost=lambda after, actions: after.time)
