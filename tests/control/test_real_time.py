"""``RealTime``: real threads, under a clock that only the tests move."""

import threading
import time

import numpy as np
import pytest
from gymnasium import spaces

import fragile_plan as fp
from fragile_plan.planners import Shooting
from tests.control.test_moving_robots import FRUGAL, cart, roll
from tests.envs.test_dynamics import BOX
from tests.planners.test_planners import SLIDER

PERIOD = 0.02
RAMP = np.arange(100)[:, None] / 100
PATIENCE = 30  # Seconds, for a thread that should have answered.


class Clock:
    now = 0.0

    def __call__(self):
        return self.now


class Gated(fp.StepSwarm):
    """Holds back each background decision until the test lets it through."""

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.begun, self.allowed = threading.Semaphore(0), threading.Semaphore(0)
        self.calls = []

    def plan(self, state, **options):
        if threading.current_thread() is not threading.main_thread():
            self.calls.append(options)
            self.begun.release()
            assert self.allowed.acquire(timeout=PATIENCE)
        return super().plan(state, **options)


def ramp_swarm(kind=fp.StepSwarm, env=None, **options):
    """Its plan never changes, so each command tells which step it was meant for."""
    frozen = Shooting(first_plan=RAMP, noise=1e-12, warm_start=True)
    return kind(env or cart(), planner=frozen, n_walkers=2, step_epochs=100, **options)


def tick(controller, clock, times):
    """Observe and act at those times, in periods. Return the commands, as places on the ramp."""
    places = []
    for now in times:
        clock.now = now * PERIOD
        controller.observe(np.zeros(2))
        places.append(round(100 * float(controller.action()[0])))
        controller.wait()
    return places


def drive(latency, delay, n_steps=70, **options):
    """Each decision is ready just before the tick ``latency`` steps after it began."""
    clock, state = Clock(), np.zeros(2)
    swarm = Gated(cart(), planner="plans", delay=delay, max_seconds=60, **FRUGAL | options)
    places, sent, ready_at = [], [np.zeros(1)] * delay, None
    with fp.RealTime(swarm, PERIOD, max_age=1, clock=clock) as controller:
        for step in range(n_steps):
            clock.now = step * PERIOD
            if step == ready_at:
                ready_at = None
                swarm.allowed.release()
                controller.wait()
            if ready_at is None:
                controller.observe(state)
                if step:
                    assert swarm.begun.acquire(timeout=PATIENCE)
                    ready_at = step + latency
            sent.append(controller.action())
            state = roll(state[None], sent[-1 - delay][None])[0]
            places.append(state[0])
        swarm.allowed.release()
    return controller, np.array(places), np.array(sent)


@pytest.mark.parametrize(("latency", "delay"), [(1, 0), (1, 3), (4, 2)])
def test_latency_and_delay_are_made_up_for(latency, delay):
    controller, places, _ = drive(latency, delay)
    assert controller.planner.calls[-1]["delay"] == latency + delay
    assert controller.latencies[0] == pytest.approx(latency * PERIOD)
    assert (controller.n_late == 0) if latency == 1 else (3 <= controller.n_late <= 4)
    np.testing.assert_allclose(places[-15:], 1, atol=0.03)


def test_the_rate_is_kept_though_plans_come_late():
    controller, places, sent = drive(3, 1, n_steps=90, max_rate=0.1)
    assert controller.n_late
    assert 0.099 < abs(np.diff(sent[:, 0])).max() <= 0.1
    assert places[-1] == pytest.approx(1, abs=0.05)


def test_the_predicted_states_are_those_that_follow():
    clock, state, states = Clock(), np.zeros(2), []
    swarm = fp.StepSwarm(cart(), planner="plans", delay=2, max_seconds=60, **FRUGAL)
    sent, predicted = [np.zeros(1)] * 2, []
    with fp.RealTime(swarm, PERIOD, clock=clock) as controller:
        for step in range(12):
            clock.now = step * PERIOD
            controller.observe(state)
            sent.append(controller.action())
            controller.wait()
            predicted.append(controller.decision.states[0])
            state = roll(state[None], sent[-3][None])[0]
            states.append(state)
    np.testing.assert_allclose(predicted[:-3], states[3:], atol=1e-6)


