"""The settings that a sweep may give each baseline. The first value of each is its start."""

from typing import Any

import gymnasium

Space = dict[str, list[Any]]

_TABLES: Space = {
    "horizon": [16, 4, 8, 32],
    "death_penalty": [0.3, 0.0, 0.1, 1.0],
    "discount": [1.0, 0.97],
}
_OWN: dict[str, Space] = {
    "shooting": {"sigma": [1.0, 0.5, 2.0], "beta": [1.0, 0.0, 2.0, 3.0]},
    "mppi": {
        "sigma": [0.5, 0.25, 1.0, 2.0],
        "beta": [1.0, 0.0, 2.0],
        "temperature": [0.1, 0.01, 0.3, 1.0],
        "iterations": [2, 1, 4],
        "control_cost": [0.0, 0.1],
    },
    "icem": {
        "sigma": [0.5, 0.25, 1.0, 2.0],
        "beta": [1.0, 0.25, 2.0, 3.0],
        "iterations": [3, 2, 5],
        "elite_share": [0.1, 0.25],
    },
    "uct": {
        "exploration": [0.1, 0.03, 0.3, 1.0],
        "greed": [1.0, 0.0, 0.5],
        "widening": [1.0, 0.5, 4.0],
        "persistence": [0.5, 0.0, 0.8],
        "discount": [0.99, 0.9, 0.97, 0.999],
    },
}
_UCT_ON_TABLES: Space = {
    "rollout": [16, 4, 32, 64],
    "exploration": [0.5, 0.25, 1.0, 2.0],
    "greed": [0.0, 0.5, 1.0],
    "widening": [4.0],
    "persistence": [0.0],
}
# Classic control is cheap enough for wide grids, which reach each option's natural limits.
_REACHES = [64, 2, 4, 6, 8, 12, 16, 20, 24, 32, 40, 50, 80, 100, 128, 160, 200, 256, 350, 500, 999]
_SIGMAS = [1.0, 0.03, 0.06, 0.12, 0.25, 0.35, 0.5, 0.7, 1.4, 2.0, 4.0, 8.0, 16.0]
_WIDE: Space = {
    "hold": [4, 1, 2, 3, 5, 6, 8, 10, 13, 16, 20, 26, 32, 48],
    "loan_rate": [0.05, 0.0, 0.01, 0.15, 0.3, 0.6, 1.0],
    "discount": [0.99, 0.7, 0.8, 0.9, 0.95, 0.97, 0.999, 1.0],
}
_WIDE_SEQUENCES: Space = {
    "horizon": _REACHES,
    "sigma": _SIGMAS,
    "beta": [1.0, -1.0, 0.0, 0.5, 1.5, 2.0, 3.0, 4.0, 6.0],
}
_WIDE_OWN: dict[str, Space] = {
    "shooting": _WIDE_SEQUENCES | {"keep_best": [True, False]},
    "mppi": _WIDE_SEQUENCES
    | {
        "temperature": [0.1, 0.001, 0.01, 0.03, 0.3, 1.0, 3.0, 10.0],
        "iterations": [2, 1, 3, 5, 8, 12],
        "control_cost": [0.0, 0.01, 0.03, 0.1, 0.3, 1.0],
    },
    "icem": _WIDE_SEQUENCES
    | {"iterations": [3, 1, 2, 5, 8, 12], "elite_share": [0.1, 0.0, 0.03, 0.25, 0.5]},
    "uct": {
        "rollout": _REACHES,
        "exploration": [0.1, 0.0, 0.01, 0.03, 0.3, 1.0, 3.0, 10.0],
        "greed": [1.0, 0.0, 0.25, 0.5, 0.75],
        "widening": [1.0, 0.1, 0.25, 0.5, 2.0, 4.0, 8.0, 16.0],
        "persistence": [0.5, 0.0, 0.25, 0.7, 0.8, 0.9, 0.97, 1.0],
    },
}
# Values that an option cannot go beyond. No episode of classic control is longer than 999 steps.
_LIMITS: Space = {
    **{name: [0, 1] for name in ("loan_rate", "greed", "persistence", "keep_best", "ordered")},
    **{name: [1] for name in ("hold", "discount", "iterations")},
    **{name: [2, 999] for name in ("horizon", "rollout")},
    **{n: [0] for n in ("control_cost", "elite_share", "exploration", "levels")},
}
# Steps' worth of samples that a baseline may spend ahead on classic control. It is what the swarm
# borrows at 1,280 samples: 30 moves, of one step if discrete and of up to two if not. A loan of 30
# of their own moves would let baselines triple their budget by holding actions for longer.
_DISCRETE_LOAN, _BOX_LOAN = 30, 60
# A MuJoCo sample costs a thousand compiled ones, so these are tried one change at a time.
_COSTLY: dict[str, Space] = {
    "shooting": {"horizon": [32, 16], "hold": [4, 8], "sigma": [1.0], "beta": [1.0]},
    "mppi": {
        "horizon": [32, 20],
        "hold": [4, 2],
        "sigma": [0.5, 1.0],
        "temperature": [0.1, 0.4],
        "beta": [1.0, 0.0],
        "iterations": [3],
    },
    "icem": {
        "horizon": [32, 20],
        "hold": [4, 2],
        "sigma": [0.5],
        "beta": [1.0, 0.0, 2.5],
        "iterations": [3],
    },
    "uct": {
        "rollout": [16, 32],
        "hold": [4, 8],
        "discount": [0.95],
        "exploration": [0.1],
        "greed": [1.0],
        "widening": [1.0],
        "persistence": [0.3],
    },
}


