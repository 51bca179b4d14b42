"""The search for one good path. ``Swarm.run_step`` is the epoch that everything else repeats."""

import math
from functools import partial
from typing import Any, ClassVar, Unpack

import numpy as np

from fragile_plan.errors import InvalidValueError
from fragile_plan.kernels.history import allot_steps, find_twins, survey
from fragile_plan.kernels.random import make_key
from fragile_plan.models.base import KeyedModel, Model, whole_dts
from fragile_plan.models.choose import is_puzzle, make_model
from fragile_plan.models.dt import ConstantDt, DtSampler
from fragile_plan.population.best_path import BestPath
from fragile_plan.population.memory import check_fits
from fragile_plan.population.tree import Tree
from fragile_plan.population.walkers import NO_LIMIT, Population, Walkers
from fragile_plan.runs.checkpoint import pack_population, unpack_population
from fragile_plan.runs.run import Run
from fragile_plan.runs.settings import Options
from fragile_plan.search.backtrack import Backtracker
from fragile_plan.search.critic import add_estimates
from fragile_plan.search.leaders import follow_leaders
from fragile_plan.search.outlook import Outlook
from fragile_plan.states import StatesEnv, StatesModel, StatesWalkers

# Simulator steps between selections. Selecting at every step kills all who pay now to gain later.
_STEPS_BETWEEN_CLONING = 2
_RIVALS = 4
# Moves for which a line may go on apart from the best. It bounds the tree on a long run.
_OLDEST_SPLIT = 128
_KEY_STRIDE, _KEY_MASK = 0x2545F4914F6CDD1D, 2**63 - 1
_TALLIES = ("_n_moves", "_n_gains", "_n_losses")
_SAVED = ("depth", "rolled_over", "_key", "_proposed", "_rewarded_at", *_TALLIES)


