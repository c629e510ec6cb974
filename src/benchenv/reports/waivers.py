"""The waivers that would pass a run, as TOML."""

import json
import math
from collections.abc import Iterator

from benchenv.errors import Exit
from benchenv.model.gates import GONE
from benchenv.model.summary import Comparison, Summary
from benchenv.wording import plural, printable
from benchenv.worker.metrics import by_key
from benchenv.worker.metrics.builtin import OUTPUTS, TIME

_MOST = 10
_ROOM = 1.1  # for the noise of the next run
_WIDEST = 1.25  # the part of a wide interval that is accepted, beyond its middle


def to_pass(summary: Summary) -> str:
    """Empty unless waivers would help."""
    if summary.exit != Exit.SLOWER:
        return ""
    limits: dict[tuple[str, str], tuple[float, str]] = {}
    for case, metric, limit in _needed(summary):  # one waiver serves all backends of a case
        limits[case, metric] = max(limit, limits.get((case, metric), limit))
    tables = [
        _table(summary.settings.waivers_table, case, metric, text)
        for (case, metric), (_, text) in list(limits.items())[:_MOST]
    ]
    if left := len(limits) - len(tables):
        tables.append(
            f"# It needs {plural(left, 'more waiver')}. In a case, * stands for any text."
        )
    return "\n\n".join(tables)


def _needed(summary: Summary) -> Iterator[tuple[str, str, tuple[float, str]]]:
    for found in summary.comparisons:
        yield from ((found.case, key, _limit(found, key)) for key in found.failures)
    yield from ((each.case, GONE, (0, "")) for each in summary.gone_cases if each.fails)


def _limit(found: Comparison, key: str) -> tuple[float, str]:
    """A size to compare it by, and its TOML."""
    if key == OUTPUTS.key:
        return 0, ""
    if key == TIME.key:
        return _share(found.ratio, found.high)
    change, known = found.metrics[key], by_key().get(key)
    if known and known.judged_by == "count":
        return change.difference, str(math.ceil(change.difference))
    if change.ratio:
        return _share(change.ratio, change.high if change.ratio > 1 else change.low)
    amount = change.difference * _ROOM
    if change.unit == "byte":
        return math.inf, f'"{math.ceil(amount / 1000)}kB"'
    return math.inf, f"{amount:.3g}"


def _share(ratio: float, end: float | None) -> tuple[float, str]:
    middle = abs(ratio - 1)
    worst = min(abs((end or ratio) - 1), abs(ratio * _WIDEST ** math.copysign(1, ratio - 1) - 1))
    percent = max(worst, middle * (1 if end == ratio else _ROOM)) * 100
    digits = 0 if percent >= 2 else 1 - math.floor(math.log10(percent))
    return percent, f'"{math.ceil(percent * 10**digits) / 10**digits:.{digits}f}%"'


def _table(name: str, case: str, metric: str, limit: str) -> str:
    def quoted(text: str) -> str:
        return json.dumps(printable(text), ensure_ascii=False)

    lines = [f"[[{name}]]", f"case = {quoted(case)}", f"metric = {quoted(metric)}"]
    size = [f"up-to = {limit}"] if limit else []
    return "\n".join([*lines, *size, 'reason = "Say here why this is accepted"'])
