"""Bounds whose axes have names, and may be choices among any objects."""

import copy
import numbers
import reprlib
from collections.abc import Collection, Iterable, Mapping
from typing import Any, Self

import numpy as np

from fragile_plan.bounds import Bounds
from fragile_plan.errors import InvalidValueError
from fragile_plan.support.checks import suggest

_FORMS = "give a tuple (low, high), or a list of choices"


class NamedPoints(list[dict[str, Any]]):
    """A list of points, each a dict. Indexing it by a name gives that variable's values, (n,)."""

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return NamedPoints(super().__getitem__(index))
        if not isinstance(index, str):
            return super().__getitem__(index)
        values = [point[index] for point in self]
        if all(isinstance(value, numbers.Number) for value in values):
            return np.array(values)
        return np.fromiter(values, dtype=object, count=len(values))


class NamedBounds(Bounds):
    """A box with an axis for each variable. That of a choice holds its place in the list.

    Args:
        variables: From each name to a tuple (low, high), or to a list of choices.

    Attributes:
        names: Those of the axes, in order.
        choices: By name, the lists of those that are choices.
        whole_names: The ranges whose values are given to the user as ``int``.
    """

    def __init__(self, variables: Mapping[str, Any]) -> None:
        if not variables:
            raise InvalidValueError(f"bounds={{}} has no variable: for each name, {_FORMS}.")
        low, high = np.array([_limits(name, given) for name, given in variables.items()]).T
        super().__init__(low=low, high=high)
        self.names = list(variables)
        self.choices = {
            name: list(given) for name, given in variables.items() if isinstance(given, list)
        }
        self.whole_names: frozenset[str] = frozenset()

    def __repr__(self) -> str:
        return f"NamedBounds({self.described()['variables']})"

    def described(self) -> dict[str, Any]:
        limits = zip(self.names, self.low.tolist(), self.high.tolist(), strict=True)
        variables: dict[str, Any] = {name: (low, high) for name, low, high in limits}
        for name, choices in self.choices.items():
            variables[name] = [_described(choice) for choice in choices]
        return {"variables": variables, "order": self.names}

    def axis_name(self, axis: int) -> str:
        return repr(self.names[axis])

    def unordered(self) -> np.ndarray:
        return np.array([name in self.choices for name in self.names])

    def with_whole(self, names: Any) -> Self:
        """Return the same box, in which the variables ``names`` take only whole numbers."""
        twin = copy.copy(self)
        flags = self.flags("integrality", names)
        twin.whole_names = frozenset(np.array(self.names)[flags].tolist())
        return twin

    def flags(self, option: str, names: Any) -> np.ndarray:
        """Return which axes, (D,), the list of ``names`` holds. True stands for every range."""
        if names is True:
            return ~self.unordered()
        if names is None or names is False:
            return np.zeros(len(self.names), bool)
        listed = [names] if isinstance(names, str) else names
        if not isinstance(listed, Collection) or isinstance(listed, Mapping):
            raise InvalidValueError(f"{option}={names!r:.80}: give a list of variables' names.")
        self._check_ranges(option, listed)
        return np.array([name in listed for name in self.names])

    def sizes(self, option: str, given: Any) -> np.ndarray | None:
        """Return a size for each axis, (D,), from one number or from a dict for all the ranges."""
        if given is None:
            return None
        ranges = [name for name in self.names if name not in self.choices]
        if not isinstance(given, Mapping):
            given = dict.fromkeys(ranges, given)
        self._check_ranges(option, given)
        sizes = {name: len(choices) for name, choices in self.choices.items()}
        for name in ranges:
            if not (isinstance(given.get(name), numbers.Real) and given[name] > 0):
                raise InvalidValueError(f"{option} needs a positive number for {name!r}.")
            sizes[name] = given[name]
        return np.array([sizes[name] for name in self.names], dtype=np.float64)

    def _check_ranges(self, option: str, names: Iterable[Any]) -> None:
        for name in names:
            self._check_known(option, name)
            if name in self.choices:
                raise InvalidValueError(
                    f"{option} names {name!r}, which is a list of choices: leave it out, or give "
                    "it a tuple (low, high)."
                )

    def _check_known(self, source: str, name: Any) -> None:
        if not isinstance(name, str) or name not in self.names:
            raise InvalidValueError(
                f"{source} names {name!r}, which is no variable. {suggest(str(name), self.names)}"
            )

    def for_user(self, points: np.ndarray) -> NamedPoints:
        rows = points.tolist()
        return NamedPoints(
            {name: self._value(name, number) for name, number in zip(self.names, row, strict=True)}
            for row in rows
        )

    def _value(self, name: str, number: float) -> Any:
        if name in self.choices:
            return self.choices[name][round(number)]
        return round(number) if name in self.whole_names else number

    def from_user(self, source: str, points: Any) -> np.ndarray:
        """Return a dict, or a list of dicts, as (n, D)."""
        if isinstance(points, np.ndarray) and points.dtype.names == tuple(self.names):
            return np.array(points.tolist(), dtype=np.float64)
        listed = [points] if isinstance(points, Mapping) else points
        if not (isinstance(listed, Collection) and all(isinstance(p, Mapping) for p in listed)):
            raise InvalidValueError(
                f"{source}={points!r:.80}: a point is a dict of {', '.join(self.names)}."
            )
        rows = [self._row(source, point) for point in listed]
        return np.array(rows, dtype=np.float64).reshape(len(rows), len(self.names))

    def for_file(self, point: np.ndarray) -> np.ndarray:
        """Return a point as a record of numbers, which needs no pickle whatever the choices are."""
        return np.array([tuple(point)], dtype=[(name, np.float64) for name in self.names])

    def _row(self, source: str, point: Mapping[str, Any]) -> list[float]:
        for name in point:
            self._check_known(source, name)
        for name in self.names:
            if name not in point:
                raise InvalidValueError(f"{source} has no value for {name!r}: give every variable.")
        return [self._number(source, name, point[name]) for name in self.names]

    def _number(self, source: str, name: str, value: Any) -> float:
        if name not in self.choices:
            if not isinstance(value, numbers.Real):
                raise InvalidValueError(f"{source} has {name}={value!r:.80}: give a number.")
            return float(value)
        place = _place_of(value, self.choices[name])
        if place is None:
            raise InvalidValueError(
                f"{source} has {name}={value!r:.80}, which is not among its choices: give one of "
                f"{reprlib.repr(self.choices[name])}."
            )
        return place


