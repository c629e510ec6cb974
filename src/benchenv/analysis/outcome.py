"""Decides a run's exit code and last line. A run passes only if it compared and found no fault."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from benchenv.analysis.differences import reference_of
from benchenv.errors import Exit
from benchenv.model.cases import Side
from benchenv.model.records import FAILURES
from benchenv.model.summary import ArmId, Comparison, Result, Summary
from benchenv.wording import brief, plural, suggest

_MOST_CAUSES = 3
_MORE_SAMPLES = "its samples are too few or vary too much; make it steadier, or raise budget"


class Doubt(NamedTuple):
    """An arm that works, and has no verdict against the reference side."""

    case: str
    arm_id: ArmId
    kind: str  # inconclusive, incomparable or not compared
    cause: str  # with its remedy
    is_undecided: bool  # False where its interval rules out a large slowdown, or rounds are fixed


def _with_reference(summary: Summary) -> Iterator[tuple[Result, Result | None]]:
    """Each candidate's result, and that of its reference."""
    results = {(r.case, r.backend, r.arm_id.side): r for r in summary.results}
    references = {side: reference_of(side, summary.sides) for side in summary.sides}
    for result in summary.results:
        if (side := references[result.arm_id.side]) != result.arm_id.side:
            yield result, results.get((result.case, result.backend, side))


def broken(summary: Summary) -> list[Result]:
    """Arms that work only on the reference side. A skip counts, since it could hide a break."""
    return [
        result
        for result, reference in _with_reference(summary)
        if reference and reference.status == "ok" and result.status in (*FAILURES, "skipped")
    ]


def _alone(summary: Summary) -> list[tuple[Result, Result | None]]:
    """Arms that work on a candidate side only."""
    return [
        (result, reference)
        for result, reference in _with_reference(summary)
        if result.status == "ok" and not (reference and reference.status == "ok")
    ]


def doubts(summary: Summary) -> Iterator[Doubt]:
    for found in summary.comparisons:
        if found.undecided or (
            found.gates and found.verdict == "inconclusive" and not found.waived
        ):
            cause = found.advice or str(found.reason)
            yield Doubt(found.case, found.candidate, str(found.verdict), cause, found.undecided)
        for key, change in found.metrics.items():
            is_open = change.gates and change.verdict == "inconclusive"
            if change.undecided or (is_open and found.verdict != "unchanged"):
                cause = f"{key}: {change.reason or _MORE_SAMPLES}"
                yield Doubt(found.case, found.candidate, change.verdict, cause, change.undecided)
    for result, reference in _alone(summary):
        # A new case may need today's code, so it is fine if its reference arm does not work.
        if summary.scenario_changes.get(result.case) != "new":
            state = f"is {reference.status} ({reference.reason})" if reference else "is missing"
            cause = f"its reference arm {state}; fix that, or choose another reference"
            yield Doubt(result.case, result.arm_id, "not compared", cause, True)


def fails(summary: Summary, doubt: Doubt) -> bool:
    """Whether this doubt alone keeps the run from passing."""
    return summary.settings.strict or (doubt.is_undecided and _needs_verdicts(summary))


def _needs_verdicts(summary: Summary) -> bool:
    return summary.settings.allow_undecided is False


def changed(summary: Summary) -> list[Comparison]:
    """The comparisons whose outputs fail the run."""
    return [found for found in summary.comparisons if found.fails_by_outputs]


def concluded(summary: Summary, others_compare: bool = False) -> Summary:
    """Adds the exit code and the last line. `others_compare`: other shards can get a verdict."""
    code, words = _stopped(summary) or _misnamed(summary) or _judged(summary, others_compare)
    return replace(summary, exit=code, outcome="; ".join([words, *summary.caveats]))


def _counted(words: Sequence[str]) -> str:
    return ", ".join(f"{count} {word}" for word, count in Counter(words).most_common())


def _own(summary: Summary) -> list[Result]:
    return [result for result in summary.results if not result.arm_id.side.is_past]


def _statuses(summary: Summary) -> str:
    return _counted([result.status for result in _own(summary)])


def _regressions(summary: Summary) -> list[str]:
    words = {"time": "slower", "outputs": "with changed outputs"}
    keys = (key for found in summary.comparisons for key in found.failures)
    return [words.get(key, f"worse in {key}") for key in keys]


def _misnamed(summary: Summary) -> tuple[Exit, str] | None:
    if not summary.unreported:
        return None
    name, reported = summary.unreported[0], {n for r in summary.results for n in r.metrics}
    facts = _counts(summary) if len(summary.sides) > 1 else _statuses(summary)
    if name in reported:
        return Exit.USAGE, f"{name} follows from the time; remove it from [gate.metrics]; {facts}"
    return Exit.USAGE, (
        f"[gate.metrics] names {brief(summary.unreported, 3)}, which no case reports; correct the "
        f"name ({suggest(name, reported)}), or move it to the scenario or the suite that "
        f"has it; {facts}"
    )


