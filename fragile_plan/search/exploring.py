"""Where rewards do not lead the way, the swarm takes turns with an archive of places."""

from functools import partial
from typing import Any

import numpy as np
from gymnasium import spaces

from fragile_plan.envs.base import Environment
from fragile_plan.models.choose import LARGEST_BOARD
from fragile_plan.population.walkers import NO_LIMIT, Population
from fragile_plan.runs.checkpoint import pack_population, unpack_population
from fragile_plan.runs.settings import Settings
from fragile_plan.search.best_path_search import BestPathSearch
from fragile_plan.search.frontier import Frontier
from fragile_plan.search.outposts import Outposts
from fragile_plan.search.presets import explores
from fragile_plan.states import StatesEnv

# Epochs without a record return before the archive's first turn. Where living costs there are no
# records, and the swarm must have time to reach a goal.
_WAIT, _COSTLY_WAIT = 64, 256
# Epochs in the swarm's turn and the archive's. A short turn follows a record in a puzzle, and it
# is also how long the archive may go without finding anything.
_SWARM_TURN, _ARCHIVE_TURN, _SHORT_TURN = 32, 128, 8
# A puzzle's rounds begin with this many moves, and gain one for so many samples spent.
_FIRST_ROUND, _SAMPLES_PER_MOVE = 8, 256
_MOST_ACTIONS = 256


