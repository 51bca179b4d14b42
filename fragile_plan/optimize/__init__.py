"""Minimising a function with a swarm. Test functions are in ``fragile_plan.optimize.functions``."""

from fragile_plan.optimize.api import minimize, scipy_method
from fragile_plan.optimize.mapper import FunctionMapper
from fragile_plan.optimize.models import (
    AxisModel,
    CMAModel,
    DifferenceModel,
    ESModel,
    HoppingModel,
    LangevinModel,
    PortfolioModel,
)
from fragile_plan.optimize.wrapper import MinimizerWrapper

__all__ = [
    "AxisModel",
    "CMAModel",
    "DifferenceModel",
    "ESModel",
    "FunctionMapper",
    "HoppingModel",
    "LangevinModel",
    "MinimizerWrapper",
    "PortfolioModel",
    "minimize",
    "scipy_method",
]
