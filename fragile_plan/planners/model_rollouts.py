"""Stepping rows of states through a ``Dynamics``, and judging the steps, in the model's arrays.

Below, k is the steps and R the rows.
"""

import contextlib
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

from fragile_plan.core import Array, Namespace, proposals, rollout
from fragile_plan.envs.bound_model import BoundModel
from fragile_plan.envs.compiling import as_default_generator, numbers_as_tensors, torch_graph
from fragile_plan.envs.state_forms import Leaves
from fragile_plan.planners.coding import ActionCoding

# A preference of 1 counts as this much of a policy's logit: a little more than Gumbel noise does.
_PREFERENCE_IN_LOGITS = 2.0
# From so many rows on, the states of several steps no longer fit a CPU's cache.
_MANY_ROWS = 4096

Rngs = Callable[[Any], Any] | None
"""From a step's number to the ``rng`` that a noisy model gets for it."""


class Stretch(NamedTuple):
    """Some steps to play.

    Attributes:
        leaves: The states to start from. They are used up.
        inputs: (k, R, ...) the actions, or the plans' numbers if the loop ``is_closed``.
        times: (R,) the ``t`` of the first step, if any function takes it.
        n_counted: Later steps change nothing, if this is given.
        spare: Where there are masks, states that have a legal move. Rows with none step from
            these, and the outcome is dropped.
    """

    leaves: Leaves
    inputs: Array
    times: Array | None
    n_counted: Array | None = None
    spare: Leaves | None = None

    def times_at(self, step: Any) -> Array | None:
        return None if self.times is None else self.times + step


def is_closed(model: BoundModel) -> bool:
    """Whether the action that a move stands for depends on the state in which it is made."""
    return model.has("legal") or model.has("policy")


def resolved_moves(
    model: BoundModel, coding: ActionCoding, leaves: Leaves, moves: Array, t: Any
) -> Array:
    """Return ``moves``, (R, m, d), as changes to the policy's, and with -inf where not legal."""
    xp = model.kind.xp
    if model.has("policy") and coding.by_preference:
        logits = model.rows("policy", leaves, t, (coding.n_choices,))
        moves = logits[:, None] + _PREFERENCE_IN_LOGITS * moves
    elif model.has("policy"):
        usual = coding.to_moves(model.rows("policy", leaves, t, coding.shape))
        moves = proposals.clip(xp, usual[:, None] + moves, coding.low, coding.high)
    masks = model.legal(leaves, t, coding.n_choices)
    return moves if masks is None else xp.where(masks[:, None], moves, -math.inf)


def play_stretch(
    model: BoundModel, coding: ActionCoding, member: int, stretch: Stretch, rngs: Rngs, scans: bool
) -> tuple[Leaves, list[Array]]:
    """Return the last states, and what ``_judge`` says of the steps, each (k, R).

    Args:
        scans: Make one JAX loop.
    """
    advance = functools.partial(_advance, model, coding, member, stretch, rngs)
    fills_cache = model.kind.on_cpu and stretch.inputs.shape[1] >= _MANY_ROWS
    if scans or fills_cache:
        return _judging_each(model, stretch, advance, rollout.scan if scans else rollout.unroll)
    return _judging_once(model, stretch, advance)


def _judging_each(
    model: BoundModel, stretch: Stretch, advance: rollout.Advance, loop: Callable[..., Any]
) -> tuple[Leaves, list[Array]]:
    """Judge each step as it is made, so that no trail of states is kept."""
    xp = model.kind.xp

    def judged(before: Leaves, given: Array, step: Any) -> tuple[Leaves, list[Array]]:
        after, played = advance(before, model.kind.copy(given), step)
        actions = played or [model.kind.copy(given)]
        verdicts = _judge(model, model.copies(after), stretch.times_at(step), *actions)
        if stretch.n_counted is not None:
            counts = step < stretch.n_counted
            after = [xp.where(counts, new, old) for new, old in zip(after, before, strict=True)]
        return after, verdicts

    return loop(xp, judged, stretch.leaves, stretch.inputs)


def _judging_once(
    model: BoundModel, stretch: Stretch, advance: rollout.Advance
) -> tuple[Leaves, list[Array]]:
    """Judge all the steps in one call of each function, which saves dispatching operations."""
    xp = model.kind.xp

    def recorded(before: Leaves, given: Array, step: Any) -> tuple[Leaves, list[Array]]:
        after, played = advance(before, given, step)
        # The next step may write into its arguments, or into this answer.
        return after, model.copies(after) + played

    last, records = rollout.unroll(xp, recorded, stretch.leaves, model.kind.copy(stretch.inputs))
    if not is_closed(model):
        records.append(model.kind.copy(stretch.inputs))
    n_steps, n_rows = stretch.inputs.shape[:2]
    flat = [record.reshape(n_steps * n_rows, *record.shape[2:]) for record in records]
    times = None
    if stretch.times is not None:
        times = xp.concat([stretch.times_at(step) for step in range(n_steps)])
    verdicts = _judge(model, flat[: len(last)], times, *flat[len(last) :])
    return last, [verdict.reshape(n_steps, n_rows) for verdict in verdicts]


