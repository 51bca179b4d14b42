"""How the files *-v1.fmc beside this one were made. They are never written again."""

from pathlib import Path

import fragile_plan as fp

FOLDER = Path(__file__).parent
EPOCHS = 4
_OPTIONS = {"seed": 0, "max_epochs": EPOCHS, "show_pbar": False}


def bowl():
    return fp.Function(_squares, [(-2, 3)] * 2)


def _squares(points):
    return (points**2).sum(axis=1)


def _finished(run):
    run.run()
    return run


def _training():
    from fragile_plan.learning import ExpertIteration

    tiny = {"n_envs": 2, "chunk_length": 4, "n_walkers": 2, "step_epochs": 2, "hidden": (4,)}
    memory = {"batch_size": 4, "replay_capacity": 16, "test_episodes": 1}
    training = ExpertIteration("CartPole-v1", seed=0, show_pbar=False, **tiny, **memory)
    training.run(max_episodes=1)
    return training


SAMPLES = {
    "training": _training,
    "result": lambda: fp.Swarm("CartPole-v1", n_walkers=4, **_OPTIONS).run(),
    "swarm": lambda: _finished(fp.Swarm("Pendulum-v1", n_walkers=4, **_OPTIONS)),
    "step-swarm": lambda: _finished(fp.StepSwarm("CartPole-v1", samples_per_step=4, **_OPTIONS)),
    "function-mapper": lambda: _finished(fp.FunctionMapper(bowl(), n_walkers=4, **_OPTIONS)),
    "islands": lambda: _finished(
        fp.Islands("CartPole-v1", n_islands=2, n_walkers=4, interval=2, workers=1, **_OPTIONS)
    ),
}


def write_sample(name, folder):
    SAMPLES[name]().save(Path(folder, f"{name}.fmc"))
