"""`benchenv report` and `compare`."""

import io
import sys
from pathlib import Path

from msgspec.structs import replace

from benchenv.analysis import stored_runs
from benchenv.config.project import LOCKS
from benchenv.errors import Exit, Outcome, UsageError
from benchenv.files import shown, write_atomically
from benchenv.model.request import Request
from benchenv.model.summary import Summary
from benchenv.reports.formats import RENDERERS
from benchenv.reports.report import Report
from benchenv.reports.terminal import Terminal, tables
from benchenv.store import journal
from benchenv.store.runs import RunStore

_MARKS = (journal.NAME, "resume.json", "baseline.json", "bisect.json")
_IRREPLACEABLE = (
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


def report(request: Request, format_name: str, output: Path | None) -> Outcome:
    store, given = RunStore.find(request.run), Path(request.run)
    file = given if given.suffix == ".json" and given.is_file() else store.folder / "results.json"
    is_alone = file.is_file() and not store.has_journal
    summary = (
        journal.read_versioned(file, Summary, "give the run's folder")
        if is_alone
        else store.results().summary()
    )
    _show(Report(summary, store.folder), format_name, output)
    return Outcome(Exit.OK)


def compare(request: Request, reference: str, format_name: str, output: Path | None) -> Outcome:
    first, second = RunStore.find(reference), RunStore.find(request.run)
    summary = stored_runs.compare(first.results(), second.results(), request)
    # Its logs lie in the other folder.
    results = [
        replace(r, log=str(first.folder / r.log)) if r.log and r.arm_id.side.is_past else r
        for r in summary.results
    ]
    _show(
        Report(replace(summary, results=results), second.folder, first.folder), format_name, output
    )
    return Outcome(summary.exit, summary.outcome)


def _refuse_to_overwrite_a_run(output: Path) -> None:
    """Only files that are derived from the journal, such as the page, may be replaced."""
    for path in (output.absolute(), output.resolve()):
        for folder in path.parents:
            is_stored = any((folder / mark).is_file() for mark in _MARKS)
            is_pointer = path.name == "current" and folder.name == "baselines"
            is_vital = path.relative_to(folder).parts[0] in _IRREPLACEABLE or path.match(LOCKS)
            if path.exists() and (is_pointer or (is_stored and is_vital)):
                raise UsageError(
                    f"--output {output} is a part of what is stored in {shown(folder)}, and would "
                    "be lost; choose another name"
                )


def _show(report: Report, format_name: str, output: Path | None) -> None:
    if output and output.is_dir():
        raise UsageError(f"--output {output} is a folder; give a file's name")
    if output:
        _refuse_to_overwrite_a_run(output)
    stream = io.StringIO() if output else sys.stdout
    if format_name == "table":
        terminal = Terminal(stream)
        tables.show_results(report.summary, terminal)
        tables.show_conclusion(report, terminal)
    else:
        stream.write(RENDERERS[format_name](report))
    if isinstance(stream, io.StringIO) and output:
        write_atomically(output, stream.getvalue())
