"""The metrics that come with benchenv."""

from . import Metric

TIME = Metric(
    "time", "time/call", "second", judged_by="blocks", words=("slower", "faster"), column=1
)
COMPILE_TIME = Metric(
    "compile_time",
    "compile",
    "second",
    sample=lambda arm: arm.compile_seconds,
    threshold=0.15,
    words=TIME.words,
    depends_on_cache=True,
    column=2,
    gate_name="compile-time",
)
PEAK_MEMORY = Metric("peak_memory", "memory", "byte", sample=lambda arm: arm.peak_memory, column=3)
OUTPUTS = Metric("outputs", "output drift", "", judged_by="outputs")
DEVICE_TIME = Metric(
    "device_time",
    "device time",
    "second",
    sample=lambda arm: arm.device.busy_seconds(),
    words=TIME.words,
)
PEAK_GPU_MEMORY = Metric(
    "peak_gpu_memory",
    "GPU memory",
    "byte",
    sample=lambda arm: arm.device.peak_memory() if arm.uses_torch_allocator else None,
)


def _rate(name: str, title: str, unit: str, work: str, time: str) -> Metric:
    """Billions in a second, of the work that `ctx.work` states."""
    return Metric(
        name, title, unit, "higher", derive=lambda of: of[work] / of[time] / 1e9, judged_by=None
    )


GFLOPS = _rate("gflops", "GFLOP/s", "GFLOP/s", "flops", "time")
BANDWIDTH = _rate("bandwidth", "GB/s", "GB/s", "bytes", "time")
DEVICE_GFLOPS = _rate("device_gflops", "device GFLOP/s", "GFLOP/s", "flops", "device_time")
