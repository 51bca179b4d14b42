"""An environment of gymnax, pgx or MuJoCo Playground as a ``Dynamics``."""

import functools
from typing import Any

import jax
import numpy as np

from fragile_plan.envs import state_rows
from fragile_plan.envs.base import is_out_of_time
from fragile_plan.envs.bound_model import BoundModel, ModelFunctions
from fragile_plan.envs.costs import BatchFunction, describe
from fragile_plan.envs.dynamics import Dynamics, OneStep
from fragile_plan.envs.state_forms import Leaves, StateForm
from fragile_plan.envs.state_rows import KEY, KEY_LIMIT, STEPS
from fragile_plan.envs.suites.batched import BatchedSuite
from fragile_plan.envs.suites.carrying import Carried, with_luck_from
from fragile_plan.envs.suites.suite import Suite
from fragile_plan.errors import InvalidValueError
from fragile_plan.kernels.random import make_key
from fragile_plan.states import StatesEnv, StatesModel
from fragile_plan.support.checks import check_int, check_seed


class JaxEnvironment(Dynamics):
    """What ``make_env`` makes of an environment of gymnax, pgx or MuJoCo Playground.

    ``plan``, ``plan_batch`` and ``pure`` take the library's own states. A compiled search steps
    them in batches, with keys of its own. The real episode, and a tree, step them one at a time.
    Under a gymnax wrapper, the observations are the state's numbers.

    Args:
        is_dead: Whether a plan that terminates loses to any that lives longer.
        recipe: What builds it again, if it was made from an id.
    """

    method = "a JAX suite's own step"
    is_jitted = True

    def __init__(
        self, suite: Suite, is_dead: bool = False, recipe: dict[str, Any] | None = None
    ) -> None:
        self.suite = suite
        self.name = suite.name
        self.max_episode_steps = suite.max_episode_steps
        self._ends_in_death = is_dead
        self._recipe = recipe
        batched = BatchedSuite(suite)
        self._carrier = batched.carrier
        self._carry = jax.jit(batched.carrier.carry)
        self._carry_roots = jax.jit(jax.vmap(batched.carrier.carry_root))
        self._carry_root = jax.jit(self._as_one_root)
        self._state_of = jax.jit(batched.carrier.state_of)
        self._observe_one = jax.jit(batched.observe)
        self._legal_one = jax.jit(batched.legal)
        super().__init__(action_space=suite.action_space, **batched.functions(is_dead))
        self.start = suite.reset  # Not run until an episode is, since it has to be compiled.

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.suite, self._ends_in_death, self._recipe)

    def recipe(self) -> dict[str, Any] | None:
        return self._recipe

    def episode_key(self, seed: int, step: int) -> jax.Array:
        """Return the key with which the episode of ``seed`` is reset, for 0, or makes a step.

        With these, a result's actions earn its reward on the library's own functions.
        """
        future = make_key(check_seed(seed), "episode") % KEY_LIMIT
        return _key_in(future, check_int("step", step, minimum=0))

    def first_state(self, seed: int) -> tuple[StateForm, Leaves]:
        return self.take_apart("The first state", self.suite.reset(self.episode_key(seed, 0)))

    def take_apart(self, name: str, value: Any, is_batch: bool = False) -> tuple[StateForm, Leaves]:
        wanted = type(self._carrier.example)
        if not isinstance(value, wanted):
            raise InvalidValueError(
                f"{name} is {describe(value)}: pass the {wanted.__name__} that {self.name} "
                "returns, with no observation beside it."
            )
        if is_batch and not all(map(np.ndim, jax.tree.leaves(value))):
            raise InvalidValueError(
                f"{name} is a single state: give every leaf a first axis of roots, as jax.vmap "
                "does, or call plan."
            )
        roots = self._carry_roots(value) if is_batch else self._carry_root(value)
        return super().take_apart(name, roots, is_batch=True)

    def _as_one_root(self, state: Any) -> Carried:
        return jax.tree.map(lambda leaf: leaf[None], self._carrier.carry_root(state))

    def for_user(self, states: Carried) -> Any:
        state_of: Any = self._state_of
        for _ in range(states.reward.ndim):
            state_of = jax.vmap(state_of)
        return state_of(states)

    def functions_with(self, **further: BatchFunction | None) -> ModelFunctions:
        converted = {
            name: self._on_own_states(function)
            for name, function in further.items()
            if function is not None
        }
        return super().functions_with(**converted)

    def _on_own_states(self, function: BatchFunction) -> BatchFunction:
        @functools.wraps(function)  # So that what it asks for by name can still be read.
        def call(states: Carried, **named: Any) -> Any:
            return function(self.for_user(states), **named)

        return call

    def _carried_in(self, rows: np.ndarray) -> list[Carried]:
        """Return the state in each of ``rows``, in NumPy."""
        leaves = [np.asarray(leaf) for leaf in state_rows.leaves_in(self.form, rows)]
        return [self.form.states_of([leaf[row] for leaf in leaves]) for row in range(len(rows))]

    def _write(self, states: list[Carried], rows: np.ndarray) -> Carried:
        """Put ``states`` into ``rows``, and return them as one batch in NumPy."""
        batch = jax.tree.map(lambda *leaves: np.stack(leaves), *states)
        rows[:, :STEPS] = state_rows.packed(self.form, jax.tree.leaves(batch))
        return batch

    def seen_at(self, model: BoundModel, rows: np.ndarray) -> dict[str, Any]:
        states = self._carried_in(rows)
        fields = {"states": rows, "observs": np.stack(list(map(self._observe_one, states)))}
        if self.suite.has_masks:
            fields["action_masks"] = np.stack(list(map(self._legal_one, states)))
        return fields

    def step_rows(self, model: BoundModel, rows: np.ndarray, actions: np.ndarray) -> OneStep:
        rows = rows.copy()
        rows[:, STEPS] += 1
        reached = []
        for row, carried, action in zip(rows, self._carried_in(rows), actions, strict=True):
            key = _key_in(int(row[KEY]), int(row[STEPS]))
            reached.append(self._carry(self.suite.play(key, self._state_of(carried), action)))
        after = self._write(reached, rows)
        rewards = after.reward.astype(np.float64)
        dead = after.terminated & self._ends_in_death
        out_of_time = is_out_of_time(rows[:, STEPS], self.max_episode_steps)
        done = after.terminated | after.truncated | out_of_time
        return OneStep(rows, rewards, dead, done, np.isnan(rewards))

    def timed_out(self, model_states: StatesModel, env_states: StatesEnv) -> np.ndarray:
        reached = self._carried_in(self.step(model_states, env_states).states)
        return np.array([not carried.terminated for carried in reached])

    def reseed(self, env_states: StatesEnv, seeds: np.ndarray) -> StatesEnv:
        walkers = super().reseed(env_states, seeds)
        if self.uses_chance:
            rows = walkers.states
            keys = [_key_in(int(future), 0) for future in rows[:, KEY]]
            self._write(list(map(with_luck_from, keys, self._carried_in(rows))), rows)
        return walkers


def _key_in(future: int, step: int) -> jax.Array:
    """Return the key of one step of the random future that a row's ``KEY`` fixes."""
    return _folded(np.array(divmod(future, 2**32), np.uint32), step)


@jax.jit
def _folded(bits: jax.Array, step: int) -> jax.Array:
    return jax.random.fold_in(jax.random.wrap_key_data(bits, impl="threefry2x32"), step)
