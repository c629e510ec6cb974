"""Passes over the cases, each in freshly started interpreters."""

import contextlib
import functools
import random
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from benchenv.engine import heats
from benchenv.engine.bouts import Bout, Round
from benchenv.engine.cases import PlannedCase
from benchenv.engine.gpu_watch import Watch
from benchenv.engine.ledger import Ledger
from benchenv.engine.output_check import OutputCheck
from benchenv.engine.plan import Plan
from benchenv.engine.stations import Station
from benchenv.engine.tracing import Tracing
from benchenv.gpu import Gpu
from benchenv.results.observed import ROUNDS_TO_CONFIRM
from benchenv.results.records import Arm, Side
from benchenv.results.statistics import needs_more
from benchenv.results.tally import Tally
from benchenv.wording import brief, plural
from benchenv.worker.outcomes import Skip

_Due = list[tuple[PlannedCase, list[Arm]]]


def run_rounds(
    plan: Plan,
    stations: Mapping[Side, Station],
    ledger: Ledger,
    scratch: Path,
    card: Gpu | None,
    tracing: Tracing,
) -> None:
    settings, done = plan.settings, ledger.tally.done
    started, begun = time.monotonic() - done.elapsed, max(done.rounds.values(), default=1)

    def clock() -> float:
        return time.monotonic() - started

    _skip_excluded_arms(plan, stations, ledger)
    outputs = OutputCheck(ledger, scratch)

    def play(number: int, due: _Due, is_recorded: bool) -> None:
        with _opened({arm.side for _, arms in due for arm in arms}, stations, number):
            watch = Watch(card) if card else None
            within = Round(
                number, plan, stations, ledger, scratch, clock, outputs, tracing, watch, is_recorded
            )
            bouts = [Bout(within, planned, arms) for planned, arms in due]
            heats.play_all(bouts, settings.jobs, ledger.observer)

    for number in range(begun, settings.max_rounds + 1):
        due = [(p, arms) for p in plan.cases if (arms := _arms_due(plan, p, number, ledger.tally))]
        if not due and number > begun:
            break
        if not due:
            continue  # it was stopped between two rounds
        if number > begun and settings.budget and clock() > settings.budget:
            ledger.note(
                f"the budget of {settings.budget:g} s ran out after {plural(number - 1, 'round')}"
            )
            break
        ledger.observer.round_started(number, [p.case.name for p, _ in due], settings.min_rounds)
        play(number, due, is_recorded=True)
    if not plan.in_place_of_turns:
        _settle_outputs(plan, outputs, ledger, functools.partial(play, is_recorded=False))


def _skip_excluded_arms(plan: Plan, stations: Mapping[Side, Station], ledger: Ledger) -> None:
    for planned in plan.cases:
        for arm in ledger.tally.arms:
            if arm.side in stations and (reason := planned.on(arm.side).exclusion(arm.backend)):
                ledger.stop(planned.case, arm, Skip(reason))


def _settle_outputs(
    plan: Plan, outputs: OutputCheck, ledger: Ledger, play: Callable[[int, _Due], None]
) -> None:
    """Outputs may differ by chance. However few rounds were asked for, more must rule that out."""
    last = max(ledger.tally.done.rounds.values(), default=0)
    for number in range(last + 1, last + 1 + ROUNDS_TO_CONFIRM):
        due = [(p, arms) for p in plan.cases if (arms := outputs.arms_wanted(p.case))]
        if not due:
            return
        if number == last + 1:
            names = [planned.case.name for planned, _ in due]
            ledger.observer.say(f"checking the outputs of {brief(names, 3)} in further rounds")
        play(number, due)


@contextlib.contextmanager
def _opened(sides: set[Side], stations: Mapping[Side, Station], number: int) -> Iterator[None]:
    """The parents import side by side, and all have finished before anything is timed."""
    with contextlib.ExitStack() as closing:
        for side in random.sample(list(sides), len(sides)):
            closing.callback(stations[side].close)
            stations[side].open(number)
        for side in sides:
            stations[side].await_parent(number)
        yield


def _arms_due(plan: Plan, planned: PlannedCase, number: int, tally: Tally) -> list[Arm]:
    """At first, every arm that still works. Later, those of the undecided gating comparisons."""
    case = planned.case
    if tally.done.rounds.get(case.name, 0) >= number:
        return []
    working = [
        arm
        for arm in tally.arms
        if arm.side in tally.provisioned and (case.name, arm) not in tally.stopped
    ]
    if number > 1 and (case.figure or all(arm.side.is_past for arm in working)):
        return []  # there is nothing left to compare them with
    if number <= tally.started.settings.min_rounds:
        return working
    undecided = {
        Arm(who.side, who.backend)
        for comparison in tally.comparisons(case)
        if comparison.gates and needs_more(comparison.verdict, comparison.rounds)
        if not plan.suffices(comparison)
        for who in (comparison.reference, comparison.candidate)
    }
    return [arm for arm in working if arm in undecided]
