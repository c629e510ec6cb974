"""The JSON that pytest-benchmark saves. A block is what it calls a round."""

import statistics
from typing import Any

from benchenv.config.placeholders import spell
from benchenv.model.summary import Summary
from benchenv.reports.exports.measurements import Measurement, as_json, measurements
from benchenv.reports.report import Report

_VERSION = "5.1.0"  # whose layout this is


def _stats(found: Measurement) -> dict[str, Any]:
    data = found.blocks
    mean, spread = statistics.fmean(data), statistics.stdev(data) if len(data) > 1 else 0.0
    q1, median, q3 = statistics.quantiles(data if data[1:] else data * 2, method="inclusive")
    inside = [value for value in data if q1 - 1.5 * (q3 - q1) <= value <= q3 + 1.5 * (q3 - q1)]
    far = sum(abs(value - mean) > spread for value in data)
    return {
        "min": min(data),
        "max": max(data),
        "mean": mean,
        "stddev": spread,
        "rounds": len(data),
        "median": median,
        "iqr": q3 - q1,
        "q1": q1,
        "q3": q3,
        "iqr_outliers": len(data) - len(inside),
        "stddev_outliers": far,
        "outliers": f"{far};{len(data) - len(inside)}",
        "ld15iqr": min(inside, default=q1),
        "hd15iqr": max(inside, default=q3),
        "ops": 1 / mean if mean else 0.0,
        "total": sum(data),
        "iterations": found.rounds[0].calls,
        "data": data,
    }


def _benchmark(found: Measurement, summary: Summary) -> dict[str, Any]:
    result = found.result
    label = result.case[len(result.scenario) + 1 : -1]
    # An imported test keeps both of its names, so it can be compared with its own history.
    inside = len(result.scenario.rpartition("::")[0]) + 2 if "::" in result.scenario else 0
    return {
        "group": result.group,
        "name": found.name[inside:] or found.name,
        "fullname": found.name,
        "params": result.params or None,
        "param": label or "-".join(map(spell, result.params.values())) or None,
        "extra_info": {name: m.value for name, m in result.metrics.items()} | result.extra_info,
        "options": {"timer": "perf_counter", "max_time": summary.settings.time, "warmup": True},
        "stats": _stats(found),
    }


def render(report: Report) -> str:
    summary, found = report.summary, measurements(report, only_times=True)
    machine, git = summary.machine, summary.git or {}
    environment = summary.environments.get(found[0].result.environment or "")
    return as_json(
        {
            "machine_info": {
                "node": machine.get("hostname"),
                "machine": machine.get("architecture"),
                "system": machine.get("system"),
                "release": machine.get("release"),
                "python_version": environment and environment.python,
                "cpu": {"brand_raw": machine.get("cpu"), "count": machine.get("cpus")},
            },
            "commit_info": {
                "id": git.get("commit") or "unversioned",
                "dirty": bool(git.get("dirty")),
                "branch": git.get("branch") or "(unknown)",
            },
            "benchmarks": [_benchmark(each, summary) for each in found],
            "datetime": summary.time,
            "version": _VERSION,
        }
    )
