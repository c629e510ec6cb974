"""Decides from a step's run whether its version is bad in the same way as the bad end."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from benchenv.model.records import FAILURES
from benchenv.model.summary import Comparison, Result, Summary
from benchenv.reports.units import change_with_verdict
from benchenv.store.bisections import Bisection, Finding, Symptom

_LEAST_DRIFT = 1e-3  # well above what another order of float32 operations gives


class ResultPair(NamedTuple):
    """One backend of one case, on both sides."""

    reference: Result
    candidate: Result
    comparison: Comparison | None

    @property
    def drift(self) -> float:
        outputs = self.comparison.outputs if self.comparison else None
        if not outputs:
            return 0.0
        return 1.0 if outputs.state == "changed" else outputs.drift or 0.0

    @property
    def symptom(self) -> Symptom | None:
        if self.reference.status == "ok" and self.candidate.status in (*FAILURES, "skipped"):
            return "broken"
        if self.comparison and self.comparison.verdict == "slower":
            return "slower"
        return "outputs" if self.drift > _LEAST_DRIFT else None

    @property
    def result(self) -> str:
        """See `Step.result`."""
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
        if symptom == "outputs" and (outputs := found.outputs):
            how = f" by {outputs.drift:.1e}" if outputs.drift else ""
            return f"outputs {outputs.state}{how}" + (
                f" ({outputs.where})" if outputs.where else ""
            )
        return change_with_verdict(found) + (f"; {found.reason}" if found.reason else "")


def pairs(summary: Summary) -> Iterator[ResultPair]:
    first = {(r.case, r.backend): r for r in summary.results if r.arm_id.side == summary.sides[0]}
    gates = {(c.case, c.candidate): c for c in summary.comparisons if c.gates}
    for result in (r for r in summary.results if r.arm_id.side != summary.sides[0]):
        yield ResultPair(
            first[result.case, result.backend], result, gates.get((result.case, result.arm_id))
        )


def worst(summary: Summary) -> ResultPair:
    def rank(pair: ResultPair) -> tuple[int, bool, float]:
        ratio = pair.comparison.ratio if pair.comparison else 0
        order = ["broken", "slower", "outputs", None].index(pair.symptom)
        return order, pair.reference.status != "ok", -ratio

    return min(pairs(summary), key=rank)


def _midway(state: Bisection, found: Comparison) -> float:
    return max(math.sqrt(state.steps[0].ratio or 1), 1 + found.threshold)


def is_clearly_good(state: Bisection, found: Comparison) -> bool:
    """Lets a step stop early. Showing `same` takes many more rounds than ruling out `bad`."""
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
    if not found or (found.verdict == "incomparable" and found.undecided):
        return "untestable"
    if state.symptom == "outputs":
        if not found.outputs or found.outputs.state == "other inputs":
            return "untestable"
        return "bad" if pair.drift > _LEAST_DRIFT else "good"
    if found.verdict == "incomparable":  # it is faster, with other outputs
        return "untestable"
    if found.verdict == "inconclusive":  # so it goes with the end that it is nearer to
        return "bad" if found.ratio > _midway(state, found) else "good"
    return "bad" if found.verdict == "slower" else "good"
