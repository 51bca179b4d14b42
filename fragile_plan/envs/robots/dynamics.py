"""``MujocoDynamics``: any MuJoCo model and a cost, with no environment to write."""

import copy
import functools
from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np
from gymnasium import spaces

from fragile_plan.envs.bound_model import OFFERED, ModelFunctions
from fragile_plan.envs.costs import BatchFunction, Costs
from fragile_plan.envs.given import given_to
from fragile_plan.envs.robots.comparison import first_difference
from fragile_plan.envs.robots.library import mujoco, quiet
from fragile_plan.envs.robots.loading import load_model, name_of
from fragile_plan.envs.robots.native import NativeRobot
from fragile_plan.envs.robots.pictures import pictures_of
from fragile_plan.envs.robots.rollout import Rollout
from fragile_plan.envs.robots.rows import STEPS, BatchData
from fragile_plan.envs.robots.segment import Verdict
from fragile_plan.envs.robots.simulator import Simulator
from fragile_plan.errors import InvalidValueError
from fragile_plan.states import StatesEnv
from fragile_plan.support.checks import check_int

# A step records each of its calls of mj_step, so this bounds the memory of the shortest rollout.
_MOST_FRAME_SKIP = 1000
# The sizes of a model that say how long its rows are.
_ROW_SIZES = (
    *("nq", "nv", "na", "nu", "nbody", "neq", "nmocap"),
    *("nuserdata", "nsensordata", "nhistory", "npluginstate", "nplastic"),
)
# The fields of MjData that a user sets, and from which all of a root follows.
_INPUTS = (
    *("time", "qpos", "qvel", "act", "ctrl", "mocap_pos", "mocap_quat"),
    *("qfrc_applied", "xfrc_applied", "userdata"),
)


