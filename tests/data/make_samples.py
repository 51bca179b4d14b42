"""Write one small file of each format, which the tests must be able to open for ever.

    python -m tests.data.make_samples [--force]

A file that exists is left alone: once released, it stands for the files that users have. When a
format gets a new version, raise VERSION and keep the old files.
"""

import sys
from pathlib import Path

import fragile_plan as fp

FOLDER = Path(__file__).parent
VERSION = 1
EPOCHS = 4
_OPTIONS = {"seed": 0, "max_epochs": EPOCHS, "show_pbar": False}


def bowl():
    return fp.Function(_squares, [(-2, 3)] * 2)


def _squares(points):
    return (points**2).sum(axis=1)


def _finished(run):
    run.run()
    return run


SAMPLES = {
    "result": lambda: fp.Swarm("CartPole-v1", n_walkers=4, **_OPTIONS).run(),
    "swarm": lambda: _finished(fp.Swarm("Pendulum-v1", n_walkers=4, **_OPTIONS)),
    "step-swarm": lambda: _finished(fp.StepSwarm("CartPole-v1", samples_per_step=4, **_OPTIONS)),
    "function-mapper": lambda: _finished(fp.FunctionMapper(bowl(), n_walkers=4, **_OPTIONS)),
    "islands": lambda: _finished(
        fp.Islands("CartPole-v1", n_islands=2, n_walkers=4, interval=2, workers=1, **_OPTIONS)
    ),
}


def write_samples(folder, force=False):
    for name, build in SAMPLES.items():
        path = Path(folder, f"{name}-v{VERSION}.fmc")
        if force or not path.exists():
            build().save(path)


if __name__ == "__main__":
    write_samples(FOLDER, force="--force" in sys.argv)
