import numpy as np
import pytest
from gymnasium import spaces

import fragile_plan as fp
from fragile_plan.models.choose import is_puzzle
from fragile_plan.models.discrete import SpreadDiscrete


def proposed(nodes, key, **env_fields):
    model = SpreadDiscrete(spaces.Discrete(3, start=-1))
    moves = fp.StatesModel(len(nodes), model.get_params_dict())
    walkers = fp.StatesWalkers(id_walkers=np.array(nodes))
    model.propose(key, fp.StatesEnv(len(nodes), **env_fields), moves, walkers)
    return moves.actions


@pytest.mark.parametrize("key", range(5))
def test_clones_take_different_actions(key):
    actions = proposed([7, 2, 7, 2, 9, 7], key)
    assert sorted(actions[[0, 2, 5]]) == [-1, 0, 1]
    assert actions[1] != actions[3]


def test_a_lone_walker_takes_any_legal_action():
    masks = np.array([[True, False, True]])
    assert {proposed([4], key, action_masks=masks)[0] for key in range(40)} == {-1, 1}


@pytest.mark.parametrize(("name", "expected"), [("Taxi-v4", True), ("CartPole-v1", False)])
def test_puzzles_are_told_by_their_spaces(name, expected):
    assert is_puzzle(fp.make_env(name)) is expected


def test_a_small_budget_fetches_the_key_and_opens_the_door():
    pytest.importorskip("minigrid")
    planner = fp.StepSwarm("MiniGrid-DoorKey-5x5-v0", samples_per_step=128, max_steps=25, seed=1000)
    assert planner.run().reward > 0.9