def _advance(
    model: BoundModel,
    coding: ActionCoding,
    member: int,
    stretch: Stretch,
    rngs: Rngs,
    before: Leaves,
    given: Array,
    step: Any,
) -> tuple[Leaves, list[Array]]:
    """Make one step. Return the next states and, if the loop ``is_closed``, what was played."""
    t = stretch.times_at(step)
    rng = rngs(step) if rngs else None
    if is_closed(model):
        return _step_closed(model, coding, member, before, given, t, rng, stretch.spare)
    return model.next_states(member, before, given, t, rng), []


def _step_closed(
    model: BoundModel,
    coding: ActionCoding,
    member: int,
    before: Leaves,
    moves: Array,
    t: Any,
    rng: Any,
    spare: Leaves | None,
) -> tuple[Leaves, list[Array]]:
    """Return the next states, then the actions made and, under masks, who had none to make."""
    xp = model.kind.xp
    if spare is None:
        moves = resolved_moves(model, coding, before, moves[:, None], t)[:, 0]
        actions = coding.decode(moves)
        return model.next_states(member, before, model.kind.copy(actions), t, rng), [actions]
    is_stuck = ~model.legal(before, t, coding.n_choices).any(1)
    starts = _where(xp, is_stuck, spare, before)
    preferences = resolved_moves(model, coding, starts, moves[:, None], t)[:, 0]
    actions = preferences.argmax(1) + coding.first_choice
    after = model.next_states(member, starts, model.kind.copy(actions), t, rng)
    return _where(xp, is_stuck, before, after), [actions, is_stuck]


def _where(xp: Namespace, flags: Array, if_true: Leaves, if_false: Leaves) -> Leaves:
    return [
        xp.where(flags.reshape(-1, *[1] * (one.ndim - 1)), one, other)
        for one, other in zip(if_true, if_false, strict=True)
    ]


def _judge(
    model: BoundModel, after: Leaves, t: Any, actions: Array, is_stuck: Array | None = None
) -> list[Array]:
    """Return the rewards, then what ``is_dead`` and ``is_done`` say. ``after`` is used up."""
    xp = model.kind.xp
    flags = [model.flags(name, after, t) for name in ("is_dead", "is_done") if model.has(name)]
    # A comparison with NaN is quietly false, so such a state might pass for a good one.
    watched = model.form.float_leaves if model.functions.watches_for_nan else []
    suspects = [after[place] for place in watched if not model.kind.surely_lacks_nan(after[place])]
    broken_rows = [model.kind.rows_with_nan(leaf) for leaf in suspects]
    rewards = xp.astype(model.rewards(after, actions, t), model.kind.real, copy=False)
    for is_broken in broken_rows:
        rewards = xp.where(is_broken, math.nan, rewards)
    if is_stuck is None:
        return [rewards, *flags]
    return [xp.where(is_stuck, 0.0, rewards), *(flag & ~is_stuck for flag in flags)]


class TorchStretches:
    """Plays stretches through ``torch.compile``, in chunks of one length, which share a graph.

    The graph unrolls its steps, so the time to compile it does not grow with the horizon. Steps
    that are left over are played without it.
    """

    def __init__(self, model: BoundModel, coding: ActionCoding, chunk_steps: int) -> None:
        self._functions = model.functions
        self._form = model.form
        self._coding = coding
        self._chunk_steps = chunk_steps
        self._graphs: dict[int, Callable[..., Any]] = {}

    def _play_chunk(self, member: int, stretch: Stretch, params: Any) -> Any:
        model = BoundModel(self._functions, self._form, params, None)
        # To Torch, ``generator=None`` is its default one.
        return play_stretch(model, self._coding, member, stretch, None, scans=False)

    def play(
        self, model: BoundModel, member: int, stretch: Stretch, rngs: Rngs
    ) -> tuple[Leaves, list[Array]]:
        """Do as ``play_stretch``."""
        device = model.kind.device
        if member not in self._graphs:
            self._graphs[member] = torch_graph(functools.partial(self._play_chunk, member), device)
        params = numbers_as_tensors(model.params, model.kind)
        leaves = stretch.leaves
        parts = []
        for first in range(0, stretch.inputs.shape[0], self._chunk_steps):
            inputs = stretch.inputs[first : first + self._chunk_steps].clone()
            times = stretch.times_at(first)
            # Fresh arrays are laid out alike, which the graph insists on.
            fresh = [leaf.contiguous().clone() for leaf in leaves]
            chunk = Stretch(fresh, inputs, times, None, stretch.spare)
            if inputs.shape[0] < self._chunk_steps:
                leaves, verdicts = play_stretch(model, self._coding, member, chunk, rngs, False)
            else:
                with as_default_generator(rngs(0), device) if rngs else contextlib.nullcontext():
                    leaves, verdicts = self._graphs[member](chunk, params)
            parts.append(verdicts)
        return leaves, [model.kind.xp.concat(column) for column in zip(*parts, strict=True)]
