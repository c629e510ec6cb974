"""Runs rounds until every case is decided, or a limit is reached."""

import itertools
from typing import NamedTuple

from benchenv.analysis.outputs.full import ROUNDS_TO_CONFIRM
from benchenv.analysis.stopping import arms_due
from benchenv.execution.rounds import compile_groups, lanes
from benchenv.execution.rounds.case_round import CaseRound
from benchenv.execution.rounds.context import Round, RunContext
from benchenv.execution.rounds.inspections import run_inspections
from benchenv.model.records import Arm
from benchenv.planning.cases import PlannedCase
from benchenv.wording import brief, plural
from benchenv.worker.outcomes import Skip

_SLACK = 2.0  # seconds that a case may always be ahead of the others


class _Wanted(NamedTuple):
    planned: PlannedCase
    arms: list[Arm]
    number: int  # of the case's own round


def run_rounds(run: RunContext) -> None:
    """Measures what the plan lists and the journal lacks. Everything found is recorded."""
    plan, recorder = run.plan, run.recorder
    _skip_excluded_arms(run)
    taken, cases, start_up = dict(recorder.results.done.rounds), plan.cases, 0.0
    for number in itertools.count(max(taken.values(), default=1)):
        wanted = []
        for planned in cases:
            own = taken.get(planned.case.name, 0) + 1
            if arms := arms_due(recorder.results, planned.case, own, plan.suffices):
                wanted.append(_Wanted(planned, arms, own))
        if not (cases := [each.planned for each in wanted]):
            break
        if not (due := [each for each in wanted if each.number <= number]):
            continue  # the run was interrupted between two rounds
        if not (chosen := _fairly(run, _within_budget(run, due, start_up))):
            _note_budget(run, wanted, max(taken.values()))
            break
        names = [each.planned.case.name for each in chosen]
        recorder.progress.round_started(number, names, plan.settings.min_rounds)
        start_up = max(start_up, _run_round(run, number, chosen, is_recorded=True))
        taken |= {each.planned.case.name: each.number for each in chosen}
    if not run.profile:
        _confirm_changed_outputs(run)
        run_inspections(run)


def _fairly(run: RunContext, due: list[_Wanted]) -> list[_Wanted]:
    """After its first rounds, a slow case waits until the quick ones have had as much time."""
    spent, least = run.recorder.results.done.spent, run.plan.settings.min_rounds
    most = 2 * min((spent.get(e.planned.case.name, 0) for e in due), default=0) + _SLACK
    return [e for e in due if e.number <= least or spent.get(e.planned.case.name, 0) <= most]


def _within_budget(run: RunContext, due: list[_Wanted], start_up: float) -> list[_Wanted]:
    """Every case gets one round. Further ones go to the cases that have had the least time."""
    if not (budget := run.plan.settings.budget):
        return due
    done, fitting = run.recorder.results.done, set()
    left = budget - run.elapsed() - start_up
    for name in sorted((e.planned.case.name for e in due), key=lambda n: done.spent.get(n, 0)):
        if (cost := done.cost.get(name, 0)) <= left:
            left -= cost
            fitting.add(name)
    return [each for each in due if each.number == 1 or each.planned.case.name in fitting]


def _note_budget(run: RunContext, wanted: list[_Wanted], rounds: int) -> None:
    names = brief([each.planned.case.name for each in wanted])
    text = f"the budget of {run.plan.settings.budget:g} s ran out after {plural(rounds, 'round')}"
    run.recorder.note("budget", f"{text}; still open: {names}")


def _run_round(run: RunContext, number: int, due: list[_Wanted], is_recorded: bool) -> float:
    """Returns the seconds before its first case."""
    started = run.clock()
    # An output that depends on the hash seed must not look steady.
    checks_outputs = any(run.outputs.arms_wanted(each.planned.case) for each in due)
    run.launcher.begin_round(number, [each[:2] for each in due], checks_outputs)
    start_up = run.clock() - started
    this = Round(run.plan.device.monitor(), is_recorded)
    compile_groups.run_all(lanes.run_some([CaseRound(run, this, *each) for each in due], run), run)
    return start_up


def _skip_excluded_arms(run: RunContext) -> None:
    results = run.recorder.results
    for planned, arm in itertools.product(run.plan.cases, results.arms):
        reason = planned.on(arm.side).exclusion(arm.backend)
        if reason and arm.side in results.provisioned:
            run.recorder.stop(planned.case, arm, Skip(reason))


def _confirm_changed_outputs(run: RunContext) -> None:
    """Outputs may differ by chance. Extra rounds rule that out, however few were asked for."""
    last = max(run.recorder.results.done.rounds.values(), default=0)
    for number in range(last + 1, last + 1 + ROUNDS_TO_CONFIRM):
        wanted = ((planned, run.outputs.arms_wanted(planned.case)) for planned in run.plan.cases)
        due = [_Wanted(planned, arms, number) for planned, arms in wanted if arms]
        if not due:
            return
        if number == last + 1:
            names = brief([each.planned.case.name for each in due], 3)
            run.recorder.progress.say(f"checking the outputs of {names} in further rounds")
        _run_round(run, number, due, is_recorded=False)
