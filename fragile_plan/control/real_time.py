"""Planning in the background, for a control loop that cannot wait.

Time is counted in steps of one period, from the first call of ``action``. A state that is observed
in step k is planned from while the commands of the last plan go on being sent. So the new plan
begins at step k + lead, where the lead is the number of steps that recent plans took to be used.
"""

import copy
import functools
import math
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from fragile_plan.control.decision import Decision
from fragile_plan.control.step_swarm import StepSwarm
from fragile_plan.envs.array_kinds import to_numpy
from fragile_plan.errors import InvalidValueError
from fragile_plan.limits import MAX_DELAY
from fragile_plan.support.checks import check_float
from fragile_plan.support.closing import Closing
from fragile_plan.support.warning import warn_user

# A tick that comes this share of a period early still counts as the next step.
_EARLY = 0.25
# The share of a tick's earliness or lateness by which the count of steps follows it.
_PULL = 0.2
# The share of a period that a decision may take, unless the planner has a deadline of its own.
_DEADLINE_SHARE = 0.9
# The lead is enough for all but so many of so many recent plans.
_OUTLIERS = 2
_RECENT = 20
# The leads that a compiled model may have. Each is a graph of its own.
_COMPILED_LEADS = 3
# By default, a plan is stale when its successor is so many steps overdue.
_OVERDUE = 3
# Latencies that are remembered for the caller.
_MOST_RECORDED = 100_000


class _Observation(NamedTuple):
    root: Any
    params: Any
    step: int
    time: float


class _Schedule(NamedTuple):
    """A command to send in each step, from the ``step`` in which its state was observed."""

    commands: Sequence[Any]
    step: int
    lead: int  # The first so many commands are those of the plan before.
    decision: Decision


class _Beat:
    """Counts steps, and keeps in time with a loop whose ticks drift or jitter."""

    def __init__(self, period: float) -> None:
        self._period = period
        self._origin: float | None = None
        self._last_tick = -math.inf

    def step_at(self, now: float) -> int:
        if self._origin is None:
            return 0
        return math.floor((now - self._origin) / self._period + _EARLY)

    def tick(self, now: float) -> int:
        """Return the step of a command that is sent ``now``."""
        if self._origin is None:
            self._origin = now
        step = self.step_at(now)
        # The ticks of a quicker loop fall anywhere in a step, and say nothing of the beat.
        if now - self._last_tick > (1 - _EARLY) * self._period:
            lateness = now - self._origin - step * self._period
            self._origin += _PULL * min(lateness, _EARLY * self._period)  # More is a hiccup.
        self._last_tick = now
        return step


