"""``StepSwarm.plan`` in the user's own loop."""

import pickle

import gymnasium
import numpy as np
import pytest

import fragile_plan as fp
from tests import tiny_worlds as worlds
from tests.tiny_worlds import PRESETS


@pytest.mark.parametrize("task", ["CartPole-v1", "Pendulum-v1", "FrozenLake-v1"])
def test_the_live_environment_is_left_untouched(task):
    live = gymnasium.make(task)
    live.reset(seed=5)
    planner = fp.StepSwarm(live, samples_per_step=16, seed=0)
    for _ in range(3):
        before = pickle.dumps(live)
        decision = planner.plan(live)
        assert pickle.dumps(live) == before
        assert live.action_space.contains(decision.action)
        if any(live.step(decision.action)[2:4]):
            break


def test_a_state_passed_in_is_left_untouched():
    state = worlds.Gusty().reset(seed=5)
    fp.StepSwarm(worlds.Gusty(), seed=0).plan(state)
    assert state.states.tolist() == [[0, 0, 5]]


def test_a_pole_stays_up_in_an_episode_with_another_seed():
    live = gymnasium.make("CartPole-v1")
    live.reset(seed=123)
    planner = fp.StepSwarm("CartPole-v1", seed=0)
    for _ in range(100):
        action, dt, _, _ = planner.plan(live)
        for _ in range(dt):
            assert not live.step(action)[2]


def test_a_decision_has_an_action_dt_weights_and_value():
    options = {"n_walkers": 128, "step_epochs": 3, "dt": 2, "seed": 0}
    decision = fp.StepSwarm(worlds.Line(), **options).plan(worlds.Line().reset())
    assert isinstance(decision, fp.Decision)
    assert decision._fields == ("action", "dt", "weights", "value")
    assert (decision.action, decision.dt, decision.value) == (1, 2, 6)
    assert decision.weights.shape == (3,)
    assert decision.weights.sum() == pytest.approx(1)
    assert decision.weights[2] > 0
    assert fp.StepSwarm(worlds.Slider()).plan(worlds.Slider().reset()).weights is None


class Homing(worlds.World):
    """Paid for being at 0, so that the right move depends on where one really is."""

    def rule(self, place, time, action, luck):
        return place + action, -np.abs(place + action), False, False


@pytest.mark.parametrize("preset", PRESETS)
def test_it_plans_from_where_the_user_really_is(preset):
    live = Homing()
    planner = fp.StepSwarm(Homing(), n_walkers=64, step_epochs=3, preset=preset, seed=0)
    state = live.reset()
    for push, steps, way_home in [(1, 4, -1), (-1, 8, 1), (0, 1, 1), (1, 9, -1)]:
        state, _ = live.act(state, push, steps)
        assert planner.plan(state).action == way_home


def test_a_departure_that_the_observation_hides_is_noticed():
    class Blind(Homing):
        def step(self, model_states, env_states):
            outcome = super().step(model_states, env_states)
            outcome.observs[...] = 0
            return outcome

    live = Blind()
    planner = fp.StepSwarm(Blind(), n_walkers=64, step_epochs=3, revise=False, seed=0)
    state = live.reset()
    for push, steps, way_home in [(1, 4, -1), (-1, 8, 1)]:
        state, _ = live.act(state, push, steps)
        assert planner.plan(state).action == way_home


def test_asking_twice_without_moving_gives_a_move_for_the_same_state():
    state, _ = Homing().act(Homing().reset(), 1, 1)
    planner = fp.StepSwarm(Homing(), n_walkers=64, step_epochs=3, seed=0)
    assert [planner.plan(state).action for _ in range(3)] == [-1] * 3


def test_the_look_ahead_is_kept_while_the_user_obeys():
    live = worlds.Slider()
    planner = fp.StepSwarm(worlds.Slider(), n_walkers=8, step_epochs=12, revise=False, seed=0)
    state, costs = live.reset(), []
    for _ in range(3):
        before = planner.n_samples
        action, dt, _, _ = planner.plan(state)
        costs.append(planner.n_samples - before)
        state, _ = live.act(state, action, dt)
    assert max(costs[1:]) < costs[0] / 4


def test_an_episode_that_has_ended_is_refused():
    state, _ = worlds.Line(1).act(worlds.Line().reset(), 1, 1)
    with pytest.raises(ValueError, match="ended"):
        fp.StepSwarm(worlds.Line(1)).plan(state)


def test_an_environment_that_cannot_be_read_says_what_to_pass():
    with pytest.raises(ValueError, match=r"Line cannot read .* StatesEnv"):
        fp.StepSwarm(worlds.Line()).plan(object())


@pytest.mark.parametrize("seconds", [0, -1, np.nan])
def test_a_bad_deadline_is_refused(seconds):
    with pytest.raises(ValueError, match=f"max_seconds={seconds}"):
        fp.StepSwarm(worlds.Line()).plan(worlds.Line().reset(), max_seconds=seconds)


@pytest.mark.parametrize("kind", [worlds.Slider, worlds.Gusty, worlds.GustySlider, worlds.IdleDice])
@pytest.mark.parametrize(
    "options",
    [
        {"samples_per_step": 5000},
        {"samples_per_step": 5000, "preset": "classic"},
        {"n_walkers": 1000, "step_epochs": 50},
    ],
    ids=["default", "classic", "given shape"],
)
@pytest.mark.parametrize("per_call", [0.0, 0.01])
def test_every_decision_meets_its_deadline(kind, options, per_call, monkeypatch):
    world, live = kind(), kind()
    clock = worlds.timed_by_steps(world, monkeypatch, per_step=1e-3, per_call=per_call)
    planner = fp.StepSwarm(world, max_seconds=0.5, seed=0, **options)
    state, durations = live.reset(), []
    for _ in range(6):
        started = clock()
        action, dt, _, _ = planner.plan(state)
        durations.append(clock() - started)
        state, _ = live.act(state, action, dt)
    assert 0.1 < max(durations) <= 0.5


def test_a_deadline_too_short_for_one_step_still_gives_a_legal_move(monkeypatch):
    world = worlds.Line()
    worlds.timed_by_steps(world, monkeypatch, per_step=1.0)
    decision = fp.StepSwarm(world, dt=1, seed=0).plan(world.reset(), max_seconds=0.01)
    assert world.action_space.contains(decision.action)
    assert world.n_stepped <= 3


@pytest.mark.parametrize("planner", [fp.Swarm, fp.StepSwarm])
def test_max_seconds_ends_a_whole_run(planner, monkeypatch):
    world = worlds.Slider()
    worlds.timed_by_steps(world, monkeypatch)
    result = planner(world, max_seconds=1, n_walkers=10, dt=1, seed=0).run()
    assert result.stop_reason == "max_seconds"
    assert 1 <= result.seconds < 1.1
