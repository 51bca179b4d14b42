"""A change that is not meant to alter the search leaves every seeded result as it was."""

import json

import pytest

from tests.release.seeded import CASES, RECORD, arithmetic

RECORDED = json.loads(RECORD.read_text())


@pytest.mark.parametrize("name", CASES)
def test_seeded(name):
    found = CASES[name]()
    if found != RECORDED[name] and arithmetic() != RECORDED["arithmetic"]:
        assert CASES[name]() == found
        pytest.skip("It repeats, but the record is from a processor or libraries that round apart.")
    assert found == RECORDED[name], f"If that is meant: python -m tests.release.seeded {name}"
