import json
import sys

import pytest
from click.testing import CliRunner

from fragile_plan.cli import main


def run(*arguments):
    outcome = CliRunner().invoke(main, ["minimize", *map(str, arguments), "--json", "--quiet"])
    assert outcome.exit_code == 0, outcome.output
    return json.loads(outcome.stdout)


def test_a_built_in_function(tmp_path):
    result = run("rosenbrock", "--dims", 4, "--seed", 0, "--out", tmp_path / "out.json")
    assert result["fun"] < 1e-9
    assert (len(result["x"]), result["nfev"], result["known_minimum"]) == (4, 8000, 0)
    assert json.loads((tmp_path / "out.json").read_text())["history"][-1] == [8000, result["fun"]]


def test_a_minimum_between_whole_numbers_is_not_offered_as_known():
    result = run("styblinski-tang", "--dims", 1, "--integrality", 1, "--seed", 0)
    assert (result["x"], result["fun"]) == ([-3], -39)
    assert "known_minimum" not in result


def test_a_function_of_the_working_folder(tmp_path, monkeypatch):
    (tmp_path / "my_bowl.py").write_text("def bowl(x):\n    return ((x - 2) ** 2).sum()\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.path", sys.path.copy())
    result = run("my_bowl:bowl", "--bounds=-5,5", "--bounds", "0,1", "--max-evals", "2e2")
    assert result["x"] == pytest.approx([2, 1], abs=1e-5)


def test_constraints_and_kinds_of_axes(tmp_path, monkeypatch):
    (tmp_path / "my_limits.py").write_text("high = {'type': 'ineq', 'fun': lambda x: x[1] - 2.5}")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.path", sys.path.copy())
    arguments = ["sphere", "--bounds=1.2,9", "--dims", 2, "--constraints", "my_limits:high"]
    arguments += ["--integrality", "1,0", "--log", "0,1", "--x-scale", 1, "--seed", 0]
    result = run(*arguments, "--patience", 200, "--checkpoint", "run")
    assert [*result["x"], result["maxcv"]] == pytest.approx([2, 2.5, 0])
    assert "patience" in result["message"]
    assert run(*arguments, "--resume", "run")["x"] == result["x"]
    changed = CliRunner().invoke(
        main, ["minimize", *map(str, arguments), "--resume=run", "--noisy"]
    )
    assert "noisy=False" in changed.output


def test_a_batch_size(tmp_path):
    run("sphere", "--max-evals", 18, "--batch-size", 6, "--out", tmp_path / "out.json")
    assert json.loads((tmp_path / "out.json").read_text())["nit"] == 3


def test_named_variables_are_left_to_python(tmp_path, monkeypatch):
    code = "from fragile_plan import Function\nloss = Function(list, {'rate': (0, 1)})\n"
    (tmp_path / "my_names.py").write_text(code)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.path", sys.path.copy())
    assert "named variables" in CliRunner().invoke(main, ["minimize", "my_names:loss"]).output


def test_every_minimum_and_noise():
    assert len(run("styblinski-tang", "--dims", 2, "--all-minima", "--seed", 0)["minima"]) == 4
    assert run("sphere", "--noisy", "--max-evals", 200, "--seed", 0)["standard_error"] < 1e-9


def test_resuming_equals_an_unbroken_run(tmp_path):
    arguments = ("rosenbrock", "--dims", 3, "--seed", 1, "--max-evals", 2000)
    early = run(*arguments, "--target", 5, "--checkpoint", tmp_path / "run")
    assert early["nfev"] < 2000
    assert run(*arguments, "--resume", tmp_path / "run") == run(*arguments)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["rastrign"], "Did you mean 'rastrigin'"),
        (["math:sqrt"], "needs bounds"),
        (["math:sqr", "--bounds=0,1"], "Did you mean 'sqrt'"),
        (["no_such_module:f"], "module:function"),
        (["easom", "--dims", "3"], "use 2"),
        (["sphere", "--bounds", "a,b"], "write numbers"),
        (["sphere", "--max-evals", "0"], "max_evals=0"),
    ],
)
def test_mistakes_get_one_line(arguments, message):
    outcome = CliRunner().invoke(main, ["minimize", *arguments])
    assert outcome.exit_code == 1
    assert message in outcome.output
