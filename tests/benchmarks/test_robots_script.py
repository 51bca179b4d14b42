import json

import pytest

pytest.importorskip("mujoco")
from benchmarks import robots


def test_the_table_is_tuned_played_and_timed(tmp_path, capsys):
    quick = ["--quick", "--out", str(tmp_path)]
    robots.main([*quick, "--tune"])
    printed = capsys.readouterr().out
    assert (printed.count("±"), printed.count("swept")) == (4, 2)
    rows = json.loads((tmp_path / "robots.json").read_text())["rows"]
    assert [row["outcome"]["steps"] for row in rows if "stop_after" not in row["job"]] == [6] * 8
    robots.main([*quick, "--speed"])
    assert "The same result on both: True" in capsys.readouterr().out
