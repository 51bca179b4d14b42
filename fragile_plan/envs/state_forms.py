"""The form of a model's state: one vector, or a tree of arrays."""

import copy
import functools
import math
import numbers
import re
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import array_api_compat
import numpy as np
import optree

from fragile_plan.envs.array_kinds import FLOAT, ArrayKind, is_foreign, kind_of
from fragile_plan.envs.costs import describe, is_real_array
from fragile_plan.errors import InvalidValueError

Leaves = list[Any]
"""The arrays of some states, in order, each with a first axis of rows. JAX keys are left out."""

# JAX's older keys are plain pairs of numbers, so only their names tell them apart.
_KEY_NAME = re.compile(r"(key|rng)s?\W*$", re.IGNORECASE)
# Folded into a step's key, so that the keys inside its states draw other numbers than it does.
_KEYS_IN_STATE = 0x5EED


class Leaf(NamedTuple):
    """One array of a single state. ``name`` is its path, such as ``['pos']`` or ``.speed``."""

    name: str
    shape: tuple[int, ...]
    dtype: Any
    is_key: bool


class StateForm:
    """Takes a model's states apart into their leaves, and puts them together again.

    A JAX key inside a state would be cloned with its walker, who would so foresee the real luck.
    So none is kept: each step gets new ones.

    Attributes:
        kind: That of the first leaf of floats, or else of the first leaf.
        leaves: All but the keys.
    """

    def __init__(self, structure: Any, leaves: tuple[Leaf, ...], kind: ArrayKind) -> None:
        self._structure = structure
        self._library = _library_of(structure)
        # Torch cannot trace a structure that was made outside its graph, but it can a plain tree.
        is_plain = isinstance(structure, optree.PyTreeSpec)
        self._places: Any = structure.unflatten(range(len(leaves))) if is_plain else None
        self._all_leaves = leaves
        self.kind = kind
        self.leaves = [leaf for leaf in leaves if not leaf.is_key]
        self.is_vector = structure is None
        self.has_keys = len(self.leaves) < len(leaves)
        self.size = sum(math.prod(leaf.shape) for leaf in self.leaves)
        self.action_dtype = kind.dtype if kind.is_float else kind.real
        self.float_leaves = [
            place for place, leaf in enumerate(self.leaves) if kind.xp.isdtype(leaf.dtype, FLOAT)
        ]

    def on_any_device(self) -> "StateForm":
        """Return the same form with no device, which is how JAX sees it while tracing."""
        kind = copy.copy(self.kind)
        kind.device = None
        return _form(self._structure, self._all_leaves, kind)

    def states_of(self, leaves: Leaves, rng: Any = None) -> Any:
        """Return the user's kind of states. Any keys in them are drawn from ``rng``."""
        if self.is_vector:
            return leaves[0]
        if self.kind.is_in_torch_graph():
            return optree.tree_map(lambda place: leaves[place], self._places)
        if self.has_keys:
            leaves = self._with_keys(leaves, rng)
        return self._structure.unflatten(leaves)

    def _with_keys(self, leaves: Leaves, rng: Any) -> Leaves:
        random = sys.modules["jax"].random
        source = random.fold_in(random.key(0) if rng is None else rng, _KEYS_IN_STATE)
        rows = leaves[0].shape[: leaves[0].ndim - len(self.leaves[0].shape)]
        others = iter(leaves)
        complete = []
        for place, leaf in enumerate(self._all_leaves):
            if not leaf.is_key:
                complete.append(next(others))
            elif is_typed_key(leaf.dtype):
                complete.append(random.split(random.fold_in(source, place), (*rows, *leaf.shape)))
            else:
                complete.append(random.bits(random.fold_in(source, place), (*rows, *leaf.shape)))
        return complete

    def leaves_like(self, before: Leaves, answer: Any, source: str) -> Leaves:
        """Return the leaves of the ``answer`` that the function ``source`` gave to ``before``."""
        found = [answer] if self.is_vector else self._taken_apart(answer, source)
        for place, old in enumerate(before):
            new = found[place]
            if not (type(new) is type(old) and new.shape == old.shape and new.dtype == old.dtype):
                found[place] = self._cast(new, old, self.leaves[place].name, source)
        return found

    def _taken_apart(self, answer: Any, source: str) -> Leaves:
        if self.kind.is_in_torch_graph():  # The structure was checked before it was compiled.
            return optree.tree_leaves(answer)
        found, structure = self._library.tree_flatten(answer)
        if structure != self._structure:
            names = set(_names_in(self._library, answer)) ^ {leaf.name for leaf in self._all_leaves}
            change = f"state{min(names)} is in only one" if names else f"it is {structure}"
            raise InvalidValueError(
                f"{source} returned states of another structure than it was given: {change}. "
                f"Return {self._structure}."
            )
        return [
            array for array, leaf in zip(found, self._all_leaves, strict=True) if not leaf.is_key
        ]

    def _cast(self, new: Any, old: Any, name: str, source: str) -> Any:
        xp = self.kind.xp
        fits = is_real_array(new, xp) and new.shape == old.shape
        if not fits or (xp.isdtype(new.dtype, FLOAT) and not xp.isdtype(old.dtype, FLOAT)):
            where = f" for state{name}" if name else ""
            raise InvalidValueError(
                f"{source} returned {describe(new)}{where}: return the next states like those "
                f"that it was given, {describe(old)}."
            )
        return xp.astype(new, old.dtype)

    def joined(self, leaves: Leaves) -> Any:
        """Return all the numbers of each state as one row: (n, size)."""
        if self.is_vector:
            return leaves[0]
        xp = self.kind.xp
        rows = [leaf.reshape(leaf.shape[0], math.prod(leaf.shape[1:])) for leaf in leaves]
        return xp.concat([xp.astype(row, self.kind.real) for row in rows], axis=1)

    def change_from(self, old: "StateForm", *, types_count: bool) -> str | None:
        """Say which leaf differs from the ``old`` form's, and how, or return None."""
        was = old._leaves_in_words(types_count)
        now = self._leaves_in_words(types_count)
        for name in was | now:
            before = was.get(name, "absent")
            after = now.get(name, "absent")
            if before != after:
                return f"state{name} is {before}, and now it is {after}"
        return None

    def _leaves_in_words(self, with_types: bool) -> dict[str, str]:
        return {
            leaf.name: f"of shape {leaf.shape}" + (f" and type {leaf.dtype}" if with_types else "")
            for leaf in self.leaves
        }

    def check_finite(self, leaves: Leaves) -> None:
        """Refuse roots with a NaN. In a tree, an infinite leaf may well be meant."""
        for place in self.float_leaves:
            values = self.kind.read(leaves[place])
            is_bad = ~np.isfinite(values) if self.is_vector else np.isnan(values)
            if is_bad.any():
                root = np.argwhere(is_bad)[0][0]
                which = f" of root {root}" if len(values) > 1 else ""
                raise InvalidValueError(
                    f"The state{self.leaves[place].name}{which} is {values[root]}: use finite "
                    "numbers, with no NaN or inf."
                )


