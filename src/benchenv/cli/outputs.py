"""How every command that makes a run ends: its files, its table, its last line."""

import shlex
from pathlib import Path

from rich.console import Console

from benchenv.cli import Outcome
from benchenv.files import shown, write_atomically
from benchenv.processes import interrupts
from benchenv.reports import csv_table, github, html_page, json_results, terminal, units
from benchenv.reports.report import Report
from benchenv.results.summary import Summary
from benchenv.results.tally import Tally
from benchenv.wording import printable


def save(tally: Tally, folder: Path) -> tuple[Report, Path]:
    """Returns the report and its page."""
    with interrupts.deferred():
        summary = tally.summary()
        write_atomically(folder / "results.json", json_results.render(summary))
        write_atomically(folder / summary.settings.table_file, csv_table.render(summary))
        return (report := Report(summary, folder)), html_page.save(report)


def show(report: Report, page: Path, root: Path, console: Console) -> None:
    summary, folder = report.summary, report.folder
    terminal.render(summary, folder, console)
    terminal.line(console, f"results: {shown(folder)} ({units.clock(summary.seconds or 0)})")
    terminal.line(console, f"report: {shown(page)}")
    if github.is_running():
        github.publish(report, page, root)
    if not summary.complete:
        terminal.line(console, how_to_resume(folder))


def how_to_resume(folder: Path, command: str = "run") -> str:
    return f"finish it with: benchenv {command} --resume {shlex.quote(shown(folder))}"


def conclude(summary: Summary, console: Console) -> Outcome:
    terminal.line(console, summary.outcome, "bold red" if summary.exit else "bold green")
    return Outcome(summary.exit, printable(summary.outcome))
