import cloudpickle
import numpy as np
import pytest

from fragile_plan import Function, StatesEnv, StatesModel, Swarm


def squares(points):
    return (points**2).sum(axis=1)


def walkers_at(*points):
    return StatesEnv(states=np.array(points, float), observs=np.array(points, float), rewards=7.0)


def test_actions_are_added_and_dt_is_ignored():
    env = Function(squares, [(-5, 5)] * 2)
    moves = StatesModel(actions=np.array([[1.0, 2.0], [0.5, 0.0]]), dt=np.array([3, 9]))
    after = env.step(moves, walkers_at([0, 0], [1, 1]))
    assert after.observs.tolist() == [[1, 2], [1.5, 1]]
    assert after.rewards.tolist() == [5, 3.25]
    assert after["n_steps"].tolist() == [1, 1]


def test_nothing_is_evaluated_outside_the_bounds_or_the_domain():
    seen = []
    env = Function(lambda x: seen.append(x.copy()) or x[:, 0], [(0, 1)], lambda x: x[:, 0] > 0.8)
    moves = StatesModel(actions=np.array([[0.5], [0.9], [2.0], [np.nan]]))
    after = env.step(moves, walkers_at([0], [0], [0], [0]))
    assert np.concatenate(seen).tolist() == [[0.5]]
    assert after.oobs.tolist() == [False, True, True, True]
    assert after["n_steps"].tolist() == [1, 0, 0, 0]
    assert after.rewards.tolist() == [0.5, 7, 7, 7]


def test_a_value_that_is_not_finite_kills_and_is_counted():
    env = Function(lambda x: np.array([np.nan, -np.inf]), [(0, 1)])
    after = env.step(StatesModel(2, actions=np.zeros((2, 1))), walkers_at([0], [1]))
    assert after.oobs.all()
    assert after["n_steps"].tolist() == [1, 1]


def test_absolute_points_are_not_rounded():
    env = Function(squares, [(-1e9, 1e9)])
    moves = StatesModel(actions=np.array([[1e-12 - 1e8]]), points=np.array([[1e-12]]))
    assert env.step(moves, walkers_at([1e8])).states[0, 0] == 1e-12


def test_reset_is_seeded_and_inside_the_domain():
    env = Function(squares, [(-1, 1), (3, None), (2, 2)], lambda x: x[:, 0] < 0.5)
    start = cloudpickle.loads(cloudpickle.dumps(env)).reset(50, seed=1)
    assert np.array_equal(start.observs, env.reset(50, seed=1).observs)
    assert (start.observs >= [0.5, 3, 2]).all()
    assert np.array_equal(start.rewards, squares(start.observs))


def test_gradients_become_a_field():
    start = Function(squares, [(-1, 1)] * 2, jac=lambda x: 2 * x).reset(3, seed=0)
    assert np.array_equal(start["gradients"], 2 * start.observs)


def test_a_plain_swarm_can_search_it():
    env = Function(squares, [(-5, 5)] * 2)
    result = Swarm(env, minimize=True, accumulate_rewards=False, max_epochs=60, seed=0).run()
    assert result.reward == result.replay() < 0.05


@pytest.mark.parametrize(
    ("function", "check", "message"),
    [
        (lambda x: x, None, r"shape \(3, 2\).*shape \(3,\)"),
        (lambda x: None, None, "returned None"),
        (lambda x: squares(x) * 1j, None, "real numbers"),
        (squares, lambda x: np.ones(len(x), bool), "refused all"),
    ],
)
def test_bad_callables_are_named(function, check, message):
    with pytest.raises(ValueError, match=message):
        Function(function, [(0, 1)] * 2, check).reset(3, seed=0)
