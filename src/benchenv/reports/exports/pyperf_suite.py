"""pyperf's benchmark suite. A round is what it calls a run: the values of one process."""

from typing import Any

from benchenv.reports.exports.measurements import Measurement, as_json, measurements
from benchenv.reports.report import Report
from benchenv.wording import printable


def _benchmark(found: Measurement, report: Report) -> dict[str, Any]:
    metadata = {"name": found.name, "unit": "second"}
    if environment := report.summary.environments.get(found.result.environment or ""):
        metadata["python_version"] = environment.python
        if torch := environment.packages.get("torch"):
            metadata["torch_version"] = torch
    runs = [
        # It refuses a zero, which a clock can give for an empty call.
        {"metadata": {"loops": each.calls}, "values": [max(v, 1e-12) for v in each.blocks]}
        for each in found.rounds
    ]
    return {"metadata": metadata, "runs": runs}


def render(report: Report) -> str:
    summary = report.summary
    facts = {
        "hostname": summary.machine.get("hostname"),
        "cpu_model_name": summary.machine.get("cpu"),
        "commit_id": (summary.git or {}).get("commit"),
        "benchenv_version": summary.benchenv,
    }
    found = measurements(report, only_times=True)
    return as_json(
        {
            "version": "1.0",
            "metadata": {name: printable(fact).strip() for name, fact in facts.items() if fact},
            "benchmarks": [_benchmark(each, report) for each in found],
        }
    )