def search_space(
    planner: str, family: str, actions: gymnasium.Space[Any]
) -> tuple[dict[str, Any], Space]:
    """Return the setting to start from, and the values to try for each option."""
    space = _space(planner, family, actions)
    return {name: values[0] for name, values in space.items()}, space


def past_edges(setting: dict[str, Any], space: Space) -> list[dict[str, Any]]:
    """Return a setting one step further out for each option that is at or past its grid's end."""
    further = []
    for name, values in space.items():
        value, grid = setting[name], sorted(values)
        if len(grid) == 1 or grid[0] < value < grid[-1] or value in _LIMITS.get(name, ()):
            continue
        end, inner = grid[:2] if value <= grid[0] else grid[:-3:-1]
        moved = value * end / inner if min(end, inner) > 0 else value + end - inner
        further.append(setting | {name: type(end)(round(moved, 6))})
    return further


def far_sighted(setting: dict[str, Any]) -> dict[str, Any]:
    """Return the setting with a long look-ahead, whose worth a short trial cannot show."""
    reach = {"rollout": 48, "discount": 0.99} if "rollout" in setting else {"horizon": 72}
    return setting | reach | {"hold": 6}


def _space(planner: str, family: str, actions: gymnasium.Space[Any]) -> Space:
    if family == "costly":
        return _COSTLY[planner] | {"death_penalty": [100.0]}
    if family == "classic":
        return _wide_space(planner, actions)
    space = _TABLES | _OWN[planner]
    if planner == "uct":
        del space["horizon"]
        return space | _UCT_ON_TABLES
    return space | ({"keep_best": [True]} if planner == "shooting" else {"futures": [4, 1, 12]})


def _wide_space(planner: str, actions: gymnasium.Space[Any]) -> Space:
    space = _WIDE | _WIDE_OWN[planner]
    if isinstance(actions, gymnasium.spaces.Box):
        own: Space = {"sigma": _SIGMAS, "levels": [0, 2, 3, 5, 9, 17]} if planner == "uct" else {}
        return space | own | {"loan": [_BOX_LOAN]}
    return (
        space
        | ({} if planner == "uct" else {"ordered": [True, False]})
        | {"loan": [_DISCRETE_LOAN]}
    )
