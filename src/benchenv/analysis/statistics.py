"""Ratios and intervals. A round is at most one sample, since its blocks share their processes."""

import functools
import math
import statistics
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple, TypeVar

from benchenv.model.summary import TimeVerdict, Verdict

T = TypeVar("T")

CONFIRMING = 6  # the samples that a verdict of slower or faster takes
CONFIDENCE = 0.99
_FALSE_ALARM = 0.05  # the highest chance that a run with many comparisons wrongly says slower
_UNEVEN = 1.1  # noise alone does not keep the ratios of means and of medians this far apart
_MOST_ADVISED = 500
_LARGE_SLOWDOWN = 0.2


class Estimate(NamedTuple):
    ratio: float
    low: float | None
    high: float | None


class Evidence(NamedTuple):
    """The ratio of two arms in one round, as logarithms: by typical blocks, and by mean time."""

    typical: float
    mean: float
    waited: float = 0.0  # what the waits for a CPU add to `mean`
    parent: int | None = None  # this and the next are as in `records.Timed`
    sample: int | None = None


class Finding(NamedTuple):
    estimate: Estimate
    verdict: TimeVerdict
    uneven: bool = False  # some calls are much slower than the typical one, on one side only
    waits: bool = False  # it is slower only by its waits for a CPU


def confidence_among(comparisons: int) -> float:
    """Bonferroni's correction. Only half of an interval's misses are on the slower side."""
    return max(CONFIDENCE, 1 - 2 * _FALSE_ALARM / max(1, comparisons))


@functools.cache
def confidence_each_look(confidence: float, first: int, last: int) -> float:
    """The level at which intervals after rounds `first` to `last` all hold, with this confidence.

    This is Pocock's constant boundary. Its height comes from Siegmund's approximation for looking
    continuously, or from Bonferroni's bound where there are few looks.
    """
    first = max(first, 2)
    if last <= first:
        return confidence
    risk = each = 1 - confidence
    for _ in range(20):
        height = statistics.NormalDist().inv_cdf(each / 2)
        each = risk / min(last - first + 1, 1 + height**2 / 2 * math.log(last / first))
    return 1 - each


def round_log_ratio(reference: Sequence[float], candidate: Sequence[float]) -> float:
    """One round's evidence. Blocks of one turn met the same conditions, so they are paired."""
    return statistics.median(math.log(c / r) for r, c in zip(reference, candidate, strict=True))


def evidence(reference: Sequence[float], candidate: Sequence[float], in_turns: bool) -> Evidence:
    mean = math.log(statistics.fmean(candidate) / statistics.fmean(reference))
    if in_turns:
        return Evidence(round_log_ratio(reference, candidate), mean)
    return Evidence(math.log(statistics.median(candidate) / statistics.median(reference)), mean)


def _grouped(values: Sequence[T], keys: Sequence[int | None]) -> list[list[T]]:
    """A value whose key is None has a group of its own."""
    groups: dict[object, list[T]] = defaultdict(list)
    for value, key in zip(values, keys, strict=True):
        groups[object() if key is None else key].append(value)
    return list(groups.values())


def means_by(values: Sequence[float], keys: Sequence[int | None]) -> list[float]:
    return list(map(statistics.fmean, _grouped(values, keys)))


def samples(rounds: Sequence[Evidence]) -> Sequence[Evidence]:
    """Makes one sample of all the rounds that share the bias of two separate processes."""
    keys = [each.sample for each in rounds]
    if not any(keys):
        return rounds
    return [
        Evidence(
            statistics.fmean(each.typical for each in group),
            statistics.fmean(each.mean for each in group),
            statistics.fmean(each.waited for each in group),
            group[0].parent,
        )
        for group in _grouped(rounds, keys)
    ]


def _variance(values: Sequence[float]) -> float:
    mean = statistics.fmean(values)
    return math.fsum((value - mean) ** 2 for value in values) / (len(values) - 1)


def _around(centre: float, margin: float) -> Estimate:
    margin = min(margin, 50)  # a wider one would overflow, and say nothing more
    return Estimate(math.exp(centre), math.exp(centre - margin), math.exp(centre + margin))


def estimate(
    log_ratios: Sequence[float], confidence: float, parents: Sequence[int | None] = ()
) -> Estimate:
    """The geometric mean of the samples' ratios, with Student's interval."""
    count, mean = len(log_ratios), statistics.fmean(log_ratios)
    if count < 2:
        return Estimate(math.exp(mean), None, None)
    variance = _variance(log_ratios) / count
    # A change may matter only under some hash seeds. Samples of one parent then agree too well.
    if any(parents) and 1 < len(groups := _grouped(log_ratios, parents)) < count:
        if _differ_clearly(groups):
            return estimate(list(map(statistics.fmean, groups)), confidence)
        sums = [math.fsum(value - mean for value in group) for group in groups]
        variance = max(variance, _variance(sums) * len(groups) / count**2)
    return _around(mean, student_t(confidence, count - 1) * math.sqrt(variance))


