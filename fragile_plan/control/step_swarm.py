"""Playing an episode: before each real move, a planner looks ahead."""

import math
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Unpack

import numpy as np

from fragile_plan.control.array_roots import ArrayRoots
from fragile_plan.control.batch import BatchDecisions
from fragile_plan.control.decider import Decider
from fragile_plan.control.decision import Decision
from fragile_plan.control.pure import PureDecisions
from fragile_plan.envs.costs import BatchFunction
from fragile_plan.errors import InvalidValueError, bad_return
from fragile_plan.limits import MAX_DELAY, MAX_ELAPSED
from fragile_plan.planners.auto import BUILT_IN, compiling_by_default
from fragile_plan.planners.base import Planner
from fragile_plan.planners.budget import deadline_in
from fragile_plan.planners.futures import make_seed
from fragile_plan.population.tree import Tree
from fragile_plan.population.walkers import StepWalkers
from fragile_plan.runs.checkpoint import pack_env_states, unpack_env_states
from fragile_plan.runs.run import Run
from fragile_plan.runs.settings import Settings, StepOptions, StepSettings
from fragile_plan.search.presets import warn_of_cancelled
from fragile_plan.states import StatesEnv
from fragile_plan.support.checks import check_float, check_int

# Decisions, if no other stop is sure to come.
_DEFAULT_MAX_EPOCHS = 10_000


