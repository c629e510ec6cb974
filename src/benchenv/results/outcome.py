"""A run's exit code, and the same in words."""

from collections import Counter
from collections.abc import Sequence

from benchenv.errors import Exit
from benchenv.results.records import FAILURES, Side, Started
from benchenv.results.summary import Comparison, EnvironmentFailure, Result
from benchenv.wording import plural


def lost(results: Sequence[Result], reference: Side) -> list[Result]:
    """Arms that were skipped although the reference side ran: a skip must not hide a break."""
    ran = {(r.case, r.backend) for r in results if r.status == "ok" and r.who.side == reference}
    return [r for r in results if r.status == "skipped" and (r.case, r.backend) in ran]


def _counted(words: Sequence[str]) -> str:
    return ", ".join(f"{count} {word}" for word, count in Counter(words).most_common())


def decide(
    started: Started,
    complete: bool,
    failures: Sequence[EnvironmentFailure],
    results: Sequence[Result],
    comparisons: Sequence[Comparison],
) -> tuple[Exit, str]:
    statuses = _counted([result.status for result in results])
    if not complete:
        return Exit.INTERRUPTED, f"interrupted; what was finished is saved ({statuses})"
    if failures:
        names = ", ".join(Side(failure.toolchain, failure.source).label for failure in failures)
        return Exit.ENVIRONMENT, f"the environment of {names} could not be made ({statuses})"
    if broken := [result for result in results if result.status in FAILURES]:
        return Exit.FAILED, f"{plural(len(broken), 'arm')} did not work ({statuses})"
    if skipped := lost(results, started.sides[0]):
        return Exit.FAILED, (
            f"{plural(len(skipped), 'arm')} skipped where {started.sides[0].label} ran ({statuses})"
        )
    verdicts = [found.verdict or "" for found in comparisons if found.gates]
    against = f"against {started.sides[0].label}: {_counted(verdicts)}"
    unsettled = {"inconclusive", "incomparable"} if started.settings.strict else set()
    if {"slower", *unsettled}.intersection(verdicts):
        return Exit.SLOWER, f"{against} ({statuses})"
    if all(result.status == "skipped" for result in results):
        code = Exit.OK if started.settings.allow_skip else Exit.SKIPPED
        return code, f"nothing was measured, as everything was skipped: {results[0].reason}"
    return Exit.OK, f"{against} ({statuses})" if any(verdicts) else statuses
