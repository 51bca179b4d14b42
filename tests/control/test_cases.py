"""Inputs that break planners, tried on whole runs."""

import sys

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces, wrappers

import fragile_plan as fp
from tests import tiny_worlds as worlds
from tests.envs import worlds as gym_worlds
from tests.tiny_worlds import PRESETS, stock_return

SMALL = {fp.Swarm: {"n_walkers": 6}, fp.StepSwarm: {"n_walkers": 4, "step_epochs": 2}}
both_planners = pytest.mark.parametrize("planner", SMALL)


def run(planner, env, max_epochs=8, **options):
    with planner(env, max_epochs=max_epochs, seed=3, **SMALL[planner] | options) as small:
        return small.run()


@both_planners
@pytest.mark.parametrize(
    "task",
    [
        "CartPole-v1",
        "Pendulum-v1",
        "Acrobot-v1",
        "MountainCar-v0",
        "MountainCarContinuous-v0",
        "FrozenLake-v1",
        "Blackjack-v1",
    ],
)
def test_plans_replay_on_the_stock_environment(planner, task):
    env = fp.make_env(task)
    for preset in PRESETS:
        result = run(planner, env, 25, dt=fp.UniformDt(1, 3), preset=preset)
        assert len(result.actions)
        assert stock_return(gymnasium.make(task), result) == pytest.approx(result.reward, abs=1e-9)
        assert result.replay() == result.reward


@both_planners
def test_a_simulator_whose_copy_loses_its_state_gives_exact_plans(planner):
    pytest.importorskip("mujoco")
    result = run(planner, gymnasium.make("Ant-v5"), dt=1)
    assert len(result.actions)
    assert stock_return(gymnasium.make("Ant-v5"), result) == result.reward


@both_planners
def test_a_world_that_cannot_be_copied_is_replayed_with_a_note(planner):
    pytest.importorskip("Box2D")
    with pytest.warns(UserWarning, match="slow"):
        result = run(planner, "LunarLander-v3", dt=1)
    assert result.n_replayed > 0
    assert stock_return(gymnasium.make("LunarLander-v3"), result) == result.reward


@both_planners
def test_qbert_replays_from_its_first_frame(planner):
    pytest.importorskip("ale_py")
    result = run(planner, "ALE/Qbert-v5", 10, dt=30, n_walkers=4)
    stock = gymnasium.make("ALE/Qbert-v5", frameskip=1, repeat_action_probability=0)
    assert stock_return(stock, result) == result.reward > 0
    # The observation belongs to the plan's last state, not to the one restored before it.
    np.testing.assert_array_equal(result.observation, stock.unwrapped.ale.getRAM())


@both_planners
def test_an_inexact_environment_is_refused_before_planning(planner):
    with pytest.raises(ValueError, match=r"(?s)get_state.*set_state"):
        planner(gym_worlds.Drifting())


def test_planning_leaves_a_wrapped_episode_as_long_as_ever_and_the_same():
    def wrapped():
        env = wrappers.NormalizeObservation(gym_worlds.Walk())
        return wrappers.TimeLimit(wrappers.FrameStackObservation(env, 2), 12)

    seen = []
    options = {"samples_per_step": 150, "preset": "classic", "seed": 0}
    result = fp.StepSwarm(wrapped(), callbacks=lambda p: seen.append(p.best_obs), **options).run()
    assert result.n_samples > 1000
    assert (result.dts.sum(), result.stop_reason) == (12, "finished")
    stock = wrapped()
    stock.reset(seed=0)
    np.testing.assert_array_equal(seen, [stock.step(action)[0] for action in result.actions])


@both_planners
@pytest.mark.parametrize(
    "space",
    [
        spaces.Discrete(3, start=-1),
        spaces.MultiDiscrete([2, 3], start=[1, -1]),
        spaces.MultiBinary(3),
    ],
    ids=str,
)
def test_odd_spaces_get_legal_actions_and_a_working_distance(planner, space):
    # This environment raises on an illegal action, and its observations are a Dict.
    env = fp.make_env(gym_worlds.Echo(space))
    distances = []

    def note(small):
        distances.extend(small.walkers.states.distances)

    for preset in PRESETS:
        distances.clear()
        result = run(planner, env, 4, n_walkers=12, preset=preset, callbacks=note, explore=False)
        assert all(space.contains(action) for action in result.actions)
        assert np.nanmax(distances) > 0


