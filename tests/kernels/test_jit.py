import os
import subprocess
import sys

import numba
import numpy as np
import pytest

import fragile_plan as fp
from fragile_plan.kernels import jit
from tests.tiny_worlds import PRESETS, Rough


@pytest.mark.parametrize("preset", PRESETS)
def test_results_do_not_depend_on_the_number_of_threads(preset, monkeypatch):
    def search():
        options = {"n_walkers": jit.THREADED_FROM + 100, "max_epochs": 4, "seed": 0}
        swarm = fp.Swarm(Rough(), preset=preset, **options)
        return swarm.run(), swarm.walkers.population

    searches, before = [], numba.get_num_threads()
    try:
        for n_threads in (1, numba.config.NUMBA_NUM_THREADS):
            numba.set_num_threads(n_threads)
            searches.append(search())
    finally:
        numba.set_num_threads(before)
    monkeypatch.setattr(jit.ThreadedKernel, "for_size", lambda self, n_walkers: self.serial)
    serial_result, serial_population = search()

    assert serial_population.states.will_clone.any()
    for result, population in searches:
        assert result == serial_result
        for threaded, serial in zip(population, serial_population, strict=True):
            for name, array in threaded.items():
                np.testing.assert_array_equal(array, serial[name], err_msg=name)


def test_a_function_with_no_source_file_is_compiled_without_the_cache():
    namespace = {}
    exec("def halve(x):\n    return x / 2", namespace)
    assert jit.kernel(namespace["halve"])(3.0) == 1.5


def test_compiling_is_announced_once_and_loading_is_not(tmp_path):
    code = "from fragile_plan.kernels.random import *; uniform(0, 0); subkey(0, 0)"
    options = {"env": os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}, "capture_output": True}
    cold, warm = (subprocess.run([sys.executable, "-c", code], check=True, **options) for _ in "12")
    assert cold.stderr.count(b"is compiling") == 1
    assert cold.stdout == warm.stdout == warm.stderr == b""
