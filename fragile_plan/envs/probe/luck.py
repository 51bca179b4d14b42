"""Does the environment hide its luck from a planner?

It does not if a state holds a generator or a seed that ``reseed`` leaves as it is. A seed is known
by what it does, whichever library it feeds: it differs in every episode, and the least change to it
gives as different a future as another episode's seed does.
"""

import copy
import itertools
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from fragile_plan.envs.adapters import generators, jax_keys
from fragile_plan.envs.adapters.graph import Path
from fragile_plan.envs.probe.variables import Variable
from fragile_plan.envs.probe.walks import SHOWN, Deadline, Walks
from fragile_plan.states import StatesEnv, StatesModel, object_array

_EPISODES = 8
_FEWEST_EPISODES = 3
_STEPS = 6
_MOST_SUSPECTS = 6
# How much of a state is looked at. In an array, a seed comes before or after a board or a picture.
_MOST_ENTRIES = 2000
_DEEPEST = 12
_ENTRIES_AT_EACH_END = 64
# Bytes of such a length may be a hash. Longer ones are a C library's, and are not safe to change.
_DIGEST_LENGTHS = range(8, 65)
# A text such as "game-1234" may be a seed too, by its last number.
_LAST_NUMBER = re.compile(r"[0-9]{1,20}(?=[^0-9]*$)")
_LONGEST_TEXT = 128
# How many of its least changes a seed must range over. Hidden facts, such as which of a few doors
# has the prize, range over fewer. One that may be in plain sight, such as a cell, needs far more.
_WIDE = 200
_VERY_WIDE = 10**5
# The least change to a fraction, as a share of it: enough to pass through a hash of its digits.
_NUDGE = 1e-7
# The least change must do this share of what another episode's value does.
_AVALANCHE = 0.25

_Entries = dict[Path, Any]  # The numbers, generators and keys in one walker's state.


def foreseeable_luck(walks: Walks, deadline: Deadline) -> Path | None:
    """Return the path to a part of a walker's state that gives its future away, if one does."""
    starts = _starts(walks, deadline)
    entries = _entries_by_walker(starts)
    reseeded = walks.env.checked(walks.env.reseed(starts.copy(), np.ones(starts.n, int)), starts.n)
    kept = _unchanged(entries, _entries_by_walker(reseeded.take(np.arange(starts.n))))
    look_alike = bool((starts.observs == starts.observs[0]).all())
    sources = [path for path in kept if not _is_number(entries[0][path])]
    width = _WIDE if look_alike else _VERY_WIDE
    suspects = [path for path in kept if _ranges_widely([each[path] for each in entries], width)]
    if not (sources or suspects):
        return None
    moves, ends = _walk(walks, starts)
    for path in sources:
        if _is_drawn_from(path, entries, ends):
            return path
    if not look_alike:  # Then it may be the visible state itself, which actions would change.
        _, other_ends = _walk(walks, starts)
        indifferent = set(_unchanged(ends, other_ends))
        suspects = [path for path in suspects if path in indifferent]
    suspects.sort(key=lambda path: not _is_whole(entries[0][path]))  # Whole numbers first.
    for path in suspects[:_MOST_SUSPECTS]:
        if _avalanches(walks, starts, moves, path, [each[path] for each in entries]):
            return path
        if deadline.has_passed:
            break
    return None


def seed_kept_aside(walks: Walks, variables: list[Variable], seed: int) -> Variable | None:
    """Return a variable in which a reset leaves its seed, if steps draw their luck from that."""
    starts = walks.start(_EPISODES, seed)
    for variable in variables:
        value = variable.read()
        if not (_is_number(value) and value == seed):
            continue
        moves, _ = _walk(walks, starts)
        usual = _shown_along(walks, starts, moves)
        variable.write(value + 1)
        other = _shown_along(walks, starts, moves)
        variable.write(value)
        if not np.array_equal(usual, other):
            return variable
    return None


def _starts(walks: Walks, deadline: Deadline) -> StatesEnv:
    """Return one walker at the start of each of a few episodes."""
    starts = []
    for seed in walks.rng.integers(2**31, size=_EPISODES).tolist():
        starts.append(walks.start(1, seed))
        if len(starts) >= _FEWEST_EPISODES and deadline.has_passed:
            break
    return StatesEnv.merge_states(starts)


def _walk(walks: Walks, starts: StatesEnv) -> tuple[list[StatesModel], list[_Entries]]:
    """Return some random moves from ``starts``, and the entries of where they lead."""
    walkers = starts.copy()
    moves = []
    for _ in range(_STEPS):
        moves.append(walks.moves(walkers))
        walks.env.advance_segment(walkers, moves[-1].actions[:, None], moves[-1].dt[:, None].copy())
    return moves, _entries_by_walker(walkers)


def _shown_along(walks: Walks, starts: StatesEnv, moves: list[StatesModel]) -> np.ndarray:
    """Return all that ``moves`` show, as one vector."""
    walkers = starts.copy()
    shown = []
    for move in moves:
        walks.env.advance_segment(walkers, move.actions[:, None], move.dt[:, None].copy())
        shown += [walkers[name].astype(float).ravel() for name in SHOWN]
    return np.nan_to_num(np.concatenate(shown), posinf=0.0, neginf=0.0)


