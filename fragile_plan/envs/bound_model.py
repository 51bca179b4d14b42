"""Calling the functions of a ``Dynamics``: what each asks for by name, and what it must return."""

import functools
from collections.abc import Callable
from inspect import Parameter
from typing import Any, NamedTuple

from fragile_plan.envs.costs import (
    BatchFunction,
    Costs,
    as_flags,
    describe,
    is_real_array,
    one_for_each_row,
    signature_of,
    takes,
)
from fragile_plan.envs.state_forms import Leaves, StateForm
from fragile_plan.envs.torch_modules import ModuleGuard
from fragile_plan.errors import InvalidValueError

OFFERED = ("t", "params")
"""What any function may ask for by name. A ``step`` may ask for random numbers too."""
_GENERATORS = ("rng", "key")
_PASSED_BY_NAME = (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)


class Wants(NamedTuple):
    """What a function asks for beyond its usual arguments."""

    t: bool = False
    params: bool = False
    needs_params: bool = False  # It has no default for them.
    rng: str | None = None  # Its own name for the generator or key.

    @classmethod
    def of(cls, function: BatchFunction, n_arguments: int, may_be_noisy: bool = False) -> "Wants":
        signature = signature_of(function)
        further = list(signature.parameters.values())[n_arguments:] if signature else []
        named = {each.name: each for each in further if each.kind in _PASSED_BY_NAME}
        required = [
            name for name, parameter in named.items() if parameter.default is Parameter.empty
        ]
        # With a number as its default, t is the function's own, such as the length of a step.
        wants_time = "t" in required or ("t" in named and named["t"].default is None)
        generators = [name for name in _GENERATORS if name in named]
        rng = generators[0] if generators and may_be_noisy else None
        return cls(
            t=wants_time, params="params" in named, needs_params="params" in required, rng=rng
        )

    def arguments(self, name: str, t: Any, params: Any, rng: Any = None) -> dict[str, Any]:
        """Return the keyword arguments with which to call the function ``name``."""
        named = {}
        if self.t:
            named["t"] = t
        if self.params and params is not None:
            named["params"] = params
        elif self.needs_params:
            raise InvalidValueError(
                f"{name} takes params, and there are none: call plan(state, params=...), or give "
                "that argument a default."
            )
        if self.rng:
            named[self.rng] = rng
        return named


def check_step(step: BatchFunction) -> None:
    rng = Wants.of(step, 2, may_be_noisy=True).rng
    offered = (*OFFERED, rng) if rng else OFFERED
    if takes(step, 2, offered) is False:
        raise InvalidValueError(
            f"step={step!r} takes {signature_of(step)}: it must take (states, actions), and may "
            "take t, params, and rng or key, by those names."
        )


class ModelFunctions:
    """All of a model's functions by name, with what each wants."""

    def __init__(
        self,
        members: list[BatchFunction],
        costs: Costs,
        of_states: dict[str, Any],
        for_user: Callable[[Any], Any] | None = None,
        watches_for_nan: bool = True,
    ) -> None:
        """``of_states`` has the further functions of states alone, or None, by name."""
        self.costs = costs
        self.for_user = for_user
        self.watches_for_nan = watches_for_nan
        self.steps = ["step"] if len(members) == 1 else [f"step[{i}]" for i in range(len(members))]
        self.by_name = dict(zip(self.steps, members, strict=True))
        self.wants = {
            name: Wants.of(step, 2, may_be_noisy=True) for name, step in self.by_name.items()
        }
        others = costs.functions | {name: f for name, f in of_states.items() if f is not None}
        for name, function in others.items():
            self.by_name[name] = function
            n_arguments = 2 if name in ("cost", "reward") else 1
            self.wants[name] = Wants.of(function, n_arguments)
        self.take_time = any(wants.t for wants in self.wants.values())
        self.take_rng = any(wants.rng for wants in self.wants.values())
        self.take_params = any(wants.params for wants in self.wants.values())
        self.need_params = any(wants.needs_params for wants in self.wants.values())


