"""Judges each metric other than time between two sides."""

import math
from statistics import median

from msgspec.structs import replace

from benchenv.analysis import statistics
from benchenv.analysis.arm_samples import ArmSamples
from benchenv.model.records import Outputs
from benchenv.model.summary import Comparison, MetricChange, MetricVerdict, Pair
from benchenv.worker import metrics
from benchenv.worker.metrics import Metric

_OF_OUTPUTS: dict[str, MetricVerdict] = {"changed": "worse", "identical": "same", "drifted": "same"}


def with_metrics(found: Comparison, reference: ArmSamples, candidate: ArmSamples) -> Comparison:
    """Adds `metrics` to a comparison of two sides, and the two pairs that format 1 has."""
    changes, pairs = {}, {}
    for metric in metrics.known().values():
        key = metric.gate_name or metric.name
        if metric.judged_by == "outputs" and found.outputs:
            changes[key] = _of_outputs(found.outputs)
        elif metric.judged_by == "rounds":
            old, new = reference.values_of(metric), candidate.values_of(metric)
            for cache in [each for each in ("cold", "warm", None) if each in old and each in new][
                :1
            ]:
                changes[key] = change = _of_rounds(metric, old[cache], new[cache], found)
                pairs[metric.name] = Pair(change.reference, change.candidate or 0, cache)
    memory, compiling = pairs.get("peak_memory"), pairs.get("compile_time")
    return replace(found, metrics=changes, peak_memory=memory, compile_time=compiling)


def _of_outputs(outputs: Outputs) -> MetricChange:
    verdict = _OF_OUTPUTS.get(outputs.state, "incomparable")
    drift = outputs.drift or 0 if verdict == "same" else None
    return MetricChange(0, drift, "", None, None, None, verdict, outputs.gates)


def _of_rounds(
    metric: Metric, old: list[float], new: list[float], time: Comparison
) -> MetricChange:
    ratio = low = high = None
    if min(*old, *new) > 0:
        ratio, low, high = estimate = statistics.estimate_apart(old, new, time.confidence)
    else:
        # There is no ratio, so the difference is judged, relative to the largest value.
        scale = max(map(abs, [*old, *new])) or 1
        first, second = ([math.exp(value / scale) for value in side] for side in (old, new))
        estimate = statistics.estimate_apart(first, second, time.confidence)
    direction = statistics.judge(estimate, metric.threshold)
    verdict: MetricVerdict
    if time.verdict == "incomparable":
        verdict = "incomparable"
    elif direction == "slower" or direction == "faster":
        verdict = "worse" if (direction == "slower") == (metric.better == "lower") else "better"
    else:
        verdict = direction
    before, after = median(old), median(new)
    if metric.unit == "byte":
        before, after = round(before), round(after)
    return MetricChange(before, after, metric.unit, ratio, low, high, verdict)
