import argparse

import pytest

from benchmarks import harness, provenance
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


def test_the_digest_follows_code_and_not_prose_imports_or_file_names(tmp_path):
    def digest(name, text):
        for file in tmp_path.glob("*.py"):
            file.unlink()
        (tmp_path / name).write_text(text)
        return provenance.code_digest((".",), tmp_path)

    plain = digest("a.py", "def f():\n    return 1\n")
    assert (
        digest("b.py", 'import os\n\ndef f():\n    """Why."""\n    # So.\n    return 1\n') == plain
    )
    assert digest("a.py", "def f():\n    return 2\n") != plain
    assert provenance.code_digest((".", "!a.py"), tmp_path) != provenance.code_digest(
        (".",), tmp_path
    )
    with pytest.raises(FileNotFoundError, match="gone"):
        provenance.code_digest(("gone",), tmp_path)


def test_a_row_from_other_code_is_named_and_runs_again(tmp_path):
    path, jobs = tmp_path / "results.json", [{"task": "kept"}, {"task": "changed"}]
    run_jobs(lambda job: {"y": 1}, jobs, Store(path, ("benchmarks/harness.py",)))
    files = {"kept": "benchmarks/harness.py", "changed": "benchmarks/sweep.py"}
    store = Store(path, lambda job: (files[job["task"]],))
    assert "1 of 2 results are from the present code" in store.provenance(jobs)
    assert f"OTHER CODE, made at {provenance.commit()}: changed (1)." in store.provenance(jobs)
    run_jobs(lambda job: {"y": 2}, jobs, store)
    assert store.outcomes(jobs) == [{"y": 1}, {"y": 2}]
    assert "OTHER" not in store.provenance(jobs)
