import json

from benchmarks import adapters


def test_the_quick_run_measures_both_sides(tmp_path, capsys):
    adapters.main(["--quick", "--out", str(tmp_path)])
    rows = json.loads((tmp_path / "adapters.json").read_text())["rows"]
    assert [row["outcome"]["method"] for row in rows] == ["attributes"] * 2
    assert all(row["outcome"]["bare_us"] > 0 < row["outcome"]["us"] for row in rows)
    assert "| Acrobot |" in capsys.readouterr().out
