"""The settings that a sweep may give each baseline. The first value of each is its start."""

from typing import Any

import gymnasium

Space = dict[str, list[Any]]

# What to try depends on how many samples there are, and on whether rewards are sparse.
_SHARED: dict[str, Space] = {
    "classic": {
        "hold": [4, 1, 2, 3, 6, 10],
        "horizon": [100, 16, 24, 40, 64, 160],
        "loan_rate": [0.05, 0.01, 0.3, 1.0],
        "discount": [1.0, 0.99],
    },
    "table": {
        "horizon": [16, 4, 8, 32],
        "death_penalty": [0.3, 0.0, 0.1, 1.0],
        "discount": [1.0, 0.97],
    },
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
_UCT_BY_FAMILY: dict[str, Space] = {
    "classic": {"rollout": [64, 8, 16, 32, 128]},
    "table": {
        "rollout": [16, 4, 32, 64],
        "exploration": [0.5, 0.25, 1.0, 2.0],
        "greed": [0.0, 0.5, 1.0],
        "widening": [4.0],
        "persistence": [0.0],
    },
}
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


def far_sighted(setting: dict[str, Any]) -> dict[str, Any]:
    """Return the setting with a long look-ahead, whose worth a short trial cannot show."""
    reach = {"rollout": 48, "discount": 0.99} if "rollout" in setting else {"horizon": 72}
    return setting | reach | {"hold": 6}


def _space(planner: str, family: str, actions: gymnasium.Space[Any]) -> Space:
    if family == "costly":
        return _COSTLY[planner] | {"death_penalty": [100.0]}
    space = _SHARED[family] | _OWN[planner]
    if planner == "uct":
        del space["horizon"]
        space |= _UCT_BY_FAMILY[family]
        if isinstance(actions, gymnasium.spaces.Box):
            space["sigma"] = [1.0, 0.5, 2.0]
            if actions.low.size <= 2:
                space["levels"] = [0, 3, 5]
    elif planner == "shooting":
        space["keep_best"] = [True, False] if family == "classic" else [True]
    elif family == "table":
        space["futures"] = [4, 1, 12]
    return space
