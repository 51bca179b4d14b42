"""Files that nobody should trust, files that are in use, and Ctrl-C inside a run within a run."""

import hashlib
import json
import os
import signal
import struct
import sys
import zlib

import pytest
from click.testing import CliRunner

import fragile_plan as fp
from fragile_plan.cli import main
from tests.release.files import FOLDER
from tests.release.own import Line

HEADER = struct.Struct("<8sI32sIQQ")
PLANTED = "planted_module:CartPole-v1"


def forge(name, folder, *keys, value):
    """Copy a released file, with the scalar ``value`` at the end of the path ``keys``."""
    raw = (FOLDER / name).read_bytes()
    *fields, index_size, data_size = HEADER.unpack_from(raw)
    nodes, place = json.loads(raw[68 : 68 + index_size])
    root = list(place)
    for key in keys:
        node = nodes[place[0]]
        if isinstance(key, str) and key not in node[1]:
            node[1].append(key), node[2].append(None)
        items, at = node[-1], node[1].index(key) if isinstance(key, str) else key
        place = items[at]
    items[at] = value
    index = json.dumps([nodes, root]).encode()
    header = HEADER.pack(*fields, len(index), data_size)
    body = header + struct.pack("<I", zlib.crc32(header)) + index + raw[68 + index_size : -32]
    (folder / name).write_bytes(body + hashlib.sha256(body).digest())
    return folder / name


@pytest.fixture
def planted(tmp_path, monkeypatch):
    """A folder with a module, which the test must not import."""
    (tmp_path / "planted_module.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    yield tmp_path
    assert sys.modules.pop("planted_module", None) is None


@pytest.mark.parametrize("keys", [("env",), ("env", "id")])
@pytest.mark.parametrize(
    ("name", "use"),
    [
        ("swarm-compiled.result", lambda path: fp.Result.load(path).replay()),
        ("swarm-compiled.fmc", fp.Swarm.load),
        ("step-classic.fmc", fp.StepSwarm.load),
        ("islands.fmc", fp.Islands.load),
    ],
)
def test_a_file_cannot_import_a_module(name, use, keys, planted):
    with pytest.raises(fp.errors.FileFormatError, match="import"):
        use(forge(name, planted, *keys, value=PLANTED))


def test_nor_can_a_mapper_s(planted):
    with pytest.raises(fp.errors.FileFormatError, match="import"):
        fp.FunctionMapper.load(forge("mapper.fmc", planted, "env", value=PLANTED))


@pytest.mark.parametrize(
    ("name", "command"),
    [("swarm-compiled.result", "replay"), ("swarm-compiled.fmc", "search --resume")],
)
def test_nor_through_a_command(name, command, planted):
    path = forge(name, planted, "env", value=PLANTED)
    done = CliRunner().invoke(main, [*command.split(), str(path)], catch_exceptions=False)
    assert (done.exit_code, "import" in done.stderr) == (1, True)


@pytest.mark.parametrize(
    "keys", [("env_or_tasks",), ("env_or_tasks", 0, 1), ("state", "settings", "checkpoint_dir")]
)
def test_a_training_file_neither_imports_nor_chooses_a_folder(keys, planted, monkeypatch):
    pytest.importorskip("torch")
    monkeypatch.chdir(planted)
    with pytest.raises(fp.errors.FileFormatError):
        fp.ExpertIteration.load(forge("training.fmc", planted, *keys, value=PLANTED))
    assert not (planted / PLANTED).exists()


@pytest.mark.parametrize("node", [10**6, -7])
@pytest.mark.parametrize("part", ["parents", "walkers"])
def test_a_node_outside_the_tree_never_reaches_a_kernel(part, node, tmp_path):
    swarm = fp.Swarm.load(FOLDER / "swarm-compiled.fmc")
    (swarm.tree.parents if part == "parents" else swarm.walkers.states.id_walkers)[-1] = node
    swarm.save(tmp_path / "run.fmc")
    with pytest.raises(fp.errors.FileFormatError, match="node"):
        fp.Swarm.load(tmp_path / "run.fmc")


def test_a_plan_needs_steps_for_each_action(tmp_path):
    result = fp.Result.load(FOLDER / "swarm-compiled.result")
    result.dts = result.dts[1:]
    result.save(tmp_path / "plan")
    with pytest.raises(fp.errors.FileFormatError, match="steps for each action"):
        fp.Result.load(tmp_path / "plan")


def test_the_old_default_does_not_ask_for_a_bar(tmp_path):
    path = forge("swarm-compiled.fmc", tmp_path, "arguments", "show_pbar", value=True)
    assert fp.Swarm.load(path).settings.show_pbar is None


class Interrupting(Line):
    """Presses Ctrl-C in the steps whose numbers are in ``at``."""

    at, n_calls = (), 0

    def step(self, model_states, env_states):
        self.n_calls += 1
        if self.n_calls in self.at:
            signal.raise_signal(signal.SIGINT)
        return super().step(model_states, env_states)


@pytest.mark.parametrize("at", [(11,), (11, 12), (11, 15)], ids=["once", "twice", "two islands"])
def test_ctrl_c_stops_islands_that_run_in_this_process(at):
    options = {"n_islands": 2, "n_walkers": 8, "interval": 4, "max_epochs": 16, "seed": 0}
    env = Interrupting()
    islands = fp.Islands(env, workers=1, **options)
    env.at, env.n_calls = at, 0
    assert islands.run().stop_reason == "interrupted"
    assert islands.resume() == fp.Islands(Interrupting(), workers=1, **options).run()


@pytest.fixture
def held(monkeypatch):
    """While the list holds anything, ``os.replace`` fails as it does on Windows."""
    readers, replace = [], os.replace

    def unless_held(source, target):
        if readers and str(target).endswith(".fmc"):
            raise PermissionError(13, "Access is denied")
        replace(source, target)

    monkeypatch.setattr(os, "replace", unless_held)
    return readers


def test_a_run_outlasts_a_reader_of_its_checkpoint(held, tmp_path):
    def reader(run):
        held[:] = ["open"] * (run.epoch == 2)

    callbacks = [reader, fp.Checkpoint(tmp_path / "run.fmc", every_epochs=1)]
    with pytest.warns(UserWarning, match="earlier state.*another program.*run.fmc"):
        result = fp.Swarm("CartPole-v1", max_epochs=4, seed=0, callbacks=callbacks).run()
    assert fp.Swarm.load(tmp_path / "run.fmc").result() == result
    assert os.listdir(tmp_path) == ["run.fmc"]
    held.append("open")
    with pytest.raises(PermissionError, match="another program"):
        result.save(tmp_path / "run.fmc")


def test_training_outlasts_one_too(held, tmp_path):
    pytest.importorskip("torch")
    agent = fp.ExpertIteration.load(FOLDER / "training.fmc", checkpoint_dir=tmp_path)
    held.append("open")
    with agent, pytest.warns(UserWarning, match="earlier state"):
        assert agent.run(max_episodes=1)["stop_reason"] == "max_episodes"
