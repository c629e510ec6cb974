"""`--resume`: turns a command line into the one that the run was started with."""

import os
from argparse import Namespace
from pathlib import Path

from benchenv.cli.parser import parse
from benchenv.cli.stored import find_run
from benchenv.config.project import Project
from benchenv.errors import UsageError
from benchenv.files import shown
from benchenv.model.records import FORMAT
from benchenv.processes.secrets import storable_argument
from benchenv.store import resume_state
from benchenv.store.resume_state import ResumeState

# These say where things are and how they are fetched, not what is measured.
_FREE = ("resume", "out", "locked", "offline", "arguments", "handler", "command", "suite")
_FLAGS = {"toolchains": "-t", "backends": "-b"}


def state_for(options: Namespace, project: Project) -> ResumeState:
    directory = os.path.relpath(Path.cwd(), project.root)
    return ResumeState(
        FORMAT, list(map(storable_argument, options.arguments)), storable_argument(directory)
    )


def restore(given: Namespace, project: Project) -> tuple[Namespace, ResumeState | None]:
    """The options in force, and the run's state if it is being resumed."""
    if given.out and given.out.resolve() != Path(given.resume).resolve():
        raise UsageError("a resumed run stays in its folder; leave out --out")
    if given.out and not (given.out / resume_state.NAME).exists():
        return given, None  # one command for a job that may be queued again
    folder = find_run(given.resume)
    state = resume_state.read(folder)
    own = parse(state.arguments)
    _refuse_other_flags(given, own, project, folder)
    directory = project.root / state.directory
    if own.interpreter and os.sep in own.interpreter:
        own.interpreter = str(directory / os.path.expanduser(own.interpreter))
    if own.command == "reproduce" and (directory / own.run).exists():
        own.run = str(directory / own.run)
    own.out = folder
    own.locked |= given.locked
    own.offline |= given.offline
    return own, state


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
