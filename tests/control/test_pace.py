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
