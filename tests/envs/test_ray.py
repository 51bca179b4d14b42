import json
import os
import sys
import threading
from pathlib import Path

import pytest

from fragile_plan.envs.parallel import RayEnv, with_workers
from fragile_plan.errors import WorkerError
from fragile_plan.pool.actors import loopback_settings
from tests.envs.faulty import (
    Faulty,
    StubbornError,
    alive,
    arm,
    script,
    struck,
    wait_until,
    walk,
    worker_ids,
)
from tests.ray_cluster import ray_cluster  # noqa: F401
from tests.test_workers import SEARCHES, alone

ray = pytest.importorskip("ray")
pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="The faults are POSIX signals.")

UNBROKEN = walk(Faulty())


@pytest.fixture(scope="module")
def shared(ray_cluster, tmp_path_factory):  # noqa: F811
    with with_workers(Faulty(tmp_path_factory.mktemp("orders"), ballast=60_000), "ray") as env:
        yield env


@pytest.fixture
def env(shared):
    """Two running actors, with no fault armed."""
    for path in shared.folder.iterdir():
        path.unlink()
    wait_until(lambda: walk(shared) and len(worker_ids(shared.folder)) == 2)
    return shared


def node_ids(env):
    def node_id(_):
        return ray.get_runtime_context().get_node_id()

    return set(env._pool.map([(node_id,)] * 2, [1, 1]))


def test_actors_fill_the_user_s_cluster_and_equal_serial_steps(env):
    assert env.n_workers == 2
    assert len(node_ids(env)) == 2
    assert walk(env) == UNBROKEN


@pytest.mark.usefixtures("ray_cluster")
@pytest.mark.parametrize("name", ["chance", "function"])
def test_ray_gives_the_result_of_one_process(name):
    assert SEARCHES[name]("ray") == alone(name)


def test_the_caller_gets_the_actor_s_own_exception(env):
    arm(env.folder, "raise")
    with pytest.raises(StubbornError) as caught:
        walk(env, n_walkers=1)
    assert type(caught.value) is StubbornError
    assert "in _misbehave" in str(caught.value.__cause__)


def test_a_second_swarm_runs_on_a_full_cluster_and_survives_a_hang(env, tmp_path):
    with RayEnv(Faulty(tmp_path), 1, timeout=1) as second:
        arm(tmp_path, "spin")
        assert walk(second) == UNBROKEN
    assert len(struck(tmp_path)) == 1
    wait_until(lambda: not alive(worker_ids(tmp_path)), seconds=20)
    assert ray.is_initialized()


def test_a_node_is_removed_in_the_middle_of_a_batch(env, ray_cluster, caplog):  # noqa: F811
    def remove_once_busy():
        wait_until(lambda: len(struck(env.folder)) == 2)
        ray_cluster.remove_second_node()

    assert len(node_ids(env)) == 2
    arm(env.folder, "dawdle", times=2)
    remover = threading.Thread(target=remove_once_busy)
    remover.start()
    during = walk(env)
    remover.join()
    wait_until(lambda: walk(env) == UNBROKEN and "done again" in caplog.text)
    assert during == UNBROKEN
    assert len(node_ids(env)) == 1


def test_a_killed_actor_s_batch_is_done_again(env):
    arm(env.folder, "kill")
    assert walk(env) == UNBROKEN
    assert len(struck(env.folder)) == 1


def test_actors_that_no_node_can_hold_are_an_error(ray_cluster, monkeypatch):  # noqa: F811
    monkeypatch.setattr("fragile_plan.pool.scheduler._START_SECONDS", 0.5)
    with (
        RayEnv(Faulty(), 1, actor_options={"resources": {"abacus": 1}}) as env,
        pytest.raises(WorkerError, match="no room for an actor"),
    ):
        walk(env)


def test_the_settings_last_only_while_ray_starts(monkeypatch):
    monkeypatch.setattr(ray._private.ray_constants, "ENABLE_RAY_CLUSTER", True)
    before = dict(os.environ)
    with loopback_settings():
        assert not ray._private.ray_constants.ENABLE_RAY_CLUSTER
        assert Path("~/ray_bootstrap_config.yaml").expanduser().exists()
        assert os.environ["HOME"] != before["HOME"]
        assert os.environ["RAY_USAGE_STATS_ENABLED"] == "0"
    assert dict(os.environ) == before
    assert ray._private.ray_constants.ENABLE_RAY_CLUSTER


def test_our_own_ray_keeps_to_loopback_and_dies_with_its_parent(tmp_path):
    source = """
        import json, os, signal, time
        from pathlib import Path
        import psutil, ray
        from fragile_plan.envs.parallel import with_workers
        from tests.envs.faulty import Faulty, walk

        def listing():
            return sorted(Path.home().glob("*ray*")), sorted(Path.home().glob(".ray/*"))

        before = listing()
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        env = with_workers(Faulty("."), "ray")
        env._n_workers = 1
        places = walk(env)
        family = psutil.Process().children(recursive=True)
        homes = {child.environ()["HOME"] for child in family if child.name() == "gcs_server"}
        report = {
            "places": places,
            "addresses": [node["NodeManagerAddress"] for node in ray.nodes()],
            "home untouched": listing() == before and str(Path.home()) not in homes,
            "no cloud probe": [Path(home, "ray_bootstrap_config.yaml").exists() for home in homes],
            "actor at home": env._pool.map([(lambda _: Path.home(),)], [1]) == [Path.home()],
            "handler kept": signal.getsignal(signal.SIGTERM) is signal.default_int_handler,
        }
        servers = [child.pid for child in family if child.name() in ("gcs_server", "raylet")]
        print(json.dumps([report, servers]), flush=True)
        time.sleep(600)
    """
    with script(tmp_path, source) as parent:
        line = parent.stdout.readline()
        assert line, parent.stderr.read()
        report, servers = json.loads(line)
        parent.kill()
        wait_until(lambda: not alive(servers + worker_ids(tmp_path)), seconds=30)
    assert report == {
        "places": UNBROKEN,
        "addresses": ["127.0.0.1"],
        "home untouched": True,
        "no cloud probe": [True],
        "actor at home": True,
        "handler kept": True,
    }
