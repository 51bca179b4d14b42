"""What a run returns: a plan that replays, and what it cost."""

import dataclasses
import numbers
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, Self

import numpy as np

from fragile_plan.envs.adapters.values import same
from fragile_plan.envs.base import Environment, Trajectory
from fragile_plan.errors import InvalidValueError, OtherProblemError
from fragile_plan.files.codec import OptionalPickle, Unloaded
from fragile_plan.files.video import write_video
from fragile_plan.files.writing import PathLike
from fragile_plan.runs.checkpoint import build_env, checked_source, env_source, unpack_env_states
from fragile_plan.runs.migrations import RESULT
from fragile_plan.runs.replaying import StartingAt, agree, play, tolerance_along
from fragile_plan.runs.summaries import html_summary, plain_summary
from fragile_plan.states import StatesEnv

# The key of each field in a file, and its type. A change here takes a migration.
_STORED: dict[str, Any] = {
    "reward": numbers.Real,
    "actions": np.ndarray,
    "dts": np.ndarray,
    "observation": np.ndarray,
    "n_samples": numbers.Integral,
    "n_replayed": numbers.Integral,
    "n_epochs": numbers.Integral,
    "seconds": numbers.Real,
    "stop_reason": str,
    "seed": numbers.Integral,
    "settings": dict,
    "env_name": str,
    "history": np.ndarray,
    "traits": dict,
}


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class Result:
    """A plan. From ``reset(seed=seed)``, each action held for its ``dt`` earns ``reward``.

    A plan from ``Swarm.run(start=...)`` holds that state, and replays from there instead.
    Two results are equal if all but their ``seconds`` and ``n_replayed`` are.

    Attributes:
        reward: The plan's return, or its last reward if rewards were not accumulated.
        actions: (moves, ...) in the action space's type; dicts or tuples for such a space.
        dts: (moves,) simulator steps for which each is held.
        observation: Where the plan ends.
        n_samples: Simulator steps spent searching.
        n_replayed: Simulator steps repeated only to restore a state.
        n_epochs: Epochs of a ``Swarm``, or decisions of a ``StepSwarm``.
        seconds: Time spent running.
        stop_reason: The option that ended the run, or "finished", "dead", "all_dead", "stalled",
            "exhausted", "score_rollover", "callback", "interrupted" or "terminated". It is
            "running" if no stop has come yet.
        seed: The seed of the episode and of the search.
        settings: The options of the run.
        env_name: The environment's id or class.
        history: (points, 2) samples spent and best reward, thinned out on long runs.
        traits: What the run found out about the task: ``puzzle``, ``living_costs``, ``guided``,
            ``holding`` and ``stochastic``. A function has only ``function``.
    """

    reward: float
    actions: np.ndarray
    dts: np.ndarray
    observation: np.ndarray
    n_samples: int
    n_replayed: int
    n_epochs: int
    seconds: float
    stop_reason: str
    seed: int
    settings: dict[str, Any]
    env_name: str
    history: np.ndarray
    traits: dict[str, bool] = dataclasses.field(default_factory=dict)
    # A recipe for the environment, or failing that the environment.
    _source: dict[str, Any] | Environment | Unloaded
    # The packed walker at which the plan begins, if that is not the start of the episode.
    _start: dict[str, Any] | Unloaded | None = None

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"traits": {}} | state)  # A user's pickle may be from before them.

    @classmethod
    def found_on(
        cls, env: Environment, actions: np.ndarray, dts: np.ndarray, **fields: Any
    ) -> Self:
        """Return the result of a swarm's plan, which knows how to build ``env`` again."""
        actions = _as_played(actions, env)
        return cls(actions=actions, dts=dts, **fields, env_name=env.name, _source=env_source(env))

    def starting_at(self, packed_walker: dict[str, Any] | None) -> Self:
        """Return this result, with the state at which its plan begins, or None for the seed's."""
        return dataclasses.replace(self, _start=packed_walker)

    @property
    def interrupted(self) -> bool:
        """Whether Ctrl-C or SIGTERM cut the run short."""
        return self.stop_reason in ("interrupted", "terminated")

    def summary(self) -> dict[str, Any]:
        """Return the figures of the run, without the plan, as JSON values."""
        return {
            "env_name": self.env_name,
            "reward": self.reward,
            "n_steps": int(self.dts.sum()),
            "n_epochs": self.n_epochs,
            "n_samples": self.n_samples,
            "n_replayed": self.n_replayed,
            "seconds": self.seconds,
            "stop_reason": self.stop_reason,
            "seed": self.seed,
        }

    def replay(self, env: Any = None) -> float:
        """Play the plan on a fresh environment, or on ``env``, and return its reward."""
        with self._environment(env) as fresh:
            rewards = fresh.replay(self.seed, self.actions, self.dts)
            return self._earned(fresh, rewards)

    def _earned(self, env: Environment, rewards: np.ndarray) -> float:
        """Return what the plan has earned if its moves get ``rewards``, (moves,)."""
        if self.settings.get("accumulate_rewards", True):
            # In the order in which the search added them, so that the sums agree exactly.
            return float(np.cumsum([0.0, *rewards])[-1])
        if len(rewards):
            return float(rewards[-1])
        return float(env.reset(seed=self.seed).rewards[0])

    def check_holds(self, env: Environment) -> StatesEnv:
        """Play the plan on ``env``, and return the walker at its end.

        Raises:
            OtherProblemError: It earns another reward there, or ends at another observation.
        """
        with self._environment(env.unwrapped) as fresh:
            replayed = play(fresh, self.seed, self.actions, self.dts)
            earned = self._earned(fresh, replayed.rewards)
            tolerance = tolerance_along(fresh, self.seed, self.actions, self.dts)
        if not agree(self.reward, earned, tolerance * np.abs(replayed.rewards).sum()):
            raise OtherProblemError(f"its plan earned {self.reward:g}, and now earns {earned:g}")
        if not replayed.ends_at(self.observation, tolerance):
            raise OtherProblemError("its plan now ends at another observation")
        return replayed.end

    def trajectory(self, env: Any = None) -> Trajectory:
        """Replay the plan, and return a row for each of its T simulator steps.

        Returns:
            ``observations`` (T + 1), and ``actions``, ``rewards``, ``terminations`` and
            ``truncations`` (T). For a plan from ``Swarm.run(start=...)``, the observations are
            those that walkers hold: flat rows, unless the space is a ``Box``.
        """
        with self._environment(env) as fresh:
            return fresh.unwrapped.trajectory(self.seed, self.actions, self.dts)

    def render(self, path: PathLike, env: Any = None) -> None:
        """Replay the plan into a ``.gif`` or ``.mp4`` file, in real time. No display is needed.

        A GIF drops frames beyond 50 a second, so an MP4 suits Atari better.
        """
        with self._environment(env) as fresh:
            frames = fresh.frames(self.seed, self.actions, self.dts)
            write_video(path, frames, fresh.frames_per_second)

    @contextmanager
    def _environment(self, env: Any) -> Iterator[Environment]:
        source = self._source if env is None else env
        if isinstance(source, Unloaded):
            raise InvalidValueError(
                f"This result does not hold a usable {self.env_name}: {source.reason}. Pass the "
                "environment as env=, or load a file that you trust with allow_pickle=True."
            )
        if isinstance(self._start, Unloaded):
            raise InvalidValueError(
                f"This result does not hold the state that it starts from: {self._start.reason}. "
                "Load a file that you trust with allow_pickle=True."
            )
        with ExitStack() as stack:
            if not isinstance(source, Environment):
                source = stack.enter_context(build_env(source))
            if self._start is not None:
                source = StartingAt(source, unpack_env_states(source, self._start))
            yield source

    def save(self, path: PathLike) -> None:
        """Write the result to ``path``, atomically."""
        if isinstance(self._start, Unloaded):
            raise InvalidValueError("Saving would lose the start: load with allow_pickle=True.")
        source = None if isinstance(self._source, Unloaded) else self._source
        content = {key: getattr(self, key) for key in _STORED}
        content |= {"env": OptionalPickle(source), "start": OptionalPickle(self._start)}
        RESULT.write(path, content)

    @classmethod
    def load(cls, path: PathLike, *, allow_pickle: bool = False) -> Self:
        """Read a result. No code from the file runs unless ``allow_pickle`` is set.

        That is needed only to replay an environment of your own without passing it in.
        """
        content = RESULT.read(path, allow_pickle)
        with RESULT.unpacking(path):
            _check_types(content)
            source = content["env"] or Unloaded("the environment", "it was not saved")
            fields = {key: content[key] for key in _STORED}
            return cls(**fields, _source=checked_source(source), _start=content["start"])

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Result):
            return NotImplemented
        compared = _STORED.keys() - {"seconds", "n_replayed"}
        return all(_equal(getattr(self, name), getattr(other, name)) for name in compared)

    def _printed(self) -> dict[str, Any]:
        figures = self.summary()
        if self.traits.get("function"):
            del figures["n_steps"]  # The way to a point means nothing.
        return figures

    def __repr__(self) -> str:
        brief = ("env_name", "reward", "n_steps", "n_samples", "stop_reason")
        figures = {name: value for name, value in self._printed().items() if name in brief}
        return plain_summary("Result", figures)

    def _repr_html_(self) -> str:
        return html_summary("Result", self._printed() | self.traits)


def _as_played(actions: np.ndarray, env: Environment) -> np.ndarray:
    """Return a plan's ``actions`` in the action space's type, unless that would change the plan."""
    space = env.action_space
    if space is None or space.dtype is None or space.shape is None:
        return env.native_actions(actions)
    if actions.size != len(actions) * np.prod(space.shape):
        return actions
    cast = actions.astype(space.dtype)
    # Adapters, which replay in their own way, cast each action just so before they play it.
    if type(env.unwrapped).replay is Environment.replay and (cast != actions).any():
        return actions
    return cast.reshape(len(actions), *space.shape)


def _check_types(content: dict[str, Any]) -> None:
    for key, kind in _STORED.items():
        if not isinstance(content[key], kind):
            raise TypeError(f"{key} is of type {type(content[key]).__name__}")
    dts = content["dts"]
    if dts.dtype.kind != "i" or dts.shape != (len(content["actions"]),):
        raise ValueError("the plan lacks a whole number of steps for each action")


def _equal(ours: Any, theirs: Any) -> bool:
    if not isinstance(ours, np.ndarray):
        return ours == theirs
    if ours.dtype == object:
        return same(ours, theirs)
    return np.array_equal(ours, theirs, equal_nan=ours.dtype.kind == "f")
