"""Migrations of a ``Swarm`` checkpoint, and of the state of any search for paths."""

import numpy as np

from fragile_plan.files.container import Content


def search_1_to_2(state: Content) -> None:
    if state:
        state["search"] |= {"n_deaths": 0, "guided": False, "holding": False}
        outlook = state["outlook"]
        if outlook and outlook["sums"] is not None:
            outlook["sums"] = np.pad(outlook["sums"], [(0, 0), (0, 1)])


def swarm_1_to_2(content: Content) -> Content:
    search_1_to_2(content["state"])
    content["arguments"]["explore"] = False
    content["state"]["places"] = None
    return content


def swarm_2_to_3(content: Content) -> Content:
    content["arguments"]["selection"] = None
    # A path's end now holds its return after its merit, of which it used to be the signed copy.
    sign = -1.0 if content["arguments"]["minimize"] else 1.0
    for end in content["state"]["best"]["ends"]:
        if end:
            end.insert(1, sign * end[0])
    places = content["state"]["places"]
    if places and places["archive"] and "untried" in places["archive"]["notes"]:
        places["archive"]["learnt"]["best_wage"] = 0.0  # Unknown, so a step may be free.
    return content
