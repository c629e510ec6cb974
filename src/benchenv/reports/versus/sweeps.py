"""The numbers behind the plots of time against a numeric parameter."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from benchenv.model.summary import Summary
from benchenv.model.versus import swept
from benchenv.reports.rows import Row
from benchenv.reports.versus.ways import labels
from benchenv.wording import printable

_MOST_LINES = 8  # the page has as many colours


def plots_of(rows: list[Row], summary: Summary) -> Iterator[dict[str, Any]]:
    place = {(result.case, result.arm_id): n for n, result in enumerate(summary.results)}
    scenarios = defaultdict(list)
    for row in sorted(rows, key=lambda row: place[row.result.case, row.result.arm_id]):
        if row.result.seconds and not row.result.figure:
            scenarios[row.result.scenario].append(row)
    for scenario, own in scenarios.items():
        versus = summary.versus.get(scenario)
        if size := swept((row.result.params for row in own), versus):
            own = [row for row in own if type(row.result.params.get(size)) in (int, float)]
            yield from _plots(scenario, own, size, versus)


def _plots(
    scenario: str, rows: list[Row], size: str, versus: str | None
) -> Iterator[dict[str, Any]]:
    """One plot, or one for each value of the other parameters if that has too many lines."""
    has_backends = len({row.result.backend for row in rows}) > 1
    lines: dict[tuple[str, str], list[Row]] = defaultdict(list)
    for row in rows:
        params = {name: value for name, value in row.result.params.items() if name != size}
        value = labels({versus: params.pop(versus)}) if versus and versus in params else ""
        way = [value, row.result.backend if has_backends else "", row.side]
        lines[labels(params), " ".join(filter(None, way))].append(row)
    lines = {key: own for key, own in lines.items() if own[1:]}
    is_one = len(lines) <= _MOST_LINES and len({others for others, _ in lines}) > 1
    plots = defaultdict(list)
    for (others, name), own in lines.items():
        title = f"{scenario}[{others}]" if others and not is_one else scenario
        points = sorted(_point(row, size) for row in own)
        plots[title].append(
            {"name": printable(f"{others} {name}".strip() if is_one else name), "points": points}
        )
    for title, found in plots.items():
        yield {"title": printable(title), "size": printable(size), "lines": found}


def _point(row: Row, size: str) -> tuple[float, float, str, bool]:
    """The size, the seconds, these in words, and whether its outputs differ."""
    outputs = row.over_first.outputs if row.over_first else None
    seconds = float(f"{row.result.seconds:.5g}")
    return row.result.params[size], seconds, row.time, bool(outputs and outputs.differ)
