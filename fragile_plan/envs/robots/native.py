"""An environment on a ``Simulator``: walkers' moves in, rollouts judged step by step."""

import copy
from abc import abstractmethod
from typing import Any, Self

import numpy as np
from gymnasium import spaces

from fragile_plan.envs.actions import ActionFormat, batch_size_of
from fragile_plan.envs.base import Environment, is_out_of_time
from fragile_plan.envs.robots.rollout import Rollout
from fragile_plan.envs.robots.rows import STEPS, BatchData
from fragile_plan.envs.robots.segment import Segment, Verdict
from fragile_plan.envs.robots.simulator import Simulator
from fragile_plan.errors import InvalidValueError
from fragile_plan.files.moved import with_present_names
from fragile_plan.states import StatesEnv, StatesModel
from fragile_plan.support.checks import check_int

# The numbers that one rollout may record, which keeps it to 32 MB however long a move is.
_MOST_RECORDED = 2**22
# Where walkers die, the most steps that one rollout may waste on them to save a call's overhead.
_MOST_WASTED = 64
# Attributes under the names that stored pickles have for them.
_STORED_NAMES = {"_simulator": "simulator", "_mortal": "mortal"}


class NativeRobot(Environment):
    """A row of ``states`` is a row of the simulator's layout.

    A subclass says what rows observe, and what steps earn.

    Attributes:
        mortal: Whether walkers die so often that long rollouts would be wasted on the dead.
    """

    method = "mujoco batch"
    mortal = False

    def __init__(self, name: str, simulator: Simulator, action_space: spaces.Box) -> None:
        self.name = name
        self.simulator = simulator
        self.action_space = action_space
        self.action_format = ActionFormat(action_space, name)

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = with_present_names(state)
        vars(self).update({_STORED_NAMES.get(name, name): value for name, value in state.items()})

    @abstractmethod
    def observe(self, data: BatchData) -> np.ndarray:
        """Return the observations, (n, size)."""

    @abstractmethod
    def judge(self, rollout: Rollout, actions: np.ndarray) -> Verdict:
        """Judge all n * T steps of a rollout, which ``actions``, (n * T, nu), made."""

    def walkers_at(self, row: np.ndarray, batch_size: int) -> StatesEnv:
        """Return ``batch_size`` walkers that all stand at ``row``, (width,)."""
        states = np.tile(row, (check_int("batch_size", batch_size), 1))
        return StatesEnv(batch_size, states=states, observs=self._observations(states))

    def plain_states(self, rows: np.ndarray) -> np.ndarray:
        """Return ``qpos``, ``qvel`` and ``act`` side by side."""
        data = self.simulator.layout.data_of(rows)
        return np.concatenate([data.qpos, data.qvel, data.act], axis=1)

    def with_threads(self, threads: int) -> Self:
        twin = copy.copy(self)
        twin.simulator = copy.copy(self.simulator)
        twin.simulator.threads = threads
        return twin

    def step(self, model_states: StatesModel, env_states: StatesEnv) -> StatesEnv:
        n = batch_size_of(model_states, env_states.n)
        actions, dts = self.action_format.moves(model_states, n)
        states = np.repeat(self._copy_of_rows(env_states), n // env_states.n, axis=0)
        walkers = StatesEnv(n, states=states, observs=self._observations(states))
        self._make_moves(walkers, actions[:, None], dts[:, None])
        walkers.update(n_steps=dts)
        return walkers

    def advance(self, model_states: StatesModel, env_states: StatesEnv, dts: np.ndarray) -> None:
        self._make_moves(env_states, model_states.per_walker("actions")[:, None], dts[:, None])

    def advance_segment(
        self, env_states: StatesEnv, actions: np.ndarray, dts: np.ndarray
    ) -> np.ndarray:
        self.check_segment(env_states, actions, dts)
        dts[env_states.oobs | env_states.terminals] = 0
        return self._make_moves(env_states, actions, dts)

    def timed_out(self, model_states: StatesModel, env_states: StatesEnv) -> np.ndarray:
        """A robot has no goal, so only the time limit makes it terminal."""
        return np.ones(batch_size_of(model_states, env_states.n), bool)

    def close(self) -> None:
        self.simulator.end_threads()

    def _observations(self, rows: np.ndarray) -> np.ndarray:
        return self.observe(self.simulator.layout.data_of(rows))

    def _copy_of_rows(self, env_states: StatesEnv) -> np.ndarray:
        states = env_states.per_walker("states")
        width = self.simulator.layout.width
        if states.shape[1:] != (width,):
            raise InvalidValueError(
                f"{self.name} got states of shape {states.shape}: pass those that its reset or "
                f"step returned, shape ({env_states.n}, {width})."
            )
        return states.astype(np.float64, order="C")

    def _make_moves(self, walkers: StatesEnv, actions: np.ndarray, dts: np.ndarray) -> np.ndarray:
        """Play (n, k) moves in place, as ``advance_segment`` does, in the fewest rollouts."""
        if len(dts) != walkers.n:  # The segment's kernels would read past the end of an array.
            raise InvalidValueError(f"{self.name} got {len(dts)} dts for {walkers.n} walkers.")
        segment = Segment(self._copy_of_rows(walkers), dts, self.max_episode_steps)
        movers = segment.unfinished()
        unfinished = movers
        while len(unfinished):
            self._roll_out(segment, unfinished[: self.simulator.capacity], actions)
            unfinished = segment.unfinished()
        if len(movers):
            walkers.put(movers, self._outcome(segment, movers))
        dts[...] = segment.taken
        return segment.rewards

    def _roll_out(self, segment: Segment, walkers: np.ndarray, actions: np.ndarray) -> None:
        """Take ``walkers`` through one rollout, which lasts while all of them have steps left."""
        moves = segment.next_moves(walkers, self._rollout_length(segment.steps_left[walkers]))
        played = actions[walkers[:, None], moves]
        controls = self.action_format.cast(played.reshape(moves.size, *actions.shape[2:]))
        rollout = self.simulator.roll_out(segment.rows[walkers], controls.reshape(*moves.shape, -1))
        segment.credit(walkers, moves, rollout, self.judge(rollout, controls))

    def _rollout_length(self, steps_left: np.ndarray) -> int:
        """Return the steps of the next rollout, for walkers that have ``steps_left``, (n,)."""
        simulator = self.simulator
        if simulator.needs_forces:
            return 1
        recorded_per_step = len(steps_left) * simulator.layout.width * simulator.frame_skip
        length = min(int(steps_left.min()), _MOST_RECORDED // recorded_per_step)
        if self.mortal:
            length = min(length, _MOST_WASTED // len(steps_left))
        return max(length, 1)

    def _outcome(self, segment: Segment, movers: np.ndarray) -> StatesEnv:
        """Return the walkers at ``movers``, where they stopped."""
        rows = segment.rows[movers]
        dead = segment.dead[movers]
        out_of_time = is_out_of_time(rows[:, STEPS], self.max_episode_steps)
        fields = {
            "states": rows,
            "observs": self._observations(rows),
            "rewards": segment.last_rewards[movers],
            "oobs": dead,
            "terminals": out_of_time & ~dead,
        }
        return StatesEnv.unchecked(len(movers), fields)
