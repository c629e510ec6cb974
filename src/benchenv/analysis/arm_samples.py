"""What is kept of one arm's rounds of one case."""

import dataclasses
from statistics import median

from benchenv.model import records
from benchenv.model.records import MetricValue

_RATES = {"flops": ("gflops", "GFLOP/s"), "bytes": ("bandwidth", "GB/s")}


@dataclasses.dataclass
class ArmSamples:
    """The blocks themselves stay in the journal."""

    first: records.Timing
    medians: list[float] = dataclasses.field(default_factory=list)
    blocks: int = 0
    pinned: bool = True
    metrics: dict[str, list[MetricValue]] = dataclasses.field(default_factory=dict)
    compile_times: dict[str | None, list[float]] = dataclasses.field(default_factory=dict)
    sketches: int = 0
    unsteady: set[str] = dataclasses.field(default_factory=set)  # outputs that vary by round

    def add(self, timing: records.Timing) -> None:
        if timing.sketch and self.first.sketch:
            self.sketches += 1
            first, now = (
                {(name, part.digest) for name, part in sketch.parts.items()}
                for sketch in (self.first.sketch, timing.sketch)
            )
            self.unsteady.update(name for name, _ in first ^ now)
        self.medians.append(median(timing.blocks))
        self.blocks += len(timing.blocks)
        self.pinned &= timing.pinned
        for name, metric in timing.metrics.items():
            self.metrics.setdefault(name, []).append(metric)
        if compiled := timing.metrics.get("compile_time"):
            self.compile_times.setdefault(timing.compile_cache, []).append(compiled.value)

    def summarise_metrics(self) -> dict[str, MetricValue]:
        metrics = {}
        for name, seen in self.metrics.items():
            values = [metric.value for metric in seen]
            # Later rounds always find the compile cache warm, so only the first one counts.
            value = values[0] if name == "compile_time" or len(set(values)) == 1 else median(values)
            metrics[name] = MetricValue(
                round(value) if seen[0].unit == "byte" else value, seen[0].unit
            )
        for amount, (rate, unit) in _RATES.items():
            if amount in metrics:
                per_second = metrics[amount].value / median(self.medians)
                metrics.setdefault(rate, MetricValue(per_second / 1e9, unit))
        if "flops" in metrics and (busy := metrics.get("device_time")) and busy.value > 0:
            speed = metrics["flops"].value / busy.value / 1e9
            metrics.setdefault("device_gflops", MetricValue(speed, "GFLOP/s"))
        return metrics
