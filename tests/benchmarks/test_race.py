import json

import pytest

from benchmarks.race.__main__ import main


def test_the_quick_race_times_both_sides(tmp_path):
    torch = pytest.importorskip("torch")
    pytest.importorskip("pytorch_mppi")
    threads = torch.get_num_threads()
    with torch.random.fork_rng():
        main(["--quick", "--out", str(tmp_path)])
    torch.set_num_threads(threads)
    (row,) = json.loads((tmp_path / "race.json").read_text())["rows"]
    assert len(row["outcome"]["ns"]) == 2
    assert min(row["outcome"]["ns"]) > 0
