"""Playing an episode: before each real move, a swarm looks ahead and a root model decides."""

import math
import time
from typing import Any, ClassVar, NamedTuple, Unpack

import numpy as np
from gymnasium import spaces

from fragile_plan.budget import Budget, shape_for
from fragile_plan.chance import ChanceLookahead
from fragile_plan.checkpoint import pack_env_states, unpack_env_states
from fragile_plan.checks import check_float
from fragile_plan.errors import InvalidValueError
from fragile_plan.futures import Plans, chance_matters, draw_seeds, imagine
from fragile_plan.kernels.random import make_key
from fragile_plan.lookahead import BORROWED, Lookahead
from fragile_plan.models.base import whole_dts
from fragile_plan.models.continuous import CorrelatedContinuous
from fragile_plan.pace import choose_dt
from fragile_plan.root_models import FollowBestModel, RootModel, living_or_all
from fragile_plan.run import Run
from fragile_plan.scout import Scout
from fragile_plan.settings import Settings, StepOptions, StepSettings, Stops
from fragile_plan.states import StatesEnv, StatesModel
from fragile_plan.tree import Tree
from fragile_plan.walkers import StepWalkers

_MAY_BORROW = 30
# A fresh swarm for each decision needs this many times the samples of a kept one.
_FRESH_SWARM_COST = 8
_SAVED = ("stochastic", "_audited", "_reward", "_steps", "_longest_dt", "_rewarded_at", "_over")


class Decision(NamedTuple):
    """One move, and what the look-ahead thought of it.

    Attributes:
        action: What to pass to ``env.step``.
        dt: How many times to pass it.
        weights: (n_actions,) the share of the surviving walkers behind each discrete action.
            Under chance, all of it is on the action chosen. None for other action spaces.
        value: The best return seen ahead, or under chance the best mean.
    """

    action: Any
    dt: int
    weights: np.ndarray | None
    value: float


