"""Numbers and users' text, as they are shown."""

from benchenv.model.records import MetricValue
from benchenv.model.summary import Comparison, Result


def _three_digits(value: float) -> str:
    return (
        f"{value:.0f}" if value >= 99.95 else f"{value:.1f}" if value >= 9.995 else f"{value:.2f}"
    )


def duration(seconds: float) -> str:
    for scale, unit in ((1, "s"), (1e-3, "ms"), (1e-6, "µs")):
        if seconds >= scale * 0.9995:
            return f"{_three_digits(seconds / scale)} {unit}"
    return f"{_three_digits(seconds * 1e9)} ns"


def clock(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60}h{minutes % 60:02}m"
    return f"{minutes}m{rest:02}s" if minutes else f"{rest}s"


def size(amount: float) -> str:
    return f"{amount / 1e9:.2f} GB" if amount >= 999.5e6 else f"{amount / 1e6:.0f} MB"


def number(value: float) -> str:
    return f"{value:.4g}" if abs(value) < 1e4 else f"{value:,.0f}"


def metric(found: MetricValue) -> str:
    if found.unit == "second":
        return duration(found.value)
    if found.unit == "byte" and found.value >= 1e7:
        return size(found.value)
    return f"{number(found.value)} {found.unit}".strip()


def main_figure(result: Result) -> str:
    """Its time, unless the case is about another figure."""
    if found := result.metrics.get(result.figure or ""):
        return metric(found)
    return "" if result.seconds is None else duration(result.seconds)


def ratio(comparison: Comparison) -> str:
    if comparison.low is None or comparison.high is None:
        return f"{comparison.ratio:.3f}"
    return f"{comparison.ratio:.3f} [{comparison.low:.3f}, {comparison.high:.3f}]"


def factor(value: float) -> str:
    if value >= 1e4:
        return ">9999"
    return f"{value:.3f}" if 0.0005 <= value < 0.1 else _three_digits(value)


def speed_up(comparison: Comparison) -> str:
    """The inverse of the ratio, so that more is better."""
    text = f"{factor(1 / comparison.ratio)}x"
    if comparison.low is None or comparison.high is None:
        return text
    return f"{text} [{factor(1 / comparison.high)}, {factor(1 / comparison.low)}]"


def compile_time(result: Result) -> str:
    if not (metric := result.metrics.get("compile_time")):
        return ""
    return seconds_compiling(metric.value, result.compile_cache)


def seconds_compiling(seconds: float, cache: str | None) -> str:
    return f"{seconds:.1f} s {cache or ''}".strip()
