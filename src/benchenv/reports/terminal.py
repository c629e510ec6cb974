"""The table that ends a run, and what went wrong in it."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from benchenv.files import shown
from benchenv.reports import units
from benchenv.results.outcome import lost
from benchenv.results.records import FAILURES
from benchenv.results.summary import Comparison, Result, Summary, Who
from benchenv.wording import brief, printable

WIDTH = 100
_STYLES = dict.fromkeys([*FAILURES, "slower"], "bold red") | {
    "faster": "green",
    "inconclusive": "yellow",
    "incomparable": "yellow",
    "skipped": "dim",
    "pending": "dim",
}


def open_console(file: IO[str] | None = None) -> Console:
    console = Console(file=file, markup=False, highlight=False, emoji=False)
    console.width = min(WIDTH, console.width) if console.is_terminal else WIDTH
    return console


def line(console: Console, text: str, style: str = "") -> None:
    """Unwrapped, so that paths and commands can be copied."""
    if console.is_terminal:
        console.print(Text(printable(text), style), soft_wrap=True)
    else:
        print(printable(text), file=console.file, flush=True)  # a tenth of the cost


def arm_name(summary_sides: int, case: str, who: Who) -> str:
    return f"{case} {who.backend}" + (f" on {who.side.label}" if summary_sides > 1 else "")


def render(summary: Summary, folder: Path, console: Console) -> None:
    if any(result.status not in ("pending", "skipped") for result in summary.results):
        console.print()
        console.print(_table(summary))
        console.print(Text(printable(_legend(summary)), "dim"))
    for remark in _remarks(summary):
        line(console, remark)
    for problem, log in _problems(summary):
        line(console, problem, "red")
        if log:
            line(console, f"  log: {shown(folder / log)}")


def _table(summary: Summary) -> Table:
    several = len(summary.sides) > 1
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    table.add_column("case", overflow="fold")
    table.add_column("backend" + ", side" * several, overflow="fold")
    for title in ("time/call", "speed-up", "compile", "memory", "status"):
        right = title in ("time/call", "compile", "memory")
        table.add_column(title, justify="right" if right else "left", no_wrap=True)
    # A row has room for one comparison, and the one that gates matters more.
    ranked = sorted(summary.comparisons, key=lambda comparison: comparison.gates)
    comparisons = {(found.case, found.candidate): found for found in ranked}
    order = {
        name: place for place, name in enumerate(dict.fromkeys(r.case for r in summary.results))
    }
    previous = None
    for result in sorted(
        summary.results, key=lambda r: (order[r.case], summary.backends.index(r.backend))
    ):
        comparison = comparisons.get((result.case, result.who))
        if comparison and not comparison.gates and result.who.side != summary.sides[0]:
            comparison = None  # it would be read as against the reference side
        case = result.case if result.case != previous else ""
        arm = result.backend + f" {result.who.side.label}" * several
        table.add_row(Text(printable(case)), Text(printable(arm)), *_figures(result, comparison))
        previous = result.case
    return table


def _figures(result: Result, comparison: Comparison | None) -> list[Text]:
    status = (comparison and comparison.gates and comparison.verdict) or result.status
    memory = result.metrics.get("peak_memory")
    cells = [
        "" if result.seconds is None else units.duration(result.seconds),
        units.speed_up(comparison) if comparison else "",
        units.compile_time(result),
        units.size(memory.value) if memory else "",
    ]
    return [*map(Text, cells), Text(status, _STYLES.get(status, ""))]


def _legend(summary: Summary) -> str:
    parts = []
    for gates, against in ((False, "eager"), (True, f"{summary.sides[0].label} for other sides")):
        if found := next((c for c in summary.comparisons if c.gates == gates), None):
            interval = f" [{found.confidence * 100:g}% interval]" if found.low else ""
            parts.append(f"over {against}{interval}")
    rounds = sorted({result.rounds for result in summary.results if result.rounds}) or [0]
    counted = f"{rounds[0]}" if len(rounds) == 1 else f"{rounds[0]} to {rounds[-1]}"
    facts = f"rounds: {counted}, threads: {summary.settings.threads}"
    return f"speed-up {', and '.join(parts)}; {facts}" if parts else facts


def _name(summary: Summary, case: str, who: Who) -> str:
    return arm_name(len(summary.sides), case, who)


def _remarks(summary: Summary) -> Iterator[str]:
    grouped: dict[str, list[str]] = defaultdict(list)
    for result in summary.results:
        skip = [f"skipped: {result.reason}"] if result.status == "skipped" else []
        for remark in [*skip, *(f"note: {note}" for note in result.notes)]:
            grouped[remark].append(_name(summary, result.case, result.who))
    for found in summary.comparisons:
        if found.reason:
            name = _name(summary, found.case, found.candidate)
            grouped[f"incomparable: {found.reason}"].append(name)
    for remark, names in grouped.items():
        yield f"{remark} ({brief(names, 3)})"
    yield from (f"note: {note}" for note in summary.notes)


def _problems(summary: Summary) -> Iterator[tuple[str, str | None]]:
    """Each failure's cause and log."""
    for failure in summary.environment_failures:
        yield f"{failure.toolchain}: {failure.reason}", failure.log
    broken = [result for result in summary.results if result.status in FAILURES]
    for result in [*broken, *lost(summary.results, summary.sides[0])]:
        name = _name(summary, result.case, result.who)
        yield f"{result.status}: {name}: {result.reason}", result.log
