"""The planners that the swarm is compared with, on the same simulators and sample counter."""

from benchmarks.baselines.icem import ICEM
from benchmarks.baselines.mppi import MPPI
from benchmarks.baselines.planner import Planner
from benchmarks.baselines.shooting import RandomShooting
from benchmarks.baselines.uct import UCT

BASELINES: dict[str, type[Planner]] = {
    "shooting": RandomShooting,
    "mppi": MPPI,
    "icem": ICEM,
    "uct": UCT,
}