def test_reading_the_states_leaves_a_module_in_evaluation_mode_for_the_search():
    torch = pytest.importorskip("torch")
    layer = torch.nn.Dropout(0.5)
    is_searching, has_read = threading.Event(), threading.Event()
    modes = []

    def step(states, actions):
        if threading.current_thread().name == "RealTime" and not is_searching.is_set():
            is_searching.set()
            has_read.wait(0.3)
        modes.append(layer.training)
        return states + 0.1 * layer(actions)

    env = fp.Dynamics(step, cost=lambda states, actions: states[:, 0] ** 2, action_space=BOX)
    swarm = fp.StepSwarm(env, planner="shooting", n_walkers=2, step_epochs=4, max_seconds=60)
    clock = Clock()
    with fp.RealTime(swarm, PERIOD, clock=clock) as controller:
        controller.observe(torch.ones(1))
        controller.action()
        decision = controller.decision
        modes.clear()
        clock.now = PERIOD
        controller.observe(torch.ones(1))
        assert is_searching.wait(PATIENCE)
        assert decision.states.shape == (4, 1)
        has_read.set()
        controller.wait()
    assert set(modes) == {False}
    assert layer.training


JITTERY = np.arange(30) + np.tile([0, 0.6, 0, -0.1, 0.1, -0.1], 5)


