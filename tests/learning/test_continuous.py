"""With continuous actions, every step of every walker is learnt from."""

import math

import numpy as np
import pytest
from gymnasium import spaces

from fragile_plan import Environment, StatesEnv
from fragile_plan.learning.actors.tasks import Tasks
from fragile_plan.learning.actors.walker_actor import WalkerActor
from fragile_plan.learning.settings import TrainingSettings
from tests.learning.helpers import close
from tests.learning.worlds import SMALL, Aim

torch = pytest.importorskip("torch")

from fragile_plan.learning import ExpertIteration  # noqa: E402
from fragile_plan.learning.training.advantage import (  # noqa: E402
    clipped_losses,
    log_density,
    next_rate,
    policy_drift,
    rate_share,
)

CROWD = {"n_envs": 8, "n_walkers": 32, "chunk_length": 16, "clone_interval": 2}


class Slide(Environment):
    """A point on a line, which each action moves. A step pays 1, and ``slope`` times its place."""

    action_space = spaces.Box(-1, 1, (1,))

    def __init__(self, slope):
        self.slope = slope

    def reset(self, batch_size=1, *, seed=None):
        return StatesEnv(states=np.zeros((batch_size, 1)), observs=np.zeros((batch_size, 1)))

    def step(self, model_states, env_states):
        places = env_states.states + model_states.actions
        rewards = 1 + self.slope * places[:, 0]
        return StatesEnv(states=places, observs=places.copy(), rewards=rewards)


def prefers_the_right(observations, legal):
    """A policy of mean 0 and deviation 0.4, whose value is the place."""
    return np.tile(np.float32([[0], [0.4]]), (len(observations), 1, 1)), observations[:, 0]


def round_of(slope=0, **options):
    """Return the places before and after each step, and the whole round. Both are (time, slots)."""
    settings = TrainingSettings.of(options, "continuous")
    played = WalkerActor(Tasks([Slide(slope)], settings), settings, 0).play(
        prefers_the_right, 0, lambda: 0
    )
    shape = (settings.chunk_length, -1)
    before = played.records.observation.reshape(shape)
    return before, played.consequences.observation.reshape(shape), played


def test_worked_density():
    found = log_density(*torch.tensor([[[1.0, 0.0]], [[0.0, 0.0]], [[0.5, 2.0]]]))
    assert found.numpy() == close([-2])


@pytest.mark.parametrize(
    ("ratio", "advantage", "loss"),
    [
        (1.1, 2, -2.2),
        (1.5, 2, -2.4),  # It has gained enough.
        (0.5, 2, -1.0),
        (0.5, -2, 1.6),  # It has lost enough.
        (1.5, -2, 3.0),
        (100, -2, 2 * math.e),
    ],
)
def test_worked_clipped_loss(ratio, advantage, loss):
    found = clipped_losses(torch.tensor([math.log(ratio)]), torch.tensor([float(advantage)]))
    assert found.numpy() == close([loss])


def test_worked_learning_rate():
    assert [rate_share(n) for n in (0, 6000, 198_000)] == close([1, 0.5, 0.1])


def test_the_drift_estimates_the_divergence_of_two_gaussians():
    actions = torch.from_numpy(np.random.default_rng(0).normal(size=(100_000, 1)))
    zeros, ones = torch.zeros_like(actions), torch.ones_like(actions)
    log_ratios = log_density(actions, zeros + 0.2, ones) - log_density(actions, zeros, ones)
    assert policy_drift(log_ratios) == pytest.approx(0.2**2 / 2, rel=0.02)


@pytest.mark.parametrize(
    ("rate", "drift", "expected"),
    [(0.5, 0.1, 0.495), (0.495, 0.01, 0.5), (1, 0.01, 1), (0.1, 9, 0.1), (0.5, math.nan, 0.495)],
)
def test_the_rate_falls_while_the_policy_drifts(rate, drift, expected):
    assert next_rate(rate, 1.0, drift) == pytest.approx(expected)


class Forgetful(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(torch.nn.Dropout(0.5), torch.nn.Linear(1, 3))

    def forward(self, observations, legal):
        outputs = self.layers(observations)
        return outputs[:, :2, None], outputs[:, 2]


@pytest.mark.parametrize("batch_size", [1, 32])
def test_a_batch_of_any_size_has_one_gradient_whatever_the_dropout(batch_size):
    agent = ExpertIteration(Aim(), network=Forgetful(), **SMALL)
    agent.run(max_episodes=1)
    batch, _, _ = agent.replay.sample(batch_size)
    first, second = (agent.learner.gradients(batch)[1] for _ in range(2))
    assert first == close(second)
    assert first.any()


def test_a_replay_that_cannot_hold_a_round_is_named():
    assert TrainingSettings.of({"n_envs": 100}, "continuous").replay_capacity == 6400
    with pytest.warns(UserWarning, match="replay_capacity=256 is less than a round's 2048"):
        TrainingSettings.of({"replay_capacity": 256}, "continuous")


def test_noise_on_values_that_select_nothing_is_named():
    with pytest.warns(UserWarning, match="value_noise has no effect"):
        TrainingSettings.of({"value_noise": 0.5}, "continuous")


def test_each_step_is_a_record_of_the_action_that_was_drawn():
    before, after, played = round_of(n_envs=50, n_walkers=4, chunk_length=10, temperature=0.25)
    drawn = played.records.target[:, 0, 0]
    assert drawn == close((after - before).ravel())
    assert drawn.std() == pytest.approx(0.2, rel=0.05)
    assert played.chunk["sims"].sum() == len(drawn) == 2000
    assert (played.chunk["n_leaves"] == 4).all()


def test_walkers_go_back_to_their_episode_and_their_returns_stop_there():
    options = {"n_envs": 2, "n_walkers": 2, "chunk_length": 4, "gamma": 0.5, "lam": 1}
    before, after, played = round_of(step_epochs=2, **options)
    assert before[2] == close(np.tile(after[1, :2], 2))
    returns = played.records.value_target.reshape(4, 4)
    assert returns[1, 2:] == close(1 + 0.5 * after[1, 2:])
    assert returns[1, :2] == close(1.75 + 0.125 * after[3, :2])


def test_walkers_clone_towards_value_but_episodes_never_do():
    before, after, _ = round_of(1, reward_scale=1, **CROWD)
    assert before[1:, :8] == close(after[:-1, :8])
    assert after[-1, 8:].mean() > 1 > abs(after[-1, :8].mean())


@pytest.mark.parametrize(("slope", "options"), [(1, {}), (0, {"reward_scale": 1})])
def test_by_default_or_while_every_step_pays_the_same_walkers_spread_out(slope, options):
    _, after, _ = round_of(slope, **CROWD, **options)
    places = after[-1, 8:]
    assert places.std() > 1.5 * 0.2 * 16**0.5  # The spread of free walkers is the last two factors.
    assert abs(places.mean()) < 0.5


def test_a_resumed_run_keeps_the_options_that_are_not_given(tmp_path):
    """They were the defaults of its own release, which may not be today's."""
    folder = {"checkpoint_dir": tmp_path, "resume": True}
    first = ExpertIteration(Aim(), **SMALL, **folder, replay_capacity=200)
    first.run(max_episodes=1)
    assert ExpertIteration(Aim(), **folder).settings == first.settings
    with pytest.raises(ValueError, match="n_envs=8"):
        ExpertIteration(Aim(), n_envs=9, **folder)
