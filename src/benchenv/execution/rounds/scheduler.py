"""Passes over the cases, each in freshly started interpreters."""

import contextlib
import functools
import random
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from benchenv.analysis.outputs.full import ROUNDS_TO_CONFIRM
from benchenv.analysis.results import RunResults
from benchenv.analysis.statistics import needs_more
from benchenv.devices.nvidia import Gpu
from benchenv.devices.nvidia_monitor import Watch
from benchenv.execution.recorder import Recorder
from benchenv.execution.rounds import compile_groups
from benchenv.execution.rounds.case_round import CaseRound, Round
from benchenv.execution.rounds.output_check import OutputCheck
from benchenv.execution.sides import SideSetup
from benchenv.execution.tracing.tracer import Tracing
from benchenv.model.records import Arm, Side
from benchenv.planning.cases import PlannedCase
from benchenv.planning.plan import Plan
from benchenv.wording import brief, plural
from benchenv.worker.outcomes import Skip

_Due = list[tuple[PlannedCase, list[Arm]]]


def run_rounds(
    plan: Plan,
    setups: Mapping[Side, SideSetup],
    recorder: Recorder,
    scratch: Path,
    card: Gpu | None,
    tracing: Tracing,
) -> None:
    settings, done = plan.settings, recorder.results.done
    started, begun = time.monotonic() - done.elapsed, max(done.rounds.values(), default=1)

    def clock() -> float:
        return time.monotonic() - started

    _skip_excluded_arms(plan, setups, recorder)
    outputs = OutputCheck(recorder, scratch)

    def play(number: int, due: _Due, is_recorded: bool) -> None:
        with _opened({arm.side for _, arms in due for arm in arms}, setups, number):
            watch = Watch(card) if card else None
            within = Round(
                number, plan, setups, recorder, scratch, clock, outputs, tracing, watch, is_recorded
            )
            case_rounds = [CaseRound(within, planned, arms) for planned, arms in due]
            compile_groups.play_all(case_rounds, settings.jobs, recorder.progress)

    for number in range(begun, settings.max_rounds + 1):
        due = [
            (p, arms) for p in plan.cases if (arms := _arms_due(plan, p, number, recorder.results))
        ]
        if not due and number > begun:
            break
        if not due:
            continue  # it was stopped between two rounds
        if number > begun and settings.budget and clock() > settings.budget:
            recorder.note(
                f"the budget of {settings.budget:g} s ran out after {plural(number - 1, 'round')}"
            )
            break
        recorder.progress.round_started(number, [p.case.name for p, _ in due], settings.min_rounds)
        play(number, due, is_recorded=True)
    if not plan.in_place_of_turns:
        _settle_outputs(plan, outputs, recorder, functools.partial(play, is_recorded=False))


def _skip_excluded_arms(plan: Plan, setups: Mapping[Side, SideSetup], recorder: Recorder) -> None:
    for planned in plan.cases:
        for arm in recorder.results.arms:
            if arm.side in setups and (reason := planned.on(arm.side).exclusion(arm.backend)):
                recorder.stop(planned.case, arm, Skip(reason))


def _settle_outputs(
    plan: Plan, outputs: OutputCheck, recorder: Recorder, play: Callable[[int, _Due], None]
) -> None:
    """Outputs may differ by chance. However few rounds were asked for, more must rule that out."""
    last = max(recorder.results.done.rounds.values(), default=0)
    for number in range(last + 1, last + 1 + ROUNDS_TO_CONFIRM):
        due = [(p, arms) for p in plan.cases if (arms := outputs.arms_wanted(p.case))]
        if not due:
            return
        if number == last + 1:
            names = [planned.case.name for planned, _ in due]
            recorder.progress.say(f"checking the outputs of {brief(names, 3)} in further rounds")
        play(number, due)


@contextlib.contextmanager
def _opened(sides: set[Side], setups: Mapping[Side, SideSetup], number: int) -> Iterator[None]:
    """The parents import side by side, and all have finished before anything is timed."""
    with contextlib.ExitStack() as closing:
        for side in random.sample(list(sides), len(sides)):
            closing.callback(setups[side].close)
            setups[side].open(number)
        for side in sides:
            setups[side].await_parent(number)
        yield


def _arms_due(plan: Plan, planned: PlannedCase, number: int, results: RunResults) -> list[Arm]:
    """At first, every arm that still works. Later, those of the undecided gating comparisons."""
    case = planned.case
    if results.done.rounds.get(case.name, 0) >= number:
        return []
    working = [
        arm
        for arm in results.arms
        if arm.side in results.provisioned and (case.name, arm) not in results.stopped
    ]
    if number > 1 and (case.figure or all(arm.side.is_past for arm in working)):
        return []  # there is nothing left to compare them with
    if number <= results.started.settings.min_rounds:
        return working
    undecided = {
        Arm(arm_id.side, arm_id.backend)
        for comparison in results.comparisons(case)
        if comparison.gates and needs_more(comparison.verdict, comparison.rounds)
        if not plan.suffices(comparison)
        for arm_id in (comparison.reference, comparison.candidate)
    }
    return [arm for arm in working if arm in undecided]