@pytest.mark.parametrize(
    ("times", "expected", "n_decisions"),
    [
        (np.arange(30), range(30), 29),
        (JITTERY, range(30), 29),
        (1.04 * np.arange(30), range(30), 29),  # A loop that sleeps for a period drifts.
        (np.arange(50) / 5, (np.arange(50) + 1) // 5, 10),
        (3 * np.arange(10), range(0, 30, 3), 9),
    ],
    ids=["on time", "jittery", "drifting", "quick", "slow"],
)
def test_commands_keep_time_with_the_loop(times, expected, n_decisions):
    clock = Clock()
    with fp.RealTime(ramp_swarm(max_seconds=60), PERIOD, clock=clock) as controller:
        assert tick(controller, clock, times) == list(expected)
    assert len(controller.latencies) == n_decisions


def test_an_old_measurement_is_planned_from_its_own_step():
    clock, swarm = Clock(), ramp_swarm(Gated, max_seconds=60)
    swarm.allowed.release(9)
    with fp.RealTime(swarm, PERIOD, clock=clock) as controller:
        for step in range(8):
            clock.now = step * PERIOD
            controller.observe(np.zeros(2), age=2.1 * PERIOD)
            assert controller.action() == pytest.approx(step / 100, abs=1e-6)
            controller.wait()
    assert {call["delay"] for call in swarm.calls} == {3}
    assert controller.n_late == 0


@pytest.mark.parametrize(("max_age", "first_stale"), [(None, 5), (0.19, 10), (60, 101)])
def test_a_stale_plan_is_reported_once_and_played_on(max_age, first_stale):
    clock = Clock()
    with fp.RealTime(ramp_swarm(), PERIOD, max_age=max_age, clock=clock) as controller:
        tick(controller, clock, [0])
        clock.now = (first_stale - 1) * PERIOD
        assert not controller.stale
        with pytest.warns(UserWarning, match="stale") as warned:  # noqa: PT031
            for step in (first_stale, 200):
                clock.now = step * PERIOD
                last = controller.action()
                assert controller.stale
        assert len(warned) == 1
        assert last == pytest.approx(0.99)
        controller.observe(np.zeros(2))
        controller.wait()
        assert not controller.stale


def failing_controller():
    def step(states, actions):
        if threading.current_thread() is not threading.main_thread():
            failed.set()
            raise ZeroDivisionError("in the model")
        return roll(states, actions)

    clock, failed = Clock(), threading.Event()
    controller = fp.RealTime(ramp_swarm(env=cart(step)), PERIOD, clock=clock)
    tick(controller, clock, [0])
    clock.now = PERIOD
    controller.observe(np.zeros(2))
    assert failed.wait(PATIENCE)
    return controller


def test_the_planners_exception_reaches_the_caller():
    with failing_controller() as controller:
        for call in (controller.wait, controller.action, lambda: controller.observe(np.zeros(2))):
            with pytest.raises(ZeroDivisionError, match="in the model"):
                call()
    with pytest.raises(ZeroDivisionError):
        failing_controller().close()


def test_ctrl_c_ends_the_thread_and_is_not_masked():
    threads = threading.active_count()
    with pytest.raises(KeyboardInterrupt), failing_controller():
        raise KeyboardInterrupt
    clock = Clock()
    controller = fp.RealTime(ramp_swarm(), PERIOD, clock=clock)
    tick(controller, clock, [0, 1])
    assert threading.active_count() == threads + 1
    with pytest.raises(KeyboardInterrupt), controller:
        raise KeyboardInterrupt
    assert threading.active_count() == threads
    with pytest.raises(ValueError, match="closed"):
        controller.action()
    assert controller.planner.plan(np.zeros(2)).feasible


def test_misuse_is_named():
    with pytest.raises(ValueError, match="period=0"):
        fp.RealTime(ramp_swarm(), 0)
    with pytest.raises(ValueError, match="pass a StepSwarm"):
        fp.RealTime(cart(), PERIOD)
    with fp.RealTime(ramp_swarm(), PERIOD) as controller:
        with pytest.raises(ValueError, match=r"call observe\(state\) first"):
            controller.action()
        with pytest.raises(ValueError, match="age=-1"):
            controller.observe(np.zeros(2), age=-1)


def test_a_discrete_command_is_one_of_the_space():
    def step(states, actions):
        return states + 0.1 * (actions[:, None] - 1)

    env = fp.Dynamics(step, cost=lambda x, u: abs(x[:, 0] - 9), action_space=spaces.Discrete(3))
    swarm = fp.StepSwarm(env, step_epochs=4, **FRUGAL)
    clock = Clock()
    with fp.RealTime(swarm, PERIOD, clock=clock) as controller:
        controller.observe(np.zeros(1))
        assert env.action_space.contains(controller.action())
        clock.now = PERIOD
        assert controller.action() == 2


def test_a_robot_is_observed_in_the_middle_of_a_rollout(monkeypatch):
    mujoco = pytest.importorskip("mujoco")
    model = mujoco.MjModel.from_xml_string(SLIDER)
    robot = fp.MujocoDynamics(model, cost=lambda after, _: abs(after.qpos[:, 0] - 1))
    swarm, data, clock = fp.StepSwarm(robot, step_epochs=6, **FRUGAL), mujoco.MjData(model), Clock()
    is_inside, has_observed, waits = threading.Event(), threading.Event(), []
    simulator = type(robot.simulator)
    run = simulator._run

    def held_run(*arguments):
        is_inside.set()
        waits.append(has_observed.wait(5))
        return run(*arguments)

    with fp.RealTime(swarm, PERIOD, clock=clock) as controller:
        controller.observe(data)
        controller.action()
        monkeypatch.setattr(simulator, "_run", held_run)
        clock.now = PERIOD
        controller.observe(data)
        assert is_inside.wait(PATIENCE)
        clock.now = 2 * PERIOD
        controller.observe(data)
        has_observed.set()
        controller.wait()
    assert all(waits)


def test_jax_compiles_nothing_in_the_loop(monkeypatch):
    jax = pytest.importorskip("jax")
    clock, compiled = Clock(), []
    monkeypatch.setattr(time, "perf_counter", clock)
    env = fp.Dynamics(
        lambda x, u: x + 0.1 * u,
        cost=lambda x, u, params: (x[:, 0] - params) ** 2,
        action_space=BOX,
    )
    swarm = fp.StepSwarm(
        env, planner="shooting", samples_per_step=70, step_epochs=4, compile=True, delay=1
    )

    def listen(event, seconds, **details):
        compiled.extend([event] if "compile" in event else [])

    jax.monitoring.register_event_duration_secs_listener(listen)
    state = jax.numpy.zeros(1)
    with fp.RealTime(swarm, PERIOD, max_age=1, clock=clock) as controller:
        controller.observe(state, params=0.0)
        assert compiled
        compiled.clear()
        leads = set()
        for step in [*range(4), *range(4, 30, 2), *range(30, 50, 4), *range(50, 75)]:
            clock.now = step * PERIOD
            controller.observe(state, params=0.1 * step)
            controller.action()
            controller.wait()
            leads.add(len(swarm.pending_commands) - 1)
    jax.monitoring.unregister_event_duration_listener(listen)
    assert leads == {1, 2, 3}
    assert compiled == []
