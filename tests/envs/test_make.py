import importlib.util
import json
import sys

import cloudpickle
import gymnasium
import numpy as np
import pytest

from fragile_plan.envs.base import Environment
from fragile_plan.envs.check import check_env
from fragile_plan.envs.make import from_recipe, make_env
from fragile_plan.errors import (
    FileFormatError,
    InexactEnvironmentError,
    InvalidValueError,
    MissingExtraError,
    UnknownOptionError,
)
from fragile_plan.states import StatesEnv
from tests.envs import worlds
from tests.envs.faulty import run_script
from tests.envs.worlds import hold


class Counter(Environment):
    """Has no action space."""

    def reset(self, batch_size=1, *, seed=None):
        return StatesEnv(batch_size)

    def step(self, model_states, env_states):
        states = env_states.states + model_states.actions * model_states.dt
        return StatesEnv(states=states, observs=states, rewards=states)


class Leaky(Counter):
    calls = 0

    def step(self, model_states, env_states):
        self.calls += 1
        outcome = super().step(model_states, env_states)
        outcome.update(rewards=outcome.rewards + self.calls)
        return outcome


class ByRow(Counter):
    def step(self, model_states, env_states):
        outcome = super().step(model_states, env_states)
        outcome.update(observs=np.arange(outcome.n))
        return outcome


def test_every_form_is_accepted():
    own = Counter()
    assert make_env(own) is own
    assert make_env(lambda: own) is own
    assert make_env(worlds.Walk).name == "Walk"
    assert make_env(lambda: gymnasium.make("FrozenLake-v1")).name == "FrozenLake-v1"


@pytest.mark.parametrize(
    ("env", "options", "error", "message"),
    [
        ("cartpole-v1", {}, InvalidValueError, "Did you mean 'CartPole-v1'"),
        ("Taxi-v3", {}, InvalidValueError, "Did you mean 'Taxi-v4'"),
        ("qqqq", {}, InvalidValueError, "not registered"),
        ("FrozenLake-v1", {"is_slipery": 0}, UnknownOptionError, "Did you mean 'is_slippery'"),
        ("FrozenLake-v1", {"map_name": "5x5"}, InvalidValueError, "5x5"),
        ("CartPole-v1", {"sticky_actions": 0.25}, UnknownOptionError, "sticky_actions"),
        (
            "ALE/Boxing-v5",
            {"sticky_actions": 0.25, "repeat_action_probability": 0},
            InvalidValueError,
            "give only one",
        ),
        ("CartPole-v1", {"max_episode_steps": 0}, InvalidValueError, "max_episode_steps=0"),
        ("CartPole-v1", {"is_dead": "yes"}, InvalidValueError, "is_dead='yes'"),
        (worlds.Walk(), {"stride": 2}, UnknownOptionError, "already built"),
        (Counter(), {"is_dead": True}, InvalidValueError, "already an Environment"),
        (42, {}, InvalidValueError, "env=42: pass a Gymnasium id"),
        (lambda: gymnasium.make_vec("CartPole-v1"), {}, InvalidValueError, "not a vector"),
    ],
)
def test_bad_input_gets_one_line_with_the_fix(env, options, error, message):
    with pytest.raises(error, match=message) as caught:
        make_env(env, **options)
    assert "\n" not in str(caught.value)


def test_a_missing_extra_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "ale_py", None)
    with pytest.raises(MissingExtraError, match=r'pip install ..\[atari\]"'):
        make_env("ALE/NoSuchGame-v5")
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(MissingExtraError, match=r"\.\[mujoco\]"):
        make_env("Ant-v5")


def test_a_recipe_survives_json():
    options = {"is_slippery": False, "max_episode_steps": 7}
    recipe = make_env(gymnasium.make("FrozenLake-v1", **options), is_dead=False).recipe()
    assert recipe == {"id": "FrozenLake-v1", "options": options | {"is_dead": False}}
    env = from_recipe(json.loads(json.dumps(recipe)))
    assert hold(env, env.reset(seed=0), 0, 99).n_steps[0] == 7
    assert env.recipe() == recipe


def test_there_is_no_recipe_for_what_an_id_would_not_rebuild():
    steep = gymnasium.make("MountainCar-v0")
    steep.unwrapped.gravity = 0.003
    for env in (
        make_env(steep),
        make_env(worlds.Walk()),
        make_env(gymnasium.wrappers.ClipReward(gymnasium.make("CartPole-v1"), 0, 1)),
        make_env("FrozenLake-v1", map_name=None),
        make_env("CartPole-v1", is_dead=lambda *step: True),
    ):
        assert env.recipe() is None


@pytest.mark.parametrize(
    "recipe", [{"id": "this:CartPole-v1", "options": {}}, {"id": 1, "options": {}}, None, {}]
)
def test_a_recipe_cannot_import_a_module(recipe):
    with pytest.raises(FileFormatError):
        from_recipe(recipe)
    assert "this" not in sys.modules


def test_the_report_is_text_and_json():
    report = check_env("FrozenLake-v1", n_moves=10)
    values = json.loads(json.dumps(report.to_dict()))
    assert (values["method"], values["stochastic"]) == ("attributes", True)
    assert 40 <= values["n_steps"] <= 80
    assert "FrozenLake-v1 restores exactly" in str(report)
    assert "no action_space" in str(check_env(Counter))


@pytest.mark.parametrize(("env", "field"), [(Leaky, "rewards"), (ByRow, "observs")])
def test_check_env_finds_state_outside_the_states(env, field):
    with pytest.raises(InexactEnvironmentError, match=f"move 40 gave {field} .*pure function"):
        check_env(env)


SCRIPT = """
import pickle, sys
from fragile_plan.states import StatesModel

for env, walker, actions in pickle.load(open(sys.argv[1], "rb")):
    print(env.step(StatesModel(actions=actions, dt=5), walker).observs.tobytes().hex())
"""


@pytest.mark.filterwarnings("ignore:.*restored by replaying")
def test_states_go_on_alike_in_another_process(tmp_path):
    needs = {"Acrobot-v1": "numba", "Taxi-v4": "numba", "Ant-v5": "mujoco"}
    needs |= {"LunarLander-v3": "Box2D", "ALE/Qbert-v5": "ale_py"}
    cases, expected = [], []
    for env in (make_env(task) for task, need in needs.items() if importlib.util.find_spec(need)):
        actions = worlds.random_actions(env, 1)
        walker = hold(env, env.reset(seed=0), actions[0], 5)
        cases.append((env, walker, actions))
        expected.append(hold(env, walker, actions[0], 5).observs.tobytes().hex())
    (tmp_path / "cases").write_bytes(cloudpickle.dumps(cases))
    assert run_script(tmp_path, SCRIPT, str(tmp_path / "cases")).split() == expected
