"""`benchenv bisect`."""

import contextlib
import dataclasses
import json
import sys
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

import msgspec
from packaging.utils import canonicalize_name

from benchenv.cli import Outcome, outputs, planning
from benchenv.cli.parser import parse
from benchenv.command_lines import MEASURING, split_off
from benchenv.config.loading import load_project
from benchenv.config.project import Project
from benchenv.environments.context import ProvisionContext, learn_secrets
from benchenv.environments.packages.releases import Releases
from benchenv.errors import BenchenvError, Exit, ProvisionError, UsageError
from benchenv.execution import folders
from benchenv.execution.folders import Scratch
from benchenv.files import ignored_folder, shown, try_lock
from benchenv.model.records import FORMAT
from benchenv.planning.plan import Plan, make_plan
from benchenv.processes.event_loop import EventLoop
from benchenv.processes.secrets import storable, storable_argument
from benchenv.reports import bisection as words
from benchenv.reports.terminal import Terminal
from benchenv.reports.terminal.progress import TerminalProgress, progress_on
from benchenv.sources import digests
from benchenv.store import journal
from benchenv.store.bisections import NAME, Bisection, Step
from benchenv.wording import brief, printable
from benchenv.workflows.bisect import axes, steps

_STYLES = {"good": "green", "bad": "red", "untestable": "yellow"}


def bisect(given: Namespace) -> Outcome:
    terminal = Terminal(sys.stderr if given.json else None)
    learn_secrets(project := load_project(Path.cwd()))
    options, state = _restored(given)
    plan = _plan(project, options)
    folder = Path(given.resume or given.out or folders.new_folder(project, "bisections")).absolute()
    with progress_on(terminal, quiet=True) as progress, folders.scratch_for(project) as scratch:
        context = ProvisionContext(
            plan.project,
            EventLoop(progress.refresh),
            progress.say,
            progress.tell,
            progress.doing,
            offline=options.offline,
        )
        if not state:
            state = _begin(options, plan, context, folder)
        elif state.package and (edited := list(digests.altered(state.files, project))):
            raise UsageError(
                f"cannot resume {shown(folder)}, since {brief(edited)} changed; undo that, or "
                "start a new bisection"
            )
        with _held(folder), _ending(state, folder, terminal, given.json):
            progress.tell(words.opening(state))
            _course(state, folder, plan, context, scratch, progress).run()
            state.exit, state.outcome = words.outcome(state)
    for line in filter(None, words.details(state, folder, project.root)):
        terminal.show(line)
    terminal.show(f"results: {shown(folder)}")
    terminal.show(state.outcome, "bold red" if state.exit else "bold")
    return Outcome(state.exit, printable(state.outcome))


def _restored(given: Namespace) -> tuple[Namespace, Bisection | None]:
    """The options in force, and the bisection so far."""
    if given.resume and given.out and given.out.resolve() != Path(given.resume).resolve():
        raise UsageError("a resumed bisection stays in its folder; leave out --out")
    if not (given.resume and (file := Path(given.resume, NAME)).is_file()):
        if given.resume and not given.out:
            raise UsageError(f"{given.resume} has no {NAME}, so there is nothing to resume")
        if not (given.case and given.good and given.bad) or bool(given.package) == given.git:
            raise UsageError("give a case, --good and --bad, and one of --package NAME and --git")
        return given, None
    state = journal.read_versioned(file, Bisection)
    own, unset = parse(state.arguments), vars(parse(["bisect"]))
    free = ("resume", "out", "json", "offline", "arguments")
    if any(v not in (unset[n], getattr(own, n)) for n, v in vars(given).items() if n not in free):
        raise UsageError(
            f"{given.resume} was started as `benchenv {' '.join(state.arguments)}`, and --resume "
            "restores that; give nothing else, or start a new bisection"
        )
    own.offline |= given.offline
    return own, state


