"""Tic-tac-toe against an exact solver, and Connect Four against swarms with no network."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces

from benchmarks.learning.race import train_for
from fragile_plan.learning import ConnectFour, ExpertIteration, Game, TicTacToe, Versus
from fragile_plan.learning.actors.search import GuidedSearch
from fragile_plan.learning.arrays import draw, normalized
from fragile_plan.learning.guidance import Guide
from fragile_plan.learning.policies import Categorical

Player = Callable[[np.ndarray], Any]

# An unguided swarm takes a win in one, as the guided one does. It imagines replies: at random,
# by a fixed arbitrary rule, or by that rule
# unless a move wins at once, as the guided swarm does. Then, the epochs that share its budget.
UNGUIDED = [(replies, n) for replies in ("random", "fixed", "winning") for n in (1, 2, 3, 6)]


def match(game: Game, player: Player, opponent: Player, n_games: int) -> list[int]:
    """Return the player's wins, draws and losses. It moves first in every other game."""
    states, games, results = game.start(n_games), np.arange(n_games), np.zeros(n_games)
    while len(games):
        ours, moves = game.seats(states) == games % 2, np.zeros(len(games), np.int64)
        for turn, mover in ((ours, player), (~ours, opponent)):
            if turn.any():
                moves[turn] = mover(states[turn])
        states, rewards, over = game.play(states, moves)
        results[games] += np.where(ours, rewards, -rewards)
        states, games = states[~over], games[~over]
    return [int((results == result).sum()) for result in (1, 0, -1)]


@functools.cache
def solve(position: bytes) -> tuple[float, np.ndarray]:
    """Return a tic-tac-toe position's value to the seat to move, and all its best moves."""
    game, state = TicTacToe(), np.frombuffer(position, np.int8)[None]
    moves = np.flatnonzero(game.legal(state)[0])
    outcomes = zip(*game.play(state.repeat(len(moves), axis=0), moves), strict=True)
    values = np.array([r if over else -solve(after.tobytes())[0] for after, r, over in outcomes])
    return values.max(), moves[values == values.max()]


def solver(rng: np.random.Generator) -> Player:
    """Return the perfect player of tic-tac-toe who breaks ties at random."""
    return lambda states: [rng.choice(solve(state.tobytes())[1]) for state in states]


def unguided(agent: ExpertIteration, replies: str, epochs: int, rng: np.random.Generator) -> Player:
    """Return a swarm with the agent's walker-steps a move, uniform moves, and no values."""
    game, form, settings = ConnectFour(), Categorical(spaces.Discrete(7)), agent.settings
    budget = settings.n_walkers * settings.step_epochs
    settings = dataclasses.replace(settings, n_walkers=budget // epochs, step_epochs=epochs)
    table = rng.random((84, 7))

    def reply(observations: np.ndarray, legal: np.ndarray) -> np.ndarray:
        if replies == "random":
            return draw(legal, rng)
        return (legal * (1 + observations.reshape(-1, 84) @ table % 1)).argmax(axis=1)

    versus = Versus(game, reply, takes_wins=replies == "winning")
    guide = Guide(lambda _, legal: (normalized(legal), np.zeros(len(legal))), form)
    search = GuidedSearch(versus, guide, settings, 1)

    def move(states: np.ndarray) -> np.ndarray:
        roots = versus.walkers_at(states)
        moves = form.play(search.plan(roots, guide(roots)[0], rng).target, 0, rng)
        wins = game.winning_moves(states)
        return np.where(wins >= 0, wins, moves)

    return move


def players(agent: ExpertIteration, game: Game, rng: np.random.Generator) -> dict[str, Player]:
    """Return the network alone, and the swarm that it guides."""
    return {
        "network": lambda states: agent.act(game.observe(states), game.legal(states)),
        "guided": lambda states: agent.plan(states, seed=int(rng.integers(2**31))),
    }


def tic_tac_toe(seed: int, seconds: float, n_games: int) -> dict[str, Any]:
    game, rng = TicTacToe(), np.random.default_rng(seed)
    agent = train_for(game, seed, seconds)
    ours = players(agent, game, rng).items()
    outcome = {name: match(game, player, solver(rng), n_games) for name, player in ours}
    return outcome | {"games_trained": agent.n_episodes}


def connect_four(seed: int, seconds: float, n_games: int) -> dict[str, Any]:
    game, rng = ConnectFour(), np.random.default_rng(seed)
    agent = train_for(game, seed, seconds)
    outcome = {
        name: {
            f"{replies} {epochs}": match(
                game, player, unguided(agent, replies, epochs, rng), n_games
            )
            for replies, epochs in UNGUIDED
        }
        for name, player in players(agent, game, rng).items()
    }
    return outcome | {"games_trained": agent.n_episodes}
