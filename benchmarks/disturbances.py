"""Episodes in which the real system is not quite the planner's simulator.

The real system is a stock Gymnasium environment. Before each decision a planner is shown a
second one, which holds the state as sensed. All noise is drawn in advance for each simulator step,
so every planner meets the same noise at the same step, however long it holds its actions.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np


@dataclass(frozen=True)
class Disturbance:
    """How reality departs from the simulator.

    Attributes:
        nudge: Added to every axis of the real state after each decision.
        sensor: Deviation of the noise on each axis of the sensed state, in that axis's spreads.
        action: Deviation of the noise on the force of each step, in the force's spreads.
        physics: The real mass or force over the model's.
    """

    nudge: float = 0.0
    sensor: float = 0.0
    action: float = 0.0
    physics: float = 1.0


EXACT = "none"
DISTURBANCES = {
    EXACT: Disturbance(),
    "nudge": Disturbance(nudge=1e-6),
    "sensor1": Disturbance(sensor=0.01),
    "sensor5": Disturbance(sensor=0.05),
    "action1": Disturbance(action=0.01),
    "action5": Disturbance(action=0.05),
    "physics+10": Disturbance(physics=1.1),
    "physics-10": Disturbance(physics=0.9),
}


@dataclass(frozen=True)
class System:
    """What the disturbances need to know of a task.

    Attributes:
        parameter: The simulator's attribute that a wrong model gets wrong.
        state_spread: Standard deviation of each axis of the state in a good episode.
        force_spread: The same for the force, where a discrete action's is -1, 0 or 1.
        angles: The axes of the state that wrap around.
    """

    parameter: str
    state_spread: tuple[float, ...]
    force_spread: float
    angles: tuple[int, ...] = ()


# `python -m benchmarks.disturbed --spreads` measures these again. They are fixed here so that
# the disturbances do not change with the planners.
SYSTEMS = {
    "Pendulum-v1": System("m", (0.78, 1.5), 0.67, angles=(0,)),
    "MountainCar-v0": System("force", (0.38, 0.024), 0.95),
    "Acrobot-v1": System("LINK_MASS_2", (0.87, 1.4, 2.0, 2.9), 0.92, angles=(0, 1)),
    "MountainCarContinuous-v0": System("power", (0.44, 0.024), 0.37),
    "CartPole-v1": System("force_mag", (1.2, 0.81, 0.091, 0.61), 1.0),
}


@dataclass
class Record:
    """What really happened in an episode.

    Attributes:
        score: The sum of Gymnasium's rewards.
        states: (n_steps, n_axes) the real state before each step, with angles in [-pi, pi).
        forces: (n_steps,) the force that the planner asked for in each step.
        dts: The steps of each decision.
    """

    score: float
    states: np.ndarray
    forces: np.ndarray
    dts: list[int]


def _force_of(action: Any, space: gymnasium.Space[Any]) -> float:
    if isinstance(space, gymnasium.spaces.Discrete):
        return 2 * int(action) / (int(space.n) - 1) - 1
    return float(action[0])


def _step_with_force(env: gymnasium.Env[Any, Any], parameter: str, force: float) -> tuple[Any, ...]:
    """Step with any force. Discrete actions get one by rescaling their strongest push."""
    space: Any = env.action_space
    if isinstance(space, gymnasium.spaces.Box):
        return env.step(np.clip([force], space.low, space.high).astype(space.dtype))
    simulator = env.unwrapped
    name = "AVAIL_TORQUE" if hasattr(simulator, "AVAIL_TORQUE") else parameter
    usual = getattr(simulator, name)
    setattr(simulator, name, np.multiply(usual, force))
    outcome = env.step(int(space.n) - 1)
    setattr(simulator, name, usual)
    return outcome


def _moved(state: Any, shift: Any) -> np.ndarray:
    """Return the shifted state in its own precision, on which Gymnasium's rounding depends."""
    state = np.asarray(state)
    return (state + shift).astype(state.dtype)


def play_disturbed(
    task: str,
    disturbance: Disturbance,
    seed: int,
    max_steps: int,
    decide: Callable[[Any], tuple[Any, int]],
    show_real_physics: bool = False,
) -> Record:
    """Play an episode of one of ``SYSTEMS``.

    Args:
        task: Its Gymnasium id.
        disturbance: How reality departs.
        seed: Fixes the start and the noise.
        max_steps: The episode ends here, if not before.
        decide: Takes the sensed environment, and returns an action and its number of steps.
        show_real_physics: Whether the sensed environment has the real physics or the model's.
    """
    system, rng = SYSTEMS[task], np.random.default_rng([seed, 2])  # No planner's own stream.
    force_noise = disturbance.action * system.force_spread * rng.standard_normal(max_steps)
    spreads = np.array(system.state_spread)
    sensor_noise = disturbance.sensor * spreads * rng.standard_normal((max_steps, len(spreads)))
    score, states, forces, dts, ended = 0.0, [], [], [], False
    with gymnasium.make(task) as real, gymnasium.make(task) as sensed:
        simulator: Any = real.unwrapped
        changed = disturbance.physics * getattr(simulator, system.parameter)
        for env in (real, sensed) if show_real_physics else (real,):
            setattr(env.unwrapped, system.parameter, changed)
        real.reset(seed=seed)
        sensed.reset(seed=seed)
        while not ended:
            vars(sensed.unwrapped)["state"] = _moved(simulator.state, sensor_noise[len(states)])
            sensed.set_wrapper_attr("_elapsed_steps", len(states))
            action, dt = decide(sensed)
            force = _force_of(action, real.action_space)
            dts.append(0)
            while dts[-1] < dt and not ended:
                noise = force_noise[len(states)]
                states.append(np.array(simulator.state, float))
                forces.append(force)
                _, reward, terminated, truncated, _ = (
                    _step_with_force(real, system.parameter, force + noise)
                    if disturbance.action
                    else real.step(action)
                )
                score, dts[-1] = score + float(reward), dts[-1] + 1
                ended = terminated or truncated or len(states) == max_steps
            simulator.state = _moved(simulator.state, disturbance.nudge)
    path, angles = np.array(states), list(system.angles)
    path[:, angles] = (path[:, angles] + np.pi) % (2 * np.pi) - np.pi
    return Record(score, path, np.array(forces), dts)
