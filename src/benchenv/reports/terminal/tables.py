"""The table that ends a run, and what went wrong in it."""

from collections.abc import Iterable
from pathlib import Path

from rich import box
from rich.table import Table
from rich.text import Text

from benchenv.files import shown
from benchenv.model.records import FAILURES, MetricValue
from benchenv.model.summary import Result, Summary
from benchenv.reports import findings, next_steps, units
from benchenv.reports.rows import rows_of
from benchenv.reports.terminal import Terminal
from benchenv.wording import printable

_RATES = ("gflops", "bandwidth")
_ON_GPU = {
    "device_time": "device time",
    "device_gflops": "device GFLOP/s",
    "peak_gpu_memory": "GPU memory",
}
_SHOWN_ALREADY = ("peak_memory", "compile_time", "flops", "bytes")
_MOST_METRICS = 5
_STYLES = dict.fromkeys([*FAILURES, "slower", "changed"], "bold red") | {
    "faster": "green",
    "inconclusive": "yellow",
    "incomparable": "yellow",
    "skipped": "dim",
    "pending": "dim",
}


def render(summary: Summary, folder: Path, terminal: Terminal) -> None:
    def complain(problems: Iterable[findings.Failure], style: str) -> None:
        for problem, log, *_ in problems:
            terminal.show(problem, style)
            if log:
                terminal.show(f"  log: {shown(folder / log)}")

    if breaks := list(findings.breaks(summary)):
        terminal.print()
        complain(breaks, "bold red")
    if any(result.status not in ("pending", "skipped") for result in summary.results):
        terminal.print()
        terminal.print(_table(summary))
        terminal.print(Text(printable(_legend(summary)), "dim"))
    if (figures := _metrics_table(summary)).rows:
        terminal.print()
        terminal.print(figures)
    for remark in findings.remarks(summary):
        terminal.show(remark)
    complain(findings.problems(summary), "red")
    for number, command in enumerate(next_steps.commands(summary, folder)):
        if not number:
            terminal.show("to find the cause:")
        terminal.show(f"  {command}")


def listing(terminal: Terminal, headings: list[str], rows: list[list[str]]) -> None:
    """A column of names, and then figures."""
    table = _bare_table()
    table.add_column(headings[0], overflow="fold")
    for heading in headings[1:]:
        table.add_column(heading, justify="right", no_wrap=True)
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    terminal.print()
    terminal.print(table)


def _bare_table() -> Table:
    return Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)


def _plain_table(summary: Summary) -> Table:
    table = _bare_table()
    table.add_column("case", overflow="fold")
    table.add_column("backend" + ", side" * (len(summary.sides) > 1), overflow="fold")
    return table


def _arm(summary: Summary, result: Result) -> str:
    several = len(summary.sides) > 1
    return result.backend + f" {findings.side_name(summary, result.arm_id.side)}" * several


def _table(summary: Summary) -> Table:
    table = _plain_table(summary)
    for title in ("time/call", "speed-up", "compile", "memory", "status"):
        right = title in ("time/call", "compile", "memory")
        table.add_column(title, justify="right" if right else "left", no_wrap=True)
    previous = None
    for row in rows_of(summary):
        # A row has room for one comparison. On another side, one with eager would be read as
        # against the reference side.
        found = row.gate or (row.over_eager if row.result.arm_id.side == summary.sides[0] else None)
        cells = [row.case * (row.case != previous), row.arm, row.time]
        cells += [units.speed_up(found) if found else "", row.compiled, row.memory]
        status = Text(row.status, _STYLES.get(row.status, ""))
        table.add_row(*(Text(printable(cell)) for cell in cells), status)
        previous = row.case
    return table


def _metrics_table(summary: Summary) -> Table:
    """The rates, the GPU's figures, and the metrics that the suite's own table asks for."""
    asked = [column.rpartition("=")[2] for column in summary.settings.table_columns]
    found = {name: m.unit for result in summary.results for name, m in result.metrics.items()}
    names = [
        n
        for n in dict.fromkeys([*asked, "device_time", "peak_gpu_memory", *_RATES])
        if n in found and n not in _SHOWN_ALREADY
    ]
    table = _plain_table(summary)
    for name in names[:_MOST_METRICS]:
        title = found[name] if name in _RATES else f"{name} {found[name]}".strip()
        table.add_column(
            Text(printable(_ON_GPU.get(name, title))), justify="right", overflow="fold"
        )
    previous = None
    for result in summary.results:
        values = [result.metrics.get(name) for name in names[:_MOST_METRICS]]
        if any(values):
            words = [result.case * (result.case != previous), _arm(summary, result)]
            words += map(_figure, names, values)
            table.add_row(*(Text(printable(word)) for word in words))
            previous = result.case
    return table


def _figure(name: str, metric: MetricValue | None) -> str:
    if not metric:
        return ""
    if name in _ON_GPU and metric.unit in ("second", "byte"):
        return (units.duration if metric.unit == "second" else units.size)(metric.value)
    return units.number(metric.value)


def _legend(summary: Summary) -> str:
    parts = []
    reference = findings.side_name(summary, summary.sides[0])
    for gates, against in ((False, "eager"), (True, f"{reference} for other sides")):
        if found := next((c for c in summary.comparisons if c.gates == gates), None):
            interval = f" [{found.confidence * 100:.4g}% interval]" if found.low else ""
            parts.append(f"over {against}{interval}")
    facts = findings.effort(summary)
    return f"speed-up {', and '.join(parts)}; {facts}" if parts else facts
