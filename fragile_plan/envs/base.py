"""The contract between a swarm and a simulator."""

import functools
import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Self, TypeVar, cast

import gymnasium
import numpy as np

from fragile_plan.envs.actions import are_legal
from fragile_plan.errors import InexactEnvironmentError, InvalidValueError
from fragile_plan.states import StateDict, StatesEnv, StatesModel, object_array
from fragile_plan.support.closing import Closing
from fragile_plan.support.warning import warn_user

_Method = TypeVar("_Method", bound=Callable[..., Any])
# By the id of an environment. They are kept apart from it, since a lock cannot be copied.
_LOCKS: dict[int, threading.RLock] = {}


class StepResult(NamedTuple):
    """What one step gave, in Gymnasium's terms. A reset pays nothing, and ends nothing."""

    observation: Any
    reward: float = 0.0
    terminated: bool = False
    truncated: bool = False


class Trajectory(NamedTuple):
    """T steps, in Gymnasium's terms.

    Attributes:
        observations: (T + 1, ...), the first from ``reset``. Where they are not numbers or arrays
            of one shape, as in a ``Dict`` space, an array of the objects themselves.
        actions: (T, ...).
        rewards, terminations, truncations: (T,).
    """

    observations: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    terminations: np.ndarray
    truncations: np.ndarray

    @classmethod
    def of(cls, steps: Sequence[StepResult], actions: np.ndarray, dts: np.ndarray) -> Self:
        """Stack the ``steps`` that a plan led to. The first stands for the reset."""
        observations, rewards, terminations, truncations = zip(*steps, strict=True)
        n_steps = len(steps) - 1
        return cls(
            observations=_stacked(observations),
            actions=_step_by_step(actions, dts)[:n_steps],
            rewards=np.array(rewards[1:], np.float64),
            terminations=np.array(terminations[1:], bool),
            truncations=np.array(truncations[1:], bool),
        )


def _stacked(observations: Sequence[Any]) -> np.ndarray:
    numeric = all(isinstance(each, np.ndarray | np.generic | int | float) for each in observations)
    if numeric and len({np.shape(each) for each in observations}) == 1:
        return np.stack(observations)
    return object_array(observations)


def _step_by_step(actions: np.ndarray, dts: np.ndarray) -> np.ndarray:
    """Return the action of each step of a plan."""
    return np.repeat(actions, np.asarray(dts, np.int64), axis=0)


def is_out_of_time(steps_played: np.ndarray, max_episode_steps: int | None) -> np.ndarray:
    """Return which of ``steps_played``, (n,), have reached the time limit, if there is one."""
    if not max_episode_steps:
        return np.zeros(len(steps_played), bool)
    return steps_played >= max_episode_steps


def exclusive(method: _Method) -> _Method:
    """Let one thread at a time into an environment's methods that share a simulator or a buffer."""

    @functools.wraps(method)
    def locked(self: Any, *arguments: Any, **options: Any) -> Any:
        if id(self) not in _LOCKS:
            _LOCKS.setdefault(id(self), threading.RLock())
            weakref.finalize(self, _LOCKS.pop, id(self), None)
        with _LOCKS[id(self)]:
            return method(self, *arguments, **options)

    return cast(_Method, locked)


