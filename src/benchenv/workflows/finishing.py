"""How every command that makes a run ends: its files, its table and its last lines."""

from pathlib import Path

from benchenv.analysis.results import RunResults
from benchenv.errors import Outcome
from benchenv.files import shown, write_atomically
from benchenv.processes import interrupts
from benchenv.reports import units
from benchenv.reports.exports import csv_table, github
from benchenv.reports.page import html_page
from benchenv.reports.report import Report
from benchenv.reports.terminal import Terminal, tables
from benchenv.store.journal import as_document
from benchenv.wording import printable


def save(results: RunResults, folder: Path) -> Report:
    """Call it before anything more is shown, since the terminal may have been closed."""
    with interrupts.deferred():
        report = Report(results.summary(), folder)
        summary = report.summary
        write_atomically(folder / "results.json", as_document(summary))
        write_atomically(folder / summary.settings.table_file, csv_table.render(summary))
        html_page.save(report)
        return report


def show(report: Report, root: Path, terminal: Terminal) -> None:
    page = html_page.path_in(report.folder)
    tables.show_results(report.summary, terminal)
    terminal.show(f"results: {shown(report.folder)} ({units.clock(report.summary.seconds or 0)})")
    terminal.show(f"report: {shown(page)}")
    if github.is_running():
        github.publish(report, page, root)


def conclude(report: Report, terminal: Terminal) -> Outcome:
    tables.show_conclusion(report, terminal)
    return Outcome(report.summary.exit, printable(report.summary.outcome))
