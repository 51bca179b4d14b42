"""Kernels after a fork, after an edit, and with the compiler turned off."""

import os

import numba
import pytest
from gymnasium import spaces

import fragile_plan as fp
from tests.envs.faulty import run_script

FORK = """
import os
import fragile_plan as fp
from tests.tiny_worlds import Rough

def search():
    return fp.Swarm(Rough(), n_walkers=8192, max_epochs=4, seed=0).run()

first = search()
if not os.fork():
    os._exit(0 if search() == first else 1)
print(os.wait()[1])
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="Windows cannot fork.")
def test_a_child_runs_a_large_swarm_after_its_parent_did(tmp_path):
    assert run_script(tmp_path, FORK).split() == ["0"]


def reward_through(helper):
    def step(state, action):
        return float(helper(2.5)), False, False

    env = fp.CompiledEnvironment(step, [0.0], spaces.Discrete(2))
    return env.act(env.reset(), 0, 1)[0].rewards[0]


def same(x):
    return x


def test_a_helper_s_new_signature_is_used():
    signatures = ("int64(float64)", "float64(float64)")
    assert [reward_through(numba.njit(each)(same)) for each in signatures] == [2.0, 2.5]


EDITED = """
import sys
import numba
from gymnasium import spaces
import fragile_plan as fp

PAY = float(sys.argv[1])
helper = numba.njit(lambda: PAY)
if len(sys.argv) > 2:
    helper()  # Its machine code keeps this value.
    PAY = float(sys.argv[2])

env = fp.CompiledEnvironment(lambda s, a: (helper(), False, False), [0.0], spaces.Discrete(2))
print(env.act(env.reset(), 0, 1)[0].rewards[0])
"""


def test_code_that_was_stale_in_one_process_does_not_reach_the_next(tmp_path):
    assert run_script(tmp_path, EDITED, 1, 2) == "1.0\n"
    assert run_script(tmp_path, EDITED, 2) == "2.0\n"


UNCOMPILED = """
import fragile_plan as fp

for env in ("CartPole-v1", "Acrobot-v1"):
    for kind, size in ((fp.Swarm, "n_walkers"), (fp.StepSwarm, "samples_per_step")):
        result = kind(env, max_epochs=12, seed=0, **{size: 8}).run()
        print(result.actions.tolist(), result.n_samples, result.replay())
"""


def test_the_compiler_can_be_turned_off(tmp_path, monkeypatch, capsys):
    exec(UNCOMPILED, {})
    monkeypatch.setenv("NUMBA_DISABLE_JIT", "1")
    assert run_script(tmp_path, UNCOMPILED) == capsys.readouterr().out