class MujocoDynamics(NativeRobot):
    """A MuJoCo model to plan in, whose actions are its controls.

    The functions get ``after``, the states that a batch of steps reached: ``after.qpos``,
    ``after.qvel`` and ``after.sensordata`` are (n, size), and so are ``act``, ``ctrl``,
    ``mocap_pos``, ``mocap_quat``, ``userdata`` and ``time`` in their shapes. Each function gets
    its own copies. As after ``mj_step``, sensors show the moment before its last call. An unstable
    simulation kills its walker. Any of them may ask by name for ``params``, which ``plan`` was
    given, and for ``t``, (n,), the number of the step from 0 at the root.

    A cost that is not finite kills its walker too. It is an error if a whole batch is NaN, or if no
    cost has been finite yet. The observation, by which walkers are told apart, is ``qpos``,
    ``qvel``, ``act``, and the cosines and sines of the hinges that have no limit. Videos are taken
    by the model's first camera.

    Args:
        model: An ``MjModel``, which is copied, or the path of an XML or ``.mjb`` file. A list of
            them is an ensemble, whose first stands for reality in ``run``.
        cost: ``cost(after, actions)`` gives the cost of each step, (n,).
        reward: Like ``cost``, with the other sign.
        final_cost: ``final_cost(after)`` gives the cost of ending a look-ahead there, (n,). It
            ranks plans, and is no part of ``Result.reward``.
        is_dead: ``is_dead(after)`` gives the states to avoid, (n,) bool. It sees the state after
            every call of ``mj_step``, so nothing slips by between two commands.
        frame_skip: Calls of ``mj_step`` in one step, at most 1,000.
    """

    default_samples_per_step = 1000
    keeps_dt = True
    # Once a cost has been finite, an infinite one is a state to avoid rather than a mistake.
    _has_paid = False
    _other_models: tuple[Simulator, ...] = ()
    _ensemble: "MujocoDynamics | None" = None  # If this is one member of it.

    def __init__(
        self,
        model: Any,
        *,
        cost: BatchFunction | None = None,
        reward: BatchFunction | None = None,
        final_cost: BatchFunction | None = None,
        is_dead: BatchFunction | None = None,
        frame_skip: int = 1,
    ) -> None:
        self._costs = Costs(cost, reward, final_cost, is_dead, OFFERED)
        self.has_final_rewards = final_cost is not None
        self.frame_skip = check_int("frame_skip", frame_skip)
        if self.frame_skip > _MOST_FRAME_SKIP:
            raise InvalidValueError(f"frame_skip={frame_skip}: use at most {_MOST_FRAME_SKIP}.")
        self.model, *others = _load_members(model)
        name = name_of(self.model) or type(self).__name__
        if not self.model.nu:
            raise InvalidValueError(f"{name} has no controls: give it an <actuator>.")
        simulator = Simulator(self.model, ["sensordata"], self.frame_skip)
        super().__init__(name, simulator, _control_space(self.model))
        self._other_models = tuple(
            Simulator(other, ["sensordata"], self.frame_skip) for other in others
        )
        self._spinning = _unlimited_hinges(self.model)
        shape = self.reset().observs.shape[1:]
        self.observation_space = spaces.Box(-np.inf, np.inf, shape, np.float64)

    @functools.cached_property
    def _functions(self) -> ModelFunctions:
        return ModelFunctions([], self._costs, {})

    @property
    def takes_params(self) -> bool:
        return self._functions.take_params

    @property
    def n_members(self) -> int:
        return 1 + len(self._other_models)

    def member(self, index: int) -> "MujocoDynamics":
        if index == 0:
            return self
        twin = copy.copy(self)
        twin.simulator = self._other_models[index - 1]
        twin._ensemble = self
        return twin

    def foresee(self, root: StatesEnv, actions: np.ndarray) -> np.ndarray:
        simulators = self.simulator, *self._other_models
        with quiet():
            rows = [simulator.play_alone(root.states[0], actions) for simulator in simulators]
        return self._observations(np.stack(rows))

    def with_threads(self, threads: int) -> Self:
        twin = super().with_threads(threads)
        twin._other_models = tuple(map(copy.copy, self._other_models))
        for simulator in twin._other_models:
            simulator.threads = threads
        return twin

    def close(self) -> None:
        for simulator in (self.simulator, *self._other_models):
            simulator.end_threads()

    def _caller(self, times: Callable[[], np.ndarray]) -> Callable[..., Any]:
        """Return what calls a function of the user's with all that it asks for."""
        params = given_to(self._ensemble or self).params

        def call(name: str, *arguments: Any) -> Any:
            wants = self._functions.wants[name]
            named = wants.arguments(name, times() if wants.t else None, params)
            return self._functions.by_name[name](*arguments, **named)

        return call

    def _at_rows(self, rows: np.ndarray) -> tuple[BatchData, int, Any, Callable[..., Any]]:
        """Return the arguments with which the costs judge ``rows``."""
        caller = self._caller(lambda: rows[:, STEPS].astype(np.int64))
        return self.simulator.layout.data_of(rows), len(rows), np, caller

    def present_action(self, root: StatesEnv) -> np.ndarray:
        controls = self.simulator.layout.field(root.states, "ctrl")[0]
        return controls.clip(self.action_format.low, self.action_format.high)

    def is_forbidden(self, root: StatesEnv) -> bool:
        return bool(np.any(self._costs.deaths(*self._at_rows(root.states))))

    def observe(self, data: BatchData) -> np.ndarray:
        parts = [data.qpos, data.qvel, data.act]
        if len(self._spinning):
            # A hinge that spins comes back to the same places, which its angle alone would hide.
            angles = data.qpos[:, self._spinning]
            parts += [np.cos(angles), np.sin(angles)]
        return np.concatenate(parts, axis=1)

    def judge(self, rollout: Rollout, actions: np.ndarray) -> Verdict:
        rewards = self._costs.rewards(rollout.after(), actions, np, self._caller(rollout.times))
        if not self._has_paid:
            self._has_paid = bool(np.isfinite(rewards).any())
        if not self._has_paid or np.isnan(rewards).all():
            raise self._costs.not_finite()
        if self._costs.is_dead is None:
            return Verdict(rewards)
        states = rollout.throughout()
        caller = self._caller(lambda: rollout.times().repeat(self.frame_skip))
        deaths = self._costs.deaths(states, len(states), np, caller)
        return Verdict(rewards, deaths.reshape(len(rewards), -1).any(axis=1))

    def final_rewards(self, env_states: StatesEnv) -> np.ndarray | None:
        if not self.has_final_rewards:
            return None
        rewards = self._costs.final_rewards(*self._at_rows(env_states.states))
        finite = np.isfinite(rewards)
        if not finite.any():
            raise self._costs.not_finite()
        return np.where(finite, rewards, -np.inf)

    def reset(self, batch_size: int = 1, *, seed: int | None = None) -> StatesEnv:
        """Return walkers at the model's first keyframe, or else at rest in its default pose."""
        model = self.simulator.model
        data = mujoco.MjData(model)
        if model.nkey:
            mujoco.mj_resetDataKeyframe(model, data, 0)
        return self._roots_at(data, batch_size)

    def act(self, env_states: StatesEnv, action: Any, dt: int) -> tuple[StatesEnv, int]:
        walker, taken = super().act(env_states, action, dt)
        steps = walker.states[0, STEPS]
        walker.states[0] = self.simulator.with_fresh_outputs(walker.states[0])  # It is a root.
        walker.states[0, STEPS] = steps if self._functions.take_time else 0
        return walker, taken

    def _roots_at(self, data: Any, batch_size: int) -> StatesEnv:
        """Return walkers that are the same whether or not ``mj_forward`` ran on ``data``."""
        row = self.simulator.layout.read(data, steps=0)
        return self.walkers_at(self.simulator.with_fresh_outputs(row), batch_size)

    def capture(self, live_env: Any) -> StatesEnv:
        walker = self.capture_state(live_env)
        if self._other_models:  # An ensemble is for physics that are not known.
            return walker
        difference = first_difference(self.simulator.model, live_env.model)
        if difference is not None:
            raise InvalidValueError(
                f"The data's model is not the {self.name} that was planned for: its {difference} "
                "differs. Build the planner from that model, or pass approximate=True to plan with "
                "these physics. A goal that moves should be a mocap body."
            )
        return walker

    def capture_state(self, live_env: Any) -> StatesEnv:
        if not isinstance(live_env, mujoco.MjData):
            raise InvalidValueError(f"{self.name} plans from an MjData, and got {live_env!r}.")
        for size in _ROW_SIZES:
            ours = getattr(self.simulator.model, size)
            theirs = getattr(live_env.model, size)
            if ours != theirs:
                raise InvalidValueError(
                    f"The data's model has {size}={theirs}, and {self.name} has {ours}: pass an "
                    "MjData of that model."
                )
        for name in _INPUTS:
            values = getattr(live_env, name)
            if not np.isfinite(values).all():
                raise InvalidValueError(
                    f"The data's {name} is not finite (it holds nan or inf): set it, or reset "
                    "the data."
                )
        return self._roots_at(live_env, 1)

    @property
    def frames_per_second(self) -> float:
        return 1 / (self.simulator.model.opt.timestep * self.frame_skip)

    def draw(self, state: np.ndarray) -> np.ndarray:
        (picture,) = pictures_of(self.simulator, [state], self.name)
        return picture

    def frames(self, seed: int, actions: np.ndarray, dts: np.ndarray) -> Iterator[np.ndarray]:
        return pictures_of(self.simulator, self._rows_along(actions, dts), self.name)

    def _rows_along(self, actions: np.ndarray, dts: np.ndarray) -> Iterator[np.ndarray]:
        """Yield the row at the start of a plan, and after each of its steps."""
        walker = self.reset()
        yield walker.states[0]
        for action in np.repeat(actions, np.asarray(dts, np.int64), axis=0):
            walker, _ = self.act(walker, action, 1)
            yield walker.states[0]


