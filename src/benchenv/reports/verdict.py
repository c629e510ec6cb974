"""A run's verdict in a few words, as the top of a report gives it."""

from benchenv.errors import Exit
from benchenv.reports import findings, units
from benchenv.results import outcome
from benchenv.results.summary import Comparison, Summary

PASSED = "passed"
_FAILED = {
    Exit.FAILED: "failed",
    Exit.ENVIRONMENT: "an environment could not be made",
    Exit.INTERRUPTED: "unfinished",
    Exit.SKIPPED: "nothing was measured",
}


def title(summary: Summary) -> str:
    share = ", shard {} of {}".format(*summary.shard) if summary.shard else ""
    return f"benchenv {summary.suite or 'run'}{share}"


def headline(summary: Summary) -> str:
    """Only a run that leaves no doubt has simply passed."""
    verdicts = {found.verdict for found in summary.comparisons if found.gates}
    if summary.exit == Exit.SLOWER:
        return "slower" if "slower" in verdicts else "not every case has a verdict"
    if summary.exit:
        return _FAILED.get(Exit(summary.exit), "failed")
    if not any(result.status == "ok" for result in summary.results):
        return _FAILED[Exit.SKIPPED]
    if not verdicts - {None}:
        return "measured, with no verdict"
    new = {case for case, change in summary.scenario_changes.items() if change == "new"}
    if outcome.is_doubtful(summary.results, summary.sides, summary.comparisons, new):
        return "passed, but not every case has a verdict"
    return PASSED


def judgement(summary: Summary, found: Comparison) -> str:
    reference = findings.side_name(summary, found.reference.side)
    words = f"{units.ratio(found)} times as long as on {reference}"
    why = found.reason or found.advice
    return f"{found.verdict or 'no verdict'}: {words}" + f"; {why}" * bool(why)


def judged(summary: Summary, *verdicts: str) -> list[tuple[str | None, str]]:
    """Each case with one of these verdicts and what to say of it, the slowest first."""
    chosen = [found for found in summary.comparisons if found.gates and found.verdict in verdicts]
    return [
        (found.case, f"{findings.name_of(summary, found)} is {judgement(summary, found)}")
        for found in sorted(chosen, key=lambda found: -found.ratio)
    ]