def _stopped(summary: Summary) -> tuple[Exit, str] | None:
    """Returns the outcome if the run failed before any verdict counts, and else None."""
    own, reference = _own(summary), summary.sides[0].label
    facts = "; ".join(filter(None, [_statuses(summary), _counted(_regressions(summary))]))
    if not summary.complete:
        return Exit.INTERRUPTED, f"interrupted; what was finished is saved ({facts})"
    if failures := summary.environment_failures:
        names = ", ".join(Side(failure.toolchain, failure.source).label for failure in failures)
        return Exit.ENVIRONMENT, f"the environment of {names} could not be made ({facts})"
    if not own:
        return Exit.OK, "this shard has no cases, as there are more shards than cases"
    if failed := [result for result in own if result.status in FAILURES]:
        return Exit.FAILED, f"{plural(len(failed), 'arm')} did not work ({facts})"
    if skipped := broken(summary):
        return Exit.FAILED, f"{plural(len(skipped), 'arm')} skipped where {reference} ran ({facts})"
    if all(result.status == "skipped" for result in own):
        code = Exit.OK if summary.settings.allow_skip else Exit.SKIPPED
        return code, f"nothing was measured, as everything was skipped: {own[0].reason}"
    return None


def _judged(summary: Summary, others_compare: bool) -> tuple[Exit, str]:
    if len(summary.sides) == 1:
        return Exit.OK, _statuses(summary)
    strict, counts = summary.settings.strict, _counts(summary)
    failing = [doubt for doubt in doubts(summary) if fails(summary, doubt)]
    if changes := changed(summary):
        cases = brief(list(dict.fromkeys(found.case for found in changes)), 3)
        remedy = "if that is intended, add a waiver"
        return Exit.SLOWER, f"{counts}; the outputs of {cases} changed; {remedy}"
    if worse := [f"{key} in {c.case}" for c in summary.comparisons for key in c.worse]:
        return Exit.SLOWER, f"{counts}; worse: {brief(list(dict.fromkeys(worse)), 3)}"
    if _regressions(summary):
        return Exit.SLOWER, counts
    if gone := [each.case for each in summary.gone_cases if each.fails]:
        remedy = "if that is intended, add a waiver"
        return Exit.SLOWER, f"{counts}; gone: {brief(gone, 3)}; {remedy}"
    if failing:
        code = Exit.SLOWER if strict else Exit.UNDECIDED
        return code, f"{_without_verdict(failing)}; {counts}"
    accepted = {each.case for each in summary.gone_cases if each.waived}
    if strict and (gone := [case for case in summary.gone if case not in accepted]):
        return Exit.SLOWER, f"{counts}; --strict fails on what is gone: {brief(gone, 3)}"
    compared = others_compare or any(found.gates for found in summary.comparisons)
    if not compared and _needs_verdicts(summary):
        return Exit.UNDECIDED, f"no verdict, as {_why_nothing(summary)}; {counts}"
    return Exit.OK, counts


def _counts(summary: Summary) -> str:
    gating, alone = [found for found in summary.comparisons if found.gates], _alone(summary)
    reference = summary.sides[0]
    against = reference.short_source if reference.is_past else reference.label
    spelled = {"changed": "with changed outputs", None: "without a verdict under --quick"}
    verdicts = [spelled.get(found.status) or str(found.status) for found in gating]
    new = [change for change in summary.scenario_changes.values() if change == "new"]
    changes = _counted([*new, *["gone"] * len(summary.gone)])
    parts = [_counted([*verdicts, *["not compared"] * len(alone)]), changes and f"cases: {changes}"]
    accepted = {c.case for c in gating if c.has_changed_outputs and not c.fails_by_outputs}
    if accepted and summary.settings.allow_undecided is not None:  # format 1 keeps its words
        parts.append(f"changed outputs accepted in {brief(sorted(accepted), 3)}")
    words = "; ".join(filter(None, parts)) or "nothing compared"
    return f"against {against}: {words} ({_statuses(summary)})"


def _without_verdict(failing: Sequence[Doubt]) -> str:
    by_cause: dict[str, dict[str, None]] = defaultdict(dict)
    for doubt in failing:
        by_cause[f"{doubt.kind}: {doubt.cause}"][doubt.case] = None
    groups = list(by_cause.items())
    parts = [
        f"no verdict for {brief(list(cases), 3)}: {cause}" for cause, cases in groups[:_MOST_CAUSES]
    ]
    if rest := [case for _, cases in groups[_MOST_CAUSES:] for case in cases]:
        parts.append(f"no verdict for {brief(rest, 3)} either")
    return "; ".join(parts)


def _why_nothing(summary: Summary) -> str:
    measured = [result for result in _own(summary) if result.status == "ok"]
    cases = brief(list(dict.fromkeys(result.case for result in measured)), 3)
    return (
        f"nothing could be compared: every case is new or has no time ({cases}); add a case that "
        "times the reference side's code, or give --allow-undecided"
    )
