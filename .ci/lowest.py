"""What older releases of MuJoCo and SciPy lacked. It runs after the README's examples."""

import gymnasium
import numpy as np

import fragile_plan as fp

# MuJoCo before 3.5 cannot copy an MjData, from which a live environment's observation comes.
for general in (False, True):
    live, env = gymnasium.make("Hopper-v5"), fp.make_env("Hopper-v5", general=general)
    observation, _ = live.reset(seed=0)
    np.testing.assert_allclose(env.capture(live).observs[0], observation, rtol=1e-6)
    planner = fp.StepSwarm(env, samples_per_step=20, max_epochs=3, seed=0)
    live.step(planner.plan(live).action)
    result = planner.run()
    np.testing.assert_allclose(result.replay(), result.reward)

# SciPy has COBYQA from 1.14.
bowl = fp.Function(lambda points: (points**2).sum(axis=1), [(-1, 2)] * 2)
polished = fp.MinimizerWrapper(bowl, method="COBYQA")
result = fp.FunctionMapper(polished, n_walkers=2, max_epochs=1, seed=0).run()
np.testing.assert_array_less(result.reward, 1e-6)
