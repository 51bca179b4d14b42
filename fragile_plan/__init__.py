"""Fractal Monte Carlo: plan in any simulator, minimise any function, learn from the swarm."""

import importlib
from typing import TYPE_CHECKING, Any

from fragile_plan.bounds import Bounds
from fragile_plan.control.step_swarm import Decision, StepSwarm
from fragile_plan.envs.base import Environment
from fragile_plan.envs.check import check_env
from fragile_plan.envs.compiled import CompiledEnvironment
from fragile_plan.envs.dynamics import Dynamics
from fragile_plan.envs.function import Function
from fragile_plan.envs.make import make_env
from fragile_plan.envs.parallel import ParallelEnv, RayEnv
from fragile_plan.envs.robots.dynamics import MujocoDynamics
from fragile_plan.errors import (
    FileFormatError,
    FragilePlanError,
    InexactEnvironmentError,
    WorkerError,
)
from fragile_plan.files.moved import keep_old_names as _keep_old_names
from fragile_plan.models.base import Model
from fragile_plan.models.continuous import ContinuousUniform, NormalContinuous
from fragile_plan.models.discrete import BinarySwap, DiscreteUniform
from fragile_plan.models.dt import ConstantDt, GaussianDt, UniformDt
from fragile_plan.models.policy import PolicyModel
from fragile_plan.population.walkers import StepWalkers, Walkers
from fragile_plan.root_models import FollowBestModel, MajorityDiscreteModel, RootModel
from fragile_plan.runs.callbacks import Callback, Checkpoint
from fragile_plan.runs.result import Result
from fragile_plan.search.swarm import Swarm
from fragile_plan.states import StatesEnv, StatesModel, StatesWalkers
from fragile_plan.version import __version__

if TYPE_CHECKING:
    from fragile_plan.islands.islands import Islands
    from fragile_plan.learning import ExpertIteration
    from fragile_plan.optimize import FunctionMapper, MinimizerWrapper, minimize, scipy_method

_keep_old_names()

# These need SciPy's optimisers or PyTorch, which take longer to import than all the rest.
_LAZY = {
    "FunctionMapper": "optimize",
    "MinimizerWrapper": "optimize",
    "minimize": "optimize",
    "scipy_method": "optimize",
    "Islands": "islands.islands",
    "ExpertIteration": "learning",
}

__all__ = [
    "BinarySwap",
    "Bounds",
    "Callback",
    "Checkpoint",
    "CompiledEnvironment",
    "ConstantDt",
    "ContinuousUniform",
    "Decision",
    "DiscreteUniform",
    "Dynamics",
    "Environment",
    "ExpertIteration",
    "FileFormatError",
    "FollowBestModel",
    "FragilePlanError",
    "Function",
    "FunctionMapper",
    "GaussianDt",
    "InexactEnvironmentError",
    "Islands",
    "MajorityDiscreteModel",
    "MinimizerWrapper",
    "Model",
    "MujocoDynamics",
    "NormalContinuous",
    "ParallelEnv",
    "PolicyModel",
    "RayEnv",
    "Result",
    "RootModel",
    "StatesEnv",
    "StatesModel",
    "StatesWalkers",
    "StepSwarm",
    "StepWalkers",
    "Swarm",
    "UniformDt",
    "Walkers",
    "WorkerError",
    "__version__",
    "check_env",
    "make_env",
    "minimize",
    "scipy_method",
]


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_LAZY[name]}"), name)


def __dir__() -> list[str]:
    return __all__
