import json

from benchmarks import engine


def test_the_quick_run_measures_ratios(tmp_path):
    engine.main(["--quick", "--out", str(tmp_path)])
    rows = json.loads((tmp_path / "engine.json").read_text())["rows"]
    assert sorted(row["job"]["measure"] for row in rows) == ["distance", "distance", "selection"]
    assert all(value > 0 for row in rows for value in row["outcome"].values())
