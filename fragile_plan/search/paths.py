"""The search for paths through a simulator: the four steps of an epoch, each a call to a part."""

import math
from functools import partial
from typing import Any

import numpy as np

from fragile_plan.envs.actions import whole_dts
from fragile_plan.envs.base import Environment
from fragile_plan.errors import bad_return
from fragile_plan.kernels.history import allot_steps, find_twins, survey
from fragile_plan.kernels.random import make_key
from fragile_plan.models.dt import ConstantDt, DtSampler
from fragile_plan.population.memory import check_fits
from fragile_plan.population.tree import Tree
from fragile_plan.population.walkers import NO_LIMIT, Population
from fragile_plan.runs.checkpoint import pack_population, unpack_population
from fragile_plan.search.epoch import Search
from fragile_plan.search.presets import Parts
from fragile_plan.search.restarts import Restarts
from fragile_plan.states import StatesEnv

# Each epoch's key is the last one's plus this odd number.
_KEY_STRIDE, _KEY_MASK = 0x2545F4914F6CDD1D, 2**63 - 1


class PathSearch(Search):
    """Walkers that extend paths from one root or several."""

    depth: int  # Moves on a running walker's path. It falls when the search goes back.
    rolled_over: bool  # A walker's score overflowed.
    _key: int
    # The steps that each walker is about to take, and their sum; None once they are taken.
    _dts: np.ndarray
    _proposed: int | None = None
    # The most epochs by which the search may go back when all have died.
    _furthest_back = math.inf

    def __init__(self, env: Environment, parts: Parts, seed: int) -> None:
        self.env, self._parts, self._seed = env, parts, seed
        self.model, self.walkers, self.traits = parts.model, parts.walkers, parts.walkers.traits
        self._selection, self._size_checked = parts.selection, 0
        self._use_dt(parts.dt)

    def propose(self) -> int:
        if self._proposed is not None:
            return self._proposed
        walkers = self.walkers
        states, env_states, moves = walkers.states, walkers.env_states, walkers.model_states
        key = self._next_key()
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
        if self._parts.share_moves and moves.actions.ndim == 1 and moves.actions.dtype == np.int64:
            twins = np.empty_like(dts)
            if saved := find_twins(states.id_walkers, moves.actions, dts, twins):
                cost, self._twins = cost - saved, twins
        self._proposed = cost
        return cost

    def _step(self) -> None:
        walkers, learnt = self.walkers, self._parts.learnt
        if learnt:
            learnt.before_step(walkers.env_states, self._dts)
        self.env.advance(walkers.model_states, walkers.env_states, self._dts)
        walkers.standardise_fields()
        self._proposed = None
        if learnt:
            learnt.after_step(walkers.env_states)

    def _record(self) -> None:
        walkers = self.walkers
        self._make_room(walkers.n_walkers)
        self._add_moves(walkers.model_states.actions, self._dts, walkers.env_states.rewards)
        if self._twins is not None:
            walkers.copy_from(self._twins)
        self._survey()

    def _make_room(self, n_nodes: int) -> None:
        if self._parts.prune_tree and not self.tree.has_room(n_nodes):
            self._prune()

    def _add_moves(self, actions: np.ndarray, dts: np.ndarray, rewards: np.ndarray) -> None:
        """Add one move of each walker to its return, to the tree and to the counters."""
        walkers, add_up = self.walkers, self.walkers.accumulate_rewards
        moved, samples, gains, losses = self.tree.add_moves(
            walkers.states, actions, dts, rewards, add_up
        )
        self._stride = 1 if dts.ndim == 1 else dts.shape[1]
        self.depth += self._stride
        self.n_samples += samples
        self._any_reward = bool(gains or losses)
        if walkers.sign < 0:
            gains, losses = losses, gains
        self.traits.count(moved, gains, losses, add_up)

    def _survey(self) -> tuple[int, int, int]:
        """Take stock after a move. Return the leaders by return, by rate, and of the finished."""
        walkers = self.walkers
        states, env_states = walkers.states, walkers.env_states
        self._n_dead, self._n_ended, highest, best_rate, finisher, any_bad = survey(
            states.cum_rewards, walkers.sign, states.steps, env_states.oobs, env_states.terminals
        )
        self.traits.n_deaths += self._n_dead
        # Without accumulation a NaN is one bad point, which ranks last. In a sum it never goes.
        if any_bad and walkers.accumulate_rewards:
            index = int(np.isfinite(states.cum_rewards).argmin())
            action = walkers.model_states.actions[index]
            raise bad_return(self.env.name, env_states.rewards[index], action)
        if self._n_dead and "rolled_over" in env_states:
            self.rolled_over |= bool(env_states["rolled_over"].any())
        if self._parts.critic is not None:
            self._parts.critic.appraise(walkers, self.tree)
        return highest, best_rate, finisher

    def _clone(self) -> None:
        """Score the walkers and clone, or between selections only replace the dead."""
        walkers, restarts, key = self.walkers, self.restarts, self._cloning_key()
        if self._n_dead == walkers.n_walkers:
            self.depth = restarts.go_back(walkers, self.depth, key, self._furthest_back)
            return
        restarts.note(walkers, self.depth)
        # A learnt value knows what kills, so selecting by it is safer than holding back.
        caution = 0 if self.traits.guided and self._parts.learnt else restarts.caution
        if self.depth % max(self.clone_interval, self._epochs_in(caution)) < self._stride:
            walkers.select_by(self._selection, key, self._outlook())
        elif self._n_dead or (self._n_ended and walkers.recycle_finished):
            walkers.revive(key)

    def _outlook(self) -> np.ndarray | None:
        """Return the reward that selection should expect of each walker from here on, (n,)."""
        walkers, critic, learnt = self.walkers, self._parts.critic, self._parts.learnt
        outlook = learnt.estimate(walkers.env_states) if learnt else None
        self.traits.guided = outlook is not None or bool(critic and critic.informative)
        if outlook is not None and critic and critic.discount < 1:
            # Discounted from the root, the latest moves would count for nothing beside this value.
            plain = walkers.states.cum_rewards + critic.estimate(walkers.env_states)
            outlook = outlook + plain - walkers.returns()
        return outlook

    def _next_key(self) -> int:
        self._key = (self._key + _KEY_STRIDE) & _KEY_MASK
        return self._key

    def _cloning_key(self) -> int:
        return self._key ^ _KEY_STRIDE

    def reset(self) -> None:
        self.n_samples = 0
        self.traits.forget()
        self.model.reset()
        if self._parts.learnt:
            self._parts.learnt.reset()

    def start_from(self, roots: StatesEnv, n_walkers: int, stream: int, caution: int = 0) -> None:
        """Begin a search from other states. The count of samples goes on.

        Args:
            roots: One state, or several. Each gets its own ``n_walkers`` consecutive walkers,
                which clone only among themselves.
            stream: Searches with different numbers draw different random numbers.
            caution: The fewest simulator steps between selections, at first.
        """
        self.check_size(roots, n_walkers * roots.n)
        nodes = np.repeat(np.arange(roots.n), n_walkers)
        self._begin(self._new_population(roots.take(nodes), nodes), roots.n, stream, caution)

    def limit_steps(self, steps: int | None) -> None:
        self.walkers.max_steps = NO_LIMIT if steps is None else steps
        if self._proposed is not None:
            self._allot()

    def check_size(self, like: StatesEnv, n_walkers: int) -> None:
        if n_walkers > self._size_checked:
            first = self._new_population(like.take([0]), np.zeros(1, dtype=np.int64))
            check_fits(self.env, first, n_walkers, self._parts.restarts is not Restarts)
            self._size_checked = n_walkers

    def _new_population(self, env_states: StatesEnv, nodes: np.ndarray) -> Population:
        population = self.walkers.new_population(env_states, self.model.get_params_dict())
        population.states.id_walkers[...] = nodes
        population.model_states.dt.fill(self._constant_dt or 1)
        if self._parts.critic is not None:
            population.states.update(estimates=population.states.cum_rewards.copy())
        return population

    def _begin(
        self, population: Population, n_groups: int = 1, stream: int = 0, caution: int = 0
    ) -> None:
        walkers = self.walkers
        walkers.set_population(population, n_groups)
        self.tree = Tree(int(walkers.states.id_walkers.max()) + 1)
        self.depth = self._n_dead = self._n_ended = 0
        self.rolled_over = False
        self._key = make_key(self._seed, "search", stream)
        self._proposed, self._dts = None, np.empty(walkers.n_walkers, dtype=np.int64)
        restarts = self._parts.restarts if n_groups == 1 else Restarts
        self.restarts = restarts(walkers.population.take(np.arange(1)), caution)

    def _use_dt(self, sampler: DtSampler | None) -> None:
        # Draws the steps of each move, or None if the model does.
        self.dt, parts = sampler, self._parts
        self._constant_dt = sampler.dt if type(sampler) is ConstantDt else 0
        self.clone_interval = max(parts.clone_epochs, self._epochs_in(parts.clone_steps))

    def _epochs_in(self, steps: int) -> int:
        return math.ceil(steps / (self.dt.max_dt if self.dt else 1))

    def _populations(self) -> list[Population]:
        return [self.walkers.population, *self.restarts.populations()]

    def _held_nodes(self) -> list[np.ndarray]:
        return [population.states.id_walkers for population in self._populations()]

    def _prune(self, new_root: int = -1) -> None:
        self.tree.prune(self._held_nodes(), new_root)
        self.tree.reserve(self.walkers.n_walkers)

    def state_dict(self) -> dict[str, Any]:
        pack, traits, learnt = partial(pack_population, self.env), self.traits, self._parts.learnt
        return {
            "search": {
                "depth": self.depth,
                "rolled_over": self.rolled_over,
                "key": self._key,
                "proposed": self._proposed,
                "n_moves": traits.n_moves,
                "n_gains": traits.n_gains,
                "n_losses": traits.n_losses,
                "n_deaths": traits.n_deaths,
                "guided": traits.guided,
                "holding": traits.holding,
            },
            "n_samples": self.n_samples,
            "walkers": pack(self.walkers.population),
            "n_groups": self.walkers.n_walkers // self.walkers.group,
            "tree": self.tree.state_dict(),
            "backtracker": self.restarts.state_dict(pack),
            "outlook": learnt and learnt.state_dict(),
            "model": self.model.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        unpack = partial(unpack_population, self.env, n_nodes=len(state["tree"]["parents"]))
        saved = state["search"]
        self._begin(unpack(state["walkers"]), state["n_groups"])
        self.tree.load_state_dict(state["tree"])
        self.model.load_state_dict(state["model"])
        if self._parts.learnt and state["outlook"]:
            self._parts.learnt.load_state_dict(state["outlook"])
        self.restarts.load_state_dict(state["backtracker"], unpack)
        self.depth, self.rolled_over = saved["depth"], saved["rolled_over"]
        self.n_samples, self._key = state["n_samples"], saved["key"]
        self.traits.forget()
        tallies = saved["n_moves"], saved["n_gains"], saved["n_losses"]
        self.traits.count(*tallies, self.walkers.accumulate_rewards)
        self.traits.n_deaths = saved["n_deaths"]
        self.traits.guided, self.traits.holding = saved["guided"], saved["holding"]
        if saved["proposed"] is not None:
            self._allot()
