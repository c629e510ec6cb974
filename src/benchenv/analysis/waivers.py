"""Lets waivers accept regressions, and finds the waivers that accepted nothing."""

from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from benchenv.config.scenarios import matches
from benchenv.model.cases import Case
from benchenv.model.gates import GONE, Waiver
from benchenv.model.summary import Comparison, Gone, MetricChange
from benchenv.wording import printable
from benchenv.worker.metrics.builtin import OUTPUTS, TIME

_ROUNDING = 1 + 1e-9


def matching(waivers: Iterable[Waiver], case: Case) -> list[Waiver]:
    """Only by whole names. Unlike `--only`, a waiver must not reach further than it seems to."""
    names = (case.name, printable(case.name), case.scenario)
    return [waiver for waiver in waivers if any(matches(waiver.case, name) for name in names)]


def reason_for(case: Case, metric: str, share: float | None = 0, amount: float = 0) -> str | None:
    """The reason of the first waiver that accepts a regression of this size."""
    for waiver in (waiver for waiver in case.waivers if waiver.metric == metric):
        if waiver.share is not None and (share is None or share > waiver.share * _ROUNDING):
            continue
        if waiver.amount is None or amount <= waiver.amount * _ROUNDING:
            return waiver.reason
    return None


def applied(found: Comparison, case: Case) -> Comparison:
    """The verdicts stay as they are."""
    if not case.waivers:
        return found
    if found.verdict == "slower":
        found = replace(found, waived=reason_for(case, TIME.key, found.ratio - 1))
    elif found.verdict == "inconclusive" and found.undecided and found.high and not found.reason:
        reason = reason_for(case, TIME.key, found.high - 1)  # it is accepted even at its worst
        found = replace(found, waived=reason, undecided=not reason)
    changes = {key: _to_metric(key, change, case) for key, change in found.metrics.items()}
    return replace(found, metrics=changes)


def _to_metric(key: str, change: MetricChange, case: Case) -> MetricChange:
    if key == OUTPUTS.key:
        reason = reason_for(case, key) if change.undecided else None
        return replace(change, waived=reason, undecided=False) if reason else change
    if not change.fails:
        return change
    share = change.difference / abs(change.reference) if change.reference else None
    share = abs(change.ratio - 1) if change.ratio else share
    if reason := reason_for(case, key, share, change.difference):
        return replace(change, waived=reason)
    has_waiver = any(waiver.metric == key for waiver in case.waivers)
    return replace(change, reason="it is worse than its waiver allows") if has_waiver else change


def unused(
    cases: Iterable[Case], comparisons: Sequence[Comparison], gone: Sequence[Gone]
) -> Iterator[str]:
    """A note for each waiver that matches a compared case, and was not needed."""
    used = {(each.case, GONE, each.waived) for each in gone}
    for found in comparisons:
        used.add((found.case, TIME.key, found.waived))
        used |= {(found.case, key, change.waived) for key, change in found.metrics.items()}
    # A waiver that is too small for a failure is not left over.
    failing = {(c.case, key) for c in comparisons for key in c.failures}
    compared = {found.case for found in comparisons if found.gates} | {g.case for g in gone}
    is_needed: dict[Waiver, bool] = {}
    for case in (case for case in cases if case.name in compared):
        for waiver in case.waivers:
            key = case.name, waiver.metric
            is_needed[waiver] = (
                is_needed.get(waiver) or (*key, waiver.reason) in used or key in failing
            )
    for waiver in (waiver for waiver, needed in is_needed.items() if not needed):
        yield (
            f"the waiver of {waiver.metric} for {waiver.case} is unused in this run; remove it "
            "once the reference side has the change"
        )
