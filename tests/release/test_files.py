"""Every file that the release saved opens with the same values, and every run goes on."""

import functools
import json
import sys

import numpy as np
import pytest

import fragile_plan as fp
from fragile_plan.learning import load_curriculum_state
from tests.release import files
from tests.release.files import CURRICULA, FOLDER, RUNS, TRAININGS, made

VALUES = json.loads(files.VALUES.read_text())
pytestmark = pytest.mark.filterwarnings("ignore:.*restored by replaying")


def assert_holds(found, name):
    """Later releases may add values and settings. Those that the file had stay as they were."""
    recorded, found = VALUES[name], json.loads(json.dumps(found))
    found["settings"] = {key: found["settings"].get(key, "gone") for key in recorded["settings"]}
    if name.startswith(("mapper", "islands-minimising")) and found["settings"]["patience"] is None:
        found["settings"]["patience"] = 5000  # That was never applied, and must not come alive.
    shared = found.keys() & recorded.keys()
    assert {key: found[key] for key in shared} == {key: recorded[key] for key in shared}


def sample_of(name):
    sample = RUNS[name]
    if sample.by_value and sys.version_info[:2] != (3, 11):
        pytest.skip("The file holds the bytecode of Python 3.11.")
    return sample, env_of(name)


@functools.cache
def env_of(name):
    return made(RUNS[name].env)  # That skips the test if the simulator is not installed.


def assert_goes_on(run, name):
    before = run.result()
    assert_holds(files.values_of_result(before), name)
    result = run.resume(max_epochs=before.n_epochs + 2)
    if before.stop_reason == "max_epochs":
        assert result.n_epochs > before.n_epochs
    assert result.replay(env_of(name)) == pytest.approx(result.reward, rel=1e-9)
    if isinstance(run, fp.StepSwarm):
        np.testing.assert_array_equal(result.actions[: len(before.dts)], before.actions)
    return result


def test_the_files_are_those_that_the_release_wrote():
    recorded = {file: sha for values in VALUES.values() for file, sha in values["sha256"].items()}
    assert {file: files.sha256(FOLDER / file) for file in recorded} == recorded
    assert VALUES.keys() == {*RUNS, *TRAININGS, *(f"curriculum-{name}" for name in CURRICULA)}


@pytest.mark.parametrize("name", RUNS)
def test_result(name):
    _, env = sample_of(name)
    path, reward = FOLDER / f"{name}.result", pytest.approx(VALUES[name]["reward"], rel=1e-9)
    result = fp.Result.load(path)
    assert_holds(files.values_of_result(result), name)
    assert result.replay(env) == reward
    if "consulting" not in name:  # Their environments are stock ones, which others cover.
        trusted = fp.Result.load(path, allow_pickle=not VALUES[name]["replays_alone"])
        assert trusted.replay() == reward


@pytest.mark.parametrize("name", RUNS)
def test_checkpoint(name, tmp_path):
    kind, pickled = getattr(fp, sample_of(name)[0].kind), not VALUES[name]["opens_alone"]
    if pickled:
        with pytest.raises(fp.FragilePlanError, match="allow_pickle"):
            kind.load(FOLDER / f"{name}.fmc")
    with kind.load(FOLDER / f"{name}.fmc", allow_pickle=pickled) as run:
        result = assert_goes_on(run, name)
        run.save(tmp_path / "again.fmc")
        again = kind.load(tmp_path / "again.fmc", env=run.env, allow_pickle=pickled)
        assert again.result() == result


@pytest.mark.parametrize(
    "name",
    [
        n
        for n in RUNS
        if VALUES[n]["opens_with_own"] > VALUES[n]["opens_alone"] and "consulting" not in n
    ],
)
def test_checkpoint_with_own_objects_passed_in(name):
    sample, env = sample_of(name)
    with getattr(fp, sample.kind).load(FOLDER / f"{name}.fmc", env=env, **sample.own()) as run:
        assert_goes_on(run, name)


@pytest.mark.parametrize("name", TRAININGS)
def test_training(name, tmp_path):
    pytest.importorskip("torch")
    options = {"allow_pickle": not VALUES[name]["opens_alone"], "show_pbar": False}
    with fp.ExpertIteration.load(FOLDER / f"{name}.fmc", **options) as agent:
        assert_holds(files.values_of_training(agent), name)
        agent.run(max_episodes=4)
        assert agent.n_episodes > VALUES[name]["n_episodes"]
        assert agent.learner.n_steps > VALUES[name]["n_steps"]
        agent.save(tmp_path / "again.fmc")
    with fp.ExpertIteration.load(tmp_path / "again.fmc", **options) as again:
        assert files.values_of_training(again) == files.values_of_training(agent)


@pytest.mark.parametrize("strategy", CURRICULA)
def test_curriculum(strategy):
    held, name = files.curriculum(strategy), f"curriculum-{strategy}"
    assert load_curriculum_state(FOLDER / f"{name}.json", held)
    for key, values in files.values_of_curriculum(held).items():
        assert values == pytest.approx(VALUES[name][key], rel=1e-12)