def _differ_clearly(groups: Sequence[Sequence[float]]) -> bool:
    """A one-way analysis of variance, at a level of 5% or stricter."""
    values = [value for group in groups for value in group]
    within = math.fsum(_variance(group) * (len(group) - 1) for group in groups if group[1:])
    between, freedom = _variance(values) * (len(values) - 1) - within, len(values) - len(groups)
    return between / (len(groups) - 1) > student_t(0.95, freedom) ** 2 * within / freedom + 1e-18


def estimate_apart(
    reference: Sequence[float], candidate: Sequence[float], confidence: float
) -> Estimate:
    """From the times of rounds that were not measured together, with Welch's interval."""
    logs = [list(map(math.log, times)) for times in (reference, candidate)]
    centre = statistics.fmean(logs[1]) - statistics.fmean(logs[0])
    if min(map(len, logs)) < 2:
        return Estimate(math.exp(centre), None, None)
    parts = [(max(_variance(side) / len(side), 1e-30), len(side) - 1) for side in logs]
    variance = sum(part for part, _ in parts)
    freedom = variance**2 / sum(part**2 / count for part, count in parts)
    return _around(centre, student_t(confidence, int(freedom + 1e-9)) * math.sqrt(variance))


def judge(found: Estimate, threshold: float) -> TimeVerdict:
    if found.low is None or found.high is None:
        return "inconclusive"
    limit = 1 + threshold
    if found.low > 1 and found.ratio > limit:
        return "slower"
    if found.high < 1 and found.ratio < 1 / limit:
        return "faster"
    return "same" if found.low >= 1 / limit and found.high <= limit else "inconclusive"


def weigh(rounds: Sequence[Evidence], confidence: float, threshold: float) -> Finding:
    """Judges samples without their waits for a CPU, unless the candidate causes its own waits."""
    found = _weigh_calls(rounds, confidence, threshold)
    if found.verdict == "slower" or not any(each.waited for each in rounds):
        return found
    whole = [each.mean + each.waited for each in rounds]
    with_waits = estimate(whole, confidence, [each.parent for each in rounds])
    if with_waits.low and with_waits.low > 1 + threshold:
        return Finding(with_waits, "slower", waits=True)
    if found.verdict != "inconclusive" and min(whole) > math.log1p(threshold):
        return Finding(with_waits, "inconclusive", waits=True)
    return found


def _weigh_calls(rounds: Sequence[Evidence], confidence: float, threshold: float) -> Finding:
    """Judges by typical blocks, which resist noise, unless the mean time contradicts them."""
    parents = [each.parent for each in rounds]
    typical = estimate([each.typical for each in rounds], confidence, parents)
    means = [each.mean for each in rounds]
    mean = estimate(means, confidence, parents)
    verdict, limit = judge(typical, threshold), 1 + threshold
    if mean.low is None or mean.high is None:
        return Finding(typical, verdict)
    # A stall of the reference side in a few rounds is noise, and must not hide a slowdown.
    # A stall of the candidate may be the fault itself, so it counts even if it is rare.
    ratio = max(mean.ratio, math.exp(statistics.median(means)))
    if (verdict == "slower" and ratio > 1) or (verdict == "faster" and ratio < 1):
        return Finding(typical, verdict)
    # This is a second test, so its interval must be above the threshold, and not only above 1.
    if mean.low > limit:
        return Finding(mean, "slower", uneven=True)
    is_always_over = verdict == "same" and min(means) > math.log(limit)
    if 1 / _UNEVEN <= ratio / typical.ratio <= _UNEVEN and not is_always_over:
        return Finding(typical, verdict)
    if mean.high < 1 / limit or judge(mean, threshold) == "same":
        return Finding(mean, judge(mean, threshold), uneven=True)
    if verdict == "inconclusive" and ratio < typical.ratio:
        return Finding(typical, verdict)
    return Finding(mean, "inconclusive", uneven=True)


def allows_a_large_slowdown(high: float | None, threshold: float) -> bool:
    """Whether an interval with this upper end is too wide for an inconclusive case to pass."""
    return high is None or high > 1 + max(_LARGE_SLOWDOWN, 2 * threshold)


def is_narrow(found: Estimate, threshold: float) -> bool:
    """Whether the interval would fit inside the threshold if its middle were 1."""
    return found.high is not None and found.high / found.ratio <= 1 + threshold


def rounds_to_settle(
    log_ratios: Sequence[float], confidence: float, threshold: float
) -> int | None:
    """Estimates the rounds that a verdict would take. None if they are far too many."""
    centre, limit = abs(statistics.fmean(log_ratios)), math.log1p(threshold)
    room = centre if centre > limit else limit - centre
    spread, rounds = math.sqrt(_variance(log_ratios)), len(log_ratios) + 1
    while rounds <= _MOST_ADVISED:
        if student_t(confidence, rounds - 1) * spread / math.sqrt(rounds) < room:
            return rounds
        rounds += max(1, rounds // 8)
    return None


@functools.cache
def student_t(confidence: float, freedom: int) -> float:
    """The two-sided critical value. It is computed here, since SciPy is a large dependency."""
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


def needs_more(verdict: Verdict | None, count: int) -> bool:
    """A change takes more samples than a tie.

    Some processors run a process in one of two states, 20% apart, by its memory layout. Three
    samples then agree by chance too often, and their interval looks narrow.
    """
    return verdict == "inconclusive" or (verdict in ("slower", "faster") and count < CONFIRMING)
