import numpy as np

from fragile_plan.kernels.history import allot_steps, find_twins


def test_the_dead_the_ended_and_the_far_gone_get_no_steps():
    dead, ended = np.eye(5, dtype=bool)[:2]
    dts = np.empty(5, dtype=np.int64)
    assert allot_steps(np.full(5, 4), dead, ended, np.array([0, 0, 0, 8, 10]), 10, dts) == 6
    assert dts.tolist() == [0, 0, 4, 2, 0]


def test_twins_are_exactly_the_repeated_moves():
    rng = np.random.default_rng(0)
    for n in (1, 2, 50, 300):
        nodes, actions, dts = rng.integers([[0], [-1], [0]], [[6], [2], [3]], (3, n))
        firsts = {}
        moves = enumerate(zip(nodes, actions, dts, strict=True))
        expected = np.array([firsts.setdefault(move, i) if move[2] else i for i, move in moves])
        left, twins = dts.copy(), np.empty(n, dtype=np.int64)
        assert find_twins(nodes, actions, left, twins) == dts.sum() - left.sum()
        np.testing.assert_array_equal(twins, expected)
        np.testing.assert_array_equal(left, dts * (expected == np.arange(n)))
