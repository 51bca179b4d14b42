"""Playing a game against oneself and against the league."""

from collections.abc import Callable

import numpy as np
from gymnasium import spaces

from fragile_plan.errors import InvalidValueError
from fragile_plan.learning.actors.rollouts import EpisodeTotals, Opponents, Rollout, RolloutBuffer
from fragile_plan.learning.actors.search import GuidedSearch, SearchResult
from fragile_plan.learning.arrays import draw, softmax
from fragile_plan.learning.frozen import Frozen, Params
from fragile_plan.learning.games.base import Game
from fragile_plan.learning.games.versus import Versus, averaged_values, greedy
from fragile_plan.learning.guidance import Guide
from fragile_plan.learning.league import SELF_PLAY, route
from fragile_plan.learning.policies import Categorical
from fragile_plan.learning.returns import reward_to_go
from fragile_plan.learning.settings import TrainingSettings
from fragile_plan.learning.stateful import Stateful


class GameActor(Stateful):
    """Plays one whole game in each of ``n_envs`` slots a round.

    In self-play a swarm moves for both seats. A league opponent makes its likeliest move, or draws
    from its policy if replies are averaged.
    """

    _stored = ("_rng", "_n_rounds")

    def __init__(
        self, game: Game, freeze: Callable[[Params], Frozen], settings: TrainingSettings, seed: int
    ) -> None:
        self.game, self._freeze, self.settings = game, freeze, settings
        self.form = Categorical(spaces.Discrete(game.n_actions))
        self._averages = settings.replies == "average" or game.simultaneous
        if game.simultaneous and settings.replies == "greedy":
            raise InvalidValueError(
                f'replies="greedy", but in {game.name} the seats move at once: use "average".'
            )
        self._rng = np.random.default_rng(seed)
        self._n_rounds = 0
        self._search: tuple[Versus, Guide, GuidedSearch] | None = None

    def plan(
        self, network: Frozen, states: np.ndarray, prior: np.ndarray, rng: np.random.Generator
    ) -> SearchResult:
        settings, n = self.settings, len(states)
        if self._averages:
            values, sims = averaged_values(self.game, states, network, network, settings.gamma)
            target = softmax(values / settings.reply_temperature).astype(np.float32)
            return SearchResult(target, np.zeros(n, np.int64), (sims + np.arange(n)) // n)
        if self._search is None:
            # A young network overlooks wins, and a swarm would learn to count on that.
            versus = Versus(self.game, greedy(network), takes_wins=True)
            guide = Guide(network, self.form)
            self._search = versus, guide, GuidedSearch(versus, guide, settings, 1)
        versus, guide, search = self._search
        versus.opponent, guide.network = greedy(network), network
        results = search.plan(versus.walkers_at(states), prior, rng)
        # With no discount a later win scores the same, but it may rest on the opponent's errors.
        wins = self.game.winning_moves(states)
        results.target[wins >= 0] = np.eye(self.game.n_actions)[wins[wins >= 0]]
        return results

    def choose(self, network: Frozen, states: np.ndarray, seed: int) -> np.ndarray:
        """Return the move to make in each position, in earnest. Training is not affected."""
        rng, legal = np.random.default_rng(seed), self.game.legal(states)
        if not legal.any(axis=1).all():
            raise InvalidValueError(f"Game {legal.any(axis=1).argmin()} is over: leave it out.")
        results = self.plan(network, states, network(self.game.observe(states), legal)[0], rng)
        return self.form.play(results.target, float(self._averages), rng)

    def play(self, network: Frozen, version: int, opponents: Opponents) -> Rollout:
        game, settings, rng = self.game, self.settings, self._rng
        n_games = settings.n_envs
        rivals = {name: self._freeze(params) for name, params in opponents.params.items()}
        self_play = opponents.names == SELF_PLAY
        our_seats = np.where(self_play, 0, (np.arange(n_games) + self._n_rounds) % 2)
        self._n_rounds += 1
        states, slots, rows = self._openings(), np.arange(n_games), []
        while len(slots):
            seats, seen, legal = game.seats(states), game.observe(states), game.legal(states)
            prior, values = network(seen, legal)
            searched = self_play[slots] | (seats == our_seats[slots])
            results = SearchResult(prior.copy(), *np.zeros((2, len(slots)), np.int64))
            actions = np.zeros(len(slots), np.int64)
            if searched.any():
                found = self.plan(network, states[searched], prior[searched], rng)
                for whole, part in zip(results, found, strict=True):
                    whole[searched] = part
                temperature = 1.0 if self._averages else settings.temperature
                actions[searched] = self.form.play(found.target, temperature, rng)
            if not searched.all():
                theirs, names = ~searched, opponents.names[slots]
                policy, _ = route(rivals, names[theirs], seen[theirs], legal[theirs])
                actions[theirs] = draw(policy, rng) if self._averages else policy.argmax(axis=1)
            states, rewards, over = game.play(states, actions)
            row = {"observation": seen, "legal": legal, "prior": prior, "values": values}
            row |= {"seat": seats, "rewards": rewards, "terminated": over, "taught": searched}
            if (joint_actions := game.joint_actions(states)) is not None:
                row["joint_actions"] = joint_actions
            rows.append((slots, row | results._asdict()))
            states, slots = states[~over], slots[~over]
        block = RolloutBuffer(len(rows), n_games)
        for time, (slots, row) in enumerate(rows):
            block.write(time, slots, **row, played=True, task=0)
        return self._rollout(block, version, our_seats)

    def _openings(self) -> np.ndarray:
        """Return games after some random moves, so that the network meets more than its habits."""
        game, states = self.game, self.game.start(self.settings.n_envs)
        lengths = self._rng.integers(self.settings.opening_moves + 1, size=len(states))
        for move in range(0 if game.simultaneous else lengths.max()):
            rows = np.flatnonzero(lengths > move)
            moved, _, over = game.play(states[rows], draw(game.legal(states[rows]), self._rng))
            states[rows[~over]] = moved[~over]
        return states

    def _rollout(self, block: RolloutBuffer, version: int, our_seats: np.ndarray) -> Rollout:
        # Returns are summed from seat 0's side, then turned to the side of whoever moved.
        signs, searched = 1 - 2 * block["seat"], block["taught"]
        rewards, ended = signs * block["rewards"], block["terminated"] | ~block["played"]
        steps = (rewards, np.roll(signs * block["values"], -1, axis=0), ended, np.zeros_like(ended))
        returns = signs * reward_to_go(*steps, self.settings.gamma, self.settings.lam)
        whole = signs * reward_to_go(*steps, self.settings.gamma)
        totals, measures = EpisodeTotals(len(our_seats)), block.measures(self.form, whole, returns)
        for row in range(len(rewards)):
            totals.add((1 - 2 * our_seats) * rewards[row], measures[row], searched[row])
        chunk = block.part("terminated", "played", "sims", "n_leaves", "joint_actions")
        chunk["values"], chunk["rewards"] = signs * block["values"], rewards
        chunk["seat_rewards"] = np.stack([rewards, -rewards], axis=-1)
        games = [totals.finish(slot, 0) for slot in range(len(our_seats))]
        return Rollout(block.records(searched, returns, version), chunk, games)

    def test(self, network: Frozen, n_episodes: int) -> np.ndarray:
        """Return the network's own results, (1, n_episodes), against a fixed random player."""
        game, rng = self.game, np.random.default_rng(0)
        states, slots, results = game.start(n_episodes), np.arange(n_episodes), np.zeros(n_episodes)
        while len(slots):
            legal, ours = game.legal(states), game.seats(states) == slots % 2
            moves = np.where(ours, greedy(network)(game.observe(states), legal), draw(legal, rng))
            states, rewards, over = game.play(states, moves)
            results[slots] += np.where(ours, rewards, -rewards)
            states, slots = states[~over], slots[~over]
        return results[None]
