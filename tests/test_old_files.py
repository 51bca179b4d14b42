"""Files that an earlier release wrote still open, with no pickle, and their runs go on."""

import pytest

import fragile_plan as fp
from tests.data.make_samples import EPOCHS, FOLDER, SAMPLES, bowl, write_samples

RUNS = {
    "swarm": fp.Swarm,
    "step-swarm": fp.StepSwarm,
    "function-mapper": fp.FunctionMapper,
    "islands": fp.Islands,
}


@pytest.fixture(scope="module", params=["committed", "written now"])
def folder(request, tmp_path_factory):
    if request.param == "committed":
        return FOLDER
    folder = tmp_path_factory.mktemp("samples")
    write_samples(folder)
    return folder


@pytest.mark.parametrize("name", SAMPLES)
def test_every_version_of_a_format_opens(folder, name):
    paths = list(folder.glob(f"{name}-v*.fmc"))
    assert paths
    for path in paths:
        if name == "result":
            result = fp.Result.load(path)
            assert result.replay() == result.reward == EPOCHS
            continue
        run = RUNS[name].load(path, env=bowl() if name == "function-mapper" else None)
        assert run.epoch == EPOCHS
        result = run.resume(max_epochs=2 * EPOCHS)
        assert result.n_epochs == 2 * EPOCHS
        assert result.replay() == pytest.approx(result.reward)
