"""What a released pickle names can still be found. A move needs a line in files/moved.py."""

import json
import subprocess
import sys

import pytest

from fragile_plan.files.moved import unpickle
from tests.release.files import FOLDER

# Every public class and function where the release defined it, and all that its pickles hold.
NAMES = json.loads((FOLDER / "pickled-names.json").read_text())


@pytest.mark.parametrize("module", NAMES)
def test_released_names_resolve(module):
    for name in NAMES[module]:
        text = [b"\x8c%c%s" % (len(part), part.encode()) for part in (module, name)]
        assert callable(unpickle(b"\x80\x04" + b"".join(text) + b"\x93."))


def test_a_result_that_the_user_pickled_loads_in_a_new_process():
    code = (
        "import pickle, sys; r = pickle.load(sys.stdin.buffer); print(r.replay(), r == r, r.traits)"
    )
    stored = (FOLDER / "result.pickle").read_bytes()
    done = subprocess.run([sys.executable, "-c", code], input=stored, capture_output=True)
    assert done.stdout.split() == [b"6.0", b"True", b"{}"], done.stderr
