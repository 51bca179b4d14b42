"""Each search of a plan is made by sampling or by steering, whichever has been gaining more.

Steering is by far the more precise where the task is smooth. It is blind to what lies beyond a
contact or a kink, which only sampling finds.
"""

import math
from dataclasses import dataclass

import numpy as np

from fragile_plan.core import Array
from fragile_plan.planners.base import Candidates, Memory
from fragile_plan.planners.lookahead import Lookahead
from fragile_plan.planners.plans import PlanSwarm
from fragile_plan.planners.sampler import BuiltInPlanner
from fragile_plan.planners.steered import ALONG_THE_PLAN, can_steer, steer

# The weight of the latest comparison in steering's share of the gains.
_MERIT_RATE = 0.25
# The least and the most of the searches that are steered.
_LEAST_SHARE = 0.1
_MOST_SHARE = 0.85
# A lead in the gains is magnified so much in the share of the searches.
_SHARPNESS = 2.0


@dataclass(frozen=True, kw_only=True)
class SampledOrSteered(BuiltInPlanner):
    """Its shapes change from search to search, so it is for NumPy's arrays alone.

    Its memory holds steering's ``merit``, its running share of the gains, and the last ``gain``.
    ``was_doomed`` says that every walker of the last search died.
    """

    sampler: PlanSwarm
    fewest_walkers = PlanSwarm.fewest_walkers
    options = PlanSwarm.options
    # A contestant's few, long plans may all fail at their far end, on a task that is easy to solve.
    outlasts_failures = True

    @property
    def name(self) -> str:
        return self.sampler.name

    def first_memory(self, lookahead: Lookahead, plan: Array) -> Memory:
        own = {"merit": 0.5, "turn": 0.0, "gain": math.nan}
        flags = {"was_steered": False, "was_doomed": False}
        return self.sampler.first_memory(lookahead, plan) | _as_arrays(own | flags)

    def shift(self, lookahead: Lookahead, memory: Memory) -> Memory:
        later = {
            name: np.concatenate([memory[name][1:], memory[name][-1:]])
            for name in ALONG_THE_PLAN
            if name in memory
        }
        return self.sampler.shift(lookahead, memory) | later

    def search(self, lookahead: Lookahead, memory: Memory) -> tuple[Candidates, Memory]:
        # Steering is blind to a death that all its walkers share. Only large changes avoid that.
        if memory["was_doomed"] or not can_steer(lookahead):
            candidates, memory = self._sample(lookahead, memory)
            memory |= _as_arrays({"gain": math.nan, "was_steered": False})
        else:
            candidates, memory = self._by_turns(lookahead, memory)
        return candidates, memory | _as_arrays({"was_doomed": not lookahead.has_survivor})

    def _by_turns(self, lookahead: Lookahead, memory: Memory) -> tuple[Candidates, Memory]:
        merit = float(memory["merit"])
        share = _share_of_searches(merit)
        turn = float(memory["turn"]) + share  # Shares add up, until a whole search is due.
        steers = turn >= 1
        plan = memory["plans"][0]
        if steers:
            turn -= 1
            candidates, memory, before = steer(lookahead, plan, memory)
            memory = memory | {"plans": np.stack([memory["steered_plan"]] * 2)}
        elif memory["was_steered"] or turn + share >= 1:  # Its gain will be compared.
            before = float(lookahead.evaluate(plan[None])[0])
            with lookahead.using(lookahead.n_walkers - 1):
                candidates, memory = self._sample(lookahead, memory)
        else:
            before = math.nan
            candidates, memory = self._sample(lookahead, memory)

        gain = max(float(candidates.returns.max()) - before, 0.0)
        if steers and not memory["was_steered"]:
            merit = _judged(merit, of_steering=gain, of_sampling=float(memory["gain"]))
        elif memory["was_steered"] and not steers:
            merit = _judged(merit, of_steering=float(memory["gain"]), of_sampling=gain)
        own = {"merit": merit, "turn": turn, "gain": gain, "was_steered": steers}
        return candidates, memory | _as_arrays(own)

    def _sample(self, lookahead: Lookahead, memory: Memory) -> tuple[Candidates, Memory]:
        candidates, sampled = self.sampler.search(lookahead, memory)
        return candidates, memory | sampled


def _share_of_searches(merit: float) -> float:
    return min(max(0.5 + _SHARPNESS * (merit - 0.5), _LEAST_SHARE), _MOST_SHARE)


def _judged(merit: float, of_steering: float, of_sampling: float) -> float:
    """Return steering's running share of the gains, after one gain of each."""
    both = of_steering + of_sampling
    if not both > 0:
        return merit
    if of_steering == of_sampling:
        share = 0.5
    elif math.isinf(both):  # One of them saved a plan that was dying.
        share = 1.0 if of_steering > of_sampling else 0.0
    else:
        share = of_steering / both
    return merit + _MERIT_RATE * (share - merit)


def _as_arrays(numbers: dict[str, float]) -> Memory:
    return {name: np.array(float(number)) for name, number in numbers.items()}