class StepSwarm(Run):
    """Plays an episode decision by decision, never seeing the episode's own random future.

    It takes the arguments of ``Swarm``, with ``max_epochs`` counting decisions, and these:

    Keyword Args:
        planner: How to look ahead: "tree", "plans", "mppi", "icem", "shooting", or an object from
            ``fragile_plan.planners``. Under "auto" the first two compete for the budget.
        samples_per_step: The planning budget for each simulator step played, from which the
            swarm's size and look-ahead follow.
        borrow: Decisions' worth of samples that a run may spend ahead, 30 by default. With 0, no
            decision exceeds its own. An episode that lasts its ``max_steps`` spends at most
            ``max_steps + borrow`` steps' worth in all, unless a move is longer than ``borrow``.
        approximate: ``plan`` accepts an environment whose physics differ from the planner's, and
            takes only its state.
        step_epochs: The horizon, in moves. With ``n_walkers`` too, no budget is needed; a decision
            under chance then spends eight such swarms.
        root_model: Turns the walkers, or the plans, into a move. By default, ``FollowBestModel``.
        keep_swarm: Keep the walkers that agree with the move played and extend them, or where
            reality departs, repair their plans.
        revise: Spend spare samples on searching from the root again, to refine or replace the plan.
        prefer_sooner: Of two equal returns, prefer the one earned sooner.
        average_chance: Look for chance, and if there is any, average over imagined futures.
        pool_moves: Under chance, where observations recur and are the whole state, value moves
            by the odds counted over all swarms of the episode. A ``critic`` turns it off.
        risk: How a planner of plans judges one over several futures: by their "mean", by the
            "worst", or by the mean of a share of the worst, such as 0.25 (CVaR).
        reweight: Believe each model of an ensemble as far as it has predicted the real steps.
        delay: The steps after which a command acts. Those on their way are played before planning.
        max_rate: The most that a continuous action may change in a step, for all axes or each.
        compile: On a ``Dynamics``, run the look-ahead through ``torch.compile`` or ``jax.jit``.
            It is on by default for gymnax, pgx and MuJoCo Playground.

    Attributes:
        decision: The last ``Decision``, or None before the first.
    """

    settings_type: ClassVar[type[Settings]] = StepSettings
    file_kind: ClassVar[str] = "StepSwarm checkpoint"
    plain_classes: ClassVar[tuple[type, ...]] = tuple(BUILT_IN.values())
    settings: StepSettings

    def __init__(self, env: Any, model: Any = None, **options: Unpack[StepOptions]) -> None:
        super().__init__(env, model, options)
        self.settings = compiling_by_default(self.env, model, self.settings)
        warn_of_cancelled(self.env, model, self.settings)
        self._decider = Decider(self.env, model, self.settings)
        self._controller = self._decider.controller
        self._batch: BatchDecisions | None = None
        self.apply_stops()
        self.reset()

    @property
    def n_samples(self) -> int:
        """Simulator steps spent searching since the last reset."""
        return self._controller.budget.spent

    @property
    def stochastic(self) -> bool:
        """Whether chance has been seen to matter."""
        return self._controller.traits.stochastic

    @property
    def member_weights(self) -> np.ndarray:
        """The probability of each model of an ensemble, in the light of the real steps."""
        return self._controller.member_weights()

    @property
    def pending_commands(self) -> np.ndarray:
        """The commands, (delay, ...), that act before the last decision's first one does."""
        commands = self._decider.commands
        return np.zeros(0) if commands is None else commands.pending(commands.n_pending)

    @property
    def walkers(self) -> StepWalkers:
        """The walkers of the last look-ahead. Their returns count from the root."""
        return self._controller.walkers

    @property
    def tree(self) -> Tree:
        """Their tree, under the planner "tree"."""
        return self._controller.tree

    @property
    def best_reward(self) -> float:
        """The return of the episode so far."""
        return self._reward

    @property
    def best_obs(self) -> np.ndarray:
        """The observation at the root."""
        return self._root.observs[0]

    @property
    def best_state(self) -> Any:
        """The simulator's state at the root."""
        return self._root.states[0]

    def reset(self) -> None:
        """Go back to the start of the episode, and forget everything."""
        self.clear_counters()
        self._decider.reset()
        if self._batch is not None:
            self._batch.reset()
        self._root = self._decider.roots.first_walker()
        self._controller.check_start(self._root)
        self._actions: list[np.ndarray] = []
        self._dts: list[int] = []
        self._reward = 0.0 if self.settings.accumulate_rewards else float(self._root.rewards[0])
        self._rewarded_at = 0  # The step of the last reward.
        self._over: str | None = None  # Why the episode has ended.
        self._is_starved = False  # The last samples found no move that lives.
        self.decision: Decision | None = None

    def run_step(self) -> None:
        """Make one decision and play it."""
        if self._over is not None:
            raise InvalidValueError(f"The episode is over ({self._over}). Call reset() first.")
        self._check_may_decide(self.settings.delay)
        seconds = self.settings.max_seconds
        deadline = None if seconds is None else deadline_in(seconds - self.seconds)
        roots = self._decider.roots
        root = roots.of_walker(self._root)
        roots.check_like_the_last(root)
        with roots.giving(root, None):
            decision = self._decider.decide(root, None, self.epoch, self.settings.delay, deadline)
            decision = roots.in_numpy(decision)
            self.decision = decision.for_user_of(self.env)
            last_moves = self._controller.moves_before_rollover()
            if last_moves is not None:
                for action, dt in last_moves:
                    self._record(action, *self.env.act(self._root.copy(), action, dt))
                self._over = "score_rollover"
            elif self.settings.delay:
                self._play_delayed(decision)
            else:
                self._play_decision(decision)
        self.count_epoch()

    def plan(
        self,
        live_env: Any,
        *,
        params: Any = None,
        max_seconds: float | None = None,
        elapsed: int | None = None,
        delay: int | None = None,
    ) -> Decision:
        """Decide the next move in your own environment, which is left untouched.

        Play ``action`` for ``dt`` steps and call again: the look-ahead is kept, and repaired if the
        environment has not gone as simulated. Between episodes, ``reset()`` restarts the budget.

        Args:
            live_env: The environment, or its state as a ``StatesEnv`` of one walker. For a
                ``Dynamics``, one state, whose kind of array the action will have too.
            params: Passed on to those of the simulator's functions that take ``params``.
            max_seconds: A deadline for this decision. By default, the option of that name.
            elapsed: The steps that have passed since the last decision, if not its ``dt``. They
                are taken to have followed its ``actions``.
            delay: For this decision, in place of the option of that name.
        """
        seconds = self._seconds_allowed(max_seconds)
        deadline = None if seconds is None else deadline_in(seconds)
        if elapsed is not None:
            elapsed = check_int("elapsed", elapsed, minimum=0, maximum=MAX_ELAPSED)
        delay = self.settings.delay if delay is None else check_int("delay", delay, 0, MAX_DELAY)
        decider = self._decider
        root = self._next_root(live_env)
        with decider.roots.giving(root, params):
            self._pass_steps(elapsed, root, delay)
            decision = decider.decide(root, params, self.epoch, delay, deadline)
            decider.n_due = decision.dt
            decider.budget.count_move(decision.dt)
            self._controller.anticipate(decision)
        self.decision = decider.roots.for_user(decision, root, live_env)
        self.epoch += 1
        return self.decision

    def warm_up(
        self, live_env: Any, *, params: Any = None, max_seconds: float | None = None
    ) -> Decision:
        """Compile, fit the searches to the deadline, and form a first plan, which is returned.

        It takes as long as it needs, and no step passes. The arguments are those of ``plan``.
        """
        seconds = self._seconds_allowed(max_seconds)
        decider = self._decider
        root = self._next_root(live_env)
        with decider.roots.giving(root, params):
            self._pass_steps(None, root, self.settings.delay)
            decision = decider.warm_up(root, params, self.epoch, seconds)
            decider.n_due = 0
        self.decision = decider.roots.for_user(decision, root, live_env)
        return self.decision

    def capture(self, live_env: Any) -> Any:
        """Return a copy of the present state of ``live_env``, which ``plan`` takes in its place."""
        return self._decider.roots.capture(live_env)

    def plan_batch(self, states: Any, params: Any = None, reset: Any = None) -> Decision:
        """Decide for many roots of a ``Dynamics`` at once, each with a kept plan of its own.

        Each gets one search of ``samples_per_step``, by a planner of plans. The decision's actions
        are in the kind of array of ``states``, and its figures in NumPy.

        Args:
            states: One state for each root, with the roots along the first axis of every array.
            params: Passed on as they are. What differs between roots belongs in their states.
            reset: (roots,) bools, true where a new episode begins.
        """
        roots, planner = self._on_arrays("plan_batch")
        self._batch = self._batch or BatchDecisions(roots, planner, self.settings)
        root = roots.capture(states, is_batch=True)
        with roots.giving(root, params):
            seed = make_seed(self.settings.seed, "batch", self.epoch)
            self.decision, n_samples = self._batch.decide(root, reset, seed)
        self._decider.budget.spent += n_samples
        self.epoch += 1
        return self.decision

    def pure(
        self, policy: BatchFunction | None = None, value: BatchFunction | None = None
    ) -> tuple[Callable[..., Any], Callable[..., Any]]:
        """Return ``init`` and ``decide``, which JAX's ``jit``, ``vmap`` and ``scan`` accept.

        ``memory = init(state)``, and ``memory, decision = decide(memory, key, state, params)``.
        Each decision is one search of ``samples_per_step`` on a ``Dynamics``, with no tree.

        Args:
            policy: ``policy(states)`` gives logits, (n, actions), or continuous actions. Plans are
                then changes to what it would do. It may take ``params``, and so may ``value``.
            value: ``value(states)`` gives the reward still to come where a look-ahead ends, (n,).
        """
        decisions = PureDecisions(*self._on_arrays("pure()"), self.settings, policy, value)
        return decisions.init, decisions.decide

    def _on_arrays(self, method: str) -> tuple[ArrayRoots, Planner]:
        roots = self._decider.roots
        planner = self._decider.planner
        if not isinstance(roots, ArrayRoots):
            raise InvalidValueError(
                f"{method} needs a Dynamics without workers, not {self.env.name}."
            )
        if not isinstance(planner, Planner):
            raise InvalidValueError(
                f'{method} needs fixed shapes, which the planner "tree" lacks. Use "plans", '
                '"mppi", "icem" or "shooting".'
            )
        return roots, planner

    def _seconds_allowed(self, max_seconds: float | None) -> float | None:
        if max_seconds is None:
            return self.settings.max_seconds
        return check_float("max_seconds", max_seconds, above=0)

    def _next_root(self, live_env: Any) -> Any:
        root = self.capture(live_env)
        self._decider.roots.check_like_the_last(root)
        return root

    def _pass_steps(self, elapsed: int | None, root: Any, delay: int) -> None:
        """Count the steps that led to ``root``. The last decision's own are counted already."""
        decider = self._decider
        self._check_may_decide(delay)
        steps = decider.n_due if elapsed is None else elapsed
        decider.budget.steps_played += steps - decider.n_due
        decider.n_due = 0
        decider.pass_steps(steps, root)

    def _check_may_decide(self, delay: int) -> None:
        """Refuse a decision that would look ahead less far than asked, or spend more."""
        settings = self.settings
        has_ended = self._over is not None or self._has_played_all_steps()
        if settings.max_steps is not None and has_ended:
            raise InvalidValueError(
                f"The episode of at most max_steps={settings.max_steps} has been played: call "
                "reset() before the next, or leave max_steps out."
            )
        if self._has_spent_all_samples(delay):
            raise InvalidValueError(f"max_samples={settings.max_samples} is spent: call reset().")

    def _has_played_all_steps(self) -> bool:
        max_steps = self.settings.max_steps
        return max_steps is not None and self._controller.budget.steps_played >= max_steps

    def _has_spent_all_samples(self, delay: int) -> bool:
        max_samples = self.settings.max_samples
        if max_samples is None:
            return False
        controller = self._controller
        for_searching = max_samples - delay  # The commands on their way are simulated first.
        if self._is_starved or controller.budget.spent > for_searching:
            return True
        return not controller.can_decide_within(for_searching)

    def _play_decision(self, decision: Decision) -> None:
        action = np.asarray(decision.action)
        reached, taken = self.env.act(self._root.copy(), action, decision.dt)
        if reached.oobs[0] and self._controller.is_short_of_samples():
            self._is_starved = True  # Such a death would be the budget's doing.
            return
        self._record(action, reached, taken)
        if self._over is None:
            self._controller.keep_up(decision, reached)

    def _play_delayed(self, decision: Decision) -> None:
        """Play the steps of a decision, in which commands that were sent earlier act."""
        on_their_way = np.concatenate([self.pending_commands, decision.actions])
        self._controller.anticipate(decision)
        for action in on_their_way[: decision.dt]:
            if self._over is None:
                self._record(action, *self.env.act(self._root.copy(), action, 1))

    def _record(self, action: np.ndarray, reached: StatesEnv, taken: int) -> None:
        """Add a move of ``taken`` steps to the episode."""
        reward = float(reached.rewards[0])
        if not self.settings.accumulate_rewards:
            self._reward = reward
        elif math.isfinite(self._reward + reward):
            self._reward += reward
        else:
            raise bad_return(self.env.name, reward, action)
        self._root = reached
        self._actions.append(action)
        self._dts.append(taken)
        budget = self._controller.budget
        budget.count_move(taken)
        self._decider.pass_steps(taken, self._decider.roots.of_walker(reached))
        if reward:
            self._rewarded_at = budget.steps_played
        if reached.terminals[0]:
            self._over = "finished"
        elif reached.oobs[0]:
            self._over = "dead"

    def change_stops(self, stops: Mapping[Any, Any]) -> None:
        super().change_stops(stops)
        self._decider.change_stops(self.settings)
        self._is_starved = False

    def default_stop(self) -> dict[str, int]:
        return {"max_epochs": _DEFAULT_MAX_EPOCHS}

    def own_stop_reason(self) -> str | None:
        if self._over is not None:
            return self._over
        if self._has_played_all_steps():
            return "max_steps"
        if self._has_spent_all_samples(self.settings.delay):
            return "max_samples"
        patience = self.settings.patience
        idle_steps = self._controller.budget.steps_played - self._rewarded_at
        return "stalled" if patience is not None and idle_steps >= patience else None

    def progress(self) -> tuple[float, float | None, str]:
        settings = self.settings
        if settings.max_epochs or settings.max_samples or settings.max_seconds:
            return super().progress()
        # The default stop is far beyond most episodes, so it would make a misleading total.
        return self._controller.budget.steps_played, settings.max_steps, "steps"

    def best_plan(self) -> tuple[np.ndarray, np.ndarray]:
        return np.array(self._actions), np.array(self._dts, dtype=np.int64)

    def described_traits(self) -> dict[str, bool]:
        return self._controller.traits.described()

    def state_dict(self) -> dict[str, Any]:
        budget = self._controller.budget
        episode = {
            "reward": self._reward,
            "rewarded_at": self._rewarded_at,
            "over": self._over,
            "is_starved": self._is_starved,
            "steps": budget.steps_played,
            "longest_dt": budget.longest_move,
        }
        return super().state_dict() | {
            "episode": episode,
            "root": pack_env_states(self.env, self._root),
            "plan": self.best_plan(),
            **self._decider.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        episode = state["episode"]
        self._reward = episode["reward"]
        self._rewarded_at = episode["rewarded_at"]
        self._over = episode["over"]
        self._is_starved = episode["is_starved"]
        budget = self._controller.budget
        budget.spent = state["n_samples"]
        budget.steps_played = episode["steps"]
        budget.longest_move = episode["longest_dt"]
        self._root = unpack_env_states(self.env, state["root"])
        actions, dts = state["plan"]
        self._actions = list(actions)
        self._dts = dts.tolist()
        self._decider.load_state_dict(state)
