"""A run's verdict in a few words, as the top of a report gives it."""

from collections.abc import Iterator
from typing import NamedTuple

from benchenv.analysis import outcome
from benchenv.errors import Exit
from benchenv.model.summary import ArmId, Comparison, Summary
from benchenv.reports import findings, units

PASSED = "passed"
_FAILED = {
    Exit.FAILED: "failed",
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
    verdicts = {found.verdict for found in summary.comparisons if found.gates}
    has_doubts = any(outcome.doubts(summary))
    if summary.exit == Exit.SLOWER:
        if "slower" in verdicts:
            return "slower"
        if outcome.changed(summary):
            return "outputs changed"
        return "not every case has a verdict" if has_doubts else "a case is gone"
    if summary.exit:
        return _FAILED.get(Exit(summary.exit), "failed")
    if not any(result.status == "ok" for result in summary.results):
        return _FAILED[Exit.SKIPPED]
    if not verdicts - {None}:
        return "measured, with no verdict"
    if has_doubts:
        return "passed, but not every case has a verdict"
    if any(found.has_changed_outputs for found in summary.comparisons):
        return "passed, with changed outputs"
    return PASSED


def judgement(summary: Summary, found: Comparison) -> str:
    reference = findings.side_name(summary, found.reference.side)
    words = f"{units.change_with_verdict(found)} against {reference}"
    why = found.reason or found.advice
    return f"{words}; {why}" if why else words


class Complaint(NamedTuple):
    case: str
    arm_id: ArmId
    kind: str
    words: str
    fails: bool  # whether it keeps the run from passing


def complaints(summary: Summary) -> Iterator[Complaint]:
    """Lists the arms that work but are changed, slower or undecided. The worst is first."""
    for found in outcome.changed(summary):
        words = f"{findings.name_of(summary, found)} has changed outputs"
        where = found.outputs.where if found.outputs else ""
        yield Complaint(found.case, found.candidate, "changed", f"{words}: {where}", True)
    slower = [found for found in summary.comparisons if found.gates and found.verdict == "slower"]
    for found in sorted(slower, key=lambda found: -found.ratio):
        words = f"{findings.name_of(summary, found)} is {judgement(summary, found)}"
        yield Complaint(found.case, found.candidate, "slower", words, True)
    for doubt in outcome.doubts(summary):
        name = findings.candidate_name(summary, doubt.case, doubt.arm_id)
        words = f"{name} is {doubt.kind}: {doubt.cause}"
        yield Complaint(doubt.case, doubt.arm_id, doubt.kind, words, outcome.fails(summary, doubt))
