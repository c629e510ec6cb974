"""`--resume`: turns a command line into the one that the run was started with."""

import os
from argparse import Namespace
from pathlib import Path

from benchenv.cli.parser import parse
from benchenv.cli.stored import find_run
from benchenv.config.project import Project
from benchenv.engine import tickets
from benchenv.engine.tickets import Ticket
from benchenv.errors import UsageError
from benchenv.files import shown
from benchenv.processes.secrets import storable_argument
from benchenv.results.records import FORMAT

# These say where things are and how they are fetched, not what is measured.
_FREE = ("resume", "out", "locked", "offline", "arguments", "handler", "command", "suite")
_FLAGS = {"toolchains": "-t", "backends": "-b"}


def ticket_for(options: Namespace, project: Project) -> Ticket:
    directory = os.path.relpath(Path.cwd(), project.root)
    return Ticket(
        FORMAT, list(map(storable_argument, options.arguments)), storable_argument(directory)
    )


def restore(given: Namespace, project: Project) -> tuple[Namespace, Ticket | None]:
    """The options in force, and the run's ticket if it is being resumed."""
    if given.out and given.out.resolve() != Path(given.resume).resolve():
        raise UsageError("a resumed run stays in its folder; leave out --out")
    if given.out and not (given.out / tickets.NAME).exists():
        return given, None  # one command for a job that may be queued again
    folder = find_run(given.resume)
    ticket = tickets.read(folder)
    own = parse(ticket.arguments)
    _refuse_other_flags(given, own, project, folder)
    directory = project.root / ticket.directory
    if own.interpreter and os.sep in own.interpreter:
        own.interpreter = str(directory / os.path.expanduser(own.interpreter))
    if own.command == "reproduce" and (directory / own.run).exists():
        own.run = str(directory / own.run)
    own.out = folder
    own.locked |= given.locked
    own.offline |= given.offline
    return own, ticket


def _refuse_other_flags(given: Namespace, own: Namespace, project: Project, folder: Path) -> None:
    unset = vars(parse([given.command]))
    others = [
        _FLAGS.get(name, f"--{name.replace('_', '-')}")
        for name, value in vars(given).items()
        if name not in _FREE and value not in (unset[name], getattr(own, name, None))
    ]
    if given.command not in ("run", own.command):
        others.append(given.command)
    if given.suite:
        default = project.baseline_suite if own.command == "baseline" else None
        if project.suite(given.suite) != project.suite(getattr(own, "suite", None) or default):
            others.append(f"the suite {given.suite}")
    if others:
        raise UsageError(
            f"{shown(folder)} was started as `benchenv {' '.join(own.arguments)}`, and --resume "
            f"restores that; leave out {', '.join(others)}, or start a new run"
        )
