"""A real Ray cluster of two nodes on loopback, which calls no outside address.

Import the ``ray_cluster`` fixture into a test module to use it.
"""

import contextlib
import signal

import pytest

from fragile_plan.pool.actors import loopback_settings


class LoopbackCluster:
    """A head and one more node, of one CPU each, to which this process is connected."""

    def __init__(self, cluster):
        self._cluster = cluster
        self._second = None

    def add_node(self, **options):
        with loopback_settings():
            return self._cluster.add_node(num_cpus=1, resources={"TPU": 0}, **options)

    def add_second_node(self):
        self._second = self.add_node()

    def remove_second_node(self):
        """Kill the second node with all its actors, as a power cut would."""
        self._cluster.remove_node(self._second, allow_graceful=False)


@contextlib.contextmanager
def two_nodes():
    ray = pytest.importorskip("ray")
    from ray.cluster_utils import Cluster

    handler = signal.getsignal(signal.SIGTERM)
    nodes = Cluster()
    cluster = LoopbackCluster(nodes)
    try:
        # Ray's own checks take half a minute to give up on a node.
        checks = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 500}
        # At Ray's usual low priority, actors starve beside other tests.
        cluster.add_node(include_dashboard=False, _system_config=checks | {"worker_niceness": 0})
        cluster.add_second_node()
        with loopback_settings():
            ray.init(address=nodes.address, logging_level="WARNING")
        yield cluster
    finally:
        ray.shutdown()
        nodes.shutdown()
        signal.signal(signal.SIGTERM, handler)


@pytest.fixture(scope="module")
def ray_cluster():
    with two_nodes() as cluster:
        yield cluster