def _plan(project: Project, options: Namespace) -> Plan:
    """Today's, which finds the mistakes in the flags before anything is built."""
    if options.rounds == 1:
        raise UsageError("--rounds: one round gives no verdict; give two or more")
    request = dataclasses.replace(
        planning.request_of(options),
        only=[options.case],
        toolchains=[options.toolchain] if options.toolchain else [],
        arguments=split_off(options.arguments, *MEASURING)[0],
    )
    plan = make_plan(project, request)
    toolchain = plan.project.toolchain(plan.sides[0].toolchain)
    if options.package and toolchain.interpreter:
        raise UsageError("an interpreter is never changed; give -t a toolchain that has a recipe")
    if options.package in (canonicalize_name(dep.name) for dep in project.deps_of(toolchain)):
        raise UsageError(f"{options.package} is a dep, built from source; bisect it with --git")
    return plan


def _begin(options: Namespace, plan: Plan, context: ProvisionContext, folder: Path) -> Bisection:
    project, base = plan.project, plan.project.toolchain(plan.sides[0].toolchain)
    if folder.exists() and any(folder.iterdir()):
        remedy = ", or give it to --resume" * (folder / NAME).exists()
        raise UsageError(f"--out {shown(folder)} is not empty; choose another folder{remedy}")
    folders.require_room(project, folder)
    if options.package:
        found = Releases(context, base, options.package).between(options.good, options.bad)
    else:
        found = dict.fromkeys(axes.commits_between(project.root, options.good, options.bad))
    versions = list(found)
    for end in (end for end in (versions[0], versions[-1]) if found[end]):
        raise ProvisionError(f"{options.package} {end} cannot be an end: {found[end]}")
    state = Bisection(
        format=FORMAT,
        arguments=list(map(storable_argument, options.arguments)),
        case=options.case,
        backend=None,
        package=options.package,
        toolchain=base.name,
        versions=versions,
        untestable={version: why for version, why in found.items() if why},
        files=digests.files_of(plan, plan.sources) if options.package else {},
    )
    ignored_folder(folder)  # or each step would change the sources of the next
    if options.package:
        axes.Versions.keep_locks(project, base, folder / "locks")
    steps.save(state, folder)
    return state


@contextlib.contextmanager
def _held(folder: Path) -> Iterator[None]:
    with (folder / ".in-use").open("ab") as file:
        if not try_lock(file):
            raise UsageError(f"the bisection in {shown(folder)} is still going; wait, or end it")
        yield


@contextlib.contextmanager
def _ending(state: Bisection, folder: Path, terminal: Terminal, as_json: bool) -> Iterator[None]:
    """However it ends, its file and its JSON say how."""
    try:
        yield
    except BenchenvError as error:
        state.exit, state.outcome = error.exit, storable(str(error))
        raise
    except KeyboardInterrupt:
        state.exit, state.outcome = Exit.INTERRUPTED, "interrupted"
        raise
    finally:
        steps.save(state, folder)
        if as_json:
            fields = msgspec.to_builtins(state) | {"folder": str(folder)}
            print(json.dumps({name: v for name, v in fields.items() if name != "files"}, indent=2))
        if state.steps and state.exit not in (Exit.OK, Exit.FAILED):
            terminal.show(outputs.how_to_resume(folder, "bisect"))


def _course(
    state: Bisection,
    folder: Path,
    plan: Plan,
    context: ProvisionContext,
    scratch: Scratch,
    progress: TerminalProgress,
) -> steps.Steps:
    def on_step(number: int, step: Step) -> None:
        progress.tell(words.step_line(state, number, step), _STYLES[step.finding])

    project = dataclasses.replace(plan.project, passing_home=scratch.folder / "home")
    axis: axes.Axis = axes.Commits(project, state.toolchain)
    if state.package:
        project = dataclasses.replace(project, constraints_dir=str(folder / "locks"))
        axis = axes.Versions(
            dataclasses.replace(context, project=project),
            project.toolchain(state.toolchain),
            state.package,
            state.versions[0],
            folder / "lock.log",
        )
    return steps.Steps(
        state, folder, axis, plan.request, scratch, progress, progress.begin, on_step, outputs.save
    )
