"""What a run returns: a plan that replays, and what it cost."""

import dataclasses
import html
import numbers
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from fragile_plan.envs.adapters.values import same
from fragile_plan.envs.base import Environment, Trajectory
from fragile_plan.envs.make import from_recipe, make_env
from fragile_plan.errors import InvalidValueError
from fragile_plan.files.codec import OptionalPickle, Unloaded
from fragile_plan.files.video import write_video
from fragile_plan.runs.checkpoint import checked_source, unpack_env_states
from fragile_plan.runs.migrations import RESULT
from fragile_plan.states import StatesEnv, StatesModel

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


class _StartingAt(Environment):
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
            "exhausted", "score_rollover", "callback", "interrupted" or "terminated".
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
            if self.settings.get("accumulate_rewards", True):
                # In the order in which the search added them, so that the sums agree exactly.
                return float(np.cumsum([0.0, *rewards])[-1])
            return float(rewards[-1] if len(rewards) else fresh.reset(seed=self.seed).rewards[0])

    def trajectory(self, env: Any = None) -> Trajectory:
        """Replay the plan, and return its ``observations`` (T + 1), and its ``actions``,
        ``rewards``, ``terminations`` and ``truncations`` (T): a row for each simulator step."""
        with self._environment(env) as fresh:
            return fresh.unwrapped.trajectory(self.seed, self.actions, self.dts)

    def render(self, path: str | os.PathLike[str], env: Any = None) -> None:
        """Replay the plan into a ``.gif`` or ``.mp4`` file. No display is needed."""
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
                build = from_recipe if isinstance(source, dict) else make_env
                source = stack.enter_context(build(source))
            if self._start is not None:
                source = _StartingAt(source, unpack_env_states(source, self._start))
            yield source

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the result to ``path``, atomically."""
        content = {key: getattr(self, key) for key in _STORED}
        source = None if isinstance(self._source, Unloaded) else self._source
        if isinstance(self._start, Unloaded):
            raise InvalidValueError("Saving would lose the start: load with allow_pickle=True.")
        content |= {"env": OptionalPickle(source), "start": OptionalPickle(self._start)}
        RESULT.write(path, content)

    @classmethod
    def load(cls, path: str | os.PathLike[str], *, allow_pickle: bool = False) -> "Result":
        """Read a result. No code from the file runs unless ``allow_pickle`` is set.

        That is needed only to replay an environment of your own without passing it in.
        """
        content = RESULT.read(path, allow_pickle)
        with RESULT.unpacking(path):
            for key, kind in _STORED.items():
                if not isinstance(content[key], kind):
                    raise TypeError(f"{key} is of type {type(content[key]).__name__}")
            dts = content["dts"]
            if dts.dtype.kind != "i" or dts.shape != (len(content["actions"]),):
                raise ValueError("the plan lacks a whole number of steps for each action")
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
        shown = ("env_name", "reward", "n_steps", "n_samples", "stop_reason")
        return f"Result({plain_summary({k: v for k, v in self._printed().items() if k in shown})})"

    def _repr_html_(self) -> str:
        return html_summary("Result", self._printed() | self.traits)


def _equal(ours: Any, theirs: Any) -> bool:
    if isinstance(ours, np.ndarray) and ours.dtype != object:
        return np.array_equal(ours, theirs, equal_nan=ours.dtype.kind == "f")
    return same(ours, theirs) if isinstance(ours, np.ndarray) else ours == theirs


def _format(value: Any) -> str:
    return f"{value:.6g}" if isinstance(value, float) else repr(value)


def plain_summary(figures: dict[str, Any]) -> str:
    return ", ".join(f"{name}={_format(value)}" for name, value in figures.items())


def _cell(name: str, value: Any) -> str:
    if isinstance(value, str):
        return html.escape(value)
    # A seed is a name to copy, not an amount.
    if type(value) is int and name != "seed":
        return f"{value:,}"
    return f"{value:.2f}" if name == "seconds" else html.escape(_format(value))


def html_summary(title: str, figures: dict[str, Any]) -> str:
    rows = (f"<tr><th>{name}</th><td>{_cell(name, figures[name])}</td></tr>" for name in figures)
    return f"<table><caption>{html.escape(title)}</caption>{''.join(rows)}</table>"
