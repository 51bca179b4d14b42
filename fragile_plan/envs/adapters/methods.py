"""Choosing how to restore states: the fastest keeper that repeats a trial to the last bit."""

import functools
import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from fragile_plan.envs.adapters.burden import note_on_burden
from fragile_plan.envs.adapters.freezing import CannotFreezeError
from fragile_plan.envs.adapters.keepers import Keeper
from fragile_plan.envs.adapters.replaying import Replayer
from fragile_plan.envs.adapters.snapshots import Snapshots
from fragile_plan.envs.adapters.tables import TABLE_COST
from fragile_plan.envs.adapters.trial import HOW_TO_FIX, Trial, TrialEpisode, difference
from fragile_plan.errors import InexactEnvironmentError

# About so many steps are repeated a second time, out of order and in another copy.
_STEPS_REVISITED = 12
# Keeping a state is slow if it takes more than both of these.
_SLOW_STEPS = 10
_SLOW_SECONDS = 1e-3
_LOSSES_NAMED = 3


class Method(NamedTuple):
    """A way to restore states that proved exact."""

    name: str
    build_keeper: Callable[[], Keeper]
    keeper: Keeper  # One that is already built.
    states: list[Any]  # Some of its states.
    notes: list[str]  # What the user should know about it.


def choose_method(trial: Trial) -> Method:
    """Return the first method that repeats ``trial``, or say why each one fails."""
    faults: dict[str, str] = {}
    for name, build_keeper in _candidates(trial):
        proof = _Proof(trial)
        try:
            keeper = build_keeper()
            proof.run(keeper, build_keeper)
        except (_MismatchError, CannotFreezeError, RecursionError) as error:
            faults[name] = str(error)
            continue
        keeper.n_replayed = 0
        notes = list(_notes(trial, name, proof, faults))
        return Method(name, build_keeper, keeper, proof.states, notes)
    raise _refusal(trial, faults)


def _candidates(trial: Trial) -> Iterator[tuple[str, Callable[[], Keeper]]]:
    """Yield the name and builder of each keeper that may work, the fastest first."""
    blueprint = trial.blueprint
    snapshots = functools.partial(
        Snapshots,
        blueprint,
        _fixed_names(trial),
        constants=[*trial.unsaved, *trial.tables],
        started=trial.builds_late,
    )
    if trial.has_own_state:
        yield "get_state", functools.partial(snapshots, own=True)
    if trial.uses_global_chance:  # Even if the trial happens to repeat.
        return
    if not trial.is_box2d:
        snapshots = functools.partial(snapshots, own=False)
        if trial.is_mujoco:
            yield "mujoco", snapshots
            yield "mujoco", functools.partial(snapshots, refresh=True)
            yield "mujoco data", functools.partial(snapshots, whole_engine=True)
        else:
            yield "emulator" if trial.is_atari else "attributes", snapshots
    if not blueprint.shared:
        replayer = functools.partial(Replayer, blueprint, trial.actions)
        if not blueprint.is_cheap:
            yield "replay", functools.partial(replayer, reuse=True)
        yield "replay", functools.partial(replayer, reuse=False)


def _fixed_names(trial: Trial) -> list[set[str]]:
    """Return the attributes of each layer that are not saved: known, uncopyable or large."""
    fixed = [set(names) for names in trial.fixed]
    large = [path for path, (_, cost) in trial.tables.items() if cost >= TABLE_COST]
    for index, name, *deeper in trial.unsaved + large:
        if index < len(fixed) and not deeper:
            fixed[index].add(name)
    return fixed


class _MismatchError(Exception):
    """A keeper did not repeat the trial."""