class Environment(Closing, ABC):
    """A simulator that steps a batch of saved states.

    A subclass writes ``reset`` and ``step``, and sets ``action_space`` so that a model can be
    chosen for it. ``step`` must be a pure function of its arguments: a stochastic simulator keeps
    its random state in ``states``, and writes ``reseed`` too. Everything else is optional.
    ``make_env`` probes it once, and sets the last four attributes.

    Attributes:
        action_space: The Gymnasium space of one walker's action.
        default_dt: Simulator steps to hold an action for, unless the user says otherwise.
        keeps_dt: Whether ``default_dt`` is a control rate, which a planner must not lengthen.
        has_final_rewards: Whether searches add ``final_rewards`` to the returns that they rank.
        guesses_deaths: Whether ``oobs`` is only a guess that an ending is bad. Searches steer away
            from such an ending, but judge it by its return.
        default_samples_per_step: The planning budget, unless the user says otherwise.
        max_episode_steps: The time limit, if any. See ``timed_out``.
        n_replayed: Steps repeated so far only to restore a state.
        rounding: The share of a value by which it may depend on the rest of its batch, as a
            network's output does. ``check_env`` lets that much pass.
        foresight: Whether a planner may see the luck that ``states`` holds.
        steps_singly: Whether ``step`` is only ever given a ``dt`` of 1, as it does not add up.
        foreseeable: Why no future can be imagined: its luck would be foreseen.
        probe_error: What its code raised, if that cut the probe short.
        is_probed: Whether it has been probed.
    """

    action_space: gymnasium.Space[Any] | None = None
    default_dt: int = 1
    keeps_dt: bool = False
    has_final_rewards: bool = False
    guesses_deaths: bool = False
    default_samples_per_step: int = 256
    max_episode_steps: int | None = None
    n_replayed: int = 0
    rounding: float = 0.0
    foresight: bool = False
    steps_singly: bool = False
    foreseeable: str | None = None
    probe_error: str | None = None
    is_probed: bool = False

    @abstractmethod
    def reset(self, batch_size: int = 1, *, seed: int | None = None) -> StatesEnv:
        """Return ``batch_size`` walkers at the start of the episode that ``seed`` fixes."""

    @abstractmethod
    def step(self, model_states: StatesModel, env_states: StatesEnv) -> StatesEnv:
        """Hold each walker's action for its ``dt``, and return where that leads.

        A walker stops early when it dies or ends. To have that counted, add the field
        ``n_steps``, (n,): the steps really taken. Add ``action_masks``, (n, n_choices), to
        restrict discrete actions. What is returned may be overwritten by the next call.

        An action of a ``Dict`` or ``Tuple`` space comes as one flat row, its leaves in order.
        """

    def get_params_dict(self) -> StateDict:
        """Return the ``state_dict`` of this environment's fields."""
        return self.reset(1, seed=0).get_params_dict()

    @property
    def name(self) -> str:
        """What messages and results call this environment."""
        return vars(self).get("name", type(self).__name__)

    @name.setter
    def name(self, name: str) -> None:
        vars(self)["name"] = name

    @property
    def unwrapped(self) -> "Environment":
        """The simulator itself, without any workers around it."""
        return self

    @property
    def uses_chance(self) -> bool:
        """Whether a step may have drawn random numbers. It can turn true during a run."""
        return type(self).reseed is not Environment.reseed

    @property
    def is_noisy(self) -> bool:
        """Whether that chance is more than which member of an ensemble steps."""
        return self.uses_chance

    @property
    def n_members(self) -> int:
        """The number of models of which it is an ensemble."""
        return 1

    def member(self, index: int) -> "Environment":
        """Return the simulator that steps this one's states by one of those models."""
        return self

    def foresee(self, root: StatesEnv, actions: np.ndarray) -> np.ndarray | None:
        """Return what each member observes after ``actions``, if that is quicker than its steps."""
        return None

    @property
    def takes_params(self) -> bool:
        """Whether any function of the user's asks for what ``plan`` is given as ``params``."""
        return False

    def present_action(self, root: StatesEnv) -> np.ndarray | None:
        """Return the command that is in force at one walker, if its state holds that."""
        return None

    def is_forbidden(self, root: StatesEnv) -> bool:
        """Whether one walker stands where it would have died, and can be stepped out of there."""
        return False

    def plain_states(self, rows: np.ndarray) -> Any:
        """Return rows of ``states`` as a user knows them, or None if they are not arrays."""
        return None if rows.dtype.hasobject else rows

    def reseed(self, env_states: StatesEnv, seeds: np.ndarray) -> StatesEnv:
        """Return the same walkers, each with the random future that its seed, (n,), fixes.

        ``StepSwarm`` plans on reseeded states, so that it cannot foresee the real episode. What
        its player could not know, such as a face-down card, is drawn again here too.
        """
        self.refuse_foresight()
        return env_states

    def refuse_foresight(self) -> None:
        """Raise if an imagined future would be the real one."""
        if self.foreseeable and not self.foresight:
            raise InexactEnvironmentError(self.foreseeable)

    def capture(self, live_env: Any) -> StatesEnv:
        """Return the present state of the user's own environment as one walker, untouched."""
        raise InvalidValueError(
            f"{self.name} cannot read the state of {live_env!r}. Pass the current StatesEnv "
            "instead, or give the environment a capture(live_env) method."
        )

    def capture_state(self, live_env: Any) -> StatesEnv:
        """Like ``capture``, but accept an environment whose physics differ, and leave them out."""
        return self.capture(live_env)

    @exclusive
    def advance(self, model_states: StatesModel, env_states: StatesEnv, dts: np.ndarray) -> None:
        """Step a swarm's walkers in place. Override it only to save the copies made here.

        Args:
            model_states: The actions. Their ``dt`` is replaced by ``dts``.
            env_states: Overwritten. ``rewards`` is float64, and the flags are bool.
            dts: (n,) int64, steps to take, where 0 leaves a walker untouched. On return, the
                steps really taken.
        """
        rows = np.flatnonzero(dts)
        if not len(rows):
            return
        moves = model_states.take(rows)
        moves.update(dt=dts[rows])
        outcome = self.play_moves(moves, env_states.take(rows))
        env_states.put(rows, self.checked(outcome, len(rows)))
        dts[rows] = outcome.get("n_steps", moves.dt)

    def play_moves(self, moves: StatesModel, walkers: StatesEnv) -> StatesEnv:
        """Like ``step``, but by single steps if it does not add up, or a mask may end a move."""
        needs_single_steps = self.steps_singly or "action_masks" in walkers
        if needs_single_steps and moves.dt.max() > 1:
            return self.step_singly(moves, walkers)
        return self.step(moves, walkers)

    def step_singly(self, moves: StatesModel, walkers: StatesEnv) -> StatesEnv:
        """Hold each action by steps of 1, until its ``dt`` is over or it ends or turns illegal."""
        reached = walkers.take(np.arange(walkers.n))
        dts = moves.per_walker("dt")
        rewards = np.zeros(walkers.n)
        n_steps = np.zeros(walkers.n, np.int64)
        rows = np.arange(walkers.n)
        while len(rows):
            one_step = moves.take(rows)
            one_step.update(dt=np.ones(len(rows), np.int64))
            after = self.checked(self.step(one_step, reached.take(rows)), len(rows))
            reached.put(rows, after)
            rewards[rows] += after.rewards
            n_steps[rows] += 1
            goes_on = (n_steps[rows] < dts[rows]) & ~(after.oobs | after.terminals)
            if "action_masks" in after:
                masks = after.per_walker("action_masks")
                goes_on &= are_legal(self.action_space, masks, moves.per_walker("actions")[rows])
            rows = rows[goes_on]
        reached.update(rewards=rewards, n_steps=n_steps)
        return reached

    def advance_segment(
        self, env_states: StatesEnv, actions: np.ndarray, dts: np.ndarray
    ) -> np.ndarray:
        """Play k moves for each walker in place, as k calls of ``advance`` would.

        A walker goes no further once it is dead or has ended, or when its ``action_masks`` forbid
        its next move. Override this only where a whole segment is quicker than its moves.

        Args:
            env_states: Overwritten by where each walker stops. ``rewards`` is its last move's.
            actions: (n, k, ...) each walker's actions, in order.
            dts: (n, k) int64, where 0 skips a move. On return, the steps really taken.

        Returns:
            (n, k) float64, each move's reward, or 0 if it was not made.
        """
        self.check_segment(env_states, actions, dts)
        rewards = np.zeros(dts.shape)
        going = np.ones(env_states.n, bool)
        for move in range(dts.shape[1]):
            played = np.ascontiguousarray(actions[:, move])
            going &= ~(env_states.oobs | env_states.terminals)
            if "action_masks" in env_states:
                masks = env_states.per_walker("action_masks")
                skips = dts[:, move] == 0
                going &= skips | are_legal(self.action_space, masks, played)
            steps = np.where(going, dts[:, move], 0)
            moving = steps > 0
            if moving.any():
                fields = {"actions": played, "dt": np.maximum(steps, 1)}
                self.advance(StatesModel.unchecked(env_states.n, fields), env_states, steps)
                np.copyto(rewards[:, move], env_states.rewards, where=moving)
            dts[:, move] = steps
        return rewards

    def check_segment(self, env_states: StatesEnv, actions: np.ndarray, dts: np.ndarray) -> None:
        """Refuse arguments of ``advance_segment`` whose shapes do not agree."""
        if dts.ndim != 2 or actions.shape[:2] != dts.shape or len(dts) != env_states.n:
            raise InvalidValueError(
                f"{self.name} got actions of shape {actions.shape} and dts of shape {dts.shape}: "
                f"pass k moves for each walker, ({env_states.n}, k, ...) and ({env_states.n}, k)."
            )

    def with_threads(self, threads: int) -> "Environment":
        """Return a copy that steps on at most ``threads`` threads, or itself if it uses none."""
        return self

    def final_rewards(self, env_states: StatesEnv) -> np.ndarray | None:
        """Return what it is worth to end a look-ahead at each state, (n,), if the task says."""
        return None

    def checked(self, outcome: StatesEnv, batch_size: int) -> StatesEnv:
        """Return a copy of what ``reset`` or ``step`` gave, in standard types, less ``n_steps``."""
        if not isinstance(outcome, StatesEnv) or outcome.n != batch_size:
            raise InvalidValueError(
                f"{self.name} returned {outcome!r}: return a StatesEnv of {batch_size} walkers."
            )
        fields = {name: array.copy() for name, array in outcome.items() if name != "n_steps"}
        for name, dtype in (("rewards", np.float64), ("oobs", bool), ("terminals", bool)):
            array = fields[name]
            if array.size != len(array) or array.dtype.kind not in "biuf":
                raise InvalidValueError(
                    f"{self.name} returned {name} of shape {array.shape} and type {array.dtype}, "
                    f"starting with {array[0]!r}: return one number for each walker, shape "
                    f"({batch_size},)."
                )
            fields[name] = array.reshape(-1).astype(dtype, copy=False)
        walkers = StatesEnv.unchecked(batch_size, fields)
        self._warn_of_nan(walkers)
        return walkers

    def _warn_of_nan(self, walkers: StatesEnv) -> None:
        """A NaN may mark a missing reading, or a broken state that no comparison calls dead."""
        observs = walkers.observs
        if observs.dtype.kind != "f" or not np.isnan(observs).any():
            return
        if np.isnan(observs[~(walkers.oobs | walkers.terminals)]).any():
            warn_user(
                f"{self.name} gave an observation with a NaN, and its episode goes on. That entry "
                "is taken to be a missing reading. If the state is broken, end the episode there."
            )

    @exclusive
    def first_walker(self, seed: int | None) -> StatesEnv:
        """Return one ``checked`` walker at the start of the episode that ``seed`` fixes."""
        return self.checked(self.reset(1, seed=seed), 1)

    @exclusive
    def act(self, env_states: StatesEnv, action: Any, dt: int) -> tuple[StatesEnv, int]:
        """Play one move of the real episode. Return the new walker and the steps taken.

        It differs from ``step`` only where looking ahead is more cautious than the episode
        itself: a lost Atari life kills a walker, but the game goes on.
        """
        move = StatesModel(1, actions=np.asarray(action)[None], dt=dt)
        outcome = self.play_moves(move, env_states)
        walker = self.checked(outcome, 1)
        return walker, int(outcome.get("n_steps", move.dt)[0])

    def native_actions(self, actions: np.ndarray) -> np.ndarray:
        """Return a swarm's actions as the user's simulator takes them, such as dicts for rows."""
        return actions

    def timed_out(self, model_states: StatesModel, env_states: StatesEnv) -> np.ndarray:
        """Of moves that turn terminal at ``max_episode_steps``, return which reach no goal: (n,).

        Learning must tell the two apart. Write it if ``step`` sets ``terminals`` at the limit.
        """
        return np.zeros(env_states.n, bool)

    def replay(self, seed: int, actions: np.ndarray, dts: np.ndarray) -> np.ndarray:
        """Play a plan from ``reset(seed=seed)`` and return each move's reward, (n_moves,).

        Adapters play it on a fresh stock environment, with no state restored.
        """
        state = self.first_walker(seed)
        rewards = np.zeros(len(dts))
        for move, (action, dt) in enumerate(zip(actions, dts, strict=True)):
            state, _ = self.act(state, action, int(dt))
            rewards[move] = state.rewards[0]
        return rewards

    def trajectory(self, seed: int, actions: np.ndarray, dts: np.ndarray) -> Trajectory:
        """Play a plan as ``replay`` does, but one step at a time, and return all that was seen."""
        walker = self.first_walker(seed)
        steps = [StepResult(walker.observs[0].copy())]
        for action in _step_by_step(actions, dts):
            before = walker
            walker, _ = self.act(before.copy(), action, 1)
            truncated = len(steps) == self.max_episode_steps
            terminated = bool(walker.oobs[0] or walker.terminals[0])
            if truncated and terminated and not walker.oobs[0]:
                move = StatesModel(1, actions=np.asarray(action)[None], dt=1)
                terminated = not self.timed_out(move, before)[0]
            observation = walker.observs[0].copy()
            steps.append(StepResult(observation, walker.rewards[0], terminated, truncated))
        return Trajectory.of(steps, actions, dts)

    def draw(self, state: Any) -> np.ndarray | None:
        """Return a picture, (height, width, 3) uint8, of one row of ``states``, if there is one."""
        return None

    def frames(self, seed: int, actions: np.ndarray, dts: np.ndarray) -> Iterator[np.ndarray]:
        """Play a plan and yield a picture at the start and after each step."""
        walker = self.reset(1, seed=seed)
        yield self._picture_of(walker)
        for action in _step_by_step(actions, dts):
            walker, _ = self.act(walker, action, 1)
            yield self._picture_of(walker)

    def _picture_of(self, walker: StatesEnv) -> np.ndarray:
        picture = self.draw(walker.states[0])
        if picture is None:
            raise InvalidValueError(f"{self.name} cannot be drawn: give it a draw(state) method.")
        return picture

    @property
    def frames_per_second(self) -> float:
        """The rate at which ``frames`` play in real time."""
        return 30.0

    def recipe(self) -> dict[str, Any] | None:
        """Return JSON values from which ``from_recipe`` builds this environment, if any can."""
        return None

    def state_parts(self, state: Any) -> dict[str, Any]:
        """Return, by name, all in one row of ``states`` that later rewards may depend on.

        A puzzle's states are told apart by them, and one whose parts cannot be pickled equals no
        other. Leave out the count for ``max_episode_steps``.
        """
        if isinstance(state, np.ndarray):
            state = state.ravel().tolist()
        if isinstance(state, list | tuple):
            state = dict(enumerate(state))
        elif not isinstance(state, dict):
            state = {0: state}
        return {repr(name): part for name, part in state.items()}

    def pack_states(self, states: np.ndarray) -> Any:
        """Return a ``states`` field as plain values, which a checkpoint holds without pickle.

        Those are None, numbers, text, bytes and NumPy arrays, and dicts, lists, tuples, sets and
        deques of them, but not subclasses such as named tuples.
        """
        return states

    def unpack_states(self, packed: Any) -> np.ndarray:
        """Undo ``pack_states``."""
        return packed

    def close(self) -> None:
        """Release processes, windows and emulators."""
