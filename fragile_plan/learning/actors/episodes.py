"""Episodes of one-player tasks, played side by side."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np

from fragile_plan.envs.base import Environment, is_out_of_time
from fragile_plan.learning.actors.tasks import Tasks
from fragile_plan.learning.stateful import Commit, Stateful, assign
from fragile_plan.runs.checkpoint import pack_env_states, unpack_env_states
from fragile_plan.states import StatesEnv, StatesModel

# The task of a slot that holds no episode.
_IDLE = -1


class TaskGroup(NamedTuple):
    """The slots that are playing one task, and a copy of their states."""

    task: int
    slots: np.ndarray
    states: StatesEnv


class MoveOutcome(NamedTuple):
    """What one move of a group led to."""

    reached: StatesEnv
    terminated: np.ndarray
    truncated: np.ndarray
    n_steps: np.ndarray  # Of the simulator.


class EpisodeSlots(Stateful):
    """A fixed number of slots, each of which is idle or holds an episode of any task."""

    stored = ("_task_of", "_steps")
    stored_keys: ClassVar = {"_task_of": "tasks"}
    stored_type = "Episodes"

    def __init__(self, tasks: Tasks, n_slots: int) -> None:
        self._tasks = tasks
        self._task_of = np.full(n_slots, _IDLE)
        self._steps = np.zeros(n_slots, np.int64)
        # Tasks may differ in the layout of their states, so each has a row for every slot.
        self._states: dict[int, StatesEnv] = {}

    def idle(self) -> np.ndarray:
        return np.flatnonzero(self._task_of == _IDLE)

    def start(self, slot: int, task: int, seed: int) -> None:
        first = self._tasks.envs[task].first_walker(seed)
        if task not in self._states:
            self._states[task] = first.take(np.zeros(len(self._task_of)))
        self._states[task].put([slot], first)
        self._task_of[slot] = task
        self._steps[slot] = 0

    def clone(self, slots: np.ndarray, ancestors: np.ndarray, seeds: np.ndarray) -> None:
        """Copy the episodes of ``ancestors`` into ``slots``, with new luck from ``seeds``."""
        task_of = self._task_of[ancestors]
        for task in _under_way(task_of):
            mine = task_of == task
            copies = self._states[task].take(ancestors[mine])
            self._states[task].put(slots[mine], self._tasks.envs[task].reseed(copies, seeds[mine]))
        self._task_of[slots] = task_of
        self._steps[slots] = self._steps[ancestors]

    def end(self, slots: np.ndarray) -> None:
        self._task_of[slots] = _IDLE

    def groups(self) -> Iterator[TaskGroup]:
        """Yield the group of each task under way."""
        for task in _under_way(self._task_of):
            slots = np.flatnonzero(self._task_of == task)
            yield TaskGroup(task, slots, self._states[task].take(slots))

    def play(self, group: TaskGroup, actions: np.ndarray) -> MoveOutcome:
        """Make a move in each episode of a group. Slots whose episodes end go idle."""
        task, slots, states = group
        env = self._tasks.envs[task].unwrapped
        moves, reached = real_moves(env, states, actions, self._tasks.dt)
        self._states[task].put(slots, reached)
        self._steps[slots] += moves.dt
        steps = self._steps[slots]
        terminated = really_ended(env, states, moves, reached, steps)
        truncated = (steps >= self._tasks.limits[task]) & ~terminated
        self._task_of[slots[terminated | truncated]] = _IDLE
        return MoveOutcome(reached, terminated, truncated, moves.dt)

    def saved_settings(self) -> dict[str, Any]:
        return {"n_slots": len(self._task_of)}

    def export_state(self) -> dict[str, Any]:
        envs = self._tasks.envs
        states = {task: pack_env_states(envs[task], states) for task, _, states in self.groups()}
        return {"states": states}

    def stage_exported(self, state: Mapping[str, Any]) -> Commit:
        task_of = np.asarray(state["tasks"], np.int64)
        states = {}
        for task in _under_way(task_of):
            saved = unpack_env_states(self._tasks.envs[task], state["states"][task])
            # Only the task's own slots were saved. The others hold any valid row until they start.
            slots = np.flatnonzero(task_of == task)
            rows = np.zeros(len(task_of), np.int64)
            rows[slots] = np.arange(len(slots))
            states[task] = saved.take(rows)
        return assign(self, _states=states)


def with_idle_slots(state: Mapping[str, Any], n_slots: int) -> dict[str, Any]:
    """Return the saved state of an ``EpisodeSlots``, with idle slots added up to ``n_slots``."""
    added = (0, n_slots - len(state["tasks"]))
    return dict(state) | {
        "settings": {"n_slots": n_slots},
        "tasks": np.pad(state["tasks"], added, constant_values=_IDLE),
        "steps": np.pad(state["steps"], added),
    }


def _under_way(task_of: np.ndarray) -> list[int]:
    return sorted(set(task_of.tolist()) - {_IDLE})


def real_moves(
    env: Environment, states: StatesEnv, actions: np.ndarray, dt: int
) -> tuple[StatesModel, StatesEnv]:
    """Play as in a real episode. Return the moves, with the steps really taken, and the states."""
    moves = StatesModel.unchecked(states.n, {"actions": actions, "dt": np.full(states.n, dt)})
    if type(env).act is Environment.act:
        reached = states.copy()
        env.advance(moves, reached, moves.dt)
        return moves, reached
    # Its real episode differs from its look-ahead, as when an Atari life is lost.
    walkers = []
    for row, action in enumerate(actions):
        walker, steps_taken = env.act(states[row], action, dt)
        walkers.append(walker)
        moves.dt[row] = steps_taken
    return moves, StatesEnv.merge_states(walkers)


def really_ended(
    env: Environment, before: StatesEnv, moves: StatesModel, after: StatesEnv, steps: np.ndarray
) -> np.ndarray:
    """Return which moves, (n,), ended in death or at a goal, and not merely at the time limit.

    ``steps`` counts each episode so far, and ``moves.dt`` holds the steps really taken.
    """
    ended = after.per_walker("oobs") | after.per_walker("terminals")
    at_limit = is_out_of_time(steps, env.max_episode_steps)
    in_doubt = np.flatnonzero(ended & ~after.oobs & at_limit)
    if len(in_doubt) > 0:
        ended[in_doubt] = ~env.timed_out(moves.take(in_doubt), before.take(in_doubt))
    return ended