def _limits(name: Any, given: Any) -> tuple[float, float]:
    if not isinstance(name, str) or not name:
        raise InvalidValueError(f"bounds has the key {name!r}: name each variable by a string.")
    stated = f"bounds[{name!r}]={given!r:.80}"
    if isinstance(given, list):
        if not given:
            raise InvalidValueError(f"{stated} has no choices: give at least one.")
        return 0, len(given) - 1
    is_pair = isinstance(given, tuple) and len(given) == 2
    if not (is_pair and all(limit is None or isinstance(limit, numbers.Real) for limit in given)):
        raise InvalidValueError(f"{stated}: {_FORMS}.")
    try:
        box = Bounds(low=given[0], high=given[1])
    except InvalidValueError as error:
        raise InvalidValueError(f"{stated}: low must be a number no greater than high.") from error
    return box.low.item(), box.high.item()


def _place_of(value: Any, choices: list[Any]) -> int | None:
    """Return where ``value`` is: itself, or else an equal one, of its own type if there is one."""
    for place, choice in enumerate(choices):
        if choice is value:
            return place
    equal = [place for place, choice in enumerate(choices) if _equal(choice, value)]
    alike = [place for place in equal if type(choices[place]) is type(value)]
    return next(iter(alike + equal), None)


def _equal(a: Any, b: Any) -> bool:
    if hasattr(a, "shape") or hasattr(b, "shape"):
        return np.array_equal(a, b)
    return bool(a == b)


def _described(choice: Any) -> str:
    """Return a text that is the same in every process, which an object's ``repr`` need not be."""
    if isinstance(choice, np.generic | np.ndarray):
        choice = choice.tolist()
    if choice is None or isinstance(choice, str | bytes | numbers.Number):
        return repr(choice)
    if isinstance(choice, list | tuple):
        return f"({', '.join(map(_described, choice))})"
    if isinstance(choice, dict):
        return _described(list(choice.items()))
    return getattr(choice, "__qualname__", type(choice).__qualname__)
