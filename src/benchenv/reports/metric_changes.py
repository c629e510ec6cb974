"""The metrics other than time that differ between two sides, in words."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from benchenv.model.records import MetricValue
from benchenv.model.summary import Comparison, MetricChange, Summary
from benchenv.reports import units
from benchenv.worker.metrics import Metric, by_key
from benchenv.worker.metrics.builtin import OUTPUTS, OWN_MEMORY, PEAK_MEMORY

HEADINGS = ("case", "metric", "reference", "today", "change", "status")


class Change(NamedTuple):
    comparison: Comparison
    key: str
    metric: MetricChange

    @property
    def values(self) -> tuple[str, str]:
        found = self.metric
        old, new = (
            "none" if value is None else units.metric(MetricValue(value, found.unit))
            for value in (found.reference, found.candidate)
        )
        return old, new

    @property
    def amount(self) -> str:
        """As in "2.0× more [1.9, 2.1]". A count, or a value that was not above 0, has no ratio."""
        found, known = self.metric, by_key().get(self.key)
        if found.reference is None or found.candidate is None:
            return ""
        words = known.words if known else ("more", "less")
        if found.ratio is None or (known and known.judged_by == "count"):
            difference = units.metric(MetricValue(found.difference, found.unit))
            return f"{difference} {words[found.candidate < found.reference]}"
        low, high = (None, None) if found.low == found.high else (found.low, found.high)
        return units.change(found.ratio, low, high, words)

    @property
    def status(self) -> str:
        found = self.metric
        if found.waived:
            return f"{found.verdict}, waived"
        if found.verdict == "incomparable" and found.has_moved:
            return "changed"
        return "worse, not gated" if found.verdict == "worse" and not found.gates else found.verdict

    @property
    def tone(self) -> str:
        """As for a row."""
        if self.metric.fails:
            return "bad"
        if self.metric.verdict == "better":
            return "good"
        return "doubtful" if self.metric.undecided or self.metric.verdict == "worse" else "plain"

    @property
    def words(self) -> str:
        return f"{self.key} {' -> '.join(self.values)}, {self.amount}".removesuffix(", ")

    @property
    def sites(self) -> Iterator[str]:
        return (f"{site.file}:{site.line}: {site.reason}" for site in self.metric.sites)


def changes_of(found: Comparison) -> list[Change]:
    """It leaves out what did not change, and outputs, which have lines of their own."""
    own = found.metrics.get(OWN_MEMORY.key)

    def is_shown(key: str, change: MetricChange) -> bool:
        # If the sides are incomparable, that is said once, for the time.
        is_open = change.verdict == "inconclusive" or (change.verdict != "same" and change.reason)
        if key == OUTPUTS.key or (
            key == PEAK_MEMORY.key and own and own.has_moved and not change.gates
        ):
            return False
        known = by_key().get(key)
        if known and not change.gates and _repeats_time(known, change, found):
            return False
        return change.has_moved or (change.gates and bool(is_open))

    return [Change(found, *pair) for pair in found.metrics.items() if is_shown(*pair)]


def _repeats_time(metric: Metric, change: MetricChange, time: Comparison) -> bool:
    """Whether it says nothing beyond the time. A percentile without a gate is mostly noise."""
    if metric.judged_by == "rate":
        return math.isclose((change.ratio or 0) * time.ratio, 1)
    return bool(metric.fewest_calls)


def worst_first(summary: Summary) -> list[Change]:
    def rank(change: Change) -> tuple[int, bool, float]:
        ratio, order = change.metric.ratio, ("bad", "doubtful", "plain", "good")
        size = max(ratio, 1 / ratio) if ratio else float("inf")
        return order.index(change.tone), not change.metric.gates, -size

    return sorted((each for found in summary.comparisons for each in changes_of(found)), key=rank)