class ExploringSearch(BestPathSearch):
    """A record return calls the swarm to it. When records cease, the archive moves the walkers."""

    archive: Frontier | Outposts | None  # None until it is first needed.
    resting: Population | None  # The swarm as it stopped, during the archive's turn.

    def __init__(self, env: Environment, model: Any, settings: Settings) -> None:
        super().__init__(env, model, settings)
        self._explores, self._cell_function = explores(settings, model), settings.cell_function
        self._own_model, self._bounded, space = model is not None, True, env.action_space
        few = isinstance(space, spaces.Discrete) and space.n <= _MOST_ACTIONS
        self._stepwise = few and env.default_dt == 1 and self._constant_dt > 0 and model is None

    def start_from(self, roots: StatesEnv, n_walkers: int, stream: int, caution: int = 0) -> None:
        super().start_from(roots, n_walkers, stream, caution)
        self._root = self.walkers.population.take(np.arange(1))
        self.archive = self.resting = None
        # Epochs: left in this turn; since a record or a new place; since any reward or new place.
        self._left, self._dry, self._idle = float(_SHORT_TURN), 0.0, 0.0
        self._record_return = 0.0
        # Floats that are whole at the start may be a body at rest, so those are looked at later.
        if self._explores or (roots.observs.dtype.kind in "biu" and self._is_puzzle()):
            self._call_archive()

    def _is_puzzle(self) -> bool:
        seen = self.walkers.env_states.observs
        return self._stepwise and seen[0].size <= LARGEST_BOARD and (seen == np.floor(seen)).all()

    def least_cost(self) -> tuple[float, bool]:
        """Return the best reward for a step that is no gain, and whether most steps pay just it."""
        latest = slice(max(1, len(self.tree) - 512), None)
        rates = self.walkers.sign * self.tree.rewards[latest] / self.tree.dts[latest]
        usual = rates[rates <= 0].max(initial=-1e300)
        return float(usual), 2 * int((abs(rates - usual) <= -1e-6 * usual).sum()) >= len(rates)

    def _is_needed(self, swarm_over: bool) -> bool:
        """Whether the swarm has nothing to follow, and an archive something to offer."""
        walkers, living_costs = self.walkers, self.traits.living_costs
        if self._explores is False or not self.has_best:
            return False
        # If only max_steps stops the run, the archive has what the default stop would allow.
        epochs = self.n_samples / (self.n_walkers * (self.dt.max_dt if self.dt else 1))
        if not self._bounded and epochs >= self.default_stop()["max_epochs"]:
            return False
        if isinstance(self.archive, Frontier) and not len(
            self.archive.open_rows(walkers.max_steps)
        ):
            return False
        if self._explores or isinstance(self.archive, Outposts):
            return True
        if self.archive or self._is_puzzle():
            # Costs that vary may lead the way, but the cheapest way is the archive's to find.
            done = swarm_over or self.is_whole() or self._dry >= _WAIT
            return (living_costs and done) or self.least_cost()[1]
        steps = walkers.states.steps.max()
        if self.is_whole() and living_costs and self.best_path()[0].steps < steps:
            return False  # It has a goal, and the swarm is the better at finding quicker ways.
        due = self._dry >= (_COSTLY_WAIT if living_costs else _WAIT)
        lost = swarm_over and self._record_return <= 0 and steps < walkers.max_steps
        return (lost if swarm_over else due) and self.least_cost()[1]

    def _call_archive(self, swarm_over: bool = False) -> bool:
        """Begin the archive's turn if it is needed, and otherwise ask again soon."""
        self._left = _SHORT_TURN
        if needed := self._is_needed(swarm_over):
            self.archive = self.archive or self._make_archive(self._is_puzzle())
            self.resting, self._left = self.walkers.population.copy(), _ARCHIVE_TURN
            self._proposed, self._dry = None, 0
        return needed

    def _make_archive(self, puzzle: bool) -> Frontier | Outposts:
        kind = Frontier if puzzle else Outposts
        return kind(self.env, self._root, self.walkers, self._cell_function)

    def _call_swarm(self, leader: int = -1) -> None:
        """Let the swarm go on where it stopped, or from the walker ``leader``."""
        walkers, swarm, self.resting, self._proposed = self.walkers, self.resting, None, None
        if leader < 0 and swarm is not None:
            walkers.set_population(swarm)
            self._left = _SWARM_TURN
            return
        walkers.copy_from(np.full(walkers.n_walkers, leader))
        self._forget_actions(...)
        self.depth = len(self.tree.nodes_to(walkers.states.id_walkers[0]))
        self._start_again()

    def _forget_actions(self, rows: Any) -> None:
        """A default model would go on with the action that brought these walkers here."""
        for name, field in self.walkers.model_states.items():
            if not self._own_model and name not in ("actions", "dt"):
                field[rows] = 0

    def propose(self) -> int:
        if self._proposed is None and self.resting is not None and self.archive is not None:
            rng = np.random.default_rng([self._next_key(), 3])
            if isinstance(self.archive, Outposts):
                self._forget_actions(self.archive.send_back(rng))
            else:
                end, node = self.best_path()
                path = self.tree.nodes_to(node if self.is_whole() or end.merit > 0 else 0)
                most = _FIRST_ROUND + self.n_samples // _SAMPLES_PER_MOVE
                most = min(most, self.walkers.n_walkers)
                self.archive.deal(most, self._constant_dt, rng, path, self.tree.actions[path])
                self._allot()
        if not (cost := super().propose()) and not self._is_exhausted():
            if self.resting is not None:
                self._call_swarm()
            elif not (self._call_archive(swarm_over=True) or self._retry_from_root()):
                return 0
            return self.propose()
        return cost

    def _retry_from_root(self) -> bool:
        """Where only waiting for the time limit is untried, give the swarm alone one go at it."""
        if not isinstance(archive := self.archive, Frontier) or len(archive.open_rows(NO_LIMIT)):
            return False
        if due := not (archive.learnt["dropped"] or archive.learnt.get("retried")):
            archive.learnt["retried"], self.depth, self._proposed = True, 0, None
            self.walkers.set_population(self._root.take(np.zeros(len(self.walkers), np.int64)))
            self._start_again()
        return due

    def run_epoch(self) -> None:
        """In a puzzle, the archive's epoch is several small rounds, each following up the last."""
        limit, whole = self.n_samples + self._most_samples(), self.is_whole()
        super().run_epoch()
        while self._most_samples() and self.is_whole() == whole:
            if not 0 < self.propose() <= limit - self.n_samples:
                break
            super().run_epoch()

    def _most_samples(self) -> int:
        """Return what an epoch of rounds may take, or 0 if the next is not one."""
        in_rounds = self.resting is not None and isinstance(self.archive, Frontier)
        return in_rounds * self.walkers.n_walkers * self._constant_dt

    def _step(self) -> None:
        if self.archive is not None:
            self.archive.before_step(np.flatnonzero(self._dts))
        super()._step()

    def _survey(self) -> tuple[int, int, int]:
        walkers, archive, leaders = self.walkers, self.archive, super()._survey()
        epochs = np.mean(self._dts > 0).item() if self._most_samples() else 1
        self._left, self._idle = self._left - epochs, 0 if self._any_reward else self._idle + epochs
        merit = walkers.sign * walkers.states.cum_rewards.item(leaders[0])
        self._leader, self._dry = -1, self._dry + epochs
        if leaders[0] >= 0 and merit > self._record_return:
            self._leader, self._record_return, self._dry = leaders[0], merit, 0
            self._left = _SWARM_TURN if isinstance(archive, Outposts) else _SHORT_TURN
        if archive is not None:
            ended = walkers.env_states.oobs | walkers.env_states.terminals
            rows = np.flatnonzero((self._dts > 0) & ~ended)
            if len(rows) and archive.note(rows, self.n_samples):
                self._idle = self._dry = 0
                archive.make_room()
        return leaders

    def _clone(self) -> None:
        if self.resting is None:
            super()._clone()
            if self._left <= 0:
                self._call_archive()
            return
        self.depth -= 1  # It stays the swarm's.
        # If rewards show at once, the swarm needs no help.
        early = len(self.tree) <= self.walkers.n_walkers and not self._explores
        led = early and (self._leader >= 0 or not self.least_cost()[1])
        if led or self._leader >= 0 or self._left <= 0 or self._dry >= _SHORT_TURN:
            self._call_swarm(-1 if led else self._leader)

    def _is_exhausted(self) -> bool:
        """Whether every move of every state was tried, and so no plan is better than the best."""
        archive, limit = self.archive, self.env.max_episode_steps
        if not isinstance(archive, Frontier) or len(archive.open_rows(NO_LIMIT)):
            return False
        # States are the same whatever the time limit's count, so idling until then was not tried.
        may_idle, places = self.traits.n_losses > 0 and limit is not None, archive.places.states
        always_pays = self.traits.n_gains + self.traits.n_losses == self.traits.n_moves
        waits = np.maximum((limit or 0) - places.steps, 0) * self.least_cost()[0] * always_pays
        idling = (self.walkers.sign * places.cum_rewards + waits)[: archive.size].max()
        beats_idling = self.is_whole() and self.best_path()[0].merit >= idling
        return not archive.learnt["dropped"] and (beats_idling or not may_idle)

    def set_stops(self, stops: dict[str, Any]) -> None:
        self._bounded = any(stops[name] for name in ("max_epochs", "max_samples", "max_seconds"))
        super().set_stops(stops)

    def stop_reason(self, epoch: int) -> str | None:
        if self._is_exhausted():
            doomed = (self.resting or self.walkers).env_states.oobs.all() and not self.is_whole()
            return "all_dead" if doomed else "exhausted"
        reason = super().stop_reason(epoch)
        if reason == "stalled" and self.archive is None:
            self._dry, self._idle = _COSTLY_WAIT, 0
            return self.stop_reason(epoch) if self._call_archive() else reason
        over = self.n_samples + self._most_samples() > (self._max_samples or NO_LIMIT)
        return reason or ("max_samples" if over else None)

    def _idle_steps(self) -> float:
        steps = self._idle * (self.dt.max_dt if self.dt else 1)
        return super()._idle_steps() if self.archive is None else steps

    def _held_nodes(self) -> list[np.ndarray]:
        held = [self.resting.states.id_walkers] if self.resting else []
        return [*super()._held_nodes(), *held, *([self.archive.nodes()] if self.archive else [])]

    def state_dict(self) -> dict[str, Any]:
        pack = partial(pack_population, self.env)
        places = {
            "root": pack(self._root),
            "resting": self.resting and pack(self.resting),
            "archive": self.archive and self.archive.state_dict(pack),
            "counters": [self._record_return, self._left, self._dry, self._idle],
        }
        return super().state_dict() | {"places": places}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        unpack = partial(unpack_population, self.env, n_nodes=len(self.tree))
        self.archive = self.resting = None
        if (saved := state["places"]) is not None:
            self._root = unpack(saved["root"])
            self.resting = saved["resting"] and unpack(saved["resting"])
            self._record_return, self._left, self._dry, self._idle = saved["counters"]
            if saved["archive"] is not None:
                self.archive = self._make_archive("untried" in saved["archive"]["notes"])
                self.archive.load_state_dict(saved["archive"], unpack)
