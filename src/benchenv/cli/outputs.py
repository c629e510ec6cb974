"""How every command that makes a run ends: its files, its table, its last line."""

import shlex
from pathlib import Path

from benchenv.analysis.results import RunResults
from benchenv.cli import Outcome
from benchenv.files import shown, write_atomically
from benchenv.model.summary import Summary
from benchenv.processes import interrupts
from benchenv.reports import units
from benchenv.reports.exports import csv_table, github, json_results
from benchenv.reports.page import html_page
from benchenv.reports.report import Report
from benchenv.reports.terminal import Terminal, tables
from benchenv.wording import printable


def save(results: RunResults, folder: Path) -> tuple[Report, Path]:
    """Returns the report and its page."""
    with interrupts.deferred():
        summary = results.summary()
        write_atomically(folder / "results.json", json_results.render(summary))
        write_atomically(folder / summary.settings.table_file, csv_table.render(summary))
        return (report := Report(summary, folder)), html_page.save(report)


def show(report: Report, page: Path, root: Path, terminal: Terminal) -> None:
    summary, folder = report.summary, report.folder
    tables.render(summary, folder, terminal)
    terminal.show(f"results: {shown(folder)} ({units.clock(summary.seconds or 0)})")
    terminal.show(f"report: {shown(page)}")
    if github.is_running():
        github.publish(report, page, root)
    if not summary.complete:
        terminal.show(how_to_resume(folder))


def how_to_resume(folder: Path, command: str = "run") -> str:
    return f"finish it with: benchenv {command} --resume {shlex.quote(shown(folder))}"


def conclude(summary: Summary, terminal: Terminal) -> Outcome:
    terminal.show(summary.outcome, "bold red" if summary.exit else "bold green")
    return Outcome(summary.exit, printable(summary.outcome))
