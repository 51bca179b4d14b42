"""A simulator given as batched functions of NumPy, Torch or JAX arrays."""

import contextlib
import functools
import sys
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from fragile_plan.envs import state_rows
from fragile_plan.envs.actions import ActionFormat, batch_size_of
from fragile_plan.envs.base import Environment
from fragile_plan.envs.bound_model import OFFERED, BoundModel, ModelFunctions, check_step
from fragile_plan.envs.costs import BatchFunction, Costs, optional
from fragile_plan.envs.given import given_to
from fragile_plan.envs.model_probe import check_has_move, probe_model
from fragile_plan.envs.state_forms import Leaves, StateForm, take_apart
from fragile_plan.envs.state_rows import KEY, KEY_LIMIT, STEPS, steps_played
from fragile_plan.envs.torch_modules import ModuleGuard
from fragile_plan.errors import InvalidValueError
from fragile_plan.kernels.random import make_key
from fragile_plan.states import StatesEnv, StatesModel
from fragile_plan.support.checks import check_callable, check_int, check_seed

# Actions tried before a cost or a state that is not finite is taken to be everyone's.
_TRIALS = 64


class Dynamics(Environment):
    """Your own model, as functions of a batch of NumPy, Torch or JAX arrays.

    A state is a vector, or a tree of arrays of any shapes and types: dicts, tuples, named tuples
    and classes registered with JAX. The functions get n states, in which each array has gained a
    first axis, in the kind of array that ``StepSwarm.plan`` was given, or else that of ``start``.

    Each row must depend on that row alone, and n varies from call to call. Any function may write
    into its arguments, and may ask by name for ``params``, which ``plan`` was given, and for ``t``,
    (n,), the number of the step from 0: at the state that ``plan`` was given, or at the start of a
    ``run``. Torch modules that they call are in evaluation mode while they plan.

    Args:
        step: ``step(states, actions)`` gives the next states. Actions are (n, nu), or if discrete
            (n,) integers. A noisy one also takes ``rng`` or ``key``: a NumPy or Torch generator,
            or a JAX key. A list of functions is an ensemble.
        action_space: A Gymnasium ``Box`` or ``Discrete``.
        cost: ``cost(next_states, actions)`` gives (n,). One that is not finite kills its walker.
        reward: The same with the other sign.
        final_cost: ``final_cost(states)`` is added where a look-ahead ends, unless that is done.
        is_dead: ``is_dead(states)`` gives (n,) booleans. The plan that lives longer wins.
        is_done: The same for states at which the episode is over, and is judged by its return.
        legal: ``legal(states)`` gives (n, actions) booleans. With none true, the episode is over.
        observe: ``observe(states)`` gives (n, ...), between which distances are measured.
        start: The first state of ``run()``, or a function from a NumPy generator to one.

    Attributes:
        members: The ``step`` functions.
        costs: The functions that judge a step.
        is_jitted: Whether the functions are a JAX suite's own, compiled. They are not probed, nor
            watched for changes or for a NaN in a state, and searches are compiled by default.
    """

    default_samples_per_step = 4096
    keeps_dt = True
    method = "batched functions"
    is_jitted = False
    # Half of float32's digits: far above what another order of summing changes in one step.
    rounding = 3e-4
    action_space: spaces.Box | spaces.Discrete
    _is_done: BatchFunction | None = None
    _legal: BatchFunction | None = None

    def __init__(
        self,
        step: BatchFunction | Sequence[BatchFunction],
        *,
        action_space: spaces.Space[Any],
        cost: BatchFunction | None = None,
        reward: BatchFunction | None = None,
        final_cost: BatchFunction | None = None,
        is_dead: BatchFunction | None = None,
        is_done: BatchFunction | None = None,
        legal: BatchFunction | None = None,
        observe: BatchFunction | None = None,
        start: Any = None,
    ) -> None:
        self.members = _members_of(step)
        if not isinstance(action_space, spaces.Box | spaces.Discrete):
            raise InvalidValueError(
                f"action_space={action_space!r}: use a gymnasium.spaces.Box, such as "
                "Box(-1, 1, (2,)), or a Discrete."
            )
        self.action_space = action_space
        self.action_format = ActionFormat(action_space, self.name)
        self.costs = Costs(cost, reward, final_cost, is_dead, OFFERED)
        self.has_final_rewards = final_cost is not None
        self._observe = optional("observe", observe, "states", offered=OFFERED)
        self._is_done = optional("is_done", is_done, "states", offered=OFFERED)
        self._legal = optional("legal", legal, "states", offered=OFFERED)
        if legal is not None and not self.action_format.is_discrete:
            raise InvalidValueError(
                f"legal was given with action_space={action_space!r}: masks need a Discrete. To "
                "forbid states, use is_dead."
            )
        self.start = start
        if start is not None:
            self._start_form, _ = self.first_state(0)

    @functools.cached_property
    def functions(self) -> ModelFunctions:
        """The user's functions by name, with what each asks for."""
        return self.functions_with()

    def functions_with(self, **further: BatchFunction | None) -> ModelFunctions:
        """Return ``functions``, and further ones of states alone."""
        own = {"observe": self._observe, "is_done": self._is_done, "legal": self._legal}
        return ModelFunctions(
            self.members,
            self.costs,
            own | further,
            self.for_user,
            watches_for_nan=not self.is_jitted,
        )

    def for_user(self, states: Any) -> Any:
        """Return the functions' kind of ``states``, with any first axes, as a user knows them."""
        return states

    def __getstate__(self) -> dict[str, Any]:
        derived = ("functions", "_start_form")
        return {name: value for name, value in vars(self).items() if name not in derived}

    @property
    def takes_params(self) -> bool:
        return self.functions.take_params

    @property
    def n_members(self) -> int:
        return len(self.members)

    @property
    def is_noisy(self) -> bool:
        form = self.known_form
        return self.functions.take_rng or (form is not None and form.has_keys)

    @property
    def uses_chance(self) -> bool:
        return self.is_noisy or self.n_members > 1

    def take_apart(self, name: str, value: Any, is_batch: bool = False) -> tuple[StateForm, Leaves]:
        """Return the form and the leaves of a state that the user gave, or of a batch of them."""
        as_floats = self.action_format.dtype.kind == "f"
        return take_apart(name, value, as_floats, is_batch)

    @functools.cached_property
    def _start_form(self) -> StateForm | None:
        if self.start is None:
            return None
        form, _ = self.first_state(0)
        return form

    @property
    def known_form(self) -> StateForm | None:
        """The form of the state that ``plan`` is working on, or else of ``start``."""
        return given_to(self).form or self._start_form

    @property
    def form(self) -> StateForm:
        form = self.known_form
        if form is None:
            raise self._no_start()
        return form

    def _no_start(self) -> InvalidValueError:
        return InvalidValueError(
            "This Dynamics has no first state: build it with start=. Only StepSwarm.plan does "
            "without, and not with workers."
        )

    @contextlib.contextmanager
    def _bound(self) -> Iterator[BoundModel]:
        form = self.form
        with form.kind.untracked(), ModuleGuard() as guard:
            yield BoundModel(self.functions, form, given_to(self).params, guard)

    def first_state(self, seed: int) -> tuple[StateForm, Leaves]:
        """Return the form and the leaves of the state at which the seed's episode starts."""
        start = self.start(np.random.default_rng(seed)) if callable(self.start) else self.start
        return self.take_apart("start", start)

    def walkers_at(
        self, root: Leaves, steps: int = 0, key: int = 0, batch_size: int = 1
    ) -> StatesEnv:
        """Return walkers at one state, which ``steps`` led to, in the future that ``key`` fixes."""
        self.form.check_finite(root)
        row = state_rows.new_rows(self.form, root, steps, key)
        rows = row.repeat(check_int("batch_size", batch_size), axis=0)
        with self._bound() as model:
            return StatesEnv(batch_size, **self.seen_at(model, rows))

    def seen_at(self, model: BoundModel, rows: np.ndarray) -> dict[str, Any]:
        """Return the fields of walkers that follow from their ``rows``."""
        leaves = state_rows.leaves_in(model.form, rows)
        times = self._times(model, rows)
        fields = {
            "states": rows,
            "observs": np.array(model.kind.read(model.observed(leaves, times))),
        }
        if model.has("legal"):
            masks = model.legal(leaves, times, self.action_format.n_choices)
            fields["action_masks"] = np.array(model.kind.read(masks))
        return fields

    def is_forbidden(self, root: StatesEnv) -> bool:
        with self._bound() as model:
            leaves = state_rows.leaves_in(model.form, root.states)
            return bool(_flags(model, "is_dead", leaves, self._times(model, root.states))[0])

    def plain_states(self, rows: np.ndarray) -> Any:
        return self.for_user(self.form.states_of(state_rows.leaves_in(self.form, rows)))

    def _times(self, model: BoundModel, rows: np.ndarray) -> Any:
        return model.kind.put(steps_played(rows)) if self.functions.take_time else None

    def reset(self, batch_size: int = 1, *, seed: int | None = None) -> StatesEnv:
        walkers = self.start_walkers(batch_size, seed)
        with self._bound() as model:
            root = state_rows.leaves_in(model.form, walkers.states[:1])
            probe_model(model, root, self.action_format)
        return walkers

    def start_walkers(self, batch_size: int, seed: int | None) -> StatesEnv:
        """Do as ``reset``, but leave the functions untried: they may be for other arrays."""
        if self.start is None:
            raise self._no_start()
        seed = check_seed(seed)
        key = make_key(seed, "episode") if self.uses_chance else 0
        _, root = self.first_state(seed)
        return self.walkers_at(root, key=key, batch_size=batch_size)

    def capture(self, live_env: Any) -> StatesEnv:
        form, root = self.take_apart("The state", live_env)
        shapes = [leaf.shape for leaf in form.leaves]
        start_shapes = [leaf.shape for leaf in self.form.leaves]
        if shapes != start_shapes:
            raise InvalidValueError(
                f"The state has arrays of shapes {shapes}: pass one like start, {start_shapes}."
            )
        if form is not self.form:
            root = [
                self.form.kind.put(form.kind.read(array), leaf.dtype)
                for array, leaf in zip(root, self.form.leaves, strict=True)
            ]
        with self._bound() as model:
            check_has_move(model, root, self.action_format, step=0)
        return self.walkers_at(root)

    def reseed(self, env_states: StatesEnv, seeds: np.ndarray) -> StatesEnv:
        walkers = env_states.take(np.arange(env_states.n))
        if self.uses_chance:
            walkers.states[:, KEY] = np.asarray(seeds).astype(np.uint64) % np.uint64(KEY_LIMIT)
        return walkers

    def final_rewards(self, env_states: StatesEnv) -> np.ndarray | None:
        if not self.has_final_rewards:
            return None
        rows = env_states.states
        with self._bound() as model:
            leaves = state_rows.leaves_in(model.form, rows)
            times = self._times(model, rows)
            rewards = model.kind.read(model.final_rewards(leaves, times)).astype(float)
            return np.where(_flags(model, "is_done", leaves, times), 0.0, rewards)

    def step(self, model_states: StatesModel, env_states: StatesEnv) -> StatesEnv:
        n = batch_size_of(model_states, env_states.n)
        actions, dts = self.action_format.moves(model_states, n)
        rows = np.repeat(env_states.states, n // len(env_states.states), axis=0)
        rewards = np.zeros(n)
        dead = np.zeros(n, bool)
        done = np.zeros(n, bool)
        taken = np.zeros(n, np.int64)
        going = np.arange(n)
        with self._bound() as model:
            while len(going):
                before = rows[going]
                outcome = self.step_rows(model, before, actions[going])
                finite = np.isfinite(outcome.rewards)
                if not (finite | outcome.dead).any():
                    self._refuse_if_hopeless(model, before[:1], outcome.has_nan[0])
                rows[going] = outcome.rows
                rewards[going] += np.where(finite, outcome.rewards, 0.0)
                dead[going] = outcome.dead | ~finite
                done[going] = outcome.done
                taken[going] += 1
                going = np.flatnonzero((taken < dts) & ~(dead | done))
            fields = self.seen_at(model, rows)
        if "action_masks" in fields:
            done |= ~fields["action_masks"].any(axis=1)
        return StatesEnv(
            n, **fields, rewards=rewards, oobs=dead, terminals=done & ~dead, n_steps=taken
        )

    def _refuse_if_hopeless(self, model: BoundModel, before: np.ndarray, led_to_nan: bool) -> None:
        """Raise if no action from the one row ``before`` is any better than that which failed."""
        # Later on, a cost that is infinite whatever is done is a trap, and not a mistake.
        if steps_played(before)[0] > 0 and not led_to_nan:
            return
        tried = self.action_format.sample(np.random.default_rng(0), _TRIALS)
        if model.has("legal"):
            mask = self.seen_at(model, before)["action_masks"][0]
            tried = np.flatnonzero(mask) + self.action_format.low
        outcome = self.step_rows(model, before.repeat(len(tried), axis=0), tried)
        if not np.isfinite(outcome.rewards).any():
            raise self.costs.not_finite()

    def step_rows(self, model: BoundModel, rows: np.ndarray, actions: np.ndarray) -> "OneStep":
        """Step each of ``rows`` once, in the future that its key fixes."""
        kind = model.kind
        form = model.form
        rows = rows.copy()
        members = (rows[:, KEY] % self.n_members).astype(np.int64)
        # A walker's luck must not depend on its place in the batch, so noisy ones go one by one.
        labels = np.arange(len(rows)) if model.noisy else members
        for label in np.unique(labels):
            group = np.flatnonzero(labels == label)
            part = rows[group]
            rng = None
            if model.noisy:
                steps, future = part[0, [STEPS, KEY]].astype(np.int64).tolist()
                rng = kind.generator(make_key(steps, future))
            before = state_rows.leaves_in(form, part)
            moves = own_actions(form, actions[group])
            member = members[group[0]]
            after = model.next_states(member, before, moves, self._times(model, part), rng)
            rows[group, :STEPS] = state_rows.packed(form, after)
        after = state_rows.leaves_in(form, rows)
        times = self._times(model, rows)
        rows[:, STEPS] += 1
        has_nan = np.zeros(len(rows), bool)
        for place in form.float_leaves:
            values = kind.read(after[place])
            has_nan |= np.isnan(values).any(axis=tuple(range(1, values.ndim)))
        rewards = kind.read(model.rewards(model.copies(after), own_actions(form, actions), times))
        dead = _flags(model, "is_dead", after, times)
        done = _flags(model, "is_done", after, times)
        return OneStep(rows, np.where(has_nan, np.nan, rewards), dead, done, has_nan)


class OneStep(NamedTuple):
    """Where a step led: the next rows, (n, width), and for each a reward and flags, (n,)."""

    rows: np.ndarray
    rewards: np.ndarray
    dead: np.ndarray
    done: np.ndarray
    has_nan: np.ndarray


def _flags(model: BoundModel, name: str, leaves: Leaves, times: Any) -> np.ndarray:
    flags = model.flags(name, leaves, times)
    return np.zeros(leaves[0].shape[0], bool) if flags is None else model.kind.read(flags)


def own_actions(form: StateForm, actions: np.ndarray) -> Any:
    """Return NumPy ``actions`` as the model's functions take them."""
    if actions.dtype.kind == "f":
        return form.kind.put(actions, form.action_dtype)
    return form.kind.put(actions.astype(np.int64))


def _members_of(step: Any) -> list[BatchFunction]:
    torch = sys.modules.get("torch")
    is_list = isinstance(step, Sequence) or (torch and isinstance(step, torch.nn.ModuleList))
    members = list(step) if is_list else [step]
    if not members:
        raise InvalidValueError(f"step={step!r}: pass a function, or a list of at least one.")
    for member in members:
        check_step(check_callable("step", member))
    return members
