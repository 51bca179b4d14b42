"""Swarms plan, a network learns from them, and then it plays alone or guides cheaper swarms.

Only ``PolicyValueNetwork``, ``Learner`` and ``ExpertIteration`` need PyTorch.
"""

import importlib
from typing import TYPE_CHECKING, Any

from fragile_plan.errors import import_extra
from fragile_plan.learning.actors.on_ray import remote_storage
from fragile_plan.learning.curricula.base import (
    Curriculum,
    SequentialCurriculum,
    UniformCurriculum,
)
from fragile_plan.learning.curricula.factory import (
    load_curriculum_state,
    make_curriculum,
    save_curriculum_state,
)
from fragile_plan.learning.curricula.level_replay import PrioritizedLevelReplay
from fragile_plan.learning.curricula.observer import CurriculumObserver
from fragile_plan.learning.curricula.progress import LearningProgress, OMNICurriculum
from fragile_plan.learning.games.base import Game
from fragile_plan.learning.games.boards import ConnectFour, TicTacToe
from fragile_plan.learning.games.matrix import MatrixGame
from fragile_plan.learning.games.versus import Versus
from fragile_plan.learning.league import Field, League, Splitter, Stable
from fragile_plan.learning.replay.from_tree import fill_from_tree
from fragile_plan.learning.replay.memory import ReplayMemory
from fragile_plan.learning.replay.prioritized import PrioritizedReplayMemory
from fragile_plan.learning.replay.records import DecisionRecord, Experience
from fragile_plan.learning.returns import reward_to_go
from fragile_plan.learning.stats.actor import chunk_stats
from fragile_plan.learning.stats.learner import noise_scale, noise_scale_components, rel_entropy
from fragile_plan.learning.stats.sinks import JsonLinesSink, TensorBoardSink
from fragile_plan.learning.stats.stats import Stats
from fragile_plan.learning.storage import CentralActorStorage
from fragile_plan.learning.training.noise import NoiseScales

if TYPE_CHECKING:
    from fragile_plan.learning.expert_iteration import ExpertIteration
    from fragile_plan.learning.network import PolicyValueNetwork
    from fragile_plan.learning.training.learner import Learner

_NEED_TORCH = {
    "ExpertIteration": "expert_iteration",
    "Learner": "training.learner",
    "PolicyValueNetwork": "network",
}

__all__ = [
    "CentralActorStorage",
    "ConnectFour",
    "Curriculum",
    "CurriculumObserver",
    "DecisionRecord",
    "Experience",
    "ExpertIteration",
    "Field",
    "Game",
    "JsonLinesSink",
    "League",
    "Learner",
    "LearningProgress",
    "MatrixGame",
    "NoiseScales",
    "OMNICurriculum",
    "PolicyValueNetwork",
    "PrioritizedLevelReplay",
    "PrioritizedReplayMemory",
    "ReplayMemory",
    "SequentialCurriculum",
    "Splitter",
    "Stable",
    "Stats",
    "TensorBoardSink",
    "TicTacToe",
    "UniformCurriculum",
    "Versus",
    "chunk_stats",
    "fill_from_tree",
    "load_curriculum_state",
    "make_curriculum",
    "noise_scale",
    "noise_scale_components",
    "rel_entropy",
    "remote_storage",
    "reward_to_go",
    "save_curriculum_state",
]


def __getattr__(name: str) -> Any:
    if name not in _NEED_TORCH:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    import_extra("torch", "learn", "Training a network")
    return getattr(importlib.import_module(f"{__name__}.{_NEED_TORCH[name]}"), name)
