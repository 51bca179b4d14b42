"""The loop: swarms plan, a network learns from them, and the network guides the next swarms.

Expert iteration is from Anthony, Tian and Barber (arXiv:1705.08439).
"""

import functools
import math
import signal
import time
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, ClassVar, Self, Unpack

import numpy as np
import torch

from fragile_plan.envs.parallel import check_workers
from fragile_plan.errors import FileFormatError, InvalidValueError
from fragile_plan.files.writing import PathLike
from fragile_plan.kernels.random import make_key
from fragile_plan.learning import checkpoint
from fragile_plan.learning.actors.game_actor import GameActor
from fragile_plan.learning.actors.group import ActorGroup
from fragile_plan.learning.actors.problem import TrainingProblem
from fragile_plan.learning.actors.traces import Trace, check_traces, record_traces
from fragile_plan.learning.curricula.base import Curriculum
from fragile_plan.learning.curricula.factory import choose_curriculum, curriculum_recipe
from fragile_plan.learning.curricula.observer import CurriculumObserver
from fragile_plan.learning.frozen import frozen_params
from fragile_plan.learning.guidance import Guide, NetworkCritic, NetworkModel
from fragile_plan.learning.progress import TrainingProgress, TrainingStops
from fragile_plan.learning.settings import TrainingOptions
from fragile_plan.learning.stateful import Commit, Stateful
from fragile_plan.learning.stats.actor import chunk_stats
from fragile_plan.learning.stats.stats import Sink, Stats
from fragile_plan.learning.training.average import RunningAverage
from fragile_plan.learning.training.devices import choose_device
from fragile_plan.learning.training.folder import BEST, LATEST, CheckpointFolder
from fragile_plan.learning.training.modules import choose_network, freezer
from fragile_plan.learning.training.trainer import Trainer
from fragile_plan.runs.callbacks import deferred
from fragile_plan.support import checks
from fragile_plan.support.closing import Closing
from fragile_plan.support.forwarding import forwarded

# What may differ each time that a run is loaded.
_LOAD_OPTIONS = ("workers", "n_actors", "show_pbar", "device", "sink", "checkpoint_dir")


