"""Decides from a step's run whether its version is bad in the same way as the bad end."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from benchenv.model.records import FAILURES
from benchenv.model.summary import Comparison, Result, Summary
from benchenv.reports.metric_changes import Change
from benchenv.reports.units import change_with_verdict
from benchenv.store.bisections import Bisection, Finding, Symptom
from benchenv.worker.metrics.builtin import OUTPUTS, TIME

_LEAST_DRIFT = 1e-3  # well above what another order of float32 operations gives


class ResultPair(NamedTuple):
    """One backend of one case, on both sides."""

    reference: Result
    candidate: Result
    comparison: Comparison | None
    metric: str | None = None  # the only one that is looked at

    @property
    def has_other_metric(self) -> bool:
        return self.metric not in (None, TIME.key, OUTPUTS.key)

    @property
    def change(self) -> Change | None:
        """Of that metric, unless it is time or outputs."""
        if not (self.comparison and self.has_other_metric):
            return None
        key = self.comparison.figure if self.metric not in self.comparison.metrics else self.metric
        found = self.comparison.metrics.get(key or "")
        return Change(self.comparison, str(self.metric), found) if found else None

    @property
    def ratio(self) -> float | None:
        if self.has_other_metric:
            return self.change.metric.ratio if self.change else None
        return self.comparison.ratio if self.comparison else None

    @property
    def rises(self) -> bool:
        found = self.change.metric if self.change else None
        return not found or (found.candidate or 0) > (found.reference or 0)

    @property
    def drift(self) -> float:
        outputs = self.comparison.outputs if self.comparison else None
        if not outputs:
            return 0.0
        return 1.0 if outputs.state == "changed" else outputs.drift or 0.0

    @property
    def symptom(self) -> Symptom | None:
        if self.change:  # where no direction is better, any change is looked for
            found = self.change.metric
            return "worse" if found.has_moved and found.verdict != "better" else None
        has_failed = self.candidate.status in (*FAILURES, "skipped")
        if self.reference.status == "ok" and has_failed and not self.metric:
            return "broken"
        if (
            self.comparison
            and self.comparison.verdict == "slower"
            and self.metric in (None, TIME.key)
        ):
            return "slower"
        return (
            "outputs" if self.drift > _LEAST_DRIFT and self.metric in (None, OUTPUTS.key) else None
        )

    @property
    def result(self) -> str:
        """See `Step.result`."""
        if self.change:
            return self.change.metric.verdict
        if self.comparison:
            return str(self.comparison.verdict)
        return (self.candidate if self.reference.status == "ok" else self.reference).status

    def words(self, symptom: Symptom | None) -> str:
        if self.reference.status != "ok":
            return f"the reference is {self.reference.status}: {self.reference.reason}"
        if not (found := self.comparison):
            has_failed = self.candidate.status != "ok"
            return f"{self.candidate.status}: {self.candidate.reason}" if has_failed else "works"
        if symptom == "broken":
            return "works"
        if change := self.change:
            why = None if change.metric.has_moved else change.metric.reason or found.reason
            parts = [f"{change.status}: {change.words}", why, *change.sites]
            return "; ".join(filter(None, parts[:5]))
        if self.has_other_metric:
            return f"it has no {self.metric}"
        if OUTPUTS.key in (symptom, self.metric) and (outputs := found.outputs):
            how = f" by {outputs.drift:.1e}" if outputs.drift else ""
            return f"outputs {outputs.state}{how}" + (
                f" ({outputs.where})" if outputs.where else ""
            )
        return change_with_verdict(found) + (f"; {found.reason}" if found.reason else "")


def pairs(summary: Summary, metric: str | None) -> Iterator[ResultPair]:
    first = {(r.case, r.backend): r for r in summary.results if r.arm_id.side == summary.sides[0]}
    gates = {(c.case, c.candidate): c for c in summary.comparisons if c.gates}
    for result in (r for r in summary.results if r.arm_id.side != summary.sides[0]):
        found = gates.get((result.case, result.arm_id))
        yield ResultPair(first[result.case, result.backend], result, found, metric)


def worst(summary: Summary, metric: str | None) -> ResultPair:
    def rank(pair: ResultPair) -> tuple[int, bool, bool, float]:
        order = ["broken", "slower", "worse", "outputs", None].index(pair.symptom)
        size = (pair.ratio or 0) * (1 if pair.rises else -1)
        return order, pair.reference.status != "ok", not pair.change, -size

    return min(pairs(summary, metric), key=rank)


def _midway(state: Bisection, found: Comparison) -> float:
    return max(math.sqrt(state.steps[0].ratio or 1), 1 + found.threshold)


def is_clearly_good(state: Bisection, found: Comparison) -> bool:
    """Lets a step stop early. Showing `same` takes many more rounds than ruling out `bad`."""
    if state.metric not in (None, TIME.key):
        return True  # its time does not matter
    if not (state.steps and found.high and found.verdict == "inconclusive"):
        return False
    return found.ratio <= 1 + found.threshold and found.high < _midway(state, found)


def judge(pair: ResultPair, state: Bisection) -> Finding:
    """A version with another kind of fault is untestable, since that hides the one sought."""
    ends, found = state.steps[0], pair.comparison
    if pair.reference.status != "ok":  # a neighbour that was taken for good
        return "untestable"
    if state.symptom == "broken":
        if pair.candidate.status == "skipped" and ends.result != "skipped":
            return "untestable"
        return "good" if pair.candidate.status == "ok" else "bad"
    if not found or found.cannot_compare:
        return "untestable"
    if state.symptom == "worse":
        return _judge_metric(pair, state)
    if state.symptom == "outputs":
        if not found.outputs or found.outputs.state == "other inputs":
            return "untestable"
        return "bad" if pair.drift > _LEAST_DRIFT else "good"
    if found.verdict == "incomparable":  # it is faster, with other outputs
        return "untestable"
    if found.verdict == "inconclusive":  # so it goes with the end that it is nearer to
        return "bad" if found.ratio > _midway(state, found) else "good"
    return "bad" if found.verdict == "slower" else "good"


def _judge_metric(pair: ResultPair, state: Bisection) -> Finding:
    """By the direction of the change, since an older commit may not say which one is better."""
    found, whole = pair.change.metric if pair.change else None, state.steps[0].ratio
    if found and found.has_moved:
        return "bad" if pair.rises == state.rises else "good"
    if found and found.verdict == "inconclusive" and found.ratio and whole:
        return "bad" if math.log(found.ratio) / math.log(whole) > 0.5 else "good"
    return "good" if found and found.verdict == "same" else "untestable"
