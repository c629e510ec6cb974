"""Runs rounds until every case is decided, or a limit is reached."""

import itertools

from benchenv.analysis.outputs.full import ROUNDS_TO_CONFIRM
from benchenv.analysis.stopping import arms_due
from benchenv.execution.rounds import compile_groups
from benchenv.execution.rounds.case_round import CaseRound
from benchenv.execution.rounds.context import Round, RunContext
from benchenv.execution.workers import Due
from benchenv.wording import brief, plural
from benchenv.worker.outcomes import Skip


def run_rounds(run: RunContext) -> None:
    """Measures what the plan lists and the journal lacks. Everything found is recorded."""
    plan, recorder, settings = run.plan, run.recorder, run.plan.settings
    _skip_excluded_arms(run)
    first = max(recorder.results.done.rounds.values(), default=1)
    for number in itertools.count(first):
        wanted = (
            (p, arms_due(recorder.results, p.case, number, plan.suffices)) for p in plan.cases
        )
        due = [(planned, arms) for planned, arms in wanted if arms]
        if not due and number == first:
            continue  # the run was interrupted between two rounds
        if not due:
            break
        if number > first and settings.budget and run.elapsed() > settings.budget:
            text = (
                f"the budget of {settings.budget:g} s ran out after {plural(number - 1, 'round')}"
            )
            recorder.note("budget", text)
            break
        recorder.progress.round_started(number, [p.case.name for p, _ in due], settings.min_rounds)
        _run_round(run, number, due, is_recorded=True)
    if not run.profile:
        _confirm_changed_outputs(run)


def _run_round(run: RunContext, number: int, due: Due, is_recorded: bool) -> None:
    with run.launcher.round(number, due):
        this = Round(number, run.plan.device.monitor(), is_recorded)
        compile_groups.run_all([CaseRound(run, this, planned, arms) for planned, arms in due], run)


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
        due = [(planned, arms) for planned, arms in wanted if arms]
        if not due:
            return
        if number == last + 1:
            names = brief([planned.case.name for planned, _ in due], 3)
            run.recorder.progress.say(f"checking the outputs of {names} in further rounds")
        _run_round(run, number, due, is_recorded=False)
