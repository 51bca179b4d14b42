import numpy as np
import pytest

import fragile_plan as fp


def decide(model, actions, dts=1, returns=0.0, oobs=False, **options):
    walkers = fp.StepWalkers(len(actions), {}, {}, **options)
    walkers.states.update(init_actions=actions, init_dts=dts, cum_rewards=returns)
    walkers.env_states.update(oobs=oobs)
    move = model().predict(fp.StatesEnv(1), walkers)
    assert isinstance(move, fp.StatesModel)
    assert move.n == 1
    return move.actions[0].tolist(), move.dt[0]


def test_the_majority_is_the_most_frequent_action_with_its_shortest_dt():
    assert decide(fp.MajorityDiscreteModel, [0, 2, 2, 1, 2], [1, 5, 3, 1, 4]) == (2, 3)


@pytest.mark.parametrize(("minimize", "winner"), [(False, 1), (True, 0)])
def test_a_tie_goes_to_the_better_best_return(minimize, winner):
    votes = {"actions": [0, 0, 1, 1, 2], "returns": [-9, 5, 0, 6, 99]}
    assert decide(fp.MajorityDiscreteModel, **votes, minimize=minimize)[0] == winner


def test_the_dead_vote_only_if_all_are_dead():
    assert decide(fp.MajorityDiscreteModel, [0, 0, 1], oobs=[True, True, False])[0] == 1
    assert decide(fp.MajorityDiscreteModel, [1, 0, 1], oobs=True)[0] == 1


def test_negative_whole_valued_and_vector_actions_are_counted():
    assert decide(fp.MajorityDiscreteModel, [-1.0, 1.0, -1.0])[0] == -1
    assert decide(fp.MajorityDiscreteModel, [[0, 1], [1, 0], [1, 0], [0, 2]])[0] == [1, 0]


def test_continuous_actions_cannot_be_voted_on():
    with pytest.raises(ValueError, match=r"0\.5\. Use FollowBestModel"):
        decide(fp.MajorityDiscreteModel, [0.5, 1.0])


def test_the_best_living_walker_is_followed_with_its_own_dt():
    walkers = {"dts": [1, 5, 2], "returns": [0, 7, 9], "oobs": [False, False, True]}
    assert decide(fp.FollowBestModel, [3, 4, 5], **walkers) == (4, 5)
    assert decide(fp.FollowBestModel, np.eye(3) / 2, **walkers) == ([0, 0.5, 0], 5)
    assert decide(fp.FollowBestModel, [3, 4, 5], returns=[2, 3, 1], minimize=True) == (5, 1)
