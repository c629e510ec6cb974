"""For the services that chart one figure for each benchmark over time."""

from typing import Any

from benchenv.reports.exports.measurements import Measurement, as_json, measurements
from benchenv.reports.report import Report
from benchenv.wording import plural, printable

_NANOSECONDS = 1e9  # one unit for all runs, or a history would jump


def github_action_benchmark(report: Report) -> str:
    """The input of its customSmallerIsBetter tool."""

    def entry(found: Measurement) -> dict[str, Any]:
        if figure := found.figure:
            return {"name": found.name, "unit": printable(figure.unit), "value": figure.value}
        result, (low, high) = found.result, found.span
        return {
            "name": found.name,
            "unit": "ns",
            "value": (result.seconds or 0) * _NANOSECONDS,
            "range": f"± {(high - low) / 2 * _NANOSECONDS:.1f}",
            "extra": f"{result.toolchain}, {result.device}, {plural(result.rounds, 'round')}",
        }

    return as_json(list(map(entry, measurements(report))))


def bencher(report: Report) -> str:
    """The Bencher MetricValue Format, whose latency measure is in nanoseconds."""

    def measures(found: Measurement) -> dict[str, Any]:
        if figure := found.figure:
            return {str(found.result.figure).replace("_", "-"): {"value": figure.value}}
        times = (seconds * _NANOSECONDS for seconds in (found.result.seconds or 0, *found.span))
        return {"latency": dict(zip(("value", "lower_value", "upper_value"), times, strict=True))}

    return as_json({found.name: measures(found) for found in measurements(report)})
