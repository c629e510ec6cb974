"""Numbers as people read them. Every report takes its figures from here."""

import math

from benchenv.model.records import MetricValue
from benchenv.model.summary import Comparison, Result
from benchenv.worker.metrics.builtin import TIME


def _three_digits(value: float) -> str:
    if value >= 99.95:
        return f"{value:.0f}"
    return f"{value:.1f}" if value >= 9.995 else f"{value:.2f}"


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
    if amount >= 999.5e6:
        return f"{amount / 1e9:.2f} GB"
    return f"{amount / 1e6:.{0 if amount >= 99.95e6 else 1}f} MB"


def number(value: float) -> str:
    return f"{value:.4g}" if abs(value) < 1e4 else f"{value:,.0f}"


def metric(found: MetricValue) -> str:
    if found.unit == "second":
        return duration(found.value)
    if found.unit == "byte" and found.value >= 1e6:
        return size(found.value)
    if found.unit == "byte" and found.value >= 1e3:
        return f"{_three_digits(found.value / 1e3)} kB"
    return f"{number(found.value)} {'B' if found.unit == 'byte' else found.unit}".strip()


def main_figure(result: Result) -> str:
    """The result's time, or its metric if the case does not measure time."""
    if found := result.metrics.get(result.figure or ""):
        return metric(found)
    return "" if result.seconds is None else duration(result.seconds)


def change(
    ratio: float,
    low: float | None = None,
    high: float | None = None,
    words: tuple[str, str] = TIME.words,
) -> str:
    """A ratio of the candidate to the reference, as in "3.1× slower" or "5.0% faster [2.1, 7.9]".

    The interval has the same unit and direction, so an end on the other side of 1 is negative.
    """
    is_more = ratio >= 1
    values = [value if is_more else 1 / value for value in (ratio, low, high) if value]
    is_factor = values[0] >= 1.9995
    if not (is_more or is_factor or words == TIME.words):
        values = [2 - 1 / value for value in values]  # 25% faster, but 20% less
    middle, *ends = (value if is_factor else (value - 1) * 100 for value in values)
    text = f"{_rounded(middle)}{'×' if is_factor else '%'} {words[0] if is_more else words[1]}"
    return f"{text} [{', '.join(map(_rounded, sorted(ends)))}]" if ends else text


def _rounded(value: float) -> str:
    if value >= 1e4:
        return ">9999"
    return f"{value:.0f}" if abs(value) >= 99.95 else f"{value:.1f}".replace("-0.0", "0.0")


def confidence(level: float) -> str:
    """It has enough digits never to read 100%."""
    return f"{level * 100:.{max(4, 2 - math.floor(math.log10(100 - level * 100)))}g}%"


def time_change(found: Comparison) -> str:
    return "" if found.figure else change(found.ratio, found.low, found.high)


def change_with_verdict(found: Comparison) -> str:
    if found.figure:
        return found.status or "no verdict"
    if found.verdict in ("slower", "faster"):
        return time_change(found)
    return f"{found.verdict or 'no verdict'}, {time_change(found)}"
