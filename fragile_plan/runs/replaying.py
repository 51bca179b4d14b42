"""Playing a stored plan again: from a state of its own, and to see whether it still holds."""

import math
from typing import Any, NamedTuple

import numpy as np

from fragile_plan.envs.base import Environment, Trajectory
from fragile_plan.errors import OtherProblemError
from fragile_plan.population.tree import Tree
from fragile_plan.population.walkers import Walkers
from fragile_plan.runs.checkpoint import unpack_env_states
from fragile_plan.states import StatesEnv, StatesModel

# A simulator's numbers agree if they differ by less than this share of their size. That allows
# for single precision, and for the last bits of another processor.
_TOLERANCE = 1e-6
# So many walkers' paths are checked, with so many steps among them: under a second even on Atari.
_WALKERS_CHECKED = 8
_STEPS_CHECKED = 2000
# A batch that is large enough for a library to compute it in another way than one row.
_BATCH = 64


class StartingAt(Environment):
    """``env``, whose episodes all start at the one walker ``start``."""

    def __init__(self, env: Environment, start: StatesEnv) -> None:
        self._env = env
        self._start = start
        self.name = env.name
        self.rounding = env.rounding

    def reset(self, batch_size: int = 1, *, seed: int | None = None) -> StatesEnv:
        return self._start.take(np.zeros(batch_size, np.intp))

    def step(self, model_states: StatesModel, env_states: StatesEnv) -> StatesEnv:
        return self._env.step(model_states, env_states)

    def act(self, env_states: StatesEnv, action: Any, dt: int) -> tuple[StatesEnv, int]:
        return self._env.act(env_states, action, dt)

    def timed_out(self, model_states: StatesModel, env_states: StatesEnv) -> np.ndarray:
        return self._env.timed_out(model_states, env_states)

    def draw(self, state: Any) -> np.ndarray | None:
        return self._env.draw(state)

    @property
    def frames_per_second(self) -> float:
        return self._env.frames_per_second

    def trajectory(self, seed: int, actions: np.ndarray, dts: np.ndarray) -> Trajectory:
        # Only the state knows how much time is left, so see whether the last step ran out of it.
        after = self.reset()
        before = after
        for action in np.repeat(actions, dts, axis=0):
            before = after
            after, _ = self.act(before.copy(), action, 1)
        if after.terminals[0] and self.timed_out(StatesModel(1, actions=actions[-1:]), before)[0]:
            self.max_episode_steps = int(dts.sum())
        return super().trajectory(seed, actions, dts)


class Replayed(NamedTuple):
    """What a stored plan gives now.

    Attributes:
        rewards: (n_moves,) each move's.
        end: The walker at its end.
        size: The largest number observed on the way. A path may end near 0, but not its rounding.
    """

    rewards: np.ndarray
    end: StatesEnv
    size: float

    def ends_at(self, observation: np.ndarray, tolerance: float) -> bool:
        return agree(observation, self.end.observs[0].astype(np.float64), tolerance * self.size)


def _size_of(walker: StatesEnv) -> float:
    seen = walker.observs[0].astype(np.float64)
    return float(np.abs(seen).max(initial=0.0, where=np.isfinite(seen)))


def play(env: Environment, seed: int, actions: np.ndarray, dts: np.ndarray) -> Replayed:
    """Play a stored plan from the start of the seed's episode."""
    walker = env.first_walker(seed)
    size = _size_of(walker)
    rewards = np.zeros(len(dts))
    for move, (action, dt) in enumerate(zip(actions, dts, strict=True)):
        try:
            walker, _ = env.act(walker, action, int(dt))
        except (ValueError, TypeError, LookupError) as error:
            fault = f"its move {move + 1} fails on {env.name} with {error!r}"
            raise OtherProblemError(fault) from error
        rewards[move] = walker.rewards[0]
        size = max(size, _size_of(walker))
    return Replayed(rewards, walker, size)


def check_paths(
    env: Environment, seed: int, tree: Tree, walkers: Walkers, start: dict[str, Any] | None
) -> None:
    """Replay the paths of a few living walkers, and raise ``OtherProblemError`` if one differs.

    The best plan alone says little where no reward has been found yet, and may even be empty.

    Args:
        start: The packed walker at the root, if that is not the start of the seed's episode.
    """
    if np.count_nonzero(tree.parents < 0) > 1:
        return  # The states of several roots are not stored.
    if start is not None:
        env = StartingAt(env, unpack_env_states(env, start))
    nodes = walkers.states.id_walkers
    living = np.flatnonzero((nodes > 0) & ~walkers.env_states.per_walker("oobs"))
    _, distinct = np.unique(nodes[living], return_index=True)
    stride = max(math.ceil(len(distinct) / _WALKERS_CHECKED), 1)
    steps_left = _STEPS_CHECKED
    for row in living[distinct[::-stride]]:  # The newest node comes first.
        whole_path = tree.nodes_to(nodes[row])
        path = whole_path[tree.dts[whole_path].cumsum() <= steps_left]
        steps_left -= tree.dts[path].sum()
        replayed = play(env, seed, tree.actions[path], tree.dts[path])
        rewards = replayed.rewards
        tolerance = tolerance_along(env, seed, tree.actions[path], tree.dts[path])
        if not agree(tree.rewards[path], rewards, tolerance * np.abs(rewards).max(initial=0.0)):
            raise OtherProblemError("a walker's path now earns other rewards")
        seen = walkers.env_states.per_walker("observs")[row]
        if len(path) == len(whole_path) and not replayed.ends_at(seen, tolerance):
            raise OtherProblemError("a walker's path now ends at another observation")


def tolerance_along(env: Environment, seed: int, actions: np.ndarray, dts: np.ndarray) -> float:
    """Return the share of its size by which a number may differ when this plan is replayed."""
    if not env.rounding:
        return _TOLERANCE
    alone = env.first_walker(seed)
    copies = np.zeros(_BATCH, np.intp)
    together = alone.take(copies)
    for action, dt in zip(actions, dts, strict=True):
        move = StatesModel(1, actions=np.asarray(action)[None], dt=int(dt))
        alone = env.checked(env.play_moves(move.copy(), alone), 1)
        together = env.checked(env.play_moves(move.take(copies), together), _BATCH)
        for name in ("observs", "rewards"):
            if not np.array_equal(alone[name][0], together[name][0], equal_nan=True):
                return math.sqrt(env.rounding)  # Such a difference grows along a plan.
    return max(env.rounding, _TOLERANCE)


def agree(stored: Any, replayed: Any, margin: float) -> bool:
    """Whether numbers that a simulator gave then and now differ by no more than ``margin``."""
    if np.shape(stored) != np.shape(replayed):
        return False
    return bool(np.allclose(stored, replayed, rtol=0, atol=margin, equal_nan=True))