def _load_members(given: Any) -> list[Any]:
    """Return one model, or those of a list, which must all step the same rows."""
    listed = given if isinstance(given, list | tuple) else [given]
    models = [load_model(each) for each in listed]
    if not models:
        raise InvalidValueError(f"model={given!r}: pass a model, or a list of at least one.")
    first = models[0]
    for index, model in enumerate(models):
        sizes = {size: (getattr(model, size), getattr(first, size)) for size in _ROW_SIZES}
        sizes["timestep"] = model.opt.timestep, first.opt.timestep
        for size, (own, wanted) in sizes.items():
            if own != wanted:
                raise InvalidValueError(
                    f"model[{index}] has {size}={own}, and model[0] has {wanted}: pass models of "
                    "one robot, which differ only in such values as masses, gains and friction."
                )
    return models


def _control_space(model: Any) -> spaces.Box:
    is_limited = model.actuator_ctrllimited.astype(bool)
    low = np.where(is_limited, model.actuator_ctrlrange[:, 0], -np.inf)
    high = np.where(is_limited, model.actuator_ctrlrange[:, 1], np.inf)
    return spaces.Box(low, high, dtype=np.float64)


def _unlimited_hinges(model: Any) -> np.ndarray:
    """Return the places in ``qpos`` of the hinges that can turn all the way round."""
    is_hinge = model.jnt_type == int(mujoco.mjtJoint.mjJNT_HINGE)
    return model.jnt_qposadr[is_hinge & (model.jnt_limited == 0)]