class _Proof:
    """Repeats a trial's episodes in turns, then some steps backwards in another copy.

    Attributes:
        states: Every state that was saved.
        stepping, keeping: The seconds that each step took, and that restoring and saving it took.
    """

    def __init__(self, trial: Trial) -> None:
        self._trial = trial
        self.states: list[Any] = []
        self.stepping: list[float] = []
        self.keeping: list[float] = []

    def run(self, keeper: Keeper, build_keeper: Callable[[], Keeper]) -> None:
        episodes = self._trial.episodes
        paths = [[self._start(keeper, episode)] for episode in episodes]
        # Step 0 of every episode, then step 1 of each, and so on. A seed is its episode's index.
        visits = sorted((t, each.seed) for each in episodes for t in range(len(each.actions)))
        for t, seed in visits:
            began = time.thread_time()
            stepping = self._repeat(keeper, paths[seed][t], episodes[seed], t)
            paths[seed].append(keeper.save())
            self.stepping.append(stepping)
            self.keeping.append(time.thread_time() - began - stepping)
        self.states = [state for path in paths for state in path]
        keeper.forget()
        other = keeper if self._trial.is_atari else build_keeper()  # Loading a game is slow.
        stride = max(1, len(visits) // _STEPS_REVISITED)
        for t, seed in [*visits[::-stride], visits[0]]:
            self._repeat(other, paths[seed][t], episodes[seed], t)
        if other is not keeper:
            other.close()

    def _start(self, keeper: Keeper, episode: TrialEpisode) -> Any:
        state, observation, _ = keeper.start(episode.seed)
        if fault := difference(self._trial.result_of_reset(observation), episode.results[0]):
            raise _MismatchError(f"a second reset(seed={episode.seed}) gave {fault}")
        return state

    def _repeat(self, keeper: Keeper, state: Any, episode: TrialEpisode, t: int) -> float:
        """Take step ``t`` of an episode from ``state``. Return the seconds of the step alone."""
        if not isinstance(keeper, Replayer):
            keeper.forget()
        keeper.restore(state)
        action = self._trial.actions.one(episode.actions[t])
        began = time.thread_time()
        try:
            returned = keeper.step(action)
        except Exception as error:  # The same step worked unbroken, so the keeper is to blame.
            raise _MismatchError(f"step {t + 1} raised {error!r}") from error
        seconds = time.thread_time() - began
        if fault := difference(self._trial.result_of(returned), episode.results[t + 1]):
            raise _MismatchError(f"step {t + 1} gave {fault}")
        return seconds

    @property
    def is_slow(self) -> bool:
        allowed = max(_SLOW_SECONDS, _SLOW_STEPS * statistics.median(self.stepping))
        return statistics.median(self.keeping) > allowed


def _refusal(trial: Trial, faults: dict[str, str]) -> InexactEnvironmentError:
    found = [f"By {method}, {fault}." for method, fault in faults.items()]
    if trial.uses_global_chance:
        found.append("It draws from a global random generator, which no state can hold.")
    if trial.blueprint.shared:
        found.append(
            f"{', '.join(trial.blueprint.shared)} cannot be copied; a function that builds the "
            "environment would let it be replayed."
        )
    return InexactEnvironmentError(
        f"{trial.name} cannot be restored exactly. {' '.join(found)} {HOW_TO_FIX}"
    )


def _notes(trial: Trial, method: str, proof: _Proof, faults: dict[str, str]) -> Iterator[str]:
    name = trial.name
    if "get_state" in faults:
        yield (
            f"{name} has get_state and set_state, but they are not used: after restoring with "
            f"them, {faults['get_state']}."
        )
    if method == "replay":
        yield (
            f"{name} cannot be copied, so states are restored by replaying from the seed. That is "
            "exact but slow, and slower as the episode grows."
        )
    elif note := note_on_burden(name, method, proof.states[-1], proof.is_slow):
        yield note
    if losses := trial.blueprint.losses:
        yield (
            f"Copying {name} changes {', '.join(losses[:_LOSSES_NAMED])}. Copies get it back, "
            "but saved states may not: pass a function that builds it, and have it copied whole."
        )
