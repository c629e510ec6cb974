"""`benchenv report`."""

import io
import sys
from argparse import Namespace
from pathlib import Path

from benchenv.cli import Outcome
from benchenv.config.project import find_configuration
from benchenv.errors import Exit, UsageError
from benchenv.files import write_atomically
from benchenv.reports import csv_table, json_results, terminal
from benchenv.results.tally import Tally
from benchenv.wording import suggest


def find_run(name: str) -> Path:
    """A run, by its folder, a file in it, or its name in this project."""
    if (path := Path(name).absolute()).exists():
        return path if path.is_dir() else path.parent
    runs = find_configuration(Path.cwd())[0].file.parent / ".benchenv/runs"
    if not (runs / name).is_dir():
        raise UsageError(
            f"there is no run {name!r}; {suggest(name, (p.name for p in runs.glob('*')))}"
        )
    return runs / name


def report(options: Namespace) -> Outcome:
    folder = find_run(options.run)
    summary = Tally.load(folder).summary()
    if options.output and options.output.is_dir():
        raise UsageError(f"--output {options.output} is a folder; give a file's name")
    stream = io.StringIO() if options.output else sys.stdout
    if options.format == "table":
        console = terminal.open_console(stream)
        terminal.render(summary, folder, console)
        terminal.line(console, summary.outcome)
    else:
        stream.write({"csv": csv_table, "json": json_results}[options.format].render(summary))
    if isinstance(stream, io.StringIO) and options.output:
        write_atomically(options.output, stream.getvalue())
    return Outcome(Exit.OK)
