"""A discrete task in JAX beside mctx, which gets as many simulations as fit in our time."""

import functools
import itertools
import math
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import mctx
import numpy as np
from gymnasium import spaces

import fragile_plan as fp
from benchmarks.harness import Job, Outcome
from benchmarks.race.models import swing_up

TASK, N_ACTIONS = swing_up(jnp), 3
# With no network, a leaf's value is the best of some rollouts, in which random actions are held.
_HOLD = 4
_TRIAL_SIMULATIONS = 32
Policy = Callable[[Any, int], Any]


def step(states: Any, actions: Any) -> Any:
    """Push left, not at all, or right."""
    return TASK.step(states, actions[:, None] - 1.0)


def cost(states: Any, actions: Any) -> Any:
    return TASK.cost(states, actions[:, None] - 1.0)


def _tree_search(name: str, n_rollouts: int, depth: int, simulations: int) -> Policy:
    def value(key: Any, state: Any) -> Any:
        def move(states: Any, actions: Any) -> tuple[Any, Any]:
            return (after := step(states, actions)), cost(after, actions)

        held = jax.random.randint(key, (depth // _HOLD, n_rollouts), 0, N_ACTIONS)
        costs = jax.lax.scan(move, state.repeat(n_rollouts, 0), held.repeat(_HOLD, 0))[1]
        return -costs.sum(0).min(keepdims=True)

    def expand(_: Any, key: Any, action: Any, state: Any) -> tuple[Any, Any]:
        after = step(state, action)
        # A discount below 1 keeps a deeper leaf, which has paid for more steps, comparable.
        discount = jnp.full(1, 1 - 1 / depth)
        return mctx.RecurrentFnOutput(
            reward=-cost(after, action),
            discount=discount,
            prior_logits=priors,
            value=value(key, after),
        ), after

    priors = jnp.zeros((1, N_ACTIONS))
    search = {
        "puct": functools.partial(mctx.muzero_policy, dirichlet_fraction=0.0, temperature=1e-3),
        "gumbel": functools.partial(mctx.gumbel_muzero_policy, gumbel_scale=0.0),
    }[name]

    @jax.jit
    def decide(state: Any, seed: int) -> Any:
        key, other = jax.random.split(jax.random.key(seed))
        state = state[None]
        root = mctx.RootFnOutput(prior_logits=priors, value=value(other, state), embedding=state)
        return search(None, key, root, expand, simulations).action[0]

    return decide


@jax.jit
def _real_step(state: Any, action: Any) -> tuple[Any, Any]:
    after = step(state[None], action[None])
    return after[0] + 1e-6, cost(after, action[None])[0]


def _episodes(policy: Policy, seeds: Any, job: Job) -> tuple[list[float], float]:
    """Return the scores, and the median seconds of a decision: of CPU time, unless on a card."""
    clock = time.process_time if job["device"] == "cpu" else time.perf_counter
    scores, seconds = [], []
    for seed in seeds:
        state, score = jnp.asarray(TASK.start(np.random.default_rng(seed))), 0.0
        for move in range(job["n_steps"]):
            began = clock()
            action = policy(state, 1000 * seed + move).block_until_ready()
            seconds.append(clock() - began)
            state, paid = _real_step(state, action)
            score -= float(paid)
        scores.append(round(score, 2))
    return scores, float(np.median(seconds))


def trees(job: Job) -> Outcome:
    """Both sides' scores and times, with mctx's best policy and rollouts on other seeds."""
    with jax.default_device(jax.devices(job["device"].partition(":")[0])[0]):
        env = fp.Dynamics(step, cost=cost, action_space=spaces.Discrete(N_ACTIONS))
        swarm = fp.StepSwarm(env, samples_per_step=job["samples"], borrow=0, compile=True, seed=0)

        def ours(state: Any, tick: int) -> Any:
            if tick % 1000 == 0:
                swarm.reset()
            return swarm.plan(state).action

        seeds, tuning = range(job["n_seeds"]), range(1000, 1004)
        scores, allowed = _episodes(ours, seeds, job)
        tried = []
        for shape in itertools.product(*job["grid"]):
            each = _episodes(_tree_search(*shape, _TRIAL_SIMULATIONS), [1000], job)[1]
            # Its time grows as about the square of its simulations.
            shape += (math.ceil(_TRIAL_SIMULATIONS * math.sqrt(allowed / each)),)
            policy = _tree_search(*shape)
            tried.append((float(np.mean(_episodes(policy, tuning, job)[0])), shape, policy))
        _, shape, policy = max(tried, key=lambda trial: trial[0])
        ample = (*shape[:-1], 3 * shape[-1])
        rows = [[f"{job['samples']:,} samples", scores, allowed]]
        rows += [[shape, *_episodes(policy, seeds, job)]]
        rows += [[ample, *_episodes(_tree_search(*ample), seeds, job)]]
    return {"rows": rows, "tried": [[*trial[1], round(trial[0])] for trial in tried]}
