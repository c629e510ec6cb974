"""From flags to a plan."""

import dataclasses
from argparse import Namespace
from pathlib import Path

from benchenv.analysis.results import RunResults
from benchenv.cli.parser import parse
from benchenv.config.loading import find_configuration, load_project, read_settings
from benchenv.config.project import Project
from benchenv.config.tables import Place
from benchenv.errors import UsageError
from benchenv.model.request import Request
from benchenv.planning.plan import Plan, make_plan


def host() -> Project:
    """Where a stored run's environments go: the project here, or else this folder."""
    try:
        place, table = find_configuration(Path.cwd())
    except UsageError:
        place, table = Place(Path.cwd() / "benchenv.toml", []), {}
    return read_settings(place, table, place.file.parent)


def request_of(options: Namespace) -> Request:
    names = (field.name for field in dataclasses.fields(Request))
    return Request(**{name: getattr(options, name) for name in names if name in options})


def request_again(stored: RunResults, options: Namespace) -> Request:
    """A stored run's, with today's word on where things are."""
    then = parse(stored.started.arguments)
    if options.interpreter and not then.interpreter:
        raise UsageError(f"--interpreter serves only to {options.command} a run that was given one")
    return dataclasses.replace(
        request_of(then),
        suite=stored.started.suite,
        out=getattr(options, "out", None),
        locked=options.locked,
        offline=options.offline,
        interpreter=options.interpreter or then.interpreter,
    )


def plan_of(options: Namespace) -> Plan:
    if options.quick and (options.rounds or options.strict):
        clash = "--rounds" if options.rounds else "--strict"
        raise UsageError(f"--quick is one round with no verdict, so it cannot go with {clash}")
    if options.cold and (options.jobs or 1) > 1:
        raise UsageError("--cold compiles one arm at a time, so it cannot go with --jobs")
    if options.shard and options.slurm:
        raise UsageError("--slurm makes the shards itself, so it cannot go with --shard")
    is_saved = options.command == "baseline"
    if is_saved and (options.shard or options.slurm):
        raise UsageError(
            "a baseline is saved from one whole run; leave out --shard and --slurm, and use "
            "--only to keep it short, since any case can be compared with it"
        )
    project, request = load_project(Path.cwd()), request_of(options)
    if is_saved:
        request = dataclasses.replace(request, suite=options.suite or project.baseline_suite)
    return dataclasses.replace(make_plan(project, request), is_saved=is_saved)
