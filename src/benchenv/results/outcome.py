"""A run's exit code, and the same in words."""

from collections import Counter
from collections.abc import Collection, Sequence

from benchenv.errors import Exit
from benchenv.results.contrasts import reference_of
from benchenv.results.records import FAILURES, Settings, Side
from benchenv.results.summary import Comparison, EnvironmentFailure, Result
from benchenv.wording import plural


def _with_reference(results: Sequence[Result], sides: Sequence[Side]) -> list[tuple[Result, bool]]:
    """Each candidate's result, and whether its reference worked."""
    ran = {(r.case, r.backend, r.who.side) for r in results if r.status == "ok"}
    references = {side: reference_of(side, sides) for side in sides}
    return [
        (result, (result.case, result.backend, reference) in ran)
        for result in results
        if (reference := references[result.who.side]) != result.who.side
    ]


def broken(results: Sequence[Result], sides: Sequence[Side]) -> list[Result]:
    """Arms that work on the reference side only. A skip counts, lest it hide a break."""
    stopped = (*FAILURES, "skipped")
    return [r for r, ran in _with_reference(results, sides) if ran and r.status in stopped]


def _alone(results: Sequence[Result], sides: Sequence[Side]) -> list[Result]:
    return [r for r, ran in _with_reference(results, sides) if r.status == "ok" and not ran]


def is_doubtful(
    results: Sequence[Result],
    sides: Sequence[Side],
    comparisons: Sequence[Comparison],
    new: Collection[str],
) -> bool:
    # What is new may well need today's code, and has nothing to be slower than.
    return any(result.case not in new for result in _alone(results, sides)) or any(
        found.gates and found.verdict in ("inconclusive", "incomparable") for found in comparisons
    )


def _counted(words: Sequence[str]) -> str:
    return ", ".join(f"{count} {word}" for word, count in Counter(words).most_common())


def decide(
    settings: Settings,
    sides: Sequence[Side],
    complete: bool,
    failures: Sequence[EnvironmentFailure],
    results: Sequence[Result],
    comparisons: Sequence[Comparison],
    gone: Sequence[str],
    new: Collection[str],
) -> tuple[Exit, str]:
    own = [result for result in results if not result.who.side.is_past]
    statuses, reference = _counted([result.status for result in own]), sides[0].label
    if not complete:
        return Exit.INTERRUPTED, f"interrupted; what was finished is saved ({statuses})"
    if failures:
        names = ", ".join(Side(failure.toolchain, failure.source).label for failure in failures)
        return Exit.ENVIRONMENT, f"the environment of {names} could not be made ({statuses})"
    if not own:
        return Exit.OK, "this shard has no cases, as there are more shards than cases"
    if failed := [result for result in own if result.status in FAILURES]:
        return Exit.FAILED, f"{plural(len(failed), 'arm')} did not work ({statuses})"
    if skipped := broken(results, sides):
        words = f"{plural(len(skipped), 'arm')} skipped where {reference} ran ({statuses})"
        return Exit.FAILED, words
    if all(result.status == "skipped" for result in own):
        code = Exit.OK if settings.allow_skip else Exit.SKIPPED
        return code, f"nothing was measured, as everything was skipped: {own[0].reason}"
    verdicts = [found.verdict for found in comparisons if found.gates and found.verdict]
    alone, doubtful = _alone(results, sides), is_doubtful(results, sides, comparisons, new)
    code = Exit.SLOWER if "slower" in verdicts or (settings.strict and doubtful) else Exit.OK
    unjudged = ["without a verdict under --quick" for c in comparisons if c.gates and not c.verdict]
    words = _counted([*verdicts, *unjudged, *["not compared"] * len(alone)])
    if changes := _counted(["new"] * len(new) + ["gone"] * len(gone)):
        words += f"{'; ' * bool(words)}cases: {changes}"
    against = sides[0].short_source if sides[0].is_past else reference
    if alone and not any(found.gates for found in comparisons):
        return code, f"nothing could be compared, as no case ran on {against} too ({statuses})"
    return code, f"against {against}: {words} ({statuses})" if words else statuses
