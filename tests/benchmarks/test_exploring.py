import json

import numpy as np
import pytest

import fragile_plan as fp
from benchmarks import exploring
from benchmarks.baselines.explorers import breadth_first, plain_archive


def test_the_quick_run_finds_the_same_best_return_both_ways(tmp_path, capsys):
    exploring.main(["--quick", "--out", str(tmp_path)])
    rows = json.loads((tmp_path / "exploring.json").read_text())["rows"]
    assert [row["outcome"]["score"] for row in rows] == [6, 6]
    assert "| Taxi | 5,000 | 1 of 1, " in capsys.readouterr().out


def test_breadth_first_search_takes_the_shortest_way_and_keeps_its_budget():
    cliff = fp.make_env("CliffWalking-v1")
    assert [action for action, _ in breadth_first(cliff, 0, 1000)[0]] == [0, *[1] * 11, 2]
    assert breadth_first(cliff, 0, 10) == ([], 10)


def test_the_plain_archive_scores_within_its_budget():
    pytest.importorskip("ale_py")
    env = fp.make_env("ALE/MsPacman-v5", obs_type="grayscale")
    plan, spent = plain_archive(env, 0, 1500)
    assert 1497 <= spent <= 1500
    assert env.replay(0, *map(np.array, zip(*plan, strict=True))).sum() > 0