def take_apart(name: str, value: Any, as_floats: bool, is_batch: bool) -> tuple[StateForm, Leaves]:
    """Return the form of what the user gave as ``name``, and its leaves, each (roots, ...).

    Args:
        as_floats: Whether a vector of whole numbers stands for floats, as under a float action.
        is_batch: Whether ``value`` has an axis of roots already.
    """
    if isinstance(value, list) and value and all(map(is_foreign, value)):
        value = kind_of(value[0]).xp.stack(value)
    if not (is_foreign(value) or isinstance(value, np.ndarray | list) or _is_numbers(value)):
        found, structure = _library_for(value).tree_flatten(value, is_leaf=_is_numbers)
        if found and found[0] is not value:
            return _tree_apart(name, value, found, structure, is_batch)
    state = value if is_foreign(value) else np.asarray(value)
    kind = kind_of(state) if is_foreign(state) else None
    n_axes = 2 if is_batch else 1
    is_vector = state.ndim == n_axes and 0 not in state.shape
    if not (is_vector and is_real_array(state, kind.xp if kind else np)):
        wanted = (
            "a vector for each root, shape (roots, nx)"
            if is_batch
            else "one state, a vector of numbers of shape (nx,)"
        )
        raise InvalidValueError(f"{name} is {describe(state)}: pass {wanted}, or a tree of arrays.")
    kind = kind or ArrayKind(state)
    if as_floats and not kind.is_float:
        state = state * 1.0
        kind = kind_of(state)
    rows = state if is_batch else state[None]
    leaf = Leaf("", tuple(rows.shape[1:]), rows.dtype, is_key=False)
    return _form(None, (leaf,), kind), [rows]