class BoundModel:
    """A model's functions, on one form of state and with one value of ``params``.

    States come and go as their leaves, each (n, ...). Each function gets arrays of its own, so it
    may write into them. ``t`` is (n,) step numbers, or None if no function takes them.
    """

    def __init__(
        self, functions: ModelFunctions, form: StateForm, params: Any, guard: ModuleGuard | None
    ) -> None:
        self.functions = functions
        self.form = form
        self.kind = form.kind
        self.noisy = functions.take_rng or form.has_keys
        self.params = params
        self._guard = guard

    def has(self, name: str) -> bool:
        return name in self.functions.by_name

    def _call(self, name: str, *arguments: Any, t: Any = None, rng: Any = None) -> Any:
        function = self.functions.by_name[name]
        wants = self.functions.wants[name]
        named = wants.arguments(name, self.kind.copy(t) if wants.t else None, self.params, rng)
        if self._guard is None:
            return function(*arguments, **named)
        return self._guard.call(function, *arguments, **named)

    def copies(self, leaves: Leaves) -> Leaves:
        return [self.kind.copy(leaf) for leaf in leaves]

    def states_for_user(self, leaves: Leaves) -> Any:
        states = self.form.states_of(leaves)
        for_user = self.functions.for_user
        return states if for_user is None else for_user(states)

    def _lent(self, leaves: Leaves) -> Any:
        """Return the states as a function takes them, in arrays that it may write into."""
        return self.form.states_of(self.copies(leaves))

    def next_states(self, member: int, leaves: Leaves, actions: Any, t: Any, rng: Any) -> Leaves:
        """Step by one member. It may write into ``leaves`` and into ``actions``."""
        name = self.functions.steps[member]
        after = self._call(name, self.form.states_of(leaves, rng), actions, t=t, rng=rng)
        return self.form.leaves_like(leaves, after, name)

    def rewards(self, after: Leaves, actions: Any, t: Any) -> Any:
        """Return the reward of the steps by which ``actions`` led to ``after``: (n,).

        It may write into both.
        """
        caller = functools.partial(self._call, t=t)
        return self.functions.costs.rewards(
            self.form.states_of(after), actions, self.kind.xp, caller
        )

    def flags(self, name: str, leaves: Leaves, t: Any) -> Any:
        """Return what ``is_dead`` or ``is_done`` says, (n,), or None if there is no such one."""
        if not self.has(name):
            return None
        return as_flags(name, self.numbers(name, leaves, t), self.kind.xp)

    def numbers(self, name: str, leaves: Leaves, t: Any) -> Any:
        """Return the answer, (n,), of a function of states alone."""
        answer = self._call(name, self._lent(leaves), t=t)
        return one_for_each_row(name, answer, leaves[0].shape[0], self.kind.xp)

    def rows(self, name: str, leaves: Leaves, t: Any, shape: tuple[int, ...] | None) -> Any:
        """Return the answer of a function of states alone: a row for each, of ``shape`` or any."""
        answer = self._call(name, self._lent(leaves), t=t)
        n = leaves[0].shape[0]
        fits = is_real_array(answer, self.kind.xp) and tuple(answer.shape[:1]) == (n,)
        if not (fits and shape in (None, tuple(answer.shape[1:]))):
            wanted = f"({n}, ...)" if shape is None else (n, *shape)
            raise InvalidValueError(
                f"{name} returned {describe(answer)}: return a row for each state, shape {wanted}"
                ", in the kind of array that it was given."
            )
        return answer

    def final_rewards(self, leaves: Leaves, t: Any) -> Any:
        """Return the worth of ending at these states, (n,), or None if nothing estimates it."""
        signs = {"final_cost": -1.0, "value": 1.0}
        parts = [
            sign * self.numbers(name, leaves, t) for name, sign in signs.items() if self.has(name)
        ]
        return sum(parts[1:], parts[0]) if parts else None

    def legal(self, leaves: Leaves, t: Any, n_choices: int) -> Any:
        """Return which actions are allowed, (n, n_choices), or None if there is no ``legal``."""
        if not self.has("legal"):
            return None
        return as_flags("legal", self.rows("legal", leaves, t, (n_choices,)), self.kind.xp)

    def observed(self, leaves: Leaves, t: Any) -> Any:
        """Return what ``observe`` makes of the states, (n, ...). By default, all their numbers."""
        if self.has("observe"):
            return self.rows("observe", leaves, t, None)
        return self.form.joined(leaves)
