import argparse

import pytest

from benchmarks import harness
from benchmarks.harness import Store, run_jobs


def test_a_stopped_run_keeps_its_rows_and_resumes(tmp_path):
    path, jobs = tmp_path / "results.json", [{"x": 1}, {"x": 2}, {"x": 0}]
    with pytest.raises(ZeroDivisionError):
        run_jobs(lambda job: {"y": 4 / job["x"]}, jobs, Store(path))
    run_jobs(lambda job: {"y": -1}, jobs, Store(path))
    assert Store(path).outcomes(jobs) == [{"y": 4}, {"y": 2}, {"y": -1}]


def test_a_stopped_redo_leaves_no_old_row(tmp_path):
    path, jobs = tmp_path / "results.json", [{"x": 1}, {"x": 0}]
    run_jobs(lambda job: {"y": -1}, jobs, Store(path))
    with pytest.raises(ZeroDivisionError):
        run_jobs(lambda job: {"y": 4 / job["x"]}, jobs, Store(path), redo=True)
    assert Store(path).outcomes(jobs) == [{"y": 4}]


def test_two_runs_share_a_file_and_one_uses_two_processes(tmp_path):
    path, jobs = tmp_path / "results.json", [{"x": 1}, {"x": 2}, {"x": 3}]
    first, second = Store(path), Store(path)
    run_jobs(dict, jobs[:1], first)
    run_jobs(dict, jobs[1:], second, processes=2)
    assert Store(path).outcomes(jobs) == jobs


def test_intervals_are_students():
    assert harness.interval([1, 2, 3]) == pytest.approx((2, 4.302653 / 3**0.5))
    assert harness.format_interval([1, 2, 3], expected=10) == "2.00 ± 2.48 (n=3)"
    assert harness.format_interval([1500]) == "1,500"


def test_seeds_and_options_are_read():
    assert harness.parse_seeds("3,1000-1002") == [3, 1000, 1001, 1002]
    assert harness.parse_option("cloning=False") == ("cloning", False)
    assert harness.parse_option("preset=classic") == ("preset", "classic")
    with pytest.raises(argparse.ArgumentTypeError, match="such as 0-9"):
        harness.parse_seeds("5-2")
