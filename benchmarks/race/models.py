"""Models as pairs of batched functions, for any array library."""

import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np


class Task(NamedTuple):
    """``step`` and ``cost`` as pytorch-mppi takes them, with actions in [-1, 1]."""

    step: Callable[[Any, Any], Any]
    cost: Callable[[Any, Any], Any]
    start: Callable[[np.random.Generator], np.ndarray]
    n_actions: int
    n_steps: int


def pendulum(xp: Any) -> Task:
    """Gymnasium's Pendulum, from the lower half of the circle."""

    def step(x: Any, u: Any) -> Any:
        speed = xp.clip(x[:, 1] + 0.75 * xp.sin(x[:, 0]) + 0.3 * u[:, 0], -8, 8)
        return xp.stack([x[:, 0] + 0.05 * speed, speed], 1)

    def cost(x: Any, u: Any) -> Any:
        angle = (x[:, 0] + math.pi) % (2 * math.pi) - math.pi
        return angle**2 + 0.1 * x[:, 1] ** 2 + 0.004 * u[:, 0] ** 2

    return Task(step, cost, lambda rng: rng.uniform([1.6, -1], [4.7, 1]), 1, 150)


def swing_up(xp: Any) -> Task:
    """Gymnasium's cart and pole, hanging down, with a continuous force and steps of 0.05 s."""

    def step(x: Any, u: Any) -> Any:
        sin, cos = xp.sin(x[:, 2]), xp.cos(x[:, 2])
        push = (10 * u[:, 0] + 0.05 * x[:, 3] ** 2 * sin) / 1.1
        turn = (9.8 * sin - cos * push) / (2 / 3 - 0.05 / 1.1 * cos**2)
        speed, spin = x[:, 1] + 0.05 * (push - 0.05 / 1.1 * turn * cos), x[:, 3] + 0.05 * turn
        return xp.stack([x[:, 0] + 0.05 * speed, speed, x[:, 2] + 0.05 * spin, spin], 1)

    def cost(x: Any, u: Any) -> Any:
        motion = x[:, 1] ** 2 + x[:, 3] ** 2 + u[:, 0] ** 2
        return 2 - 2 * xp.cos(x[:, 2]) + 0.2 * x[:, 0] ** 2 + 0.01 * motion

    return Task(step, cost, lambda rng: rng.normal([0, 0, math.pi, 0], [0.2, 0, 0.2, 0]), 1, 120)


_DISCS = ((0, 0, 0.8), (-1.3, 0.5, 0.5), (0.6, -1.3, 0.5), (1.3, 0.9, 0.4), (0.3, 1.6, 0.4))


def obstacles(xp: Any) -> Task:
    """A point mass that pays its distance from (2, 2), and 50 for each step inside a disc."""

    def step(x: Any, u: Any) -> Any:
        speed = 0.97 * x[:, 2:] + 0.2 * u
        return xp.concatenate([x[:, :2] + 0.1 * speed, speed], 1)

    def cost(x: Any, u: Any) -> Any:
        across, up = x[:, 0], x[:, 1]
        total = xp.sqrt((across - 2) ** 2 + (up - 2) ** 2) + 0.02 * (u**2).sum(1)
        for left, bottom, radius in _DISCS:
            total = total + 50 * ((across - left) ** 2 + (up - bottom) ** 2 < radius**2)
        return total

    return Task(step, cost, lambda rng: rng.normal([-2, -2, 0, 0], [0.3, 0.3, 0, 0]), 2, 80)


def network(device: str) -> Task:
    """Pendulum's cost on an untrained Torch network of 2 x 256. Only its time counts."""
    import torch

    generator = torch.Generator().manual_seed(0)
    sizes = itertools.pairwise((3, 256, 256, 2))
    layers = [torch.nn.utils.skip_init(torch.nn.Linear, *size) for size in sizes]
    for parameter in torch.nn.ModuleList(layers).parameters():
        torch.nn.init.normal_(parameter, std=0.05, generator=generator)
    net = torch.nn.Sequential(layers[0], torch.nn.ReLU(), layers[1], torch.nn.ReLU(), layers[2])
    net.requires_grad_(False).to(device)
    return pendulum(torch)._replace(step=lambda x, u: x + 0.1 * net(torch.cat([x, u], 1)))


TASKS = {task.__name__: task for task in (pendulum, swing_up, obstacles)}
