"""Migrations of a ``FunctionMapper`` checkpoint."""

from typing import Any

import numpy as np

from fragile_plan.files.container import Content


def mapper_1_to_2(content: Content) -> Content:
    """The counts, the best point and the answers of an unfinished epoch move to a ledger."""
    state = content["state"]
    trials = state["trials"] or {}
    points = trials.get("points", state["search"]["best_point"][None][:0])
    rows = np.arange(len(points))
    was_asked = trials.get("waiting") is not None
    awaited = np.flatnonzero(trials["waiting"]) if was_asked else rows
    keys = [row.tobytes().hex() for row in rows]
    sign = 1 if content["arguments"]["minimize"] else -1
    state["ledger"] = _ledger_from_version_1(state, points, np.setdiff1d(rows, awaited), sign)
    state["trials"] = [points, len(points), 0, awaited.tolist()]
    state["keys"] = keys
    state["out"] = {keys[row]: points[row] for row in awaited} if was_asked else {}
    state["scene"] |= {"n_constraints": 0, "estimate": None}
    _drop_strategies(state["model"], ("polish", "multistart"))
    content["arguments"]["patience"] = None  # It was stored, and never applied.
    return content


def _ledger_from_version_1(
    state: dict[str, Any], points: np.ndarray, told: np.ndarray, sign: int
) -> dict[str, Any]:
    """Return the ledger of a version 1 ``state``, in whose epoch the rows ``told`` have values."""
    trials = state["trials"] or {}
    values = trials["values"][told] if len(told) > 0 else np.empty(0)
    merits = np.where(np.isfinite(values), sign * values, np.inf)
    merit = state["scene"]["best_value"]
    point = state["search"]["best_point"]
    if merits.min(initial=merit) < merit:
        merit = float(merits.min())
        point = points[told[merits.argmin()]]
    columns = [merits, values]
    if trials.get("gradients") is not None:
        columns.append(trials["gradients"].reshape(len(points), -1)[told])
    n_refused = trials.get("n_refused", 0)
    return {
        "n_samples": state["n_samples"] + len(told) - n_refused,
        "n_nonfinite": state["search"]["n_nonfinite"] + int(np.isinf(merits).sum()) - n_refused,
        "progress_at": state["n_samples"],
        "numbers": np.column_stack(columns).ravel(),
        "issued": len(points),
        "keys": told,
        "merit": merit,
        "point": point,
        "measured": np.array([sign * merit]),
    }


def _drop_strategies(model: dict[str, Any], names: tuple[str, ...]) -> None:
    """Drop what these strategies of a portfolio had learnt, and any round of theirs."""
    if "round" not in model or "current" not in model["search"]:
        return
    portfolio = model["search"]
    for name in names:
        portfolio["searches"].pop(name, None)
    if portfolio["current"] in names:
        portfolio["current"] = ""
        model["round"] = [np.empty(0), np.empty(0), 0, 0, 0]


def mapper_2_to_3(content: Content) -> Content:
    """Equalities get tolerances, a noisy search gets stages, and one strategy is no more."""
    content["arguments"]["selection"] = None
    state = content["state"]
    state["bounds"] = None
    scene = state["scene"]
    scene["tolerances"] = {"slopes": None, "anchor": None}
    scene["has_equalities"] = False
    scene["observations"] = None
    if scene["estimate"] is not None:
        point, mean, error = scene["estimate"]
        scene["estimate"] = [point, mean, error, _violation_in_version_2(mean[1:])]
    _drop_strategies(state["model"], ("local evolution",))
    if content["arguments"].get("noisy"):
        state["model"]["search"] = _as_stages(state["model"]["search"])
    return content


def _violation_in_version_2(columns: np.ndarray) -> float:
    """Return the worst of a point's constraints, where version 2 allowed an equality 1e-8."""
    is_met = np.isin(-columns, columns) & (columns <= 1e-8)
    return float(columns[~is_met].max(initial=0.0))


def _as_stages(evolution: dict[str, Any]) -> dict[str, Any]:
    candidate = evolution.pop("candidate")
    return {
        "phase": "evolution" if candidate is None else "measure",
        "candidate": candidate,
        "began": evolution["began"],
        "ends": evolution["ends"],
        "variance": evolution["variance"],
        "searches": {"evolution": evolution},
    }
