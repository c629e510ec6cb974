"""`benchenv report` and `compare`."""

import io
import sys
from argparse import Namespace
from pathlib import Path

from msgspec.structs import replace

from benchenv.cli import Outcome
from benchenv.cli.stored import find_run
from benchenv.errors import Exit, UsageError
from benchenv.files import write_atomically
from benchenv.reports import json_results, terminal
from benchenv.reports.formats import RENDERERS
from benchenv.reports.report import Report
from benchenv.results import journal, stored
from benchenv.results.tally import Tally


def report(options: Namespace) -> Outcome:
    folder = find_run(options.run)
    given = Path(options.run)
    file = given if given.suffix == ".json" and given.is_file() else folder / "results.json"
    if file.is_file() and not (folder / journal.NAME).exists():
        _show(Report(json_results.read(file), folder), options)
    else:
        _show(Report(Tally.load(folder).summary(), folder), options)
    return Outcome(Exit.OK)


def compare(options: Namespace) -> Outcome:
    first, second = find_run(options.reference), find_run(options.run)
    threshold = stored.THRESHOLD if options.threshold is None else options.threshold
    summary = stored.compare(Tally.load(first), Tally.load(second), threshold, options.strict)
    # Its logs lie in the other folder.
    results = [
        replace(r, log=str(first / r.log)) if r.log and r.who.side.is_past else r
        for r in summary.results
    ]
    _show(Report(replace(summary, results=results), second, first), options)
    return Outcome(summary.exit, summary.outcome)


def _show(report: Report, options: Namespace) -> None:
    if options.output and options.output.is_dir():
        raise UsageError(f"--output {options.output} is a folder; give a file's name")
    stream = io.StringIO() if options.output else sys.stdout
    if options.format == "table":
        console = terminal.open_console(stream)
        terminal.render(report.summary, report.folder, console)
        terminal.line(console, report.summary.outcome)
    else:
        stream.write(RENDERERS[options.format](report))
    if isinstance(stream, io.StringIO) and options.output:
        write_atomically(options.output, stream.getvalue())
