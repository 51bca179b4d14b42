"""Fractal Monte Carlo: plan in any simulator, minimise any function, learn from the swarm."""

import importlib
from typing import TYPE_CHECKING, Any

from fragile_plan.bounds import Bounds
from fragile_plan.callbacks import Callback, Checkpoint
from fragile_plan.envs.base import Environment
from fragile_plan.envs.compiled import CompiledEnvironment
from fragile_plan.envs.function import Function
from fragile_plan.envs.make import make_env
from fragile_plan.envs.parallel import ParallelEnv, RayEnv
from fragile_plan.errors import FragilePlanError
from fragile_plan.models.base import Model
from fragile_plan.models.continuous import ContinuousUniform, NormalContinuous
from fragile_plan.models.discrete import BinarySwap, DiscreteUniform
from fragile_plan.models.dt import ConstantDt, GaussianDt, UniformDt
from fragile_plan.result import Result
from fragile_plan.root_models import FollowBestModel, MajorityDiscreteModel, RootModel
from fragile_plan.states import StatesEnv, StatesModel, StatesWalkers
from fragile_plan.step_swarm import Decision, StepSwarm
from fragile_plan.swarm import Swarm
from fragile_plan.version import __version__
from fragile_plan.walkers import StepWalkers, Walkers
