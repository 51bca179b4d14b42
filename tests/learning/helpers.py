"""What the tests of learning share."""

import numpy as np
import pytest


def close(expected):
    return pytest.approx(np.asarray(expected, dtype=float), abs=1e-6)


def assert_same(a, b, path="state"):
    """Compare nested states exactly."""
    if isinstance(a, dict):
        assert a.keys() == b.keys(), path
        for key in a:
            assert_same(a[key], b[key], f"{path}[{key!r}]")
    elif isinstance(a, list | tuple):
        assert len(a) == len(b), path
        for i, (x, y) in enumerate(zip(a, b, strict=True)):
            assert_same(x, y, f"{path}[{i}]")
    else:
        np.testing.assert_array_equal(a, b, err_msg=path)


class Clock:
    now = 0.0

    def __call__(self):
        return self.now


def draw_and_report(curriculum, n_draws, queue):
    """The work of a child process that shares a curriculum."""
    drawn = [curriculum.sample() for _ in range(n_draws)]
    for task in drawn:
        curriculum.update(task, 1.0)
    queue.put(drawn)


def draw_ten(curriculum):
    """A pool's task."""
    drawn = [curriculum.sample() for _ in range(10)]
    for task in drawn:
        curriculum.update(task, 1.0)
    return drawn
