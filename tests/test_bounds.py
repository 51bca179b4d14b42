import gymnasium
import numpy as np
import pytest
import scipy.optimize

import fragile_plan as fp
from fragile_plan._judo import judo
from fragile_plan.bounds import as_bounds

LOW, HIGH = np.array([-1, 0], np.float32), np.array([1, 5], np.float32)


@pytest.mark.parametrize(
    "given",
    [
        [(-1, 1), (0, 5)],
        [[-1, 1], [0, 5]],
        np.array([[-1, 1], [0, 5]]),
        fp.Bounds(low=LOW, high=HIGH),
        gymnasium.spaces.Box(LOW, HIGH),
        scipy.optimize.Bounds(LOW, HIGH),
        judo.Bounds(low=LOW, high=HIGH),
    ],
    ids=lambda given: type(given).__module__,
)
def test_every_form_gives_the_same_float64_box(given):
    bounds = as_bounds(given)
    assert (bounds.low.tolist(), bounds.high.tolist()) == ([-1, 0], [1, 5])
    assert bounds.low.dtype == bounds.high.dtype == np.float64
    assert bounds.shape == (2,)


def test_a_side_can_be_open_and_an_axis_fixed():
    bounds = as_bounds([(None, 1), (2, 2)])
    points = np.array([[-1e300, 2], [1, 2], [1.1, 2], [0, 2.1], [np.nan, 2]])
    assert bounds.contains(points).tolist() == [True, True, False, False, False]
    assert bounds.clip(np.array([[7.0, 7.0]])).tolist() == [[1, 2]]


def test_single_numbers_are_spread_over_a_shape():
    assert fp.Bounds(low=0, high=1, shape=(3,)).high.tolist() == [1, 1, 1]
    assert fp.Bounds(low=0, high=[1, 2]).low.tolist() == [0, 0]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ([(0, 1), (3, 2)], "Axis 1 has low=3.0 and high=2.0"),
        ([(np.nan, 1)], "Axis 0 has low=nan"),
        ([(np.inf, np.inf)], "Axis 0"),
        ([("a", 1)], "must be numbers"),
        ((0, 1), "pairs"),
        ([(0, 1, 2)], "pairs"),
        ([], "pairs"),
        (None, "pairs"),
    ],
)
def test_bad_bounds_are_refused(given, message):
    with pytest.raises(ValueError, match=message):
        as_bounds(given)
