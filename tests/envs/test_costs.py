"""What a user's cost functions may return, and what they are told otherwise."""

import numpy as np
import pytest

from fragile_plan.envs.costs import Costs
from fragile_plan.errors import InvalidValueError

STATES, ACTIONS = np.array([[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]]), np.ones((3, 1))


def costs(cost=None, reward=None, final_cost=None, is_dead=None):
    return Costs(cost, reward, final_cost, is_dead)


def test_costs_are_negative_rewards_and_a_column_will_do():
    judged = costs(lambda x, u: x[:, :1] + u, None, lambda x: x[:, 1], lambda x: x[:, 0] > 2)
    assert judged.rewards(STATES, ACTIONS).tolist() == [-2, -4, -6]
    assert judged.final_rewards(STATES, 3).tolist() == [-2, -4, -6]
    assert judged.deaths(STATES, 3).tolist() == [False, True, True]
    assert costs(reward=lambda x, u: x[:, 0] > 2).rewards(STATES, ACTIONS).tolist() == [0, 1, 1]
    assert costs(final_cost=lambda x: x[:, 0]).rewards(STATES, ACTIONS).tolist() == [0, 0, 0]


@pytest.mark.parametrize(
    ("cost", "said"),
    [
        (lambda x, u: x[:, 0] + u, r"shape \(3, 3\)"),
        (lambda x, u: x.sum(), r"shape \(\)"),
        (lambda x, u: None, "NoneType"),
        (lambda x, u: [1, 2, 3], "list"),
        (lambda x, u: x[:, 0] * 1j, "complex128"),
    ],
)
def test_a_wrong_answer_names_the_function_and_both_shapes(cost, said):
    with pytest.raises(InvalidValueError, match=rf"^cost returned .*{said}.*shape \(3,\)"):
        costs(cost).rewards(STATES, ACTIONS)


def test_is_dead_must_give_flags():
    with pytest.raises(InvalidValueError, match=r"is_dead returned .*float64.*booleans"):
        costs(is_dead=lambda x: x[:, 0]).deaths(STATES, 3)


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ({}, "nothing to plan for"),
        ({"cost": min, "reward": max}, "Both cost and reward"),
        ({"cost": 3}, "cost=3"),
        ({"reward": lambda x: x}, r"reward=.*\(next_states, actions\)"),
        ({"final_cost": lambda x, u: x}, r"final_cost=.*\(states\)"),
    ],
)
def test_unfit_functions_are_refused_at_once(given, said):
    with pytest.raises(InvalidValueError, match=said):
        costs(**given)