def _avalanches(
    walks: Walks, starts: StatesEnv, moves: list[StatesModel], path: Path, values: list[Any]
) -> bool:
    """Return whether the least change to an entry does about as much as the greatest."""
    nudged_values = [value - _least_change(value) for value in values]
    swapped_values = [*values[1:], values[0]]
    usual = _shown_along(walks, starts, moves)
    nudged = _shown_along(walks, _with_entry(starts, path, nudged_values), moves)
    swapped = _shown_along(walks, _with_entry(starts, path, swapped_values), moves)
    effect_of_swap = np.abs(swapped - usual).sum()
    effect_of_nudge = np.abs(nudged - usual).sum()
    return 0 < _AVALANCHE * effect_of_swap <= effect_of_nudge


def _is_drawn_from(path: Path, starts: list[_Entries], ends: list[_Entries]) -> bool:
    """A key is taken to be, since steps can draw from one without changing it."""
    return jax_keys.is_key(starts[0][path]) or path not in _unchanged(starts, ends)


def _ranges_widely(values: list[Any], width: int) -> bool:
    if not all(map(_is_number, values)) or len(set(values)) < len(values):
        return False
    spread = float(max(values)) - float(min(values))
    return spread >= width * float(max(map(_least_change, values)))


def _least_change(value: Any) -> Any:
    if isinstance(value, int | np.integer):
        return 1 if value else 0
    step = 1.0 if _is_whole(value) else _NUDGE * abs(value)
    return max(step, abs(np.spacing(value)))


def _is_number(value: Any) -> bool:
    is_real = isinstance(value, int | float | np.integer | np.floating)
    return is_real and not isinstance(value, bool)


def _is_whole(value: Any) -> bool:
    return isinstance(value, int | np.integer) or float(value).is_integer()


def _unchanged(before: list[_Entries], after: list[_Entries]) -> list[Path]:
    """Return the paths that every walker has, and at which nothing has changed."""
    return [
        path
        for path in before[0]
        if all(
            path in old and path in new and _comparable(old[path]) == _comparable(new[path])
            for old, new in zip(before, after, strict=True)
        )
    ]


def _comparable(entry: Any) -> Any:
    if _is_number(entry):
        return entry
    if generators.is_generator(entry):
        return generators.generator_state(entry)
    return jax_keys.words_of(entry).tobytes()


def _entries_by_walker(walkers: StatesEnv) -> list[_Entries]:
    fields = [(name, field) for name, field in walkers.items() if name not in SHOWN]
    by_walker = []
    for row in range(walkers.n):
        entries = (entry for name, field in fields for entry in _entries(field[row], (name,)))
        by_walker.append(dict(itertools.islice(entries, _MOST_ENTRIES)))
    return by_walker


def _entries(value: Any, path: Path) -> Iterator[tuple[Path, Any]]:
    if _is_number(value) or generators.is_generator(value) or jax_keys.is_surely_key(value):
        yield path, value
    elif len(path) < _DEEPEST:
        for key, part in _parts_of(value):
            yield from _entries(part, (*path, key))


def _parts_of(value: Any) -> Any:
    """Return the (key, part) pairs of what can be copied with one part replaced."""
    if isinstance(value, np.ndarray):
        indices = range(value.size)
        ends = {*indices[:_ENTRIES_AT_EACH_END], *indices[-_ENTRIES_AT_EACH_END:]}
        return [(index, value.flat[index]) for index in sorted(ends)]
    if isinstance(value, bytes) and len(value) in _DIGEST_LENGTHS:
        return [("digest", int.from_bytes(value))]
    if isinstance(value, str):
        number = _LAST_NUMBER.search(value) if len(value) <= _LONGEST_TEXT else None
        return [("number", int(number[0]))] if number else ()
    if isinstance(value, dict):
        return value.items()
    if isinstance(value, list | tuple):
        return enumerate(value)
    is_data = hasattr(value, "__dict__") and not callable(value)
    return vars(value).items() if is_data else ()


def _with_entry(walkers: StatesEnv, path: Path, values: list[Any]) -> StatesEnv:
    """Return a copy of ``walkers``, each with its own value at ``path``."""
    name, *keys = path
    rows = [_replaced(row, keys, value) for row, value in zip(walkers[name], values, strict=True)]
    field = walkers[name]
    is_opaque = field.dtype.hasobject and field.ndim == 1
    changed = walkers.copy()
    changed.update({name: object_array(rows) if is_opaque else np.array(rows, field.dtype)})
    return changed


def _replaced(holder: Any, keys: list[Any], value: Any) -> Any:
    if not keys:
        return value
    key, *deeper = keys
    part = _replaced(dict(_parts_of(holder))[key], deeper, value)
    if isinstance(holder, bytes):
        return part.to_bytes(len(holder))
    if isinstance(holder, str):
        return _LAST_NUMBER.sub(lambda number: str(part).zfill(len(number[0])), holder, count=1)
    if isinstance(holder, tuple):
        return tuple.__new__(type(holder), (*holder[:key], part, *holder[key + 1 :]))
    holder = copy.copy(holder)
    if isinstance(holder, np.ndarray):
        holder.flat[key] = part
    elif isinstance(holder, dict | list):
        holder[key] = part
    else:
        vars(holder)[key] = part
    return holder
