"""Cloning is ``field[ancestors]`` for every field, whatever its type and layout."""

import copy

import numpy as np
import pytest

from fragile_plan.population.cloning import Cloner
from fragile_plan.states import States, object_array


def assorted(n, rng):
    frozen = rng.normal(size=n)
    frozen.flags.writeable = False
    return {
        "flags": rng.random(n) < 0.5,
        "singles": rng.normal(size=n).astype(np.float32),
        "doubles": rng.normal(size=n),
        "pairs": rng.normal(size=(n, 2)),
        "pixels": rng.integers(256, size=(n, 3, 3), dtype=np.uint8),
        "words": rng.integers(1000, size=n).astype(str),
        "nothing": np.zeros((n, 0)),
        "by_column": np.asfortranarray(rng.normal(size=(n, 3))),
        "strided": rng.normal(size=2 * n)[::2],
        "frozen": frozen,
        "opaque": object_array(object() for _ in range(n)),
    }


@pytest.mark.parametrize("n", [1, 2, 37, 2500])
def test_all_clones_happen_at_once(n):
    rng = np.random.default_rng(n)
    states = States(n, **assorted(n, rng))
    cloner = Cloner([states], [()])
    for ancestors in (np.roll(np.arange(n), 1), np.arange(n), rng.integers(n, size=n)):
        expected = {name: array[ancestors] for name, array in states.items()}
        cloner.apply(ancestors)
        for name, array in states.items():
            np.testing.assert_array_equal(array, expected[name], err_msg=name)


def test_two_names_for_one_array_are_cloned_once():
    both = np.arange(3.0)
    Cloner([States(states=both, observs=both)], [()]).apply(np.array([1, 2, 0]))
    assert both.tolist() == [1, 2, 0]


def test_new_and_replaced_fields_are_followed_and_skipped_and_shared_ones_left():
    states = States(3, old=np.arange(3), skipped=np.arange(3), shared=[7])
    cloner = Cloner([states], [("skipped",)])
    cloner.apply(np.array([0, 0, 0]))
    states.update(old=np.arange(3.0), new=np.arange(3))
    cloner.apply(np.array([2, 1, 0]))
    assert states.old.tolist() == states.new.tolist() == [2, 1, 0]
    assert (states.skipped.tolist(), states.shared.tolist()) == ([0, 1, 2], [7])


def test_a_copy_does_not_write_to_the_original():
    states = States(field=np.arange(2))
    cloner = Cloner([states], [()])
    cloner.apply(np.arange(2))
    other_states, other_cloner = copy.deepcopy((states, cloner))
    other_cloner.apply(np.array([1, 1]))
    assert (states.field.tolist(), other_states.field.tolist()) == ([0, 1], [1, 1])
