"""Files that an earlier release wrote still open, with no pickle, and their runs go on."""

import pytest

import fragile_plan as fp
from tests.data.make_samples import EPOCHS, FOLDER, bowl, write_sample

RUNS = {
    "swarm": fp.Swarm,
    "step-swarm": fp.StepSwarm,
    "function-mapper": fp.FunctionMapper,
    "islands": fp.Islands,
}


def samples(name, folder):
    """Return every committed version of a format, and a file written now."""
    committed = list(FOLDER.glob(f"{name}-v*.fmc"))
    assert committed
    write_sample(name, folder)
    return [*committed, *folder.iterdir()]


def test_results_replay(tmp_path):
    for path in samples("result", tmp_path):
        result = fp.Result.load(path)
        assert result.replay() == result.reward == EPOCHS


@pytest.mark.parametrize("name", RUNS)
def test_checkpoints_resume(name, tmp_path):
    for path in samples(name, tmp_path):
        run = RUNS[name].load(path, env=bowl() if name == "function-mapper" else None)
        assert run.epoch == EPOCHS
        result = run.resume(max_epochs=2 * EPOCHS)
        assert result.n_epochs == 2 * EPOCHS
        assert result.replay() == pytest.approx(result.reward)


def test_training_goes_on(tmp_path):
    pytest.importorskip("torch")
    from fragile_plan.learning import ExpertIteration

    for path in samples("training", tmp_path):
        with ExpertIteration.load(path, show_pbar=False) as training:
            before = training.n_episodes
            training.run(max_episodes=3)
            assert training.n_episodes > before > 0
