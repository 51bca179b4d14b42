"""``MujocoDynamics`` on a block that slides, whose motion is known."""

import copy

import numpy as np
import pytest

import fragile_plan as fp
from fragile_plan.errors import InvalidValueError

mujoco = pytest.importorskip("mujoco")
BLOCK = """<mujoco model="block"><option timestep="0.05"/><worldbody>
<body name="goal" mocap="true" pos="1 0 0"/>
<body><joint name="x" type="slide" axis="1 0 0"/><geom size="0.1" mass="1"/></body></worldbody>
<actuator><motor joint="x" ctrlrange="-2 2"/></actuator>
<sensor><jointvel joint="x"/></sensor></mujoco>"""
QUIET = {"samples_per_step": 200, "seed": 0, "show_pbar": False}


def block(old="", new=""):
    return mujoco.MjModel.from_xml_string(BLOCK.replace(old, new))


def miss(after, actions=None):
    return np.abs(after.qpos[:, 0] - after.mocap_pos[:, 0, 0])


def push(env, force, steps):
    walkers, dts = env.reset(len(force)), np.ones((len(force), steps), np.int64)
    actions = np.broadcast_to(np.reshape(force, (-1, 1, 1)), (*dts.shape, 1))
    return env.advance_segment(walkers, actions, dts), dts, walkers


def test_costs_get_each_step_of_a_segment_as_a_row(tmp_path):
    (tmp_path / "block.xml").write_text(BLOCK)
    env = fp.MujocoDynamics(tmp_path / "block.xml", cost=miss, frame_skip=2)
    rewards, _, walkers = push(env, [2.0], 2)
    # Semi-implicit Euler: after k calls, x = a h^2 k (k + 1) / 2.
    np.testing.assert_allclose(rewards, [[-0.985, -0.95]])
    np.testing.assert_allclose(walkers.observs, [[0.05, 0.4]])
    sensed = fp.MujocoDynamics(block(), reward=lambda after, _: after.sensordata[:, 0])
    np.testing.assert_allclose(push(sensed, [2.0], 3)[0], [[0, 0.1, 0.2]])


def test_a_live_loop_follows_a_goal_that_moves_and_leaves_the_data_alone():
    model = block()
    data, planner = mujoco.MjData(model), fp.StepSwarm(fp.MujocoDynamics(model, cost=miss), **QUIET)
    for goal in (0.5, -0.3):
        data.mocap_pos[0, 0] = goal
        for _ in range(50):
            before = copy.copy(data)
            decision = planner.plan(data)
            assert (data.time, data.qpos, decision.dt) == (before.time, before.qpos, 1)
            data.ctrl[:] = decision.action
            mujoco.mj_step(model, data)
        assert data.qpos[0] == pytest.approx(goal, abs=0.1)


def test_a_final_cost_alone_steers_and_is_no_part_of_the_score():
    env = fp.MujocoDynamics(block(), final_cost=lambda after: after.qpos[:, 0])
    result = fp.StepSwarm(env, max_steps=20, **QUIET).run()
    assert result.observation[0] < -0.5  # Full force reaches -1.05.
    assert result.reward == 0


def test_the_dead_stop_and_a_run_avoids_them_and_resumes(tmp_path):
    env = fp.MujocoDynamics(block(), cost=miss, is_dead=lambda after: after.qpos[:, 0] > 0.2)
    _, dts, walkers = push(env, [2.0, -2.0], 12)
    assert (dts.sum(axis=1).tolist(), walkers.oobs.tolist()) == ([9, 12], [True, False])
    whole = fp.StepSwarm(env, max_steps=25, **QUIET).run()
    assert (whole.stop_reason, whole.replay()) == ("max_steps", whole.reward)
    assert 0.1 < whole.observation[0] <= 0.2
    half = fp.StepSwarm(env, max_steps=25, max_epochs=10, **QUIET)
    half.run()
    half.save(tmp_path / "run.fmc")
    loaded = fp.StepSwarm.load(tmp_path / "run.fmc", env=env)
    assert loaded.resume(max_epochs=99).reward == whole.reward


def test_an_unstable_walker_dies_and_nothing_is_logged(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    env = fp.MujocoDynamics(block('ctrlrange="-2 2"', 'gear="1e6"'), cost=miss)
    rewards, dts, walkers = push(env, [1e9, 1e-6], 3)
    assert (walkers.oobs.tolist(), dts.sum(axis=1).tolist()) == ([True, False], [1, 3])
    assert np.isfinite(rewards).all()
    assert np.isfinite(walkers.states).all()
    assert (list(tmp_path.iterdir()), tuple(capfd.readouterr())) == ([], ("", ""))


def test_other_physics_need_approximate():
    env, data = fp.MujocoDynamics(block(), cost=miss), mujoco.MjData(block('mass="1"', 'mass="2"'))
    with pytest.raises(InvalidValueError, match="approximate=True"):
        env.capture(data)
    data.qpos[0] = 0.25
    assert env.capture_state(data).observs.tolist() == [[0.25, 0.0]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "none.xml"}, "no such file"),
        ({"model": BLOCK}, "from_xml_string"),
        ({"model": mujoco.MjModel.from_xml_string("<mujoco/>")}, "no controls"),
        ({"frame_skip": 0}, "frame_skip=0"),
        ({"frame_skip": 10**6}, "at most 1000"),
        ({"cost": None}, "nothing to plan for"),
        ({"cost": lambda after, _: 1.0}, "one number for each row"),
        ({"cost": lambda after, _: after.qpos[:, 0] * np.nan}, "not finite"),
        ({"final_cost": lambda after: after.qpos[:, 0] * np.nan}, "not finite"),
    ],
)
def test_bad_input_is_named(options, message):
    options = {"model": block(), "cost": miss} | options
    with pytest.raises(InvalidValueError, match=message):
        fp.StepSwarm(fp.MujocoDynamics(**options), max_steps=3, **QUIET).run()


def test_bad_data_is_named():
    planner = fp.StepSwarm(fp.MujocoDynamics(block(), cost=miss), **QUIET)
    lost, other = mujoco.MjData(block()), mujoco.MjData(block(' mocap="true"'))
    lost.qvel[0] = np.nan
    for data, message in ((lost, "not finite"), (other, "nmocap=0"), (block(), "from an MjData")):
        with pytest.raises(InvalidValueError, match=message):
            planner.plan(data)
    with pytest.raises(AttributeError, match="Add a sensor"):
        push(fp.MujocoDynamics(block(), cost=lambda after, _: after.xpos), [0.0], 1)


def test_a_pole_on_a_short_rail_is_swung_up_and_held():
    pole = """<body><joint axis="0 1 0"/>
    <geom type="capsule" fromto="0 0 0 0 0 -0.8" size="0.03" mass="0.2"/></body>"""
    xml = BLOCK.replace('mass="1"/>', f'mass="1"/>{pole}').replace("-2 2", "-12 12")
    env = fp.MujocoDynamics(
        mujoco.MjModel.from_xml_string(xml.replace("0.05", "0.025")),
        cost=lambda after, _: 1 + np.cos(after.qpos[:, 1]) + 0.1 * after.qpos[:, 0] ** 2,
        is_dead=lambda after: np.abs(after.qpos[:, 0]) > 1.5,
        frame_skip=2,
    )
    planner, heights = fp.StepSwarm(env, seed=0), []
    for _ in range(70):
        planner.run_step()
        heights.append(-np.cos(planner.best_obs[1]))
    assert min(heights[-10:]) > 0.9
