"""A run's verdict in a few words, as the top of a report gives it."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from benchenv.analysis import outcome
from benchenv.errors import Exit
from benchenv.model.gates import Site
from benchenv.model.summary import ArmId, Comparison, Summary
from benchenv.reports import findings, metric_changes, units
from benchenv.wording import brief
from benchenv.worker.metrics import by_key

PASSED = "passed"
_FAILED = {
    Exit.FAILED: "failed",
    Exit.USAGE: "a gate names a metric that no case reports",
    Exit.ENVIRONMENT: "an environment could not be made",
    Exit.UNDECIDED: "no verdict",
    Exit.INTERRUPTED: "unfinished",
    Exit.SKIPPED: "nothing was measured",
}


def title(summary: Summary) -> str:
    share = ", shard {} of {}".format(*summary.shard) if summary.shard else ""
    return f"benchenv {summary.suite or 'run'}{share}"


def headline(summary: Summary) -> str:
    """The verdict in a few words. It is plain `passed` only if there is no doubt."""
    verdicts = {found.status for found in summary.comparisons if found.gates}
    has_doubts = any(outcome.doubts(summary))
    if summary.exit == Exit.SLOWER:
        return _fault(summary)
    if summary.exit:
        return _FAILED.get(Exit(summary.exit), "failed")
    if not any(result.status == "ok" for result in summary.results):
        return _FAILED[Exit.SKIPPED]
    if not verdicts - {None}:
        return "measured, with no verdict"
    if has_doubts:
        return "passed, but not every case has a verdict"
    if any(found.has_changed_outputs for found in summary.within_cases):
        return "passed, with changed outputs"
    if "waived" in verdicts or any(each.waived for each in summary.gone_cases):
        return "passed, with a waiver"
    return PASSED


def _fault(summary: Summary) -> str:
    if any(found.is_too_slow for found in summary.comparisons):
        return "slower"
    if outcome.changed(summary):
        return "outputs changed"
    if worse := dict.fromkeys(key for found in summary.comparisons for key in found.worse):
        # Workflows get the headline as an output, so it must not hold a name that a user chose.
        return f"worse in {brief(list(worse), 3)}" if worse.keys() <= by_key().keys() else "worse"
    if any(outcome.doubts(summary)) and not any(each.fails for each in summary.gone_cases):
        return "not every case has a verdict"
    return "a case is gone"


def judgement(summary: Summary, found: Comparison) -> str:
    reference = findings.side_name(summary, found.reference.side)
    words = f"{units.change_with_verdict(found)} against {reference}"
    why = found.reason or found.advice
    return f"{words}; {why}" if why else words


class Complaint(NamedTuple):
    case: str
    arm_id: ArmId | None  # None: the case is gone
    kind: str
    words: str
    fails: bool  # whether it keeps the run from passing
    sites: Sequence[Site] = ()


def complaints(summary: Summary) -> Iterator[Complaint]:
    """Lists the arms that work but are changed, slower, worse or undecided, and the gone cases."""
    for found in outcome.changed(summary):
        words = f"{findings.name_of(summary, found)} has changed outputs"
        where = found.outputs.where if found.outputs else ""
        yield Complaint(found.case, found.candidate, "changed", f"{words}: {where}", True)
    slower = [found for found in summary.comparisons if found.is_too_slow]
    for found in sorted(slower, key=lambda found: -found.ratio):
        words = f"{findings.name_of(summary, found)} is {judgement(summary, found)}"
        yield Complaint(found.case, found.candidate, "slower", words, True)
    for change in (each for each in metric_changes.worst_first(summary) if each.metric.fails):
        found, sites = change.comparison, change.metric.sites
        words = f"{findings.name_of(summary, found)} is worse: {change.words}"
        words += f"; new at {brief(list(change.sites), 3)}" if sites else ""
        yield Complaint(found.case, found.candidate, "worse", words, True, sites)
    for gone in (each for each in summary.gone_cases if each.fails):
        hint = f"; it may have been renamed to {gone.likely}" if gone.likely else ""
        yield Complaint(gone.case, None, "gone", f"{gone.case} is gone{hint}", True)
    for doubt in outcome.doubts(summary):
        name = findings.candidate_name(summary, doubt.case, doubt.arm_id)
        words = f"{name} is {doubt.kind}: {doubt.cause}"
        yield Complaint(doubt.case, doubt.arm_id, doubt.kind, words, outcome.fails(summary, doubt))
