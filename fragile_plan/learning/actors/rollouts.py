"""What passes between the loop and its actors: an assignment one way, and a rollout back."""

from typing import Any, NamedTuple

import numpy as np

from fragile_plan.learning.curricula.level_replay import SCORES
from fragile_plan.learning.frozen import Params
from fragile_plan.learning.policies import PolicyForm
from fragile_plan.learning.replay.records import DecisionRecord
from fragile_plan.learning.stateful import Stateful


class Opponents(NamedTuple):
    """Whom each game faces, (n_envs,), with -1 for self-play, and the parameters by name."""

    names: np.ndarray
    params: dict[int, Params]


class Episode(NamedTuple):
    """A finished episode. In a game, ``reward`` is the network's, or seat 0's in self-play."""

    slot: int
    task: int
    reward: float
    n_decisions: int
    visit_entropy: float
    scores: dict[str, float]


class Transitions(NamedTuple):
    """What each of n decisions paid, and the state that it reached before any reset."""

    reward: np.ndarray
    observation: np.ndarray
    legal: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray


class Rollout(NamedTuple):
    """One round of an actor: its decisions, the block for ``chunk_stats``, and its episodes."""

    records: DecisionRecord
    chunk: dict[str, np.ndarray]
    episodes: list[Episode]
    transitions: Transitions | None = None


class RolloutBuffer(dict[str, np.ndarray]):
    """Arrays of shape (time, slots, ...), which are zero where nothing was written."""

    def __init__(self, n_rows: int, n_slots: int) -> None:
        self._shape = (n_rows, n_slots)

    def write(self, row: int, slots: np.ndarray, **fields: Any) -> None:
        for name, values in fields.items():
            if name not in self:
                values = np.asarray(values)
                self[name] = np.zeros((*self._shape, *values.shape[1:]), values.dtype)
            self[name][row, slots] = values

    def part(self, *names: str) -> dict[str, np.ndarray]:
        return {name: self[name] for name in names if name in self}

    def records(self, searched: np.ndarray, returns: np.ndarray, version: int) -> DecisionRecord:
        names = ("observation", "legal", "target", "prior", "task", "seat")
        return DecisionRecord(
            **{name: self[name][searched] for name in names},
            value_target=returns[searched].astype(np.float32),
            params_version=np.full(searched.sum(), version),
        )

    def measures(self, form: PolicyForm, whole: np.ndarray, returns: np.ndarray) -> np.ndarray:
        """Return (time, slots, 4): each decision's ``SCORES``, then its target's entropy."""
        target, prior, legal = (np.concatenate(self[name]) for name in ("target", "prior", "legal"))
        columns = [
            np.abs(whole - self["values"]),
            np.abs(returns - self["values"]),
            form.relative_entropy(prior, legal).reshape(whole.shape),
            form.entropy(target).reshape(whole.shape),
        ]
        return np.stack(columns, axis=-1)


class EpisodeTotals(Stateful):
    """Merges the pieces of each slot's episode, which may span many rounds."""

    _stored = ("_totals",)
    _stored_type = "Tally"
    # Columns: decisions, reward, the sums of the four measures, and their maxima.
    _SUMS, _MAXIMA = slice(2, 6), slice(6, 10)

    def __init__(self, n_slots: int) -> None:
        self._totals = np.zeros((n_slots, 10))

    def add(self, rewards: np.ndarray, measures: np.ndarray, counted: np.ndarray) -> None:
        """Add one row of a block: rewards everywhere, and measures where ``counted``."""
        totals, measures = self._totals, measures * counted[:, None]
        totals[:, 0] += counted
        totals[:, 1] += rewards
        totals[:, self._SUMS] += measures
        np.maximum(totals[:, self._MAXIMA], measures, out=totals[:, self._MAXIMA])

    def finish(self, slot: int, task: int) -> Episode:
        """Return a slot's episode, and clear it for the next."""
        totals = self._totals[slot].tolist()
        self._totals[slot] = 0
        *means, visit_entropy = (total / max(totals[0], 1) for total in totals[self._SUMS])
        scores = {f"mean_{name}": mean for name, mean in zip(SCORES, means, strict=True)}
        scores |= {f"max_{name}": x for name, x in zip(SCORES, totals[self._MAXIMA], strict=False)}
        return Episode(slot, task, totals[1], int(totals[0]), visit_entropy, scores)
