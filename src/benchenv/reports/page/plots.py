"""The numbers behind the page's plots. Each plot is a list of lines, grouped by case."""

import itertools
import statistics
from collections.abc import Iterator
from typing import Any

from benchenv.model.summary import Comparison
from benchenv.reports import findings, units
from benchenv.reports.report import Report
from benchenv.reports.rows import TONES, Row
from benchenv.reports.versus import sweeps
from benchenv.wording import printable

Line = dict[str, Any]
_DOT_PLACES = 200


def _line(row: Row, series: str, text: str, **numbers: object) -> Line:
    return {"case": printable(row.case), "series": printable(series), "text": text, **numbers}


def _short(value: float) -> float:
    return float(f"{value:.5g}")


def _dots(values: list[float]) -> list[float]:
    """The lowest and the highest value, and then the gaps between the values, as shares of that.

    Small whole numbers compress well, and the dots are most of a large page.
    """
    low, high = min(values), max(values)
    places = sorted(round((value - low) / (high - low or 1) * _DOT_PLACES) for value in values)
    return [_short(low), _short(high), *(b - a for a, b in itertools.pairwise(places))]


def _interval(found: Comparison, power: int) -> dict[str, float]:
    ends = sorted((end or found.ratio) ** power for end in (found.low, found.high))
    return {"x": _short(found.ratio**power), "low": _short(ends[0]), "high": _short(ends[1])}


def _arm(row: Row, among: set[tuple[str, str]]) -> str:
    """The shortest name that tells the arm from the others in the plot."""
    backends, sides = (len(set(part)) > 1 for part in zip(*among, strict=True))
    return f"{row.result.backend if backends else ''} {row.side if sides else ''}".strip()


def forest(rows: list[Row]) -> list[Line]:
    """The comparisons with the reference side, with the slowest first."""
    judged = [(row, row.gate) for row in rows if row.gate and not row.gate.figure]
    arms = {(row.result.backend, row.side) for row, _ in judged}
    judged.sort(key=lambda pair: (TONES.index(pair[0].tone), -pair[1].ratio))
    return [
        _line(
            row,
            _arm(row, arms),
            units.change_with_verdict(gate),
        )
        | {"tone": row.tone, "threshold": gate.threshold, **_interval(gate, 1)}
        for row, gate in judged
    ]


def speed_ups(rows: list[Row]) -> list[Line]:
    return [
        _line(row, row.arm, units.time_change(row.over_eager), **_interval(row.over_eager, -1))
        for row in rows
        if row.over_eager and not row.result.arm_id.side.is_past
    ]


def distributions(rows: list[Row], report: Report) -> Iterator[Line]:
    """Times relative to each case's first arm, since cases can differ by powers of ten."""
    scales: dict[str, float] = {}
    for row in rows:
        if not row.result.seconds or row.result.figure:
            continue
        scale = scales.setdefault(row.case, row.result.seconds)
        rounds = report.rounds(row.result)
        blocks = [seconds / scale for each in rounds for seconds in each.blocks]
        cuts = statistics.quantiles(blocks if blocks[1:] else blocks * 2, n=20, method="inclusive")
        yield _line(
            row,
            row.arm,
            row.time,
            box=[_short(cuts[place]) for place in (0, 4, 9, 14, 18)],
            rounds=_dots([statistics.median(each.blocks) / scale for each in rounds]),
        )


def all_of(rows: list[Row], report: Report) -> dict[str, Any]:
    summary = report.summary
    return {
        "reference": printable(findings.side_name(summary, summary.sides[0])),
        "forest": forest(rows),
        "speedups": speed_ups(rows),
        "sweeps": list(sweeps.plots_of(rows, summary)),
        "distributions": list(distributions(rows, report)),
    }