def _tree_apart(
    name: str, value: Any, found: Leaves, structure: Any, is_batch: bool
) -> tuple[StateForm, Leaves]:
    names = _names_in(_library_of(structure), value, _is_numbers)
    foreign = [leaf for leaf in found if is_foreign(leaf) and not is_typed_key(leaf.dtype)]
    first_kind = kind_of(foreign[0] if foreign else np.zeros(1))
    leaves = []
    arrays: Leaves = []
    for path, given in zip(names, found, strict=True):
        array = _as_array(f"{name}{path}", given, first_kind)
        if is_batch and not _has_rows_like(array, arrays):
            first = f", and {name}{names[0]} has {len(found[0])} rows" if arrays else ""
            raise InvalidValueError(
                f"{name}{path} is {describe(array)}{first}: give every leaf the same first axis, "
                "with a row for each root."
            )
        rows = array if is_batch else array[None]
        is_key = array_api_compat.is_jax_array(array) and is_jax_key(path, array)
        leaves.append(Leaf(path, tuple(rows.shape[1:]), rows.dtype, is_key))
        if not is_key:
            arrays.append(rows)
    if not arrays:
        raise InvalidValueError(f"{name} holds only random keys: give it an array too.")
    floats = [array for array in arrays if first_kind.xp.isdtype(array.dtype, FLOAT)]
    return _form(structure, tuple(leaves), kind_of((floats or arrays)[0])), arrays


def _has_rows_like(array: Any, earlier: Leaves) -> bool:
    """Whether ``array`` has a first axis, as long as that of any ``earlier`` leaves."""
    if array.ndim == 0:
        return False
    return not earlier or array.shape[0] == earlier[0].shape[0]


def _as_array(name: str, given: Any, kind: ArrayKind) -> Any:
    if is_foreign(given):
        if is_typed_key(given.dtype) or is_real_array(given, kind.xp):
            # JAX's weak types would change in the first step, which a compiled loop refuses.
            return given.astype(given.dtype) if getattr(given, "weak_type", False) else given
    elif is_real_array(np.asarray(given), np):
        array = np.asarray(given)
        is_plain_float = not hasattr(given, "dtype") and array.dtype.kind == "f"
        return kind.put(array, kind.real if is_plain_float else None)
    raise InvalidValueError(
        f"{name} is {describe(given)}: use arrays of numbers, all of one library. Pass anything "
        "else as params."
    )


def is_typed_key(dtype: Any) -> bool:
    return str(dtype).startswith("key<")


def is_jax_key(path: str, array: Any) -> bool:
    """Whether the leaf at ``path`` of a state of JAX arrays holds random keys."""
    if is_typed_key(array.dtype):
        return True
    is_pair = array.dtype == np.uint32 and array.shape[-1:] == (2,)
    return is_pair and bool(_KEY_NAME.search(path))


def _is_numbers(value: Any) -> bool:
    """Whether ``value`` is a plain list or tuple of numbers, which is meant as an array."""
    if type(value) not in (list, tuple) or not value:
        return False
    return all(isinstance(item, numbers.Number) or _is_numbers(item) for item in value)


def _library_for(tree: Any) -> Any:
    """Only JAX knows the classes that are registered with it, and Torch compiles only optree."""
    jax = sys.modules.get("jax")
    if jax is None or any(map(array_api_compat.is_torch_array, optree.tree_leaves(tree))):
        return optree
    return jax.tree_util


def _library_of(structure: Any) -> Any:
    if structure is None or isinstance(structure, optree.PyTreeSpec):
        return optree
    return sys.modules["jax"].tree_util


def _names_in(library: Any, tree: Any, is_leaf: Callable[[Any], bool] | None = None) -> list[str]:
    if library is optree:
        return [accessor.codify("") for accessor in optree.tree_accessors(tree, is_leaf)]
    return [library.keystr(path) for path, _ in library.tree_leaves_with_path(tree, is_leaf)]


def _form(structure: Any, leaves: tuple[Leaf, ...], kind: ArrayKind) -> StateForm:
    """Return the one object for this form, so that what is compiled for it can be found again."""
    structure_type: Any = type(structure)
    forms = _known_forms(kind.xp, kind.device, structure_type)
    # Types of different libraries, and their structures, cannot be compared.
    key = structure, leaves
    if key not in forms:
        forms[key] = StateForm(structure, leaves, kind)
    return forms[key]


@functools.cache
def _known_forms(xp: Any, device: Any, structure_type: Any) -> dict[Any, StateForm]:
    return {}
