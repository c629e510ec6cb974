"""Ratios and intervals. The round is the unit of evidence: its blocks share their parent's bias."""

import functools
import math
import statistics
from collections.abc import Sequence
from typing import Literal, NamedTuple

Verdict = Literal["slower", "faster", "same", "incomparable", "inconclusive"]

CONFIDENCE = 0.99
# A gating comparison is looked at after every round, so each look must risk less.
CONFIDENCE_EACH_LOOK = 0.999


class Estimate(NamedTuple):
    ratio: float
    low: float | None
    high: float | None


def round_log_ratio(reference: Sequence[float], candidate: Sequence[float]) -> float:
    """One round's evidence. Blocks of one turn met the same conditions, so they are paired."""
    return statistics.median(math.log(c / r) for r, c in zip(reference, candidate, strict=True))


def estimate(log_ratios: Sequence[float], confidence: float) -> Estimate:
    """The geometric mean of the rounds' ratios, with Student's interval."""
    rounds, mean = len(log_ratios), statistics.fmean(log_ratios)
    if rounds < 2:
        return Estimate(math.exp(mean), None, None)
    variance = math.fsum((value - mean) ** 2 for value in log_ratios) / (rounds - 1)
    # Two far-apart rounds would overflow, and say no more than "anything".
    margin = min(student_t(confidence, rounds - 1) * math.sqrt(variance / rounds), 50)
    return Estimate(math.exp(mean), math.exp(mean - margin), math.exp(mean + margin))


def judge(found: Estimate, threshold: float) -> Verdict:
    if found.low is None or found.high is None:
        return "inconclusive"
    limit = 1 + threshold
    if found.low > 1 and found.ratio > limit:
        return "slower"
    if found.high < 1 and found.ratio < 1 / limit:
        return "faster"
    return "same" if found.low >= 1 / limit and found.high <= limit else "inconclusive"


@functools.cache
def student_t(confidence: float, freedom: int) -> float:
    """The two-sided critical value. Worked out here, since SciPy would outweigh the runner."""
    low, high = 0.0, math.pi / 2
    for _ in range(60):
        angle = (low + high) / 2
        low, high = (angle, high) if _central_mass(angle, freedom) < confidence else (low, angle)
    return math.sqrt(freedom) * math.tan(high)


def _central_mass(angle: float, freedom: int) -> float:
    """P(|T| < sqrt(freedom) * tan(angle)), a finite series for whole degrees of freedom."""
    odd = freedom % 2
    term, total = math.cos(angle) ** odd, 0.0
    for power in range(odd, freedom - 1, 2):
        total += term
        term *= math.cos(angle) ** 2 * (power + 1) / (power + 2)
    mass = math.sin(angle) * total
    return (angle + mass) * 2 / math.pi if odd else mass
