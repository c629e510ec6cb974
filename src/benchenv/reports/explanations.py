"""What `explain` found, as the terminal and the page both show it."""

from collections.abc import Iterator

from benchenv.model.summary import Summary
from benchenv.reports import causes, findings, units
from benchenv.reports.causes import Listing
from benchenv.store.explanations import Change, Explanation
from benchenv.worker.measure.profiling import OUTSIDE

_MOST_ROWS = 10
_MOST_RECOUNTED = 5
_LEAST_SHARE = 0.005


def arm_names(summary: Summary, found: Explanation) -> tuple[str, str]:
    if found.reference.side == found.candidate.side:
        return found.reference.backend, found.candidate.backend
    old, new = (
        findings.side_name(summary, arm_id.side) for arm_id in (found.reference, found.candidate)
    )
    return old, new


def title(summary: Summary, found: Explanation) -> str:
    old, new = arm_names(summary, found)
    backend = (
        f" {found.candidate.backend}" if found.reference.backend == found.candidate.backend else ""
    )
    return f"{found.case}{backend}, from {old} to {new}"


def _row(change: Change) -> list[str]:
    old, new = change.seconds
    times = [
        units.duration(s) if n else "" for s, n in zip(change.seconds, change.calls, strict=True)
    ]
    calls = " -> ".join(dict.fromkeys(map(units.number, change.calls)))
    return [
        change.name,
        *times,
        ("-" if new < old else "+") + units.duration(abs(new - old)),
        calls,
    ]


def _listing(kind: str, changes: list[Change]) -> Listing:
    least = _LEAST_SHARE * sum(max(change.seconds) for change in changes)
    large = [c for c in changes if abs(c.seconds[1] - c.seconds[0]) >= least][:_MOST_ROWS]
    recounted = [c for c in changes if c not in large and c.calls[0] != c.calls[1]]
    recounted.sort(key=lambda change: -abs(change.calls[1] - change.calls[0]))
    chosen = [*large, *recounted[:_MOST_RECOUNTED]] or changes[:3]
    return Listing([kind, "before", "after", "change", "calls"], list(map(_row, chosen)))


def listings(found: Explanation) -> Iterator[Listing]:
    """Lists the operators, and the functions too if the operators do not explain the change."""
    if found.operators:
        yield _listing("operator", found.operators)
    if found.functions and (not found.operators or found.operators[0].name == OUTSIDE):
        yield _listing("function", found.functions)
    yield from causes.listings(found)


def remarks(found: Explanation) -> Iterator[str]:
    if found.functions:
        yield "each time is a self time in one call, under a profiler, which slows short calls"
    yield from causes.remarks(found)
    old, new = (sum(counts[n] for counts in found.graph_breaks.values()) for n in (0, 1))
    changed = {why: pair for why, pair in found.graph_breaks.items() if pair[0] != pair[1]}
    if found.graph_breaks or found.candidate.backend != "eager":
        yield f"graph breaks: {old} -> {new}" if changed else f"graph breaks: {new} on both"
    for reason, (before, after) in changed.items():
        yield f"graph breaks {before} -> {after}: {reason}"
    yield from (f"note: {note}" for note in found.notes)
