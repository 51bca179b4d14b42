import json

from benchmarks import scaling


def test_the_quick_mode_measures_and_reports(tmp_path, capsys):
    scaling.main(["--quick", "--out", str(tmp_path)])
    rows = json.loads((tmp_path / "scaling.json").read_text())["rows"]
    runs = {row["job"]["part"]: row["outcome"]["runs"] for row in rows}
    assert runs["speed"]["alone"][0]["samples"] == runs["speed"]["workers"][0]["samples"] == 24
    assert runs["speed"]["workers"][0]["bytes"] > 0
    assert {samples for _, samples in runs["islands"].values()} == {8 * 40}
    assert "| Pendulum-v1, processes |" in capsys.readouterr().out
