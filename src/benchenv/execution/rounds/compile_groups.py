"""Lets the arms of several cases compile at the same time. Then each case is timed alone."""

import contextlib
from collections import deque
from collections.abc import Iterable

from benchenv.devices import machine
from benchenv.execution.rounds.case_round import CaseRound
from benchenv.execution.rounds.context import RunContext
from benchenv.execution.rounds.turns import TimedArm
from benchenv.execution.workers import ParentDied
from benchenv.wording import plural
from benchenv.worker.outcomes import Stop

# More arms than jobs even out their compile times, but all of them hold their memory meanwhile.
_ARMS_FOR_A_JOB = 3
_MEMORY_SHARE = 0.25


def run_all(cases: Iterable[CaseRound], run: RunContext) -> None:
    waiting, progress = deque(cases), run.recorder.progress
    while waiting:
        progress.case_started(waiting[0].case.name)
        with contextlib.ExitStack() as ending:
            first, *others = _Group(run).compile(waiting, ending) or [waiting.popleft()]
            first.run()
            for case in others:
                progress.case_started(case.case.name)
                case.run()


def compile_some(cases: Iterable[CaseRound], run: RunContext, ending: contextlib.ExitStack) -> None:
    """Compiles for cases that will be timed together. Those that do not fit start later."""
    _Group(run).compile(deque(cases), ending)


class _Group:
    def __init__(self, run: RunContext) -> None:
        self._run = run
        self._jobs = run.plan.settings.jobs
        self._cases: list[CaseRound] = []
        self._compiling: list[tuple[CaseRound, TimedArm]] = []
        self._arms_started = 0

    def compile(self, waiting: deque[CaseRound], ending: contextlib.ExitStack) -> list[CaseRound]:
        """Takes as many cases from `waiting` as fit. Returns them once nothing is compiling."""
        while waiting and self._gains(waiting[0]) and self._has_room():
            case = waiting.popleft()
            self._cases.append(case)
            ending.callback(case.arms.end)
            self._start(case)
        self._wait_until_fewer_than(1)
        return self._cases

    def _gains(self, case: CaseRound) -> bool:
        plan, arms = self._run.plan, case.arms.arms
        if self._jobs == 1 or case.arms.are_apart:
            return False
        is_command = any(case.planned.on(arm.side).scenario.command for arm in arms)
        backends = (plan.project_of(arm.side).backends[arm.backend] for arm in arms)
        return not is_command and any(backend.parallel for backend in backends)

    def _has_room(self) -> bool:
        memory = sum(each.answer.peak for case in self._cases for each in case.started_ahead or ())
        has_memory = memory <= _MEMORY_SHARE * machine.usable_memory()
        return has_memory and self._arms_started < _ARMS_FOR_A_JOB * self._jobs

    def _start(self, case: CaseRound) -> None:
        """The arms build their scenario one at a time, and then compile at the same time."""
        self._run.before_case(case.planned, case.number)
        case.started_ahead = []
        for arm in case.arms.in_order():
            backend = self._run.plan.project_of(arm.side).backends[arm.backend]
            self._wait_until_fewer_than(1 if backend.tunes else self._jobs)
            is_staged = backend.parallel or bool(self._compiling)
            # If a parent dies, the case later starts its arms one by one to find the cause.
            with contextlib.suppress(ParentDied):
                if not (timed := case.arms.start(arm, is_staged, is_ahead=True)):
                    continue
                case.started_ahead.append(timed)
                if not is_staged:
                    case.hold(timed)
                    continue
                timed.worker.let_work()
                if backend.parallel:
                    self._arms_started += 1
                    self._compiling.append((case, timed))
                else:
                    _collect(case, timed)

    def _finished(self) -> tuple[CaseRound, TimedArm] | None:
        return next((each for each in self._compiling if each[1].worker.needs_attention()), None)

    def _wait_until_fewer_than(self, count: int) -> None:
        while (finished := self._finished()) or len(self._compiling) >= count:
            if finished:
                self._compiling.remove(finished)
                _collect(*finished)
            else:
                arms = plural(len(self._compiling), "arm")
                self._run.recorder.progress.doing(f"and later cases: {arms} compiling")
                self._run.launcher.wait(self._finished)


def _collect(case: CaseRound, timed: TimedArm) -> None:
    try:
        timed.answer = timed.worker.collect()
        timed.worker.pause()
    except Stop as stop:
        if timed.worker.has_parent():
            case.arms.drop(timed, stop)
