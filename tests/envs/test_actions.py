"""Action masks, and ``Dict`` and ``Tuple`` actions."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import fragile_plan as fp
from tests.envs.worlds import hold

QUIET = {"seed": 0, "show_pbar": False}


class Items(gymnasium.Env):
    """Five items, each to be taken once and worth its number plus one."""

    action_space = spaces.Discrete(5)

    def __init__(self, convention):
        self.convention, flags = convention, spaces.MultiBinary(5)
        key = "action_mask" if convention == "observation" else "left"
        self.observation_space = spaces.Dict({key: flags})
        if convention == "method":
            self.action_masks = lambda: self.taken == 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.taken = np.zeros(5, np.int8)
        return self._get_obs(), self._get_info()

    def _get_obs(self):
        return dict.fromkeys(self.observation_space, 1 - self.taken)

    def _get_info(self):
        return {"action_mask": 1 - self.taken} if self.convention == "info" else {}

    def step(self, action):
        self.taken[action] = 1
        return self._get_obs(), action + 1.0, False, bool(self.taken.all()), self._get_info()


class BatchedItems(fp.Environment):
    action_space = spaces.Discrete(5)

    def reset(self, batch_size=1, *, seed=None):
        left = np.ones((batch_size, 5), bool)
        return fp.StatesEnv(states=left, observs=left * 1.0, action_masks=left)

    def step(self, model_states, env_states):
        left, actions = env_states.states.copy(), model_states.actions
        left[np.arange(len(left)), actions] = False
        fields = {"rewards": (actions + 1.0) * model_states.dt, "terminals": ~left.any(axis=1)}
        return fp.StatesEnv(states=left, observs=left * 1.0, action_masks=left, **fields)


CONVENTIONS = ["info", "method", "observation"]


@pytest.mark.parametrize("kind", [fp.Swarm, fp.StepSwarm])
@pytest.mark.parametrize("convention", [*CONVENTIONS, None])
def test_a_held_action_ends_when_its_mask_forbids_it(kind, convention):
    env = Items(convention) if convention else BatchedItems()
    result = kind(env, dt=2, max_epochs=8, n_walkers=8, **QUIET).run()
    assert sorted(result.actions) == [0, 1, 2, 3, 4]
    assert result.dts.tolist() == [1] * 5
    assert result.reward == result.replay() == 15


@pytest.mark.parametrize("convention", CONVENTIONS)
def test_a_live_environments_mask_is_honoured(convention):
    live, planner = Items(convention), fp.StepSwarm(Items(convention), dt=2, **QUIET)
    live.reset(seed=0), live.step(4)
    for _ in range(4):
        decision = planner.plan(live)
        assert (live.taken[decision.action], decision.dt) == (0, 1)
        live.step(decision.action)


@pytest.mark.parametrize("env", [Items("method"), BatchedItems()])
def test_a_segment_stops_at_an_illegal_move(env):
    env = fp.make_env(env)
    walkers, dts = env.checked(env.reset(2, seed=0), 2), np.full((2, 3), 2)
    rewards = env.advance_segment(walkers, np.array([[0, 1, 2], [3, 3, 4]]), dts)
    assert (rewards.tolist(), dts.tolist()) == ([[1, 2, 3], [4, 0, 0]], [[1, 1, 1], [1, 0, 0]])


class Pairs(gymnasium.Env):
    """Takes one of three and one of four at a time, each only once."""

    observation_space = spaces.MultiBinary(7)

    def __init__(self, space):
        self.action_space = space

    def reset(self, *, seed=None, options=None):
        self.left = np.ones(7, np.int8)
        return self.left, {}

    def action_masks(self):
        nested = isinstance(self.action_space, spaces.Tuple)
        return (self.left[:3], self.left[3:], None) if nested else self.left

    def step(self, action):
        self.left[[action[0], 2 + action[1]]] = 0
        return self.left, float(action[0] + action[1]), False, not self.left[:3].any(), {}


@pytest.mark.parametrize("kind", [fp.Swarm, fp.StepSwarm])
@pytest.mark.parametrize(
    "space",
    [
        spaces.MultiDiscrete([3, 4], start=[0, 1]),
        spaces.Tuple([spaces.Discrete(3), spaces.Discrete(4, start=1), spaces.Box(0, 1)]),
    ],
)
def test_each_part_of_an_action_has_its_mask(kind, space):
    result = kind(Pairs(space), dt=2, max_epochs=6, n_walkers=32, **QUIET).run()
    firsts, seconds = (sorted(action[part] for action in result.actions) for part in (0, 1))
    assert (firsts, seconds, result.reward) == ([0, 1, 2], [2, 3, 4], 12)
    fp.check_env(Pairs(space), n_moves=5)


def test_a_mask_that_does_not_fit_is_reported():
    with pytest.warns(UserWarning, match="mask of Pairs is ignored: .* its 8 choices"):
        fp.make_env(Pairs(spaces.MultiDiscrete([3, 5])))


class Gearbox(gymnasium.Env):
    """Is paid gear times throttle, and checks every action."""

    observation_space = spaces.Box(-np.inf, np.inf, (1,), np.float64)

    def __init__(self, space, read):
        self.action_space, self.read = space, read

    def reset(self, *, seed=None, options=None):
        self.place, self.steps = 0.0, 0
        return np.zeros(1), {}

    def step(self, action):
        if action not in self.action_space or not isinstance(action, dict | tuple):
            raise RuntimeError(f"illegal action {action!r}")
        pace = float(self.read(action))
        self.place, self.steps = self.place + pace, self.steps + 1
        return np.array([self.place]), pace, False, self.steps == 6, {}


GEAR, THROTTLE = spaces.Discrete(4, start=-1), spaces.Box(0, 1, (1, 2))
NESTED = {
    "dict": (spaces.Dict(gear=GEAR, push=THROTTLE), lambda a: a["gear"] * a["push"][0, 1]),
    "whole": (spaces.Tuple([GEAR, spaces.MultiBinary(2)]), lambda a: a[0] * a[1][1]),
    "deep": (
        spaces.Tuple([spaces.Dict(a=spaces.Box(-np.inf, 1, ()), b=spaces.Tuple([GEAR]))]),
        lambda a: a[0]["b"][0] * max(a[0]["a"], 0),
    ),
}


@pytest.mark.parametrize("kind", [fp.Swarm, fp.StepSwarm])
@pytest.mark.parametrize("name", NESTED)
def test_nested_actions_plan_replay_and_save(kind, name, tmp_path):
    env = Gearbox(*NESTED[name])
    run = kind(env, max_epochs=3, n_walkers=32, **QUIET)
    run.run()
    run.save(tmp_path / "run")
    result = kind.load(tmp_path / "run", env=env).resume(max_epochs=8)
    assert result == run.resume(max_epochs=8)
    result.save(tmp_path / "plan")
    loaded = fp.Result.load(tmp_path / "plan")
    assert loaded == result
    env.reset()
    by_hand = sum(env.step(action)[1] for action in loaded.trajectory(env).actions)
    assert result.reward == loaded.replay(env) == pytest.approx(by_hand)
    assert 9 < result.reward <= 12
    assert all(action in env.action_space for action in loaded.actions)


def test_nested_actions_in_a_live_loop_on_islands_and_by_hand():
    live = Gearbox(*NESTED["dict"])
    live.reset()
    decision = fp.StepSwarm(live, **QUIET).plan(live)
    assert (decision.action["gear"], decision.actions[0]["gear"]) == (2, 2)
    assert live.step(decision.action)[1] > 1
    result = fp.Islands(live, n_islands=2, workers=1, n_walkers=8, max_epochs=6, **QUIET).run()
    assert result.actions[0] in live.action_space
    assert result.replay() == result.reward
    env = fp.make_env(live)
    assert fp.check_env(env, n_moves=5).method == "attributes"
    start = env.reset(seed=0)
    assert hold(env, start, {"gear": 2, "push": [[0, 0.5]]}).rewards[0] == 1
    assert hold(env, start, [2, 0, 0.5]).rewards[0] == 1
    for bad in ([1.5, 0, 0], {"gear": 3, "push": [[0, 0]]}, {"gear": 1}):
        with pytest.raises(fp.FragilePlanError, match="Gearbox got the action"):
            hold(env, start, bad)