class StepSwarm(Run):
    """Plays an episode decision by decision, never seeing the episode's own random future.

    It takes the arguments of ``Swarm``, with ``max_epochs`` counting decisions, and these:

    Keyword Args:
        samples_per_step: The planning budget for each simulator step played, from which the
            swarm's size and look-ahead follow. A run may borrow 30 decisions' worth ahead.
        step_epochs: Epochs of look-ahead.
        root_model: Turns the walkers into a move. By default, ``FollowBestModel``.
        keep_swarm: Keep the walkers that agree with the move played, and only extend them.
        revise: Spend spare samples on a fresh search from the root, and keep the better one.
        prefer_sooner: Of two equal returns, prefer the one earned sooner.
        average_chance: Look for chance, and if there is any, average over imagined futures.
        pool_moves: Under chance, where observations recur and are the whole state, value moves
            by the odds counted over all swarms of the episode.

    Attributes:
        stochastic: Whether chance has been seen to matter.
    """

    _settings_type: ClassVar[type[Settings]] = StepSettings
    _file_kind: ClassVar[str] = "StepSwarm checkpoint"

    def __init__(self, env: Any, model: Any = None, **options: Unpack[StepOptions]) -> None:
        super().__init__(env, model, options)
        settings = self.settings
        self.root_model = _make_root_model(settings.root_model)
        self._lookahead = Lookahead(self._make_scout, settings)
        self._under_chance = ChanceLookahead(self._make_scout(), settings)
        self.model = self._lookahead.scout.model
        self._samples_per_step = self._choose_budget()
        self._default_stop = {"max_epochs": 10_000}
        self._apply_stops()
        self.reset()
        # A swarm that does not fit in memory is refused before any work is done.
        size, _ = shape_for(BORROWED * (self._samples_per_step or 1), settings.n_walkers, None)
        self.swarm.check_size(self._root, size)

    def _make_scout(self) -> Scout:
        skipped = {"workers", "callbacks", *Stops.__annotations__}
        shared = {name: getattr(self.settings, name) for name in set(Settings.names()) - skipped}
        return Scout(self.env, self._given_model, **shared)

    def _choose_budget(self) -> int | None:
        """Return the samples for each step played, or None if the swarm's shape is given whole."""
        settings = self.settings
        n_walkers, epochs, given = (
            settings.n_walkers,
            settings.step_epochs,
            settings.samples_per_step,
        )
        if given is not None:
            if n_walkers is not None and n_walkers > given:
                raise InvalidValueError(
                    f"n_walkers={n_walkers} is more than samples_per_step={given} can move even "
                    "once. Leave n_walkers out, or raise samples_per_step."
                )
            return given
        if n_walkers and epochs:
            return None
        default = self.env.default_samples_per_step
        if settings.keep_swarm:
            return max(default, n_walkers or 0)
        size, lead = shape_for(default * _FRESH_SWARM_COST, None, None)
        return (n_walkers or size) * (epochs or lead)

    def reset(self) -> None:
        """Go back to the start of the episode, and forget everything."""
        self._clear_counters()
        self._lookahead.reset()
        self._under_chance.reset()
        self._budget = Budget()
        free = self.settings.dt is None and self.env.default_dt == 1 and self.settings.keep_swarm
        paced = free and self._samples_per_step and isinstance(self.model, CorrelatedContinuous)
        self._hold_for(None if paced else 0)
        self._root = self.env.checked(self.env.reset(1, seed=self.settings.seed), 1)
        self._actions: list[np.ndarray] = []
        self._dts: list[int] = []
        self._reward = 0.0 if self.settings.accumulate_rewards else float(self._root.rewards[0])
        self.n_samples = self._steps = self._longest_dt = self._rewarded_at = 0
        self.stochastic = self._audited = False
        self._over: str | None = None
        self.decision: Decision | None = None

    def run_step(self) -> None:
        """Make one decision and play it."""
        if self._over is not None:
            raise InvalidValueError(f"The episode is over ({self._over}). Call reset() first.")
        settings = self.settings
        seconds = settings.max_seconds and settings.max_seconds - self.seconds
        imagined = self._decide(self._root, time.perf_counter(), None, stop_within=seconds)
        action, dt = self._chosen_move()
        if self.swarm.rolled_over:
            self._play_out_best_path()
        else:
            self._play(action, dt)
            if self._over is None and not self.stochastic:
                self._keep_up(imagined, action, dt)
        self._count_epoch()

    def plan(self, live_env: Any, *, max_seconds: float | None = None) -> Decision:
        """Decide the next move in your own environment, which is left untouched.

        Play ``action`` for ``dt`` steps and call again: while the environment goes as simulated,
        the look-ahead is kept. Call ``reset()`` between episodes to restart the budget.

        Args:
            live_env: The environment, or its state as a ``StatesEnv`` of one walker.
            max_seconds: A deadline for this decision. By default, the option of that name.
        """
        started = time.perf_counter()
        seconds = self.settings.max_seconds
        if max_seconds is not None:
            seconds = check_float("max_seconds", max_seconds, above=0)
        state = live_env if isinstance(live_env, StatesEnv) else self.env.capture(live_env)
        root = self.env.checked(state, 1).copy()
        if root.oobs[0] or root.terminals[0]:
            raise InvalidValueError("The episode has ended: reset the environment, then plan.")
        if not self._went_as_simulated(root):
            self._lookahead.forget()
        imagined = self._decide(root, started, seconds)
        action, dt = self._chosen_move()
        self._note_move(dt)
        expected = None if self.stochastic else self._simulate(imagined, action, dt)
        self._root = root if expected is None else expected
        if expected is not None:
            self._lookahead.follow(action, dt, expected)
        self.epoch += 1
        return self.decision  # type: ignore[return-value]

    def _decide(
        self,
        root: StatesEnv,
        started: float,
        seconds: float | None,
        stop_within: float | None = None,
    ) -> StatesEnv:
        """Look ahead and set ``decision``. Return ``root`` with the future that was imagined."""
        settings, budget = self.settings, self._budget
        rng = np.random.default_rng(make_key(settings.seed, "futures", self.epoch))
        imagined = imagine(self.env, root, draw_seeds(rng, 1))
        steps_left = settings.max_steps and max(settings.max_steps - self._steps, 1)
        seconds = seconds or stop_within
        if self._paced_dt is None:
            self._open_budget(BORROWED, started, seconds)
            self._hold_for(choose_dt(self.env, self.model, imagined, settings.seed, budget))
        if seconds is not None and budget.seconds_per_sample is None:
            self._time_the_simulator(imagined)
        try:
            if not self.stochastic:
                self._open_budget(BORROWED, started, seconds)
                walkers = self._lookahead.search(imagined, budget, steps_left)
                if settings.average_chance and self.env.uses_chance:
                    self._open_budget(_MAY_BORROW, started, seconds)
                    self.stochastic = self._finds_chance(imagined, rng)
            if self.stochastic:
                self._open_budget(_MAY_BORROW, started, seconds)
                walkers = self._under_chance.search(root, budget, steps_left, rng)
        finally:
            self.n_samples = budget.spent
        self.decision = self._ask_root_model(root, walkers, steps_left)
        return imagined

    def _hold_for(self, dt: int | None) -> None:
        """Set the ``dt`` chosen by watching the simulator: None until then, 0 if it is given."""
        self._paced_dt = dt
        if dt != 0:
            for scout in (*self._lookahead.scouts, self._under_chance.scout):
                scout.hold_for(dt or 1)

    def _open_budget(self, borrowed: int, started: float, seconds: float | None) -> None:
        settings, sampler = self.settings, self.swarm.dt
        if sampler is None:
            dt, longest = self._steps / self.epoch if self.epoch else 1.0, max(self._longest_dt, 1)
        else:
            dt, longest = (
                (sampler.min_dt + sampler.max_dt) / 2,
                max(self._longest_dt, sampler.min_dt),
            )
        if self._samples_per_step is None:
            limit, rate = math.inf, settings.n_walkers * settings.step_epochs * dt
        else:
            rate = self._samples_per_step * dt
            longest = min(longest, settings.max_steps or longest)
            limit = self._samples_per_step * (self._steps + borrowed * longest)
        self._budget.open(min(limit, settings.max_samples or math.inf), rate, dt, started, seconds)

    def _time_the_simulator(self, root: StatesEnv) -> None:
        """Make one move, so that the first swarm can be sized to its deadline."""
        scout = self.swarm
        self._lookahead.forget()
        self._open_budget(BORROWED, 0.0, None)
        scout.start_from(root, 1)
        scout.extend(self._budget, 1)

    def _finds_chance(self, root: StatesEnv, rng: np.random.Generator) -> bool:
        scout = self._lookahead.scout
        walkers = scout.walkers
        best_path = scout.tree.path(walkers.states.id_walkers[walkers.get_best_index()])
        # Moves to try: the model's, from the root and from wherever running walkers stand.
        places = walkers.env_states.take(np.flatnonzero(walkers.running())[:32])
        starts = StatesEnv.merge_states([root.take(np.zeros(32)), places])
        prober = self._under_chance.scout
        moves = prober.draw_moves(starts, int(rng.integers(2**62)))
        trials = (starts, Plans(moves.actions[:, None], moves.dt[:, None]))
        first_time, self._audited = not self._audited, True
        return chance_matters(self.env, root, best_path, trials, first_time, rng, self._budget)

    def _ask_root_model(
        self, root: StatesEnv, walkers: StepWalkers, steps_left: int | None
    ) -> Decision:
        move = self.root_model.predict(root, walkers)
        source = f"{type(self.root_model).__name__}.predict"
        if not isinstance(move, StatesModel) or move.n != 1:
            raise InvalidValueError(
                f"{source} returned {move!r}: return a StatesModel of 1 walker."
            )
        dt = int(whole_dts(move.dt, source)[0])
        space, action, weights = self.env.action_space, move.actions[0], None
        if isinstance(space, spaces.Discrete):
            action = int(np.asarray(action).item())
            voters = (
                [action] if self.stochastic else walkers.states.init_actions[living_or_all(walkers)]
            )
            votes = np.bincount(np.ravel(voters).astype(np.int64) - space.start, minlength=space.n)
            weights = votes / votes.sum()
        elif space is not None and space.shape is not None:
            action = np.array(action, dtype=space.dtype).reshape(space.shape)
        value = float(walkers.returns()[walkers.get_best_index()])
        return Decision(action, min(dt, steps_left or dt), weights, value)

    def _chosen_move(self) -> tuple[np.ndarray, int]:
        action, dt, _, _ = self.decision  # type: ignore[misc]
        return np.asarray(action), dt

    def _note_move(self, dt: int) -> None:
        self._steps += dt
        self._longest_dt = max(self._longest_dt, dt)

    def _play(self, action: np.ndarray, dt: int) -> None:
        """Make a move in the real episode."""
        root, taken = self.env.act(self._root.copy(), action, dt)
        reward = float(root.rewards[0])
        self._root = root
        self._reward = self._reward + reward if self.settings.accumulate_rewards else reward
        self._actions.append(action)
        self._dts.append(taken)
        self._note_move(taken)
        if reward:
            self._rewarded_at = self._steps
        if root.oobs[0] or root.terminals[0]:
            self._over = "finished" if root.terminals[0] else "dead"

    def _play_out_best_path(self) -> None:
        """End the episode on the best path, short of the score's rolling over."""
        walkers = self.walkers
        best = walkers.get_best_index()
        actions, dts = self.tree.path(walkers.states.id_walkers[best])
        for move in range(len(dts) - walkers.env_states.oobs[best] if not self.stochastic else 0):
            self._play(actions[move], int(dts[move]))
        self._over = "score_rollover"

    def _simulate(self, state: StatesEnv, action: np.ndarray, dt: int) -> StatesEnv | None:
        """Return where the look-ahead expects a move to lead, or drop the look-ahead."""
        self._open_budget(_MAY_BORROW, 0.0, None)
        if not self.settings.keep_swarm or self._budget.left < dt:
            self._lookahead.forget()
            return None
        outcome, taken = self.env.act(state.copy(), action, dt)
        self.n_samples = self._budget.spent = self._budget.spent + taken
        return outcome

    def _went_as_simulated(self, state: StatesEnv) -> bool:
        pair, seed = (state, self._root), np.ones(1, dtype=np.int64)
        if not np.array_equal(*(each.observs for each in pair)):
            return False
        # Opaque states cannot be compared, and plain ones only once their futures are the same.
        opaque = state.states.dtype.hasobject
        return opaque or np.array_equal(*(imagine(self.env, each, seed).states for each in pair))

    def _keep_up(self, imagined: StatesEnv, action: np.ndarray, dt: int) -> None:
        """Move the look-ahead's root to the real state, unless reality went another way."""
        if not self.settings.keep_swarm:
            return
        real = self._root
        expected = self._simulate(imagined, action, dt) if self.env.uses_chance else real
        if expected is None:
            return
        if (
            np.array_equal(expected.observs, real.observs)
            and expected.rewards[0] == real.rewards[0]
        ):
            seeds = np.array([make_key(self.settings.seed, "root", self.epoch) % 2**31])
            self._lookahead.follow(action, dt, imagine(self.env, real, seeds))
        else:
            self._lookahead.forget()
            self.stochastic = self.settings.average_chance

    def _own_stop_reason(self) -> str | None:
        settings, sampler = self.settings, self.swarm.dt
        if self._over is not None:
            return self._over
        if settings.max_steps is not None and self._steps >= settings.max_steps:
            return "max_steps"
        longest = sampler.max_dt if sampler else max(self._longest_dt, 1)
        if settings.max_samples is not None and self.n_samples + 2 * longest > settings.max_samples:
            if not self._lookahead.has_plan or self.env.uses_chance:
                return "max_samples"
        if settings.patience is not None and self._steps - self._rewarded_at >= settings.patience:
            return "stalled"
        return None

    def progress(self) -> tuple[float, float | None, str]:
        if (
            self.settings.max_steps
            or not any(self._limits.values())
            or not self.settings.max_epochs
        ):
            return self._steps, self.settings.max_steps, "steps"
        return super().progress()

    @property
    def swarm(self) -> Scout:
        """The swarm that looks ahead."""
        return (self._under_chance if self.stochastic else self._lookahead).scout

    @property
    def walkers(self) -> StepWalkers:
        """That swarm's walkers. Their returns count from the root."""
        return self.swarm.walkers

    @property
    def tree(self) -> Tree:
        """That swarm's tree."""
        return self.swarm.tree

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

    def _plan(self) -> tuple[np.ndarray, np.ndarray]:
        return np.array(self._actions), np.array(self._dts, dtype=np.int64)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {
            "episode": {name.lstrip("_"): getattr(self, name) for name in _SAVED},
            "paced_dt": self._paced_dt,
            "root": pack_env_states(self.env, self._root),
            "plan": self._plan(),
            "lookahead": self._lookahead.state_dict(),
            "under_chance": self._under_chance.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        for name in _SAVED:
            setattr(self, name, state["episode"][name.lstrip("_")])
        self._root = unpack_env_states(self.env, state["root"])
        self._actions, self._dts = list(state["plan"][0]), state["plan"][1].tolist()
        self._budget.spent = self.n_samples
        self._hold_for(state["paced_dt"])
        self._lookahead.load_state_dict(state["lookahead"])
        self._under_chance.load_state_dict(state["under_chance"])


def _make_root_model(given: Any) -> RootModel:
    if given is None:
        return FollowBestModel()
    built = given() if callable(given) and not isinstance(given, RootModel) else given
    if not isinstance(built, RootModel):
        raise InvalidValueError(
            f"root_model={built!r}: pass a RootModel, such as FollowBestModel()."
        )
    return built
