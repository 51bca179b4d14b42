import json

import pytest
from click.testing import CliRunner

from fragile_plan.cli import main
from tests.learning.helpers import assert_same

pytest.importorskip("torch")

from fragile_plan.learning import ExpertIteration

SMALL = "--option n_envs=8 --option batch_size=64 --option hidden=[4] --option test_episodes=1"


def train(arguments):
    return CliRunner().invoke(main, ["train", *arguments.split(), "--json", "--quiet"])


def figures(arguments):
    result = train(arguments)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def test_a_resumed_command_equals_an_unbroken_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    start = f"CartPole-v1 CartPole-v1 --env-option max_episode_steps=20 --seed 0 {SMALL}"
    start += " --curriculum learning_progress --curriculum-option max_return=20"
    whole = figures(f"{start} --max-episodes 30 --out whole.fmc")
    figures(f"{start} --max-episodes 10 --out parts.fmc --log log.jsonl --tensorboard board")
    parts = figures("--resume parts.fmc --max-episodes 20 --seed 0 --log log.jsonl")
    assert parts | {"seconds": 0} == whole | {"seconds": 0}
    assert_same(*(ExpertIteration.load(f).learner.state_dict() for f in ("whole.fmc", "parts.fmc")))
    last = json.loads((tmp_path / "log.jsonl").read_text().splitlines()[-1])
    assert (last["count.traj"], last["test.reward"]) == (parts["n_episodes"], parts["reward"])
    assert list((tmp_path / "board").iterdir())
    refused = train("--resume parts.fmc --option gamma=0.5")
    assert (refused.exit_code, "cannot change" in refused.output) == (1, True)


def test_a_game_by_name(tmp_path):
    found = figures(f"tic-tac-toe {SMALL} --max-episodes 8 --checkpoint-dir {tmp_path}")
    assert ExpertIteration.load(tmp_path / "latest.fmc").n_episodes == found["n_episodes"] == 8


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "Name an environment"),
        ("cartpole-v1", "CartPole-v1"),
        ("matrix --option gama=1", "Did you mean 'gamma'"),
        ("matrix --max-episodes 0", "max_episodes"),
        ("matrix --env-option a=1", "--env-option"),
    ],
)
def test_bad_arguments_get_a_message(arguments, message):
    result = train(arguments)
    assert result.exit_code in (1, 2)
    assert message in result.output