class ExpertIteration(Stateful, Closing):
    """Trains a policy and value network on what the swarms that it guides find.

    Args:
        env_or_tasks: Anything that ``make_env`` takes; a list or a mapping of those, with the same
            observations and actions; or a ``Game``, or the name of a built-in one.
        curriculum: A ``Curriculum`` over the tasks, or the name of a strategy. By default uniform.
        seed: Fixes everything, unless actors run on Ray.
        workers: Processes that step the simulator, or "ray" for actors that plan while the learner
            trains.
        show_pbar: Show a progress bar once a run has lasted a second. By default, only in a
            terminal or a notebook.
        network: Your own module, with the ``forward`` of ``PolicyValueNetwork``.
        device: Where it trains. By default CUDA if there is one.
        sink: Receives the statistics of each report, as ``JsonLinesSink`` does.
        checkpoint_dir: Where ``latest.fmc`` and ``best.fmc`` are kept up to date.
        resume: Go on with the run that is there, and its options, or else start afresh.

    With discrete actions, a small swarm votes on each move, and its vote is learnt. With a ``Box``,
    each episode's walkers live for hundreds of moves, and every step of each is learnt from.

    Keyword Args:
        n_envs: Episodes side by side, in each actor: 64; in a game 256; with a Box 32.
        n_actors: Actors on Ray. By default, one less than the cluster's CPUs.
        chunk_length: Decisions of each episode in a round: 16; with a Box 32; in a game all.
        max_episode_steps: Cuts episodes short. By default the task's limit, or 1,000 decisions.
        dt: Simulator steps between decisions. By default, the task's.
        temperature: Of the move played: 0.5, or in a game 1. With 0 it is the most frequent. With
            a Box it multiplies the policy's variance in training: 0.25, and at least 0.01.
        n_walkers, step_epochs: The size and depth of each swarm: 8 and 8; in a game 16 and 3; with
            a Box 2 and 512, where the first walker is the episode itself and never clones.
        clone_interval: Epochs between selections: 4; in a game 1; with a Box 8.
        reward_scale, distance_scale: As in ``Swarm``, but 1 and 0, or with a Box 0 and 1.
        exploration: The share of the walkers' moves that is uniform: 0.5, or in a game 0.25. With a
            Box it is 0, and only for the swarms that ``model`` guides.
        value_noise: In a search, values get noise of this many times their recent mean error, so
            that selection does not chase the errors. It is 0.5, or with a Box 0. Not for games.
        gamma, lam: The discount for each decision, and the lambda of the returns: 0.99 and 0.95,
            or in a game 1 and 0.8. With ``lam=1`` a game's targets are its real results.
        hidden: The layers of the built-in network: (64, 64); in a game or with a Box (128, 128).
        learning_rate, batch_size, value_coef: Of Adam and the loss: 0.002, 256 and 1. With a Box
            0.001, 256 and 8. There the rate falls with the square root of the steps taken, and
            further while the policy changes too fast.
        replay_capacity: Decisions kept: 16,384; in a game 65,536; with a Box 4,096, or one round.
        replay_ratio, priority_alpha: Draws for each new decision, 4; and the power of a record's
            priority: 0.3, or with a Box 0.
        report_interval: Rounds between reports: 16, or with a Box 128.
        test_episodes: Of each task in a report: 16, or in a game 128. With 0 there is no test.
        opening_moves: Each game begins with up to this many random moves, 8.
        replies: "greedy", the default for turns, searches against the opponent's likeliest move.
            "average", the only one for simultaneous moves, averages its first reply exactly.
        reply_temperature: Under "average", the target is softmax(Q / this). By default 0.25.
        n_fielded, n_stabled, prime_frac, stable_interval: Of the ``League``: 4, 32, 0.75 and 128.

    Attributes:
        network, learner, replay, curriculum, league, stats, settings: The parts.
        dt: The simulator steps for which an action is meant to be held.
    """

    n_episodes: int = forwarded("_progress.n_episodes", "Episodes finished in training.")
    storage = forwarded("_actors.storage", "The ``CentralActorStorage``; on Ray, a client of it.")
    stored = ("seed", "_trainer", "_actors", "_average", "curriculum", "stats", "_progress")
    stored_keys: ClassVar = {"_actors": "crew"}

    def __init__(
        self,
        env_or_tasks: Any,
        *,
        curriculum: Curriculum | str | None = None,
        seed: int | None = None,
        workers: int | str = 1,
        show_pbar: bool | None = None,
        network: torch.nn.Module | None = None,
        device: Any = None,
        sink: Sink | None = None,
        checkpoint_dir: PathLike | None = None,
        resume: bool = False,
        **options: Unpack[TrainingOptions],
    ) -> None:
        self.seed = checks.check_seed(seed)
        self.show_pbar = None if show_pbar is None else checks.check_bool("show_pbar", show_pbar)
        device = choose_device(device, needs_float64=True)
        if checks.check_bool("resume", resume) and checkpoint_dir is None:
            raise InvalidValueError("resume=True needs the checkpoint_dir to resume from.")
        self._folder = None if checkpoint_dir is None else CheckpointFolder(checkpoint_dir)
        if self._folder is not None and not resume:
            self._folder.check()
        workers = check_workers(workers)
        on_ray = workers == "ray"
        if options.get("n_actors") is not None and not on_ray:
            raise InvalidValueError('n_actors counts actors on Ray: pass workers="ray" too.')

        resumed = self._folder.saved_options() if self._folder is not None and resume else {}
        problem = TrainingProblem(env_or_tasks, options, resumed, 1 if on_ray else int(workers))
        self._problem = problem
        self.settings = problem.settings
        self.dt = problem.dt
        self.stats = Stats(sink)
        curriculum_seed = make_key(self.seed, "curriculum")
        self.curriculum = choose_curriculum(curriculum, problem.task_names, curriculum_seed)
        self._own_network = network
        self.network = choose_network(network, problem, make_key(self.seed, "network"), device)
        self._progress = TrainingProgress()
        self._traces: Sequence[Trace] = ()
        self._traced_at = 0  # The round in which they were played.
        self._build_trainer(device)
        self._build_actors(on_ray)
        if self._folder is not None and resume:
            self._resume(self._folder, seed)

    def _build_trainer(self, device: torch.device) -> None:
        self._trainer = Trainer(self.network, self._problem, self.stats, self.seed, device)
        self.learner = self._trainer.learner
        self.replay = self._trainer.replay
        self.league = self._trainer.league
        self._average = RunningAverage(frozen_params(self.network), freezer(self.network))

    def _build_actors(self, on_ray: bool) -> None:
        freezer_for = functools.partial(freezer, self.network)
        self._actors = ActorGroup(
            self._problem, freezer_for, self.curriculum, self.league, self.seed, on_ray
        )
        self._restart_actors()

    def _restart_actors(self) -> None:
        params = frozen_params(self.network)
        self._actors.begin(params, version=self._progress.n_rounds, n_steps=self.learner.n_steps)

    def run(
        self,
        max_episodes: int | None = None,
        max_seconds: float | None = None,
        *,
        callback: Callable[[Self], Any] | None = None,
    ) -> dict[str, Any]:
        """Train some more, in whole rounds, and return the last report. Ctrl-C stops cleanly.

        Args:
            max_episodes: Episodes to finish. Those that the last round plays beyond it count
                towards the next call, so ``run(a)`` and then ``run(b)`` equals ``run(a + b)``.
            max_seconds: Seconds for this call. With neither stop, 60.
            callback: Called with this object after each round. It returns True to stop.
        """
        if callback is not None:
            checks.check_callable("callback", callback)
        if self._folder is not None:
            self._folder.check()
        stops = TrainingStops(self._progress, max_episodes, max_seconds, self.show_pbar)
        reason = None
        try:
            reason = self._train_until(stops, callback)
        except BaseException:
            self._actors.close()  # The next call starts new actors rather than trust these.
            raise
        finally:
            stops.close(reason)
        if not self._progress.is_reported:
            self._report()
        self._keep(LATEST)
        return self.history[-1] | {"stop_reason": reason}

    def _train_until(self, stops: TrainingStops, callback: Callable[[Self], Any] | None) -> str:
        """Run whole rounds, and return why they stopped. A signal waits for its round to end."""
        signals = [signal.SIGINT]
        if self._folder is not None:
            signals.append(signal.SIGTERM)
        with ExitStack() as stack:
            caught = [stack.enter_context(deferred(number)) for number in signals]
            while True:
                reason = "interrupted" if any(caught) else stops.reached()
                if reason is not None:
                    break
                self._run_round()
                if callback is not None and callback(self):
                    reason = "callback"
                    break
            while self._actors.busy:
                self._run_round(go_on=False)
        return reason

    def _run_round(self, *, go_on: bool = True) -> None:
        started = time.perf_counter()
        played = self._actors.gather(go_on=go_on)
        chunk_stats(played.chunk, len(played.chunk["terminated"]), self.stats)
        self._trainer.learn(played)
        params = frozen_params(self.network)
        self._actors.publish(params, self.learner.n_steps)
        self._average.add(params)

        self._progress.n_rounds += 1
        self._progress.n_episodes += len(played.episodes)
        self._progress.seconds += time.perf_counter() - started
        if self._progress.is_due_a_report(self.settings.report_interval):
            self._report()
        if self._folder is not None and self._folder.is_due:
            self._keep(LATEST)

    def _report(self) -> None:
        """Test the network, close the window of statistics, and keep the run if it is the best."""
        progress = self._progress
        if self.settings.test_episodes > 0:
            self.storage.add_test_score(self.evaluate(self.settings.test_episodes).mean())
        score = self.storage.get_test_scores_log()
        self._log_means(score)
        returns = self.curriculum.task_returns().tolist()
        figures = {
            "rounds": progress.n_rounds,
            "episodes": progress.n_episodes,
            "seconds": progress.seconds,
            "task_weights": self.curriculum.task_weights().tolist(),
            "task_returns": [None if math.isnan(mean) else mean for mean in returns],
        }
        progress.note(figures | self.stats.snapshot())
        # Each time that the run has doubled in length, so that it costs next to nothing.
        if progress.n_rounds >= 2 * self._traced_at:
            self._traces = record_traces(self._problem, self._average.network)
            self._traced_at = progress.n_rounds
        if score is not None and progress.is_best(score):
            progress.best_score = score
            self._keep(BEST)

    def _log_means(self, test_score: float | None) -> None:
        means = {f"episode.{name}": mean for name, mean in self.storage.get_actors_log().items()}
        means["test.reward"] = test_score
        means |= CurriculumObserver(self.curriculum).scalars()
        for name, mean in means.items():
            if mean is not None:
                self.stats.mean(name, mean)

    def _keep(self, name: str) -> None:
        if self._folder is not None:
            self._folder.keep(name, self.save)

    @property
    def history(self) -> list[dict[str, Any]]:
        """The reports so far: every statistic, and ``rounds``, ``episodes``, ``seconds``,
        ``task_weights`` and ``task_returns``. A long run keeps an even sample of about 1,000."""
        return self._progress.history

    def act(self, observation: Any, legal: Any = None) -> Any:
        """Return the network's likeliest action, with no search.

        Its parameters here, and in ``evaluate``, are averaged over the recent rounds.

        Args:
            observation: As the environment gives it. An array of several gives an array of actions.
            legal: A mask of the discrete actions, such as ``info["action_mask"]``.
        """
        observations, masks, is_batch = self._problem.network_inputs(observation, legal)
        policy, _ = self._average.network(observations, masks)
        actions = self._problem.form.mode(policy)
        if is_batch:
            return actions
        return actions[0] if self._problem.form.continuous else int(actions[0])

    def plan(self, states: np.ndarray, *, seed: int | None = None) -> np.ndarray:
        """In a game, return the move of a guided swarm for each position of ``states``."""
        actor = self._actors.actor
        if not isinstance(actor, GameActor):
            raise InvalidValueError(
                "plan is for games. Use StepSwarm(env, agent.model, critic=agent.critic)."
            )
        return actor.choose(self._actors.network, states, checks.check_seed(seed))

    def evaluate(self, n_episodes: int = 100) -> np.ndarray:
        """Return the returns of the network alone, (n_tasks, n_episodes), on seeds 0 and up.

        Training never uses those seeds, and is not affected. In a game it meets a random player.
        """
        n_episodes = checks.check_int("n_episodes", n_episodes)
        return self._actors.actor.test(self._average.network, n_episodes)

    @property
    def model(self) -> NetworkModel:
        """The network as it is now, as a swarm's ``model``."""
        return NetworkModel(self._guide(), self.settings.exploration)

    @property
    def critic(self) -> NetworkCritic:
        """The network as it is now, as a swarm's ``critic``."""
        return NetworkCritic(self._guide(), self.settings.gamma ** (1 / self.dt))

    def _guide(self) -> Guide:
        params = frozen_params(self.network)
        digest = zlib.crc32(b"".join(array.tobytes() for array in params.values()))
        return Guide(self._actors.network, self._problem.form, tag=f"_{digest:08x}")

    def save(self, path: PathLike) -> None:
        """Write the whole run as of this moment, atomically."""
        parts = {
            "env_or_tasks": self._problem.source(),
            "curriculum": curriculum_recipe(self.curriculum) or self.curriculum,
            "network": self._own_network,
        }
        saved = checkpoint.SavedTraining(self.state_dict(), self._traces)
        checkpoint.write_checkpoint(path, parts, saved)

    @classmethod
    def load(
        cls,
        path: PathLike,
        env_or_tasks: Any = None,
        *,
        curriculum: Curriculum | None = None,
        network: torch.nn.Module | None = None,
        allow_pickle: bool = False,
        **options: Any,
    ) -> Self:
        """Read a checkpoint. Without Ray, training goes on exactly as if it had never stopped.

        Args:
            path: The file. No code in it runs unless ``allow_pickle`` is True.
            env_or_tasks, curriculum, network: Those that are your own objects, built as before.
            allow_pickle: Take them from the file instead. Only for files that you trust.
            **options: ``workers``, ``n_actors``, ``show_pbar``, ``device``, ``sink`` and
                ``checkpoint_dir``.

        Raises:
            OtherProblemError: A task, or the game, no longer does what it did.
        """
        checks.check_option_names("load", options, _LOAD_OPTIONS)
        folder = options.pop("checkpoint_dir", None)
        given = {"env_or_tasks": env_or_tasks, "curriculum": curriculum, "network": network}
        arguments, saved = checkpoint.read_checkpoint(path, given, allow_pickle)
        agent = cls(**arguments, **options)
        with agent._closed_on_error():
            agent._go_on_from(path, saved)
            if folder is not None:
                agent._folder = CheckpointFolder(folder)
                # Only the folder that this file came from may already hold a run.
                if agent._folder.holds(path):
                    agent._folder.take_over(agent._progress)
                agent._folder.check()
        return agent

    def _resume(self, folder: CheckpointFolder, seed_asked: int | None) -> None:
        path = folder.to_resume()
        with self._closed_on_error():
            if path is not None:
                self._go_on_from(path, checkpoint.read_saved(path))
                if seed_asked not in (None, self.seed):
                    raise InvalidValueError(
                        f"seed={seed_asked}, but {path} holds the run of seed {self.seed}: leave "
                        "the seed out, or name another folder."
                    )
                folder.take_over(self._progress)
            folder.check()

    def _go_on_from(self, path: PathLike, saved: checkpoint.SavedTraining) -> None:
        try:
            self.load_state_dict(saved.state)
        except InvalidValueError as error:
            raise FileFormatError(f"Cannot go on from {path}. {error}") from error
        check_traces(path, self._problem, saved.traces)
        self._traces = saved.traces

    @contextmanager
    def _closed_on_error(self) -> Iterator[None]:
        """The caller never gets an object that fails to load, so could not end its workers."""
        try:
            yield
        except BaseException:
            self.close()
            raise

    def saved_settings(self) -> dict[str, Any]:
        return self._problem.described()

    def stage_exported(self, state: Mapping[str, Any]) -> Commit:
        return self._restart_actors

    def close(self) -> None:
        """End the workers or Ray's actors. The network can still act, and be saved."""
        self._actors.close()
        self._problem.close()

    def __repr__(self) -> str:
        names = ", ".join(dict.fromkeys(self._problem.env_names))
        return f"ExpertIteration({names}: {self.n_episodes} episodes, {self.learner.n_steps} steps)"
