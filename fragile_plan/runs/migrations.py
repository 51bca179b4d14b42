"""Each kind of result and checkpoint, with its migrations. Version 1 is that of the first release.

A migration acts on stored values alone, and calls nothing that a later release may change. The
content of a checkpoint is ``env_name``, ``env``, ``arguments`` and ``state``.
"""

import numpy as np

from fragile_plan.files.container import Content, Format, Migration


def _run_1_to_2(migrate: Migration) -> Migration:
    """Return ``migrate``, with what changed in every kind of checkpoint."""

    def of_run(content: Content) -> Content:
        # True was the default, and now asks for a bar even in a log file.
        if content["arguments"].get("show_pbar"):
            content["arguments"]["show_pbar"] = None
        return migrate(content)

    return of_run


def _search_1_to_2(state: Content) -> None:
    if state:
        state["search"] |= {"n_deaths": 0, "guided": False, "holding": False}
        if (value := state["outlook"]) and value["sums"] is not None:
            value["sums"] = np.pad(value["sums"], [(0, 0), (0, 1)])  # A column for deaths.


def _swarm_1_to_2(content: Content) -> Content:
    _search_1_to_2(content["state"])
    content["arguments"]["explore"], content["state"]["places"] = False, None
    return content


def _step_swarm_1_to_2(content: Content) -> Content:
    state = content["state"]
    kept, episode = state["lookahead"], state["episode"]
    for search in (kept["scout"], kept["rival"], state["under_chance"]["scout"]):
        _search_1_to_2(search)
    kept |= {"stale": False, "waited": 0, "blind": 0, "coasting": 0}
    episode["averaging"] = episode["stochastic"]
    state["luck"] = {"n_trials": 0, "sums": [[0, 0]] * 4}
    return content


def _mapper_1_to_2(content: Content) -> Content:
    """The counts, the best point and the answers of an unfinished epoch move to a ledger."""
    state, sign = content["state"], 1 if content["arguments"]["minimize"] else -1
    search, scene, trials = state["search"], state["scene"], state["trials"] or {}
    points = trials.get("points", search["best_point"][None][:0])
    n, merit, point = len(points), scene["best_value"], search["best_point"]
    asked = trials.get("waiting") is not None
    awaited = np.flatnonzero(trials["waiting"]) if asked else np.arange(n)
    told = np.setdiff1d(np.arange(n), awaited)
    values = trials["values"][told] if asked else np.empty(0)
    merits = np.where(np.isfinite(values), sign * values, np.inf)
    if merits.min(initial=merit) < merit:
        merit, point = float(merits.min()), points[told[merits.argmin()]]
    slopes = [] if trials.get("gradients") is None else [trials["gradients"].reshape(n, -1)[told]]
    refused, keys = trials.get("n_refused", 0), [row.tobytes().hex() for row in np.arange(n)]
    state["ledger"] = {
        "n_samples": state["n_samples"] + len(told) - refused,
        "n_nonfinite": search["n_nonfinite"] + int(np.isinf(merits).sum()) - refused,
        "progress_at": state["n_samples"],
        "numbers": np.column_stack([merits, values, *slopes]).ravel(),
        **{"issued": n, "keys": told, "merit": merit, "point": point},
        "measured": np.array([sign * merit]),
    }
    state |= {"trials": [points, n, 0, awaited.tolist()], "keys": keys}
    state["out"] = {keys[row]: points[row] for row in awaited if asked}
    if "round" in (model := state["model"]) and "searches" in model["search"]:
        del model["search"]["searches"]["polish"], model["search"]["searches"]["multistart"]
        if model["search"]["current"] in ("polish", "multistart"):  # These descents begin anew.
            model["search"]["current"], model["round"] = "", [*[np.empty(0)] * 2, 0, 0, 0]
    scene |= {"n_constraints": 0, "estimate": None}
    content["arguments"]["patience"] = None  # It was stored, and never applied.
    return content


def _islands_1_to_2(content: Content) -> Content:
    """Each island is the state of a ``Swarm`` or a ``FunctionMapper``, and migrates as theirs."""
    islands, arguments = content["state"]["islands"], content["arguments"]
    for island in islands:
        migrate = _mapper_1_to_2 if "scene" in island["frozen"] else _swarm_1_to_2
        own = {"arguments": dict(content["arguments"]), "state": island["frozen"]}
        alone = migrate(content | own)
        island["frozen"], island["traits"], arguments = alone["state"], {}, alone["arguments"]
    return content | {"arguments": arguments}


RESULT = Format("result", lambda first: first | {"traits": {}, "start": None})
SWARM = Format("Swarm checkpoint", _run_1_to_2(_swarm_1_to_2))
STEP_SWARM = Format("StepSwarm checkpoint", _run_1_to_2(_step_swarm_1_to_2))
MAPPER = Format("FunctionMapper checkpoint", _run_1_to_2(_mapper_1_to_2))
ISLANDS = Format("Islands checkpoint", _run_1_to_2(_islands_1_to_2))
FORMATS = {each.kind: each for each in (RESULT, SWARM, STEP_SWARM, MAPPER, ISLANDS)}
