"""Discrete actions: a guided swarm searches at every state, and its vote is what is learnt."""

from collections.abc import Callable
from typing import Any, cast

from fragile_plan.learning.actors.episodes import TaskGroup
from fragile_plan.learning.actors.rollouts import PlayedRound, RolloutBuffer
from fragile_plan.learning.actors.search import GuidedSearch
from fragile_plan.learning.actors.task_actor import TaskActor
from fragile_plan.learning.actors.tasks import Tasks
from fragile_plan.learning.frozen import Frozen
from fragile_plan.learning.guidance import Guide
from fragile_plan.learning.policies import Categorical
from fragile_plan.learning.settings import TrainingSettings


class SearchActor(TaskActor):
    """Each slot is an episode. The walkers of a search are forgotten once they have voted."""

    def __init__(self, tasks: Tasks, settings: TrainingSettings, seed: int) -> None:
        super().__init__(tasks, settings, seed, n_slots=settings.n_envs)
        self._searches: dict[int, GuidedSearch] = {}

    def play(self, network: Frozen, version: int, next_task: Callable[[], int]) -> PlayedRound:
        guide = Guide(network, self._tasks.form)
        buffer = RolloutBuffer(self.settings.chunk_length, self.settings.n_envs)
        for row in range(self.settings.chunk_length):
            self._begin_episodes(next_task)
            for group in self._episodes.groups():
                buffer.write(row, group.slots, **self._search_and_move(group, guide))
        return self._finish_round(buffer, version)

    def _search_and_move(self, group: TaskGroup, guide: Guide) -> dict[str, Any]:
        prior, values = guide(group.states)
        found = self._search_for(group.task, guide.network).plan(group.states, prior, self._rng)
        form = cast(Categorical, guide.form)
        actions = form.play(found.target, self.settings.temperature, self._rng)
        outcome = self._move(group, actions, guide)
        return {"prior": prior, "values": values, **found._asdict(), **outcome}

    def _search_for(self, task: int, network: Frozen) -> GuidedSearch:
        tasks = self._tasks
        if task not in self._searches:
            guide = Guide(network, tasks.form)
            self._searches[task] = GuidedSearch(tasks.envs[task], guide, self.settings, tasks.dt)
        search = self._searches[task]
        search.guide.network = self._for_selection(network)
        return search
