import json
import subprocess
import sys

import pytest

WITHOUT_TORCH = """
import sys
sys.modules["torch"] = None
from fragile_plan import learning
learning.make_curriculum(2, "plr").sample()
learning.League({}, 8).step({})
assert "ray" not in sys.modules
for name in learning.__all__:
    try:
        getattr(learning, name)
    except ImportError as error:
        assert 'pip install ".[learn]"' in str(error), error
        print(name)
"""


def test_only_three_names_need_torch_and_none_imports_ray():
    found = subprocess.run([sys.executable, "-c", WITHOUT_TORCH], capture_output=True, text=True)
    assert found.stdout.split() == ["ExpertIteration", "Learner", "PolicyValueNetwork"], (
        found.stderr
    )


def test_the_benchmarks_run(tmp_path, capsys):
    pytest.importorskip("stable_baselines3")
    from benchmarks.learning.__main__ import PARTS, main

    main(["--quick", "--out", str(tmp_path)])
    rows = json.loads((tmp_path / "learning.json").read_text())["rows"]
    assert {row["job"]["part"] for row in rows} == set(PARTS)
    assert capsys.readouterr().out.count("## ") == len(PARTS)
