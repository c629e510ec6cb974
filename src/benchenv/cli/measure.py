"""`benchenv run` and `benchenv baseline`."""

import dataclasses
from argparse import Namespace
from pathlib import Path

from rich.console import Console

from benchenv.cli import Outcome
from benchenv.config.project import load_project
from benchenv.engine import baselines
from benchenv.engine.plan import Plan, Request, make_plan
from benchenv.engine.run import claim_folder, execute
from benchenv.environments.environment import Environment
from benchenv.errors import UsageError
from benchenv.files import shown, write_atomically
from benchenv.processes import interrupts
from benchenv.reports import csv_table, json_results, terminal, units
from benchenv.reports.progress import progress_on
from benchenv.results.records import Side
from benchenv.results.summary import Summary
from benchenv.wording import printable


def run(options: Namespace) -> Outcome:
    console = terminal.open_console()
    summary, *_ = _measure(_plan(options), console)
    return _conclude(summary, console)


def baseline(options: Namespace) -> Outcome:
    console, plan = terminal.open_console(), _plan(options)
    with baselines.snapshot_of(plan.project) as snapshot:
        summary, folder, environments = _measure(plan, console)
        for side in plan.sides:
            title = f"baseline {options.name!r} of {side.toolchain}"
            if obstacle := baselines.obstacle(summary, side):
                terminal.line(console, f"{title} not saved: {obstacle}", "red")
            else:
                saved = baselines.save(
                    plan.project, options.name, environments[side], summary, folder, snapshot
                )
                terminal.line(console, f"{title} saved: {shown(saved)}")
    return _conclude(summary, console)


def _plan(options: Namespace) -> Plan:
    if options.quick and (options.rounds or options.strict):
        clash = "--rounds" if options.rounds else "--strict"
        raise UsageError(f"--quick is one round with no verdict, so it cannot go with {clash}")
    project = load_project(Path.cwd())
    flags = {field.name: getattr(options, field.name) for field in dataclasses.fields(Request)}
    if options.command == "baseline":
        flags["suite"] = options.suite or project.baseline_suite
    return make_plan(project, Request(**flags))


def _measure(plan: Plan, console: Console) -> tuple[Summary, Path, dict[Side, Environment]]:
    folder = claim_folder(plan)
    with progress_on(console) as progress:
        tally, environments = execute(plan, folder, progress)
    with interrupts.deferred():
        summary = tally.summary()
        write_atomically(folder / "results.json", json_results.render(summary))
        write_atomically(folder / summary.settings.table_file, csv_table.render(summary))
    terminal.render(summary, folder, console)
    terminal.line(console, f"results: {shown(folder)} ({units.clock(summary.seconds or 0)})")
    return summary, folder, environments


def _conclude(summary: Summary, console: Console) -> Outcome:
    terminal.line(console, summary.outcome, "bold red" if summary.exit else "bold green")
    return Outcome(summary.exit, printable(summary.outcome))
