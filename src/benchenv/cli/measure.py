"""`benchenv run`, `baseline` and `reproduce`."""

import dataclasses
from argparse import Namespace
from pathlib import Path

from rich.console import Console

from benchenv.cli import Outcome
from benchenv.cli.parser import parse
from benchenv.cli.report import find_run
from benchenv.config.project import Project, find_configuration, load_project, read_settings
from benchenv.config.tables import Place
from benchenv.engine import baselines
from benchenv.engine.plan import Plan, Request, make_plan
from benchenv.engine.references import with_reference
from benchenv.engine.reproduction import plan_again
from benchenv.engine.run import claim_folder, execute, scratch_for
from benchenv.engine.sides import Station
from benchenv.errors import UsageError
from benchenv.files import shown, write_atomically
from benchenv.processes import interrupts
from benchenv.reports import csv_table, json_results, terminal, units
from benchenv.reports.progress import progress_on
from benchenv.results.records import Side
from benchenv.results.summary import Summary
from benchenv.results.tally import Tally
from benchenv.wording import brief, printable


def run(options: Namespace) -> Outcome:
    console, plan = terminal.open_console(), _plan(options)
    with scratch_for(plan.project) as scratch:
        summary, _ = _measure(with_reference(plan, scratch, by_default=True), console, scratch)
    return _conclude(summary, console)


def baseline(options: Namespace) -> Outcome:
    console, plan = terminal.open_console(), _plan(options)
    with scratch_for(plan.project) as scratch:
        draft = baselines.draft_of(plan.project, scratch)
        compared = with_reference(
            dataclasses.replace(plan, is_saved=True), scratch, by_default=False
        )
        summary, stations = _measure(compared, console, scratch)
        for side in plan.sides:
            title = f"baseline {options.name!r} of {side.toolchain}"
            if obstacle := baselines.obstacle(summary, side):
                terminal.line(console, f"{title} not saved: {obstacle}", "red")
            else:
                saved = baselines.save(options.name, stations[side], summary, draft)
                terminal.line(console, f"{title} saved: {shown(saved)}")
                if unsaved := draft.lacks(stations[side]):
                    warning = f"warning: it lacks imported code ({brief(unsaved, 3)})"
                    terminal.line(console, f"{warning}; make that a dep", "yellow")
    return _conclude(summary, console)


def reproduce(options: Namespace) -> Outcome:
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
        plan = plan_again(host, folder, stored, request, scratch)
        summary, _ = _measure(plan, console, scratch)
    return _conclude(summary, console)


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
    project, request = load_project(Path.cwd()), _request(options)
    if options.command == "baseline":
        request = dataclasses.replace(request, suite=options.suite or project.baseline_suite)
    return make_plan(project, request)


def _measure(plan: Plan, console: Console, scratch: Path) -> tuple[Summary, dict[Side, Station]]:
    folder = claim_folder(plan)
    with progress_on(console) as progress:
        tally, stations = execute(plan, folder, progress, scratch)
    with interrupts.deferred():
        summary = tally.summary()
        write_atomically(folder / "results.json", json_results.render(summary))
        write_atomically(folder / summary.settings.table_file, csv_table.render(summary))
    terminal.render(summary, folder, console)
    terminal.line(console, f"results: {shown(folder)} ({units.clock(summary.seconds or 0)})")
    return summary, stations


def _conclude(summary: Summary, console: Console) -> Outcome:
    terminal.line(console, summary.outcome, "bold red" if summary.exit else "bold green")
    return Outcome(summary.exit, printable(summary.outcome))
