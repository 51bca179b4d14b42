"""The lower bounds exclude releases that are known to fail. .ci/package runs the lowest."""

import re
from pathlib import Path

import pytest

import fragile_plan as fp

SETUP = (Path(fp.__file__).parents[1] / "setup.cfg").read_text()


@pytest.mark.parametrize(
    ("name", "first_that_works"), [("ale-py", (0, 12)), ("mujoco", (3, 5)), ("scipy", (1, 14))]
)
def test_lower_bound(name, first_that_works):
    (bound,) = re.findall(rf"^ +{name}>=([\d.]+)$", SETUP, re.M)
    assert tuple(map(int, bound.split("."))) >= first_that_works
