"""What the loop needs to know about what it trains on: one-player tasks, or a two-player game."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from fragile_plan.envs.make import from_recipe
from fragile_plan.envs.parallel import with_workers
from fragile_plan.errors import InvalidValueError
from fragile_plan.learning.actors.game_actor import GameActor
from fragile_plan.learning.actors.task_actor import TaskActor
from fragile_plan.learning.actors.tasks import Tasks
from fragile_plan.learning.arrays import check_array
from fragile_plan.learning.frozen import Frozen, Params
from fragile_plan.learning.games.base import Game
from fragile_plan.learning.games.boards import ConnectFour, TicTacToe
from fragile_plan.learning.games.matrix import MatrixGame
from fragile_plan.learning.policies import Categorical, PolicyForm
from fragile_plan.learning.settings import TrainingSettings
from fragile_plan.runs.checkpoint import checked_source, env_source

GAMES: dict[str, Callable[..., Game]] = {
    "tic-tac-toe": TicTacToe,
    "connect-four": ConnectFour,
    "matrix": MatrixGame,
}


def as_game(given: Any) -> Game | None:
    if isinstance(given, str):
        return GAMES[given]() if given in GAMES else None
    built = given() if isinstance(given, type) and issubclass(given, Game) else given
    return built if isinstance(built, Game) else None


class Problem:
    """A game, or one or more environments, with the settings for training on them."""

    subject: Game | Tasks
    form: PolicyForm

    def __init__(self, given: Any, options: Mapping[str, Any], workers: int) -> None:
        game = as_game(given)
        self.settings = TrainingSettings.of(options, two_players=game is not None)
        self._owned: list[Any] = []
        if game is not None:
            if workers != 1:
                raise InvalidValueError(f'workers={workers}: for a game, use 1 or "ray".')
            # The curriculum calls the tasks by a mapping's keys, or by their positions.
            self.subject, self.task_names, self.env_names = game, [0], [game.name]
            self.form, self.dt = Categorical(spaces.Discrete(game.n_actions)), 1
            self.observation_shape = game.observe(game.start()).shape[1:]
            return
        if not isinstance(given, Mapping):
            given = dict(enumerate(given if isinstance(given, list | tuple) else [given]))
        if not given or any(as_game(task) for task in given.values()):
            raise InvalidValueError(
                f"env_or_tasks={list(given.values())!r}: pass some environments, or one game."
            )
        envs = [with_workers(task, workers) for task in given.values()]
        self._owned = [env for env in envs if all(env is not task for task in given.values())]
        tasks = self.subject = Tasks(envs, self.settings)
        self.task_names, self.env_names = list(given), [env.name for env in envs]
        self.form, self.dt, self.observation_shape = tasks.form, tasks.dt, tasks.observation_shape

    @property
    def is_game(self) -> bool:
        return isinstance(self.subject, Game)

    def new_actor(self, freeze: Callable[[Params], Frozen], seed: int) -> TaskActor | GameActor:
        if isinstance(self.subject, Game):
            return GameActor(self.subject, freeze, self.settings, seed)
        return TaskActor(self.subject, self.settings, seed)

    def network_inputs(self, observation: Any, legal: Any) -> tuple[np.ndarray, np.ndarray, bool]:
        """Return a user's observation and mask as a batch, and whether they were one already."""
        shape = self.observation_shape
        if self.is_game and isinstance(observation, Mapping) and legal is None:
            observation, legal = observation.get("observation"), observation.get("action_mask")
        if self.is_game and legal is None:
            raise InvalidValueError("In a game, pass the legal moves too: act(observation, legal).")
        batched = isinstance(observation, np.ndarray) and observation.ndim == len(shape) + 1
        if isinstance(self.subject, Tasks) and not batched:
            observation = self.subject.encode(observation)
        rows = (len(observation),) if batched else ()
        observations = check_array("observation", observation, rows + shape, dtype=np.float32)
        mask = np.ones((*rows, self.form.size)) if legal is None else legal
        mask = check_array("legal", mask, (*rows, self.form.size), dtype=bool)
        if not mask.any(axis=-1).all():
            raise InvalidValueError(f"legal={legal!r}: at least one action must be legal.")
        return (observations, mask, True) if batched else (observations[None], mask[None], False)

    def described(self) -> dict[str, Any]:
        options = dataclasses.asdict(self.settings) | {"hidden": list(self.settings.hidden)}
        del options["n_actors"]
        return options | {"env_names": self.env_names}

    def source(self) -> Any:
        """Return what ``from_source`` takes: recipes where there are any, and else the objects."""
        if isinstance(self.subject, Game):
            return self.subject.recipe() or self.subject
        envs = zip(self.task_names, self.subject.envs, strict=True)
        return [[name, env_source(env)] for name, env in envs]

    def close(self) -> None:
        for env in self._owned:
            env.close()


def from_source(source: Any) -> Any:
    if isinstance(source, dict):
        options = dict(source)
        return GAMES[options.pop("game")](**options)
    if isinstance(source, Game):
        return source
    tasks = {name: checked_source(env) for name, env in source}
    return {name: from_recipe(env) if isinstance(env, dict) else env for name, env in tasks.items()}
