"""`benchenv report` and `compare`."""

import io
import sys
from argparse import Namespace
from pathlib import Path

from msgspec.structs import replace

from benchenv.analysis import stored_runs
from benchenv.analysis.results import RunResults
from benchenv.cli import Outcome
from benchenv.cli.stored import find_run
from benchenv.config.project import LOCKS
from benchenv.errors import Exit, UsageError
from benchenv.files import shown, write_atomically
from benchenv.reports.exports import json_results
from benchenv.reports.formats import RENDERERS
from benchenv.reports.report import Report
from benchenv.reports.terminal import Terminal, tables
from benchenv.store import journal

_MARKS = (journal.NAME, "resume.json", "baseline.json", "bisect.json")
_VITAL = (
    *_MARKS,
    "results.json",
    "deps.json",
    "sources",
    "locks",
    "logs",
    "work",
    "wheels",
    "slurm",
)


def report(options: Namespace) -> Outcome:
    folder = find_run(options.run)
    given = Path(options.run)
    file = given if given.suffix == ".json" and given.is_file() else folder / "results.json"
    if file.is_file() and not (folder / journal.NAME).exists():
        _show(Report(json_results.read(file), folder), options)
    else:
        _show(Report(RunResults.load(folder).summary(), folder), options)
    return Outcome(Exit.OK)


def compare(options: Namespace) -> Outcome:
    first, second = find_run(options.reference), find_run(options.run)
    threshold = stored_runs.THRESHOLD if options.threshold is None else options.threshold
    old, new = RunResults.load(first), RunResults.load(second)
    summary = stored_runs.compare(old, new, threshold, options.strict, options.allow_undecided)
    # Its logs lie in the other folder.
    results = [
        replace(r, log=str(first / r.log)) if r.log and r.arm_id.side.is_past else r
        for r in summary.results
    ]
    _show(Report(replace(summary, results=results), second, first), options)
    return Outcome(summary.exit, summary.outcome)


def _refuse_to_overwrite_a_run(output: Path) -> None:
    """Only what is derived from the journal, such as the page, can be made again."""
    for path in (output.absolute(), output.resolve()):
        for folder in path.parents:
            is_stored = any((folder / mark).is_file() for mark in _MARKS)
            is_pointer = path.name == "current" and folder.name == "baselines"
            is_vital = path.relative_to(folder).parts[0] in _VITAL or path.match(LOCKS)
            if path.exists() and (is_pointer or (is_stored and is_vital)):
                raise UsageError(
                    f"--output {output} is a part of what is stored in {shown(folder)}, and would "
                    "be lost; choose another name"
                )


def _show(report: Report, options: Namespace) -> None:
    if options.output and options.output.is_dir():
        raise UsageError(f"--output {options.output} is a folder; give a file's name")
    if options.output:
        _refuse_to_overwrite_a_run(options.output)
    stream = io.StringIO() if options.output else sys.stdout
    if options.format == "table":
        terminal = Terminal(stream)
        tables.render(report.summary, report.folder, terminal)
        terminal.show(report.summary.outcome)
    else:
        stream.write(RENDERERS[options.format](report))
    if isinstance(stream, io.StringIO) and options.output:
        write_atomically(options.output, stream.getvalue())
