import copy
import pickle

import numpy as np
import pytest

import fragile_plan as fp
from fragile_plan._judo import judo

STANDARD_FIELDS = {
    fp.StatesEnv: "states observs rewards oobs terminals",
    fp.StatesModel: "actions dt",
    fp.StatesWalkers: "cum_rewards distances virtual_rewards clone_probs will_clone compas_clone "
    "compas_dist id_walkers",
}


@pytest.mark.parametrize("kind", STANDARD_FIELDS)
def test_each_container_is_a_judo_states_with_its_standard_fields(kind):
    states = kind(batch_size=3)
    assert isinstance(states, judo.States)
    assert len(states) == states.n == 3
    for name in STANDARD_FIELDS[kind].split():
        assert getattr(states, name).shape == (3,)


def test_a_description_gives_zeros_and_is_left_as_it_was():
    description = {"actions": {"dtype": np.float64, "size": (2,)}}
    states = fp.StatesModel(batch_size=4, state_dict=description)
    assert (states.actions.dtype, states.actions.tolist()) == (np.float64, [[0, 0]] * 4)
    assert description == {"actions": {"dtype": np.float64, "size": (2,)}}
    assert fp.StatesModel(1, states.get_params_dict()).actions.shape == (1, 2)


def test_fields_that_are_not_given_are_neutral():
    assert fp.StatesModel(actions=[3, 4]).dt.tolist() == [1, 1]
    states = fp.StatesEnv(rewards=[3.0, 4.0])
    assert states.oobs.tolist() == states.terminals.tolist() == [False, False]


def test_update_sets_or_adds_without_copying_or_casting():
    states, floats = fp.StatesModel(2), np.array([0.5, 1.5])
    states.update(actions=floats, critic=[1, 2])
    states.mood = [3, 4]
    assert states.actions is floats
    assert list(states.keys()) == ["actions", "dt", "critic", "mood"]
    assert states["critic"].tolist() == [1, 2]


@pytest.mark.parametrize(
    ("fields", "message"),
    [({"critic": np.zeros(2)}, r"'critic' has shape \(2,\)"), ({"copy": 0}, "called 'copy'")],
)
def test_a_refused_update_changes_nothing(fields, message):
    states = fp.StatesModel(3)
    with pytest.raises(ValueError, match=message):
        states.update(dt=5, **fields)
    assert states.dt.tolist() == [1, 1, 1]


def test_a_misspelt_description_is_refused():
    with pytest.raises(ValueError, match="Did you mean 'size'"):
        fp.StatesModel(1, {"actions": {"sizes": (2,)}})


def test_a_shared_field_stands_for_every_walker():
    states = fp.StatesModel(3, actions=[[1.0, 2.0]], dt=[1, 2, 3])
    assert states.per_walker("actions").shape == (3, 2)
    assert [dt for _, dt in states.itervals()] == [1, 2, 3]
    assert states[2].actions.tolist() == [[1, 2]]


@pytest.mark.parametrize("rows", [[1, 2], np.array([False, True, True])])
def test_walkers_are_taken_by_index_or_mask(rows):
    states = fp.StatesModel(actions=[5, 6, 7])
    assert states.take(rows).actions.tolist() == states[rows].actions.tolist() == [6, 7]


def test_put_widens_a_field_rather_than_round():
    states = fp.StatesModel(actions=[1, 2, 3])
    states.put([1], fp.StatesModel(actions=[0.5], critic=[9]))
    assert (states.actions.tolist(), states.critic.tolist()) == ([1, 0.5, 3], [0, 9, 0])


@pytest.mark.parametrize(
    "duplicate", [fp.StatesEnv.copy, copy.deepcopy, lambda s: pickle.loads(pickle.dumps(s))]
)
def test_a_copy_keeps_its_class_and_shares_no_numbers(duplicate):
    states = fp.StatesEnv(rewards=[1.0, 2.0], fuel=[3, 4])
    other = duplicate(states)
    other.fuel[0] = 0
    other.update(extra=1)
    assert type(other) is fp.StatesEnv
    assert states.fuel.tolist() == [3, 4]
    assert "extra" not in states


def test_opaque_and_ragged_states_are_held_by_reference():
    simulators = [[1], [2, 3]]
    assert fp.StatesEnv(states=simulators).copy().states[1] is simulators[1]


def test_splitting_and_merging_are_inverse():
    states = fp.StatesModel(5, actions=np.arange(5), dt=2)
    assert [part.n for part in states.split_states(2)] == [3, 2]
    merged = fp.StatesModel.merge_states(states.split_states(9))
    assert (merged.actions.tolist(), merged.dt.tolist()) == ([0, 1, 2, 3, 4], [2] * 5)


def test_one_walker_can_be_iterated():
    assert list(fp.StatesModel(actions=[4]).iteritems()) == [(("actions", "dt"), (4, 1))]