class Masked(gym_worlds.Walk):
    """Forbids another action at each place, and with ``wind`` is pushed about."""

    def __init__(self, wind):
        super().__init__()
        self.wind = wind

    def push(self):
        return self.np_random.integers(2) if self.wind else 0

    def info(self):
        return {"action_mask": (np.arange(3) != self.position[0] % 3).astype(np.int8)}

    def reset(self, **arguments):
        return super().reset(**arguments)[0], self.info()

    def step(self, action):
        if not self.info()["action_mask"][action + 1]:
            raise RuntimeError(f"masked action {action}")
        return *super().step(action)[:4], self.info()


@pytest.mark.parametrize("wind", [False, True])
@pytest.mark.parametrize(
    ("planner", "options"),
    [
        (fp.Swarm, {}),
        (fp.StepSwarm, {"samples_per_step": 8}),
        (fp.StepSwarm, {"preset": "classic"}),
    ],
)
def test_masked_actions_are_never_played(planner, options, wind):
    result = planner(Masked(wind), n_walkers=6, max_epochs=5, dt=1, seed=0, **options).run()
    assert stock_return(Masked(wind), result) == result.reward


@both_planners
@pytest.mark.parametrize("preset", PRESETS)
def test_a_score_that_rolls_over_keeps_the_best_path_and_stops(planner, preset):
    class Odometer(worlds.World):
        def rule(self, place, time, action, luck):
            return place, np.where(time == 5, -1e6, 10.0), time == 5, False

        def step(self, model_states, env_states):
            outcome = super().step(model_states, env_states)
            outcome.update(rolled_over=outcome.oobs.copy())
            return outcome

    result = run(planner, Odometer(), 100, preset=preset)
    assert (result.reward, result.replay(), result.stop_reason) == (50, 50, "score_rollover")


@both_planners
def test_a_game_that_neither_ends_nor_scores_stops_with_its_best_path(planner):
    result = run(planner, worlds.Prize(), 10_000, dt=5, patience=100)
    assert (result.reward, result.stop_reason) == (1, "stalled")
    assert result.n_epochs < 50


@both_planners
@pytest.mark.parametrize(
    ("task", "fix"), [("cartpole-v1", "CartPole-v1"), ("Taxi-v0", r"Taxi-v\d")]
)
def test_a_wrong_id_gets_one_line_with_the_right_one(planner, task, fix):
    with pytest.raises(ValueError, match=f"{task}.*{fix}") as caught:
        planner(task)
    assert "\n" not in str(caught.value)


@both_planners
def test_an_atari_id_without_the_emulator_gets_the_install_command(planner, monkeypatch):
    monkeypatch.setitem(sys.modules, "ale_py", None)
    # Other tests may have registered the real games already.
    with pytest.raises(ImportError, match=r"pip install ..\[atari\]"):
        planner("ALE/Unregistered-v5")


@both_planners
@pytest.mark.parametrize(
    ("rewards", "message"),
    [
        (lambda n: np.full(n, np.nan), "nan"),
        (lambda n: np.full(n, np.inf), "inf"),
        (lambda n: np.ones((n, 2)), r"shape \(\d+, 2\)"),
        (lambda n: [None] * n, "None"),
    ],
    ids=["nan", "inf", "shape", "none"],
)
def test_a_bad_reward_names_the_environment_and_the_value(planner, rewards, message):
    class Spoilt(worlds.Line):
        def step(self, model_states, env_states):
            outcome = super().step(model_states, env_states)
            outcome.update(rewards=rewards(outcome.n))
            return outcome

    with pytest.raises(ValueError, match=f"Spoilt returned .*{message}"):
        run(planner, Spoilt())
