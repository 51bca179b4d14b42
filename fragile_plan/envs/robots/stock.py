"""Gymnasium's stock MuJoCo tasks on a ``Simulator``, with the same result to the last bit."""

import functools
import itertools
import sys
from typing import Any

import numpy as np

from fragile_plan.envs.actions import ActionFormat
from fragile_plan.envs.adapters.adapter import Adapter, picture_of
from fragile_plan.envs.adapters.blueprint import Blueprint
from fragile_plan.envs.adapters.layers import Settings, is_stock, layers_of, time_limit_of
from fragile_plan.envs.base import exclusive
from fragile_plan.envs.robots.native import NativeRobot
from fragile_plan.envs.robots.simulator import BatchData, Simulator, has_batch, quiet
from fragile_plan.envs.robots.tasks import TASKS
from fragile_plan.errors import check_seed
from fragile_plan.states import StatesEnv

_PACKAGE = "gymnasium.envs.mujoco."
# Enough for random actions to reach the ground, and to topple all but Ant.
_STEPS_COMPARED = 48


def native_twin(env: Any, blueprint: Blueprint, name: str) -> "StockRobot | None":
    simulator = layers_of(env)[-1]
    if _task_name(simulator) not in TASKS or not is_stock(env):
        return None
    if not (blueprint.is_cheap and has_batch()) or _has_callbacks():
        return None
    with quiet():
        if Settings(type(simulator)()).difference(simulator):
            return None
    twin = StockRobot(blueprint, name)
    # Another release of Gymnasium or another maths library would show here.
    return twin if twin.agrees_with_stock() else None


def _task_name(simulator: Any) -> str:
    module = type(simulator).__module__
    return module.removeprefix(_PACKAGE) if module.startswith(_PACKAGE) else ""


def _has_callbacks() -> bool:
    mujoco = sys.modules["mujoco"]
    getters = (name for name in dir(mujoco) if name.startswith("get_mjcb_"))
    return any(getattr(mujoco, name)() for name in getters if name != "get_mjcb_time")


class StockRobot(NativeRobot, Adapter):
    """Episodes start in Gymnasium and go on in MuJoCo's threads."""

    _local = (*Adapter._local, "_stock")

    def __init__(self, blueprint: Blueprint, name: str) -> None:
        self.name, self._blueprint, self._own_options = name, blueprint, {}
        stock = self._stock.unwrapped
        self._task_name = _task_name(stock)
        task = TASKS[self._task_name]
        self._simulator = Simulator(stock.model, task.outputs, stock.frame_skip)
        self._mortal = task.mortal
        self.action_space, self.observation_space = stock.action_space, stock.observation_space
        self._actions = ActionFormat(stock.action_space, name)
        self.max_episode_steps = time_limit_of(self._stock)

    @functools.cached_property
    def _stock(self) -> Any:
        return self._blueprint.build()

    def _observe(self, data: BatchData) -> np.ndarray:
        return np.concatenate(TASKS[self._task_name].observe(self._stock.unwrapped, data), axis=1)

    def _judge(self, before: BatchData, after: BatchData, actions: np.ndarray) -> tuple[Any, Any]:
        return TASKS[self._task_name].judge(self._stock.unwrapped, before, after, actions)

    @exclusive
    def reset(self, batch_size: int = 1, *, seed: int | None = None) -> StatesEnv:
        self._stock.reset(seed=check_seed(seed))
        return self._walkers_at(self._stock.unwrapped.data, 0, batch_size)

    def _read(self, env: Any, approximate: bool) -> StatesEnv:
        return self._walkers_at(layers_of(env)[-1].data, self._steps_played(env), 1)

    def draw(self, state: np.ndarray) -> np.ndarray:
        with self._blueprint.borrowed() as env:
            self._simulator.layout.write(state, env.unwrapped.data)
            return picture_of(env, self.name)

    def unpack_states(self, packed: Any) -> np.ndarray:
        if isinstance(packed, np.ndarray) and packed.dtype != object:
            return packed
        return np.array([self._from_general(*state) for state, _ in packed])

    def _from_general(self, names: Any, values: Any, generators: Any, engine: Any) -> np.ndarray:
        """Convert a state of the general adapter, which stepped these tasks in file version 1."""
        layout, size = self._simulator.layout, 3 * self._simulator.model.nbody
        row = np.zeros(layout.width)
        row[: layout.n_state], *places = np.split(engine, layout.n_state + size * np.arange(3))
        for name, place in zip(("xpos", "xipos", "site_xpos"), places, strict=True):
            if name in layout.outputs:  # No reward reads any other output of the step before.
                row[layout.columns[name]] = place
        row[-1] = dict(zip(itertools.chain(*names), values, strict=True)).get("_elapsed_steps", 0)
        return row

    def agrees_with_stock(self) -> bool:
        walker, stock = self.reset(seed=0), self._stock
        for action in self._actions.sample(np.random.default_rng(0), _STEPS_COMPARED):
            walker, _ = self.act(walker, action, 1)
            observation, reward, terminated, truncated, _ = stock.step(action)
            row = self._simulator.layout.read(stock.unwrapped.data, walker.states[0, -1])
            ours = (*walker.states[0], *walker.observs[0], walker.rewards[0], walker.oobs[0])
            if ours != (*row, *observation, reward, terminated):
                return False
            if terminated or truncated:
                break
        self.close()
        return True