class RealTime(Closing):
    """Runs a ``StepSwarm`` on a thread of its own, while your loop observes and acts.

    It measures its latency, and plans from the state that the commands sent meanwhile will lead to.
    The planner's ``delay`` and ``max_rate`` hold too. Use it in a ``with`` block, or ``close`` it.

    Args:
        planner: Leave it alone while this is open. Its ``max_seconds`` is each decision's deadline,
            by default nine tenths of a period.
        period: The seconds that one step of the planner's simulator stands for.
        max_age: The age of a plan's observation, in seconds, beyond which the plan is stale. By
            default, that at which the next plan is three periods overdue.
        clock: Gives the time in seconds.

    Attributes:
        latencies: For each decision, the seconds from its observation until it was ready.
        n_late: Plans that were taken up only after their first command was due.
    """

    def __init__(
        self,
        planner: StepSwarm,
        period: float,
        *,
        max_age: float | None = None,
        clock: Callable[[], float] = time.perf_counter,
    ) -> None:
        if not isinstance(planner, StepSwarm):
            raise InvalidValueError(f"planner={planner!r}: pass a StepSwarm.")
        self.planner = planner
        self.period = check_float("period", period, above=0)
        self.latencies: deque[float] = deque(maxlen=_MOST_RECORDED)
        self.n_late = 0
        self._max_age = None if max_age is None else check_float("max_age", max_age, above=0)
        self._clock = clock
        self._seconds = planner.settings.max_seconds or _DEADLINE_SHARE * self.period

        # These belong to the caller's side.
        self._beat = _Beat(self.period)
        self._observed_step = 0
        self._playing: _Schedule | None = None
        self._command: Any = None
        self._command_step = -1
        self._was_stale = False
        self._lags: deque[int] = deque(maxlen=_RECENT)
        self._leads = range(1, MAX_DELAY - planner.settings.delay + 1)

        # These pass between the threads. ``action`` takes no lock, so each is replaced whole.
        self._lead = 1
        self._latest: _Schedule | None = None
        self._unplanned: _Observation | None = None
        self._error: BaseException | None = None
        self._is_error_reported = False
        self._is_closed = False
        self._change = threading.Condition()
        # Held by a decision, or to predict an earlier one's states.
        self._model_in_use = threading.Lock()
        self._thread = threading.Thread(target=self._keep_planning, name="RealTime", daemon=True)

    def observe(self, state: Any, *, params: Any = None, age: float = 0.0) -> None:
        """Give the latest state, as ``StepSwarm.plan`` takes it. The first of each step is copied.

        The first call is the planner's ``warm_up``, and may take seconds. Make it before the robot
        moves.

        Args:
            params: For the simulator's functions. They are not copied, so pass a new object when
                they change.
            age: The seconds that have passed since the state was measured.
        """
        self._check_running()
        age = check_float("age", age, minimum=0)
        if self._latest is None:
            self._start(self.planner.capture(state), params, age)
            return
        measured_at = self._clock() - age
        step = self._beat.step_at(measured_at)
        if step <= self._observed_step:
            return
        observation = _Observation(self.planner.capture(state), params, step, measured_at)
        self._observed_step = step
        with self._change:
            self._unplanned = observation
            self._change.notify_all()

    def action(self) -> Any:
        """Return the command for now, in NumPy, without waiting. It changes once in a step.

        Past the end of a plan, that is its last one. A warning says when the plan has gone stale.
        """
        self._check_running()
        schedule = self._latest_schedule()
        step = self._beat.tick(self._clock())
        if step > self._command_step:
            self._take_up(schedule, step)
            self._warn_if_stale(schedule, step)
            place = min(step - schedule.step, len(schedule.commands) - 1)
            self._command = self._within_rate(schedule.commands[place])
            self._command_step = step
        return copy.deepcopy(self._command)

    @property
    def decision(self) -> Decision:
        """The latest decision. To read its ``states`` waits for any decision under way."""
        return self._latest_schedule().decision

    @property
    def stale(self) -> bool:
        """Whether the latest plan is from too old a state, or has run out."""
        return self._is_stale(self._latest_schedule(), self._beat.step_at(self._clock()))

    def wait(self) -> None:
        """Return once the latest state has been planned from, as a simulated clock needs."""
        with self._change:
            self._change.wait_for(lambda: self._unplanned is None or self._has_ended)
        self._check_running()

    def close(self) -> None:
        """Wait for the decision under way, and end the thread. The planner stays open."""
        with self._change:
            self._is_closed = True
            self._change.notify_all()
        if self._thread.is_alive():
            self._thread.join()
        if not self._is_error_reported and sys.exception() is None:
            self._raise_any_error()

    @property
    def _has_ended(self) -> bool:
        return self._is_closed or self._error is not None

    def _raise_any_error(self) -> None:
        if self._error is not None:
            self._is_error_reported = True
            raise self._error

    def _check_running(self) -> None:
        self._raise_any_error()
        if self._is_closed:
            raise InvalidValueError("This RealTime is closed: build another.")

    def _latest_schedule(self) -> _Schedule:
        if self._latest is None:
            raise InvalidValueError("There is no plan yet: call observe(state) first.")
        return self._latest

    def _take_up(self, schedule: _Schedule, step: int) -> None:
        """Note the steps that a new plan took to be used, and set the lead of the next by them."""
        if self._playing is not None and schedule is not self._playing:
            lag = step - schedule.step
            if lag > schedule.lead:
                self.n_late += 1
            self._lags.append(lag)
            usual = sorted(self._lags)[-1 - _OUTLIERS]
            self._lead = min(max(usual, self._leads[0]), self._leads[-1])
        self._playing = schedule

    def _is_stale(self, schedule: _Schedule, step: int) -> bool:
        age = step - schedule.step
        if age >= len(schedule.commands):
            return True
        if self._max_age is not None:
            return age * self.period > self._max_age
        # A plan is as old as its lead when it is taken up, and the next may take as long again.
        return age >= 2 * self._lead + _OVERDUE

    def _warn_if_stale(self, schedule: _Schedule, step: int) -> None:
        was_stale = self._was_stale
        self._was_stale = self._is_stale(schedule, step)
        if self._was_stale and not was_stale:
            warn_user(
                f"The plan is stale: its state is {(step - schedule.step) * self.period:.3g} s "
                "old. Call observe more often, give the planner less to do, or raise max_age."
            )

    def _within_rate(self, command: Any) -> Any:
        """A plan that came late may not join up with the commands that were really sent."""
        max_rate = self.planner.settings.max_rate
        last = self._command
        if max_rate is None or last is None:
            return command
        rate = np.asarray(max_rate, np.float64)
        limited = np.clip(command, last - rate, last + rate).astype(command.dtype)
        is_rounded_out = np.abs(limited.astype(np.float64) - last) > rate
        return np.where(is_rounded_out, np.nextafter(limited, last), limited)

    def _start(self, root: Any, params: Any, age: float) -> None:
        """Warm up on the caller's thread, where Ctrl-C can stop it, and time a decision."""
        self.planner.warm_up(root, params=params, max_seconds=self._seconds)
        observation = _Observation(root, params, 0, self._clock())
        self._plan(observation, 0, 1)  # This may compile.
        began = self._clock()
        self._plan(observation, 0, 1)
        latency = age + self._clock() - began
        self._lead = min(max(math.ceil(latency / self.period), 1), self._leads[-1])
        self._lags.extend([self._lead] * _RECENT)
        rehearsed = range(self._lead, self._lead + 1)
        if self.planner.settings.compile:
            self._leads = self._leads[self._lead - 1 :][:_COMPILED_LEADS]
            rehearsed = self._leads
        schedules = [self._plan(observation, 0, lead) for lead in rehearsed]
        self._thread.start()
        self._latest = schedules[-1]

    def _keep_planning(self) -> None:
        try:
            while (observation := self._next_observation()) is not None:
                last = self._latest_schedule()
                elapsed = observation.step - last.step
                # No plan may begin earlier than the last did: a kept plan only moves forwards.
                self._latest = self._plan(
                    observation, elapsed, max(self._lead, last.lead - elapsed)
                )
                self.latencies.append(self._clock() - observation.time)
                with self._change:
                    if self._unplanned is observation:
                        self._unplanned = None
                    self._change.notify_all()
        except BaseException as error:  # noqa: BLE001 The caller's next call raises it.
            with self._change:
                self._error = error
                self._change.notify_all()

    def _next_observation(self) -> _Observation | None:
        """Wait for a state that has not been planned from. Return None once closed."""
        with self._change:
            self._change.wait_for(lambda: self._unplanned is not None or self._is_closed)
            return None if self._is_closed else self._unplanned

    def _plan(self, observation: _Observation, elapsed: int, lead: int) -> _Schedule:
        planner = self.planner
        delay = planner.settings.delay
        with self._model_in_use:
            decision = planner.plan(
                observation.root,
                params=observation.params,
                max_seconds=self._seconds,
                elapsed=elapsed,
                delay=delay + lead,
            )
            if decision.predict is not None:
                decision.predict = functools.partial(self._between_decisions, decision.predict)
        # Of those that act before the plan does, the first were sent before the observation.
        unsent = planner.pending_commands[delay:]
        if isinstance(planner.env.action_space, spaces.Dict | spaces.Tuple):
            commands = [*planner.env.native_actions(unsent), *decision.actions]
        else:
            commands = [*unsent, *to_numpy(decision.actions).astype(unsent.dtype)]
        return _Schedule(commands, observation.step, lead, decision)

    def _between_decisions(self, predict: Callable[[], Any]) -> Any:
        """The end of a prediction puts Torch modules back in training mode, even in a search."""
        with self._model_in_use:
            return predict()
