"""Playing a plan that begins in the middle of an episode."""

import numpy as np

from fragile_plan.envs.base import Environment
from fragile_plan.envs.trajectory import Trajectory
from fragile_plan.states import StatesEnv, StatesModel


class StartingAt(Environment):
    """``env``, whose episodes all start at the one walker ``start``."""

    def __init__(self, env: Environment, start: StatesEnv) -> None:
        self._env, self._start, self.name = env, start, env.name
        vars(self).update(act=env.act, draw=env.draw, timed_out=env.timed_out)

    def reset(self, batch_size: int = 1, *, seed: int | None = None) -> StatesEnv:
        return self._start.take(np.zeros(batch_size, np.intp))

    def step(self, model_states: StatesModel, env_states: StatesEnv) -> StatesEnv:
        return self._env.step(model_states, env_states)

    @property
    def frames_per_second(self) -> float:
        return self._env.frames_per_second

    def trajectory(self, seed: int, actions: np.ndarray, dts: np.ndarray) -> Trajectory:
        # Only the state knows how much time is left, so see whether the last step ran out of it.
        before = after = self.reset()
        for action in np.repeat(actions, dts, axis=0):
            before, (after, _) = after, self.act(after.copy(), action, 1)
        if after.terminals[0] and self.timed_out(StatesModel(1, actions=actions[-1:]), before)[0]:
            self.max_episode_steps = int(dts.sum())
        return super().trajectory(seed, actions, dts)
