"""The ``dt`` that a planner chooses, on environments that do and do not hold their actions."""

import gymnasium
import numpy as np
import pytest

import fragile_plan as fp


class Cart(fp.Environment):
    action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def __init__(self, holds):
        self.holds = holds

    def reset(self, batch_size=1, *, seed=None):
        return fp.StatesEnv(states=np.zeros((batch_size, 2)), observs=np.zeros((batch_size, 2)))

    def step(self, model_states, env_states):
        states, rewards = env_states.states.copy(), np.zeros(env_states.n)
        for step in range(model_states.dt.max() if self.holds else 1):
            going = model_states.dt > step
            states[:, 1] += going * 0.01 * model_states.actions[:, 0]
            states[:, 0] += going * 0.1 * states[:, 1]
            rewards -= going * abs(states[:, 0] - 1)
        return fp.StatesEnv(states=states, observs=states.copy(), rewards=rewards)


@pytest.mark.parametrize("holds", [True, False])
def test_actions_are_held_only_where_the_step_holds_them(holds):
    result = fp.StepSwarm(Cart(holds), max_epochs=10, seed=0).run()
    assert result.dts.max() == (8 if holds else 1)
    assert result.trajectory().rewards.sum() == pytest.approx(result.reward)


@pytest.mark.parametrize("holds", [True, False])
def test_check_env_notes_a_step_that_ignores_dt(holds):
    assert ("ignores model_states.dt" in str(fp.check_env(Cart(holds)))) != holds


class TolledCart(Cart):
    """Each step costs 1, and a trifle that the future fixes, whatever is done."""

    def reset(self, batch_size=1, *, seed=None):
        return fp.StatesEnv(states=np.zeros((batch_size, 3)), observs=np.zeros((batch_size, 3)))

    def reseed(self, env_states, seeds):
        walkers = env_states.copy()
        walkers.states[:, 2] = seeds / 2**31
        return walkers

    def step(self, model_states, env_states):
        reached = super().step(model_states, env_states)
        reached.observs[:, 2] = 0
        reached.rewards[:] = -model_states.dt * (1 + 1e-5 * reached.states[:, 2])
        return reached


def test_under_chance_gamma_discounts_each_step_of_a_chosen_dt():
    swarm = fp.StepSwarm(TolledCart(True), planner="tree", gamma=0.5, samples_per_step=300, seed=0)
    swarm.run_step()
    assert swarm.stochastic
    assert swarm.decision.dt == 8
    assert swarm.decision.value == pytest.approx(-8 / (1 - 0.5**8), rel=1e-4)


@pytest.mark.parametrize("samples", [24, 300])
def test_under_chance_the_first_move_counts_in_full_at_any_budget(samples):
    options = {"planner": "tree", "gamma": 0.1, "dt": 1, "samples_per_step": samples}
    swarm = fp.StepSwarm(TolledCart(True), seed=0, **options)
    swarm.run_step()
    assert swarm.stochastic
    assert swarm.decision.value == pytest.approx(-1 / (1 - 0.1), rel=0.01)
