"""What every kind of run shares: stops, callbacks, Ctrl-C, results and checkpoints."""

import signal
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from contextvars import ContextVar
from pathlib import Path
from typing import Any, ClassVar, Self, Unpack

import numpy as np

from fragile_plan.envs.base import Environment
from fragile_plan.envs.function import Function
from fragile_plan.envs.parallel import PooledEnv, with_workers
from fragile_plan.errors import FileFormatError, OtherProblemError
from fragile_plan.files.writing import PathLike, is_same_file, real_path
from fragile_plan.runs.callbacks import ProgressBar, deferred, reason_to_stop
from fragile_plan.runs.checkpoint import SavedRun, read_checkpoint, write_checkpoint
from fragile_plan.runs.history import History
from fragile_plan.runs.result import Result
from fragile_plan.runs.settings import Settings, Stops, warn_unused
from fragile_plan.runs.summaries import html_summary, plain_summary
from fragile_plan.support.checks import check_option_names
from fragile_plan.support.closing import Closing

_INSIDE_A_RUN = ContextVar("inside_a_run", default=False)
# The stops that are sure to come.
_COUNTING_STOPS = ("max_epochs", "max_steps", "max_samples", "max_seconds")


class Run(Closing, ABC):
    """Repeats ``run_step`` until something says stop.

    Attributes:
        env: The environment, with its workers if any.
        settings: The checked options.
        epoch: Calls of ``run_step`` since the last reset.
        between_epochs: False if an exception left an epoch half done.
        limits: The counting stops that apply, the default one included.
        owns_env: Whether ``close`` closes the environment.
        settings_type, file_kind: A subclass's options, and the kind of its checkpoints.
        plain_classes: Dataclasses that its checkpoints hold by name and fields, without pickle.
    """

    settings_type: ClassVar[type[Settings]] = Settings
    file_kind: ClassVar[str]
    plain_classes: ClassVar[tuple[type, ...]] = ()

    def __init__(self, env: Any, model: Any, options: Mapping[str, Any]) -> None:
        check_option_names(type(self).__name__, options, self.settings_type.names())
        self.settings = self.settings_type(**options)
        self.env = with_workers(env, self.settings.workers)
        if self.settings.threads is not None:
            self._limit_threads()
        self.owns_env = not isinstance(env, Environment)
        self._owns_workers = self.env is not env
        self._given_model = model
        self.clear_counters()

    def _limit_threads(self) -> None:
        workers = self.settings.workers
        simulator = self.env if workers == 1 else self.env.unwrapped
        twin = simulator.with_threads(self.settings.threads)
        if twin is simulator:
            warn_unused(["threads"], f"on {simulator.name}, which MuJoCo's threads do not step")
        else:
            self.env = with_workers(twin, workers)

    @abstractmethod
    def reset(self) -> None:
        """Go back to the start of the episode, and forget everything."""

    @abstractmethod
    def run_step(self) -> None:
        """Run one epoch."""

    @property
    @abstractmethod
    def n_samples(self) -> int:
        """Simulator steps spent searching since the last reset."""

    @property
    @abstractmethod
    def best_reward(self) -> float:
        """The reward of the plan so far."""

    @property
    @abstractmethod
    def best_obs(self) -> np.ndarray:
        """The observation at which that plan ends."""

    @abstractmethod
    def default_stop(self) -> dict[str, int]:
        """Return the stop that applies when none is given that is sure to come."""

    @abstractmethod
    def best_plan(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the actions and ``dts`` of the plan so far."""

    @abstractmethod
    def own_stop_reason(self) -> str | None:
        """Return why no further epoch can run, if none can."""

    def plan_is_whole(self) -> bool:
        """Whether the plan so far ends its episode, in a run that could still go on."""
        return False

    def described_traits(self) -> dict[str, bool]:
        """Return what the run has found out about its task, for ``Result.traits``."""
        return {}

    def clear_counters(self) -> None:
        """Begin a new run. Every ``reset`` calls this."""
        self.epoch = 0
        self.between_epochs = True
        self._seconds = 0.0
        self._running_since: float | None = None
        self._replayed_before = self.env.n_replayed
        self._history = History()
        self._stopped_by: str | None = None
        self._own_files: set[Path] = set()

    def count_epoch(self) -> None:
        """Count an epoch that has ended, and note its best reward."""
        self.epoch += 1
        if self.epoch % self._history.stride == 0:
            self._history.add((self.n_samples, self.best_reward))

    @property
    def n_replayed(self) -> int:
        """Simulator steps repeated only to restore a state, since the last reset."""
        return self.env.n_replayed - self._replayed_before

    @property
    def seconds(self) -> float:
        """Time spent in ``run`` and ``resume`` since the last reset."""
        if self._running_since is None:
            return self._seconds
        return self._seconds + (time.perf_counter() - self._running_since)

    def run(self) -> Result:
        """Start clean and run until a stop. Ctrl-C returns the best result so far."""
        self.reset()
        return self.resume()

    def resume(self, **stops: Unpack[Stops]) -> Result:
        """Go on from where the run stands.

        New stops, which count from the last reset, replace their namesakes and lift the one that
        ended the run.
        """
        check_option_names("resume", stops, Stops.__annotations__)
        if stops:
            lifted = {self._stopped_by: None} if self._stopped_by in Stops.__annotations__ else {}
            self.change_stops(lifted | stops)
        callbacks = list(self.settings.callbacks or ())
        if self.settings.show_pbar is not False:
            callbacks.append(ProgressBar())
        self._stopped_by = None
        result = None
        with ExitStack() as stack:
            outermost = stack.enter_context(_inside_a_run())
            for callback in callbacks:
                if hasattr(callback, "on_start"):
                    callback.on_start(self)
                if hasattr(callback, "on_end"):
                    stack.callback(lambda ended: ended.on_end(self, result), callback)
            watchers = [getattr(callback, "on_epoch", callback) for callback in callbacks]
            self._run_until_stopped(watchers, outermost)
            result = self.result()
        return result

    def _run_until_stopped(self, watchers: list[Any], outermost: bool) -> None:
        # The first Ctrl-C lets the epoch finish, so that the run can go on exactly. It is for the
        # outermost run: one inside it, such as an island, must not use it up.
        catching = deferred(signal.SIGINT) if outermost else nullcontext(())
        self._running_since = time.perf_counter()
        try:
            with catching as interruptions:
                self._stopped_by = self._loop(watchers, interruptions)
        except KeyboardInterrupt:
            self._stopped_by = "interrupted"
            if not outermost:
                raise
        finally:
            self._seconds = self.seconds
            self._running_since = None

    def _loop(self, watchers: list[Any], interruptions: Sequence[int]) -> str:
        """Run epochs, and return the reason for stopping."""
        while not interruptions:
            reason = self._stop_reason()
            if reason is not None:
                return reason
            self.between_epochs = False
            self.run_step()
            self.between_epochs = True
            reason = reason_to_stop(watchers, self)
            if reason is not None:
                return reason
        return "interrupted"

    def change_stops(self, stops: Mapping[Any, Any]) -> None:
        """Replace some of the stops in the settings."""
        self.settings = self.settings.replace(**stops)
        self.apply_stops()

    def apply_stops(self) -> None:
        """Read the stops from the settings. If none of them is sure to come, add the default."""
        given = {name: getattr(self.settings, name) for name in _COUNTING_STOPS}
        self.limits = given if any(given.values()) else given | self.default_stop()

    def _stop_reason(self) -> str | None:
        reward_limit = self.settings.reward_limit
        if reward_limit is not None and self._has_reached(reward_limit):
            return "reward_limit"
        limits = self.limits
        if limits["max_epochs"] is not None and self.epoch >= limits["max_epochs"]:
            return "max_epochs"
        if limits["max_seconds"] is not None and self.seconds >= limits["max_seconds"]:
            return "max_seconds"
        return self.own_stop_reason()

    def _has_reached(self, limit: float) -> bool:
        sign = -1 if self.settings.minimize else 1
        if not self.epoch or sign * self.best_reward < sign * limit:
            return False
        # Doing nothing earns 0, so a limit no better than that is about whole episodes.
        return sign * limit > 0 or not self.settings.accumulate_rewards or self.plan_is_whole()

    def progress(self) -> tuple[float, float | None, str]:
        """Return how far the run is, how far it may go, and the unit of both."""
        done = {"epochs": self.epoch, "samples": self.n_samples, "seconds": self.seconds}
        limits = {unit: self.limits[f"max_{unit}"] for unit in done}
        shares = {unit: done[unit] / limit for unit, limit in limits.items() if limit}
        unit = max(shares, key=shares.__getitem__, default="samples")
        return done[unit], limits[unit], unit

    def result(self) -> Result:
        """Return the best plan so far."""
        actions, dts = self.best_plan()
        return Result.found_on(
            self.env,
            actions,
            dts,
            reward=self.best_reward,
            observation=np.array(self.best_obs),
            n_samples=self.n_samples,
            n_replayed=self.n_replayed,
            n_epochs=self.epoch,
            seconds=self.seconds,
            stop_reason=self._stopped_by or "running",
            seed=self.settings.seed,
            settings=self.settings.described(),
            history=self._history.ending_at((self.n_samples, self.best_reward)),
            traits=self.described_traits(),
        )

    def state_dict(self) -> dict[str, Any]:
        return {
            "epoch": self.epoch,
            "n_samples": self.n_samples,
            "n_replayed": self.n_replayed,
            "seconds": self.seconds,
            **self._history.state_dict(),
            "stopped_by": self._stopped_by,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.epoch = state["epoch"]
        self._replayed_before = self.env.n_replayed - state["n_replayed"]
        self._seconds = state["seconds"]
        self._stopped_by = state["stopped_by"]
        self._history.load_state_dict(state)

    def arguments(self) -> dict[str, Any]:
        """Return the keyword arguments that build this run again."""
        options = self.settings.as_options()
        for name in ("workers", "threads", "callbacks"):
            del options[name]
        return options | {"model": self._given_model}

    def save(self, path: PathLike) -> None:
        """Write a checkpoint, atomically. Callbacks, workers and threads are not part of it."""
        saved = SavedRun(self.env, self.arguments(), self.state_dict())
        write_checkpoint(path, self.file_kind, saved, self.plain_classes)
        self._own_files.add(real_path(path))

    def owns_file(self, path: PathLike) -> bool:
        """Whether the run was loaded from ``path``, or saved to it, since its last reset."""
        return any(is_same_file(path, own) for own in self._own_files)

    @classmethod
    def load(
        cls,
        path: PathLike,
        *,
        env: Any = None,
        workers: int | str = 1,
        allow_pickle: bool = False,
        **options: Any,
    ) -> Self:
        """Read a checkpoint. ``resume()`` then gives the same result as an unbroken run.

        Args:
            env: The environment, if it is your own and the file may not be unpickled.
            workers: As when building a run; the result does not depend on it.
            allow_pickle: Let the file run code. Only for files that you trust.
            **options: ``callbacks``, ``show_pbar``, ``threads``, and your own ``model``,
                ``critic``, ``distance_function``, ``dt`` or ``root_model``.

        Raises:
            OtherProblemError: The environment or the function no longer does what it did.
        """
        saved = read_checkpoint(
            path,
            cls.file_kind,
            cls.plain_classes,
            env=env,
            given=options,
            allow_pickle=allow_pickle,
        )
        arguments = cls.settings_type.without_implied(saved.arguments)
        run = cls(saved.env, **arguments, workers=workers)  # type: ignore[call-arg]
        run.owns_env = saved.env is not env
        with ExitStack() as on_failure:
            on_failure.callback(run.close)
            run._restore(path, saved.state)
            on_failure.pop_all()
        return run

    def _restore(self, path: PathLike, state: dict[str, Any]) -> None:
        try:
            self.load_state_dict(state)
        except FileFormatError:
            raise
        except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
            raise FileFormatError(f"{path} does not fit {self!r}: {error!r}") from error
        replayed_before_check = self.env.n_replayed
        try:
            self.check_problem()
        except OtherProblemError as error:
            raise OtherProblemError(
                f"{path} was saved on another problem: {error}. Give {self.env.name} as it was "
                "then, or start a new run."
            ) from error
        self._replayed_before += self.env.n_replayed - replayed_before_check
        self._own_files.add(real_path(path))

    def check_problem(self) -> None:
        """Raise ``OtherProblemError`` unless the work that was just loaded still holds on ``env``.

        It must count no samples, and change nothing in the run.
        """
        if isinstance(self.env.unwrapped, Function):
            return
        result = self.result()
        if result.n_epochs and not len(result.dts):
            return  # The user played the moves, in an environment of their own.
        end = result.check_holds(self.env)
        stored_state = getattr(self, "best_state", end.states[0])
        if isinstance(stored_state, np.ndarray) != isinstance(end.states[0], np.ndarray):
            raise OtherProblemError("its states are those of a simulator built in another way")

    def close(self) -> None:
        """End the workers, and close an environment that this run made."""
        if self.owns_env:
            self.env.close()
        elif self._owns_workers and isinstance(self.env, PooledEnv):
            self.env.stop_workers()

    def _summary(self) -> dict[str, Any]:
        counts = {"epoch": self.epoch, "n_samples": self.n_samples}
        return {"env": self.env.name, **counts, "best_reward": self.best_reward}

    def __repr__(self) -> str:
        return plain_summary(type(self).__name__, self._summary())

    def _repr_html_(self) -> str:
        return html_summary(type(self).__name__, self._summary())


@contextmanager
def _inside_a_run() -> Iterator[bool]:
    """Yield whether this run is the outermost one."""
    outermost = not _INSIDE_A_RUN.get()
    token = _INSIDE_A_RUN.set(True)
    try:
        yield outermost
    finally:
        _INSIDE_A_RUN.reset(token)