class Swarm(Run):
    """Searches one seeded episode, chance included, for the path with the best return.

    Args:
        env: A Gymnasium id, a Gymnasium or plangym environment, an ``Environment``, or a function
            that returns one.
        model: A ``Model``, or a function from the environment to one. By default it is chosen
            from the action space.

    Keyword Args:
        n_walkers: The size of the swarm.
        dt: Simulator steps to hold each action for: a number or a sampler.
        reward_scale, distance_scale: The powers of the two terms of the virtual reward.
        distance_function: From two (n, d) arrays of observations to (n,) distances.
        accumulate_rewards: If False, walkers are judged by their last reward alone.
        minimize: Lower rewards are better.
        ignore_clone: ``{"env": names, "model": names}``, fields that are not cloned.
        critic: From observations to an estimate of the reward still to come.
        preset: "classic" is the published method: it turns off the next ten options.
        clone_interval: Epochs between selections. The dead are replaced in every epoch.
        n_rivals: A walker is compared with the best of this many random companions.
        niching: Keep the best walker of every region: rank the returns, and measure the distance
            to the nearest better walker, not to a random one.
        learn_value: Where every step is rewarded, fit a value to the swarm's own moves.
        follow_leaders: Where a value is learnt, clone the best walkers while the best one earns
            as much as any move has.
        scale_observs: Scale each axis of the observations by its spread.
        hold_actions: The default model's actions are correlated in time; in a grid world, they
            differ among clones instead.
        share_moves: Walkers that make the same discrete move from one node share one step.
        recycle_finished: Keep the best finished walker, and put the others back to work.
        backtrack: Go back to living ancestors when all walkers die, and select less often.
        cloning: If False, only the dead are replaced.
        prune_tree: If False, the tree keeps the lines that died out, and grows without bound.
        max_epochs, max_samples, max_seconds, reward_limit: Stops. A default one always applies.
        max_steps: The greatest length of a plan, in simulator steps.
        patience: Stop after this many simulator steps with no reward of any sign.
        seed: Fixes the episode and the search.
        workers: Processes that step the simulator, or "ray".
        callbacks: ``Callback`` objects, or functions of the swarm that return True to stop.
        show_pbar: Show a progress bar once the run has lasted a second.

    Attributes:
        walkers: The population.
        tree: The paths that lead to it.
        depth: Moves on a running walker's path. Unlike ``epoch``, it falls on backtracking.
    """

    _file_kind: ClassVar[str] = "Swarm checkpoint"
    _walkers_type: ClassVar[type[Walkers]] = Walkers
    depth: int
    rolled_over: bool
    _key: int
    # The steps that each walker is about to take, and their sum; None once they are taken.
    _dts: np.ndarray
    _proposed: int | None
    _best: BestPath | None
    _backtracker: Backtracker | None
    _outlook: Outlook | None = None

    def __init__(self, env: Any, model: Any = None, **options: Unpack[Options]) -> None:
        super().__init__(env, model, options)
        settings = self.settings
        self.model = make_model(model, self.env, settings.hold_actions)
        # A model of the user's own sets its own dt, unless the option overrides it.
        keyed = isinstance(self.model, KeyedModel)
        built_in = keyed and type(self.model).propose is not Model.propose
        self._use_dt(settings.dt or (ConstantDt(self.env.default_dt) if built_in else None))
        self.n_walkers = settings.n_walkers or self._default_size(self.dt.max_dt if self.dt else 1)
        self.walkers = self._walkers_type(
            1,
            {},
            {},
            settings.reward_scale,
            settings.distance_scale,
            settings.accumulate_rewards,
            distance_function=settings.distance_function,
            ignore_clone=settings.ignore_clone,
            minimize=settings.minimize,
            n_rivals=settings.n_rivals or (1 if settings.preset == "classic" else _RIVALS),
            niching=settings.niching,
            scale_observs=settings.scale_observs,
            recycle_finished=settings.recycle_finished,
            seed=settings.seed,
        )
        self._default_stop = {"max_epochs": min(4 * self.env.default_samples_per_step, 1000)}
        self._size_checked, self._proposed = 0, None
        self._apply_stops()
        self.reset()

    def run_step(self) -> None:
        """Run one epoch."""
        self._propose()
        self._step()
        self._record()
        self._clone()
        self._count_epoch()

    def _propose(self) -> int:
        """Give each walker a move, unless it has one. Return the samples that they will take."""
        if self._proposed is not None:
            return self._proposed
        walkers = self.walkers
        states, env_states, moves = walkers.states, walkers.env_states, walkers.model_states
        key = self._key = (self._key + _KEY_STRIDE) & _KEY_MASK
        self.model.propose(key, env_states, moves, states)
        walkers.standardise_fields()
        if self._constant_dt:
            moves.dt.fill(self._constant_dt)
        elif self.dt is not None:
            drawn = self.dt.sample(moves.n, np.random.default_rng([key, 1]))
            moves.dt[...] = whole_dts(drawn, type(self.dt).__name__)
        return self._allot()

    def _allot(self) -> int:
        """Decide which of the proposed moves to simulate, and for how many steps."""
        walkers = self.walkers
        states, env_states, moves = walkers.states, walkers.env_states, walkers.model_states
        if len(self._dts) != walkers.n_walkers:
            self._dts = np.empty(walkers.n_walkers, dtype=np.int64)
        dts, self._twins = self._dts, None
        cost = allot_steps(
            moves.dt, env_states.oobs, env_states.terminals, states.steps, walkers.max_steps, dts
        )
        if (
            self.settings.share_moves
            and not self.settings.ignore_clone
            and moves.actions.ndim == 1
            and moves.actions.dtype == np.int64
        ):
            twins = np.empty_like(dts)
            if saved := find_twins(states.id_walkers, moves.actions, dts, twins):
                cost, self._twins = cost - saved, twins
        self._proposed = cost
        return cost

    def _step(self) -> None:
        """Let the environment play the moves."""
        walkers, outlook = self.walkers, self._outlook
        lessons = outlook and outlook.look(walkers.env_states, self._dts)
        self.env.advance(walkers.model_states, walkers.env_states, self._dts)
        walkers.standardise_fields()
        self._proposed = None
        if outlook and lessons:
            outlook.learn(*lessons, walkers.env_states)

    def _record(self) -> None:
        """Add the moves to the returns and the tree, and look for a new best path."""
        walkers, settings = self.walkers, self.settings
        states, env_states = walkers.states, walkers.env_states
        if settings.prune_tree and not self.tree.has_room(walkers.n_walkers):
            self._prune()
        moved, samples, gains, losses = self.tree.add_moves(
            states,
            walkers.model_states.actions,
            self._dts,
            env_states.rewards,
            settings.accumulate_rewards,
        )
        if self._twins is not None:
            walkers.copy_from(self._twins)
        self.depth += 1
        self.n_samples += samples
        self._n_moves += moved
        self._n_gains += losses if settings.minimize else gains
        self._n_losses += gains if settings.minimize else losses
        walkers.living_costs = settings.accumulate_rewards and 2 * self._n_losses > self._n_moves
        self._n_dead, self._n_ended, highest, thriftiest, finisher, any_bad = survey(
            states.cum_rewards, walkers.sign, states.steps, env_states.oobs, env_states.terminals
        )
        if any_bad:
            self._refuse_bad_reward()
        if highest >= 0 and (gains or losses):
            self._rewarded_at = states.steps.item(highest)
        if self._n_dead and "rolled_over" in env_states:
            self.rolled_over |= bool(env_states["rolled_over"].any())
        if self._best is not None:
            self._best.offer(walkers, highest, thriftiest, finisher)
            if self._n_dead == walkers.n_walkers:
                self._best.offer_last_words(walkers)
        if settings.critic is not None:
            add_estimates(settings.critic, walkers, self.tree)

    def _clone(self) -> None:
        """Score the walkers and clone, or between selections only replace the dead."""
        walkers, backtracker, key = self.walkers, self._backtracker, self._key ^ _KEY_STRIDE
        if self._n_dead == walkers.n_walkers:
            if backtracker is not None:
                always_paid = self._n_gains == self._n_moves
                self.depth = backtracker.go_back(walkers, self.depth, key, always_paid)
            return
        interval = self.clone_interval
        if backtracker is not None:
            backtracker.note(walkers, self.depth)
            if backtracker.caution:
                interval = max(interval, self._epochs_in(backtracker.caution))
        if self.settings.cloning and self.depth % interval == 0:
            self._balance(key)
        elif self._n_dead or (self._n_ended and walkers.recycle_finished):
            walkers.revive(key)
        if walkers.niching and self._best is not None and self.depth % (_OLDEST_SPLIT // 2) == 0:
            self._end_old_lines(key)

    def _balance(self, key: int) -> None:
        walkers, outlook = self.walkers, self._outlook
        values = outlook.values(walkers.env_states) if outlook else None
        if outlook and values is not None and self.settings.follow_leaders:
            follow_leaders(walkers, self.model, values, outlook.reward_range, key)
        else:
            walkers.balance(key, values)

    def _end_old_lines(self, key: int) -> None:
        """Replace those who parted from the best walker long ago. Niching alone never would."""
        walkers, running = self.walkers, self.walkers.running()
        if self.settings.cloning and self.settings.prune_tree and running.any():
            nodes = walkers.states.id_walkers
            leader = np.flatnonzero(running)[walkers.merits()[running].argmax()]
            related = self.tree.related(nodes, nodes[leader], _OLDEST_SPLIT)
            walkers.keep_only(related, related & running, key)

    def reset(self) -> None:
        """Put every walker at the start of the episode, and forget everything."""
        self._forget()
        self.start_from(self.env.checked(self.env.reset(1, seed=self.settings.seed), 1))

    def _forget(self) -> None:
        self._clear_counters()
        self.n_samples = self._n_moves = self._n_gains = self._n_losses = 0
        self.model.reset()
        settings = self.settings
        learns = settings.learn_value and settings.accumulate_rewards and settings.critic is None
        self._outlook = Outlook() if learns else None

    def start_from(self, roots: StatesEnv, n_walkers: int | None = None, stream: int = 0) -> None:
        """Begin a search from other states. The counters of epochs and samples go on.

        Args:
            roots: One state, or several. Each gets its own ``n_walkers`` consecutive walkers,
                which clone only among themselves. Only a single root has a best path.
            n_walkers: Walkers for each root, if not the swarm's own number.
            stream: Searches with different numbers draw different random numbers.
        """
        group = n_walkers or self.n_walkers
        self.check_size(roots, group * roots.n)
        nodes = np.repeat(np.arange(roots.n), group)
        self._begin(self._new_population(roots.take(nodes), nodes), roots.n, stream)

    def check_size(self, like: StatesEnv, n_walkers: int) -> None:
        """Refuse ``n_walkers`` if so many states ``like`` these would not fit in memory."""
        if n_walkers > self._size_checked:
            first = self._new_population(like.take([0]), np.zeros(1, dtype=np.int64))
            check_fits(self.env, first, n_walkers, self.settings.backtrack)
            self._size_checked = n_walkers

    def _new_population(self, env_states: StatesEnv, nodes: np.ndarray) -> Population:
        """Return walkers that stand at ``env_states``, the tree's roots ``nodes``."""
        states = StatesWalkers(env_states.n, id_walkers=nodes)
        if not self.settings.accumulate_rewards:
            states.cum_rewards[...] = env_states.rewards
        if self.settings.critic is not None:
            states.update(estimates=states.cum_rewards.copy())
        moves = StatesModel(env_states.n, self.model.get_params_dict())
        moves.dt.fill(self._constant_dt or 1)
        for owner, container in (("env", env_states), ("model", moves)):
            for name in self.walkers.ignore_clone[owner]:
                # A model of the user's own may add its fields only when it first predicts.
                if name not in container and (owner == "env" or self.model.get_params_dict()):
                    raise InvalidValueError(
                        f"ignore_clone names the {owner} field {name!r}, which does not exist. "
                        f"Use any of: {', '.join(container.keys())}."
                    )
        return Population(states, env_states, moves)

    def _begin(self, population: Population, n_groups: int = 1, stream: int = 0) -> None:
        """Adopt ``population`` as the start of a search."""
        walkers = self.walkers
        walkers.set_population(population, n_groups)
        self.tree = Tree(int(walkers.states.id_walkers.max()) + 1)
        self.depth = self._rewarded_at = self._n_dead = self._n_ended = 0
        self.rolled_over = False
        self._key = make_key(self.settings.seed, "search", stream)
        self._proposed, self._dts = None, np.empty(walkers.n_walkers, dtype=np.int64)
        self._best = BestPath(walkers) if n_groups == 1 else None
        backtracks = self.settings.backtrack and n_groups == 1
        self._backtracker = (
            Backtracker(walkers.population.take(np.arange(1))) if backtracks else None
        )

    def _use_dt(self, sampler: DtSampler | None) -> None:
        self.dt = sampler
        self._constant_dt = sampler.dt if type(sampler) is ConstantDt else 0
        always = self.settings.preset == "classic" or is_puzzle(self.env)
        steps = 1 if always else _STEPS_BETWEEN_CLONING
        self.clone_interval = self.settings.clone_interval or self._epochs_in(steps)

    def _epochs_in(self, steps: int) -> int:
        return math.ceil(steps / (self.dt.max_dt if self.dt else 1))

    def _default_size(self, dt: int) -> int:
        size = min(256, self.env.default_samples_per_step // 2)
        # A small budget must still pay for a path of some length.
        return max(1, min(size, math.isqrt((self.settings.max_samples or NO_LIMIT) // dt)))

    def _populations(self) -> list[Population]:
        """Return the walkers and every snapshot of them."""
        remembered = self._backtracker.populations() if self._backtracker else []
        return [self.walkers.population, *remembered]

    def _prune(self, new_root: int = -1) -> None:
        holders = [population.states.id_walkers for population in self._populations()]
        self.tree.prune(holders + ([self._best.nodes] if self._best else []), new_root)
        self.tree.reserve(self.walkers.n_walkers)

    def _refuse_bad_reward(self) -> None:
        # Without accumulation a NaN is one bad point, which ranks last. In a sum it never goes.
        if self.settings.accumulate_rewards:
            index = int(np.isfinite(self.walkers.states.cum_rewards).argmin())
            raise InvalidValueError(
                f"{self.env.name} returned the reward {self.walkers.env_states.rewards[index]} for "
                f"the action {self.walkers.model_states.actions[index]}. Return finite rewards."
            )

    def _apply_stops(self) -> None:
        super()._apply_stops()
        self.walkers.max_steps = self.settings.max_steps or NO_LIMIT
        if self._proposed is not None:
            self._allot()

    def _own_stop_reason(self) -> str | None:
        settings, walkers = self.settings, self.walkers
        if self.rolled_over:
            return "score_rollover"
        cost = self._propose()
        if not cost:
            if walkers.env_states.oobs.all():
                return "all_dead"
            at_limit = ~(walkers.env_states.terminals | walkers.env_states.oobs)
            return "max_steps" if at_limit.any() else "finished"
        if settings.max_samples is not None and self.n_samples + cost > settings.max_samples:
            return "max_samples"
        if settings.patience is not None and not self.epoch % 16 and settings.accumulate_rewards:
            idle_steps = walkers.states.steps.max() - self._rewarded_at
            return "stalled" if idle_steps >= settings.patience else None
        return None

    def _plan_is_whole(self) -> bool:
        return self._best is not None and self._best.has_finished

    def _best_path(self) -> Any:
        if self._best is None:
            raise InvalidValueError("A search from several roots has no best path: read walkers.")
        return self._best.best(self.walkers.living_costs)

    @property
    def best_reward(self) -> float:
        """The return of the best path seen."""
        return self.walkers.sign * self._best_path()[0].merit

    @property
    def best_obs(self) -> np.ndarray:
        """The observation at which that path ends."""
        return self._best_path()[0].observation[0]

    @property
    def best_state(self) -> Any:
        """The simulator's state there."""
        return self._best_path()[0].state[0]

    def _plan(self) -> tuple[np.ndarray, np.ndarray]:
        return self.tree.path(self._best_path()[1])

    def _count_epoch(self) -> None:
        if self._best is None:
            self.epoch += 1
        else:
            super()._count_epoch()

    def state_dict(self) -> dict[str, Any]:
        pack = partial(pack_population, self.env)
        return super().state_dict() | {
            "search": {name.lstrip("_"): getattr(self, name) for name in _SAVED},
            "walkers": pack(self.walkers.population),
            "n_groups": self.walkers.n_walkers // self.walkers.group,
            "living_costs": self.walkers.living_costs,
            "tree": self.tree.state_dict(),
            "best": self._best and self._best.state_dict(self.env.pack_states),
            "backtracker": self._backtracker and self._backtracker.state_dict(pack),
            "outlook": self._outlook and self._outlook.state_dict(),
            "model": self.model.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        unpack = partial(unpack_population, self.env)
        self._begin(unpack(state["walkers"]), state["n_groups"])
        self.walkers.living_costs = state["living_costs"]
        self.tree.load_state_dict(state["tree"])
        self.model.load_state_dict(state["model"])
        if self._outlook is not None:
            self._outlook.load_state_dict(state["outlook"])
        if self._best is not None:
            self._best.load_state_dict(state["best"], self.env.unpack_states)
        if self._backtracker is not None:
            self._backtracker.load_state_dict(state["backtracker"], unpack)
        for name in _SAVED:
            setattr(self, name, state["search"][name.lstrip("_")])
        if self._proposed is not None:
            self._allot()
