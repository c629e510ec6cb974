"""`benchenv run`, `baseline` and `reproduce`."""

import contextlib
import dataclasses
import shlex
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

from rich.console import Console

from benchenv.cli import Outcome, resuming
from benchenv.cli.parser import parse
from benchenv.cli.report import find_run
from benchenv.config.project import Project, find_configuration, load_project, read_settings
from benchenv.config.tables import Place
from benchenv.engine import baselines
from benchenv.engine.folders import Claim, Scratch, claimed, scratch_for
from benchenv.engine.plan import Plan, make_plan
from benchenv.engine.reproduction import plan_again
from benchenv.engine.request import Request
from benchenv.engine.resumption import with_its_reference
from benchenv.engine.run import execute
from benchenv.engine.sides import Station
from benchenv.engine.tickets import Ticket
from benchenv.environments.workshop import learn_secrets
from benchenv.errors import UsageError
from benchenv.files import shown, write_atomically
from benchenv.processes import interrupts
from benchenv.reports import csv_table, github, html_page, json_results, terminal, units
from benchenv.reports.progress import progress_on
from benchenv.reports.report import Report
from benchenv.results.records import Side
from benchenv.results.summary import Summary
from benchenv.results.tally import Tally
from benchenv.wording import brief, printable


def run(options: Namespace) -> Outcome:
    """Also `baseline`, and whichever command a resumed run was started with."""
    options, ticket = resuming.restore(options, _host()) if options.resume else (options, None)
    if options.command == "reproduce":
        return reproduce(options, ticket)
    console, plan = terminal.open_console(), _plan(options)
    with _claimed(plan, options, ticket) as claim, scratch_for(plan.project) as scratch:
        compared = with_its_reference(plan, claim, scratch.folder, by_default=not plan.is_saved)
        draft = baselines.draft_of(compared.sources, scratch.folder) if plan.is_saved else None
        tally, summary, stations = _measure(compared, claim, console, scratch)
        for side in plan.sides if draft else ():
            title = f"baseline {options.name!r} of {side.toolchain}"
            if side in tally.done.saved:
                terminal.line(console, f"{title} was saved already")
            elif obstacle := baselines.obstacle(summary, side):
                terminal.line(console, f"{title} not saved: {obstacle}", "red")
            elif draft:
                saved = baselines.save(options.name, stations[side], summary, draft)
                terminal.line(console, f"{title} saved: {shown(saved)}")
                if unsaved := draft.lacks(stations[side]):
                    warning = f"warning: it lacks imported code ({brief(unsaved, 3)})"
                    terminal.line(console, f"{warning}; make that a dep", "yellow")
    return _conclude(summary, console)


def reproduce(options: Namespace, ticket: Ticket | None = None) -> Outcome:
    console, folder, host = terminal.open_console(), find_run(options.run), _host()
    stored = Tally.load(folder)
    then = parse(stored.started.arguments)
    if options.interpreter and not then.interpreter:
        raise UsageError("--interpreter serves only to reproduce a run that was given one")
    request = dataclasses.replace(
        _request(then),
        suite=stored.started.suite,
        out=options.out,
        locked=options.locked,
        offline=options.offline,
        interpreter=options.interpreter or then.interpreter,
    )
    with scratch_for(host) as scratch:
        plan = plan_again(host, folder, stored, request, scratch.folder)
        with _claimed(plan, options, ticket) as claim:
            _, summary, _ = _measure(plan, claim, console, scratch)
    return _conclude(summary, console)


@contextlib.contextmanager
def _claimed(plan: Plan, options: Namespace, ticket: Ticket | None) -> Iterator[Claim]:
    host = plan.project.host
    learn_secrets(host)
    with claimed(plan, ticket or resuming.ticket_for(options, host), bool(ticket)) as claim:
        try:
            yield claim
        except OSError as error:
            error.add_note(f"then {_how_to_resume(claim)}")
            raise


def _how_to_resume(claim: Claim) -> str:
    return f"finish it with: benchenv run --resume {shlex.quote(shown(claim.folder))}"


def _host() -> Project:
    """Where a reproduced run and its environments go: the project here, or else this folder."""
    try:
        place, table = find_configuration(Path.cwd())
    except UsageError:
        place, table = Place(Path.cwd() / "benchenv.toml", []), {}
    return read_settings(place, table, place.file.parent)


def _request(options: Namespace) -> Request:
    return Request(**{f.name: getattr(options, f.name) for f in dataclasses.fields(Request)})


def _plan(options: Namespace) -> Plan:
    if options.quick and (options.rounds or options.strict):
        clash = "--rounds" if options.rounds else "--strict"
        raise UsageError(f"--quick is one round with no verdict, so it cannot go with {clash}")
    if options.cold and (options.jobs or 1) > 1:
        raise UsageError("--cold compiles one arm at a time, so it cannot go with --jobs")
    project, request = load_project(Path.cwd()), _request(options)
    if options.command == "baseline":
        request = dataclasses.replace(request, suite=options.suite or project.baseline_suite)
    return dataclasses.replace(make_plan(project, request), is_saved=options.command == "baseline")


def _measure(
    plan: Plan, claim: Claim, console: Console, scratch: Scratch
) -> tuple[Tally, Summary, dict[Side, Station]]:
    folder = claim.folder
    with progress_on(console) as progress:
        tally, stations = execute(plan, claim, progress, scratch)
        # Before anything more is shown, since a hang-up has taken the terminal away.
        with interrupts.deferred():
            summary = tally.summary()
            write_atomically(folder / "results.json", json_results.render(summary))
            write_atomically(folder / summary.settings.table_file, csv_table.render(summary))
            page = html_page.save(report := Report(summary, folder))
    terminal.render(summary, folder, console)
    terminal.line(console, f"results: {shown(folder)} ({units.clock(summary.seconds or 0)})")
    terminal.line(console, f"report: {shown(page)}")
    if github.is_running():
        github.publish(report, page, plan.project.host.root)
    if not summary.complete:
        terminal.line(console, _how_to_resume(claim))
    return tally, summary, stations


def _conclude(summary: Summary, console: Console) -> Outcome:
    terminal.line(console, summary.outcome, "bold red" if summary.exit else "bold green")
    return Outcome(summary.exit, printable(summary.outcome))
