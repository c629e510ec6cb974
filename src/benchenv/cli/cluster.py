"""`benchenv merge`, and `run --slurm`."""

import dataclasses
from argparse import Namespace
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchenv.cli import Outcome, outputs, planning
from benchenv.cli.parser import parse
from benchenv.cli.stored import find_run
from benchenv.command_lines import split_off
from benchenv.config.project import Project
from benchenv.errors import Exit, ProvisionError
from benchenv.execution import folders, resumption
from benchenv.execution.folders import Claim
from benchenv.execution.recorder import Progress
from benchenv.execution.run import provision
from benchenv.execution.slurm.queue import Queue
from benchenv.execution.slurm.shard_jobs import ShardJobs
from benchenv.files import remove
from benchenv.planning.plan import Plan
from benchenv.planning.references import with_reference
from benchenv.reports.terminal import Terminal
from benchenv.reports.terminal.progress import progress_on
from benchenv.store import merging
from benchenv.wording import brief, differing

# What has no bearing on a case's result, or is compared by its effect: the sides, the cases.
_OF_ONE_SHARD = {"arguments", "shard", "out", "jobs", "locked", "offline", "tracked_only"}
_COMPARED_BY_EFFECT = {"suite", "toolchains", "backends", "only", "against", "interpreter"}


def _choices(shards: list[tuple[str, list[str]]]) -> Iterator[str]:
    """By value, so that --timeout 60 is --timeout 1m."""

    def values(arguments: list[str]) -> dict[str, object]:
        given = vars(planning.request_of(parse(arguments)))
        names = given.keys() - _OF_ONE_SHARD - _COMPARED_BY_EFFECT
        return {f"--{name.replace('_', '-')}": given[name] for name in names}

    first, expected = shards[0][0], values(shards[0][1])
    for title, arguments in shards[1:]:
        if changes := differing(expected, values(arguments)):
            yield f"{first} and {title} have different flags: {brief(changes)}"


def merge(options: Namespace) -> Outcome:
    host, parts = planning.host(), merging.check(list(map(find_run, options.runs)), _choices)
    folder = (options.out or folders.new_folder(host)).absolute()
    folders.require_room(host, folder, parts[0].results.started.settings.table_file)
    return _join(parts, folder, host, Terminal())


def _join(
    parts: Sequence[merging.Part], folder: Path, host: Project, terminal: Terminal
) -> Outcome:
    report, page = outputs.save(merging.merge(parts, folder), folder)
    outputs.show(report, page, host.root, terminal)
    return outputs.conclude(report.summary, terminal)


def on_slurm(plan: Plan, claim: Claim, count: int, terminal: Terminal) -> Outcome:
    claim.is_under_way = True
    queue = Queue(plan.project.slurm, plan.suite.device, claim.folder / "slurm")
    try:
        with progress_on(terminal) as progress:
            jobs = ShardJobs(claim.folder, count, queue, progress)
            if jobs.orders():
                resumption.check_sources(plan, claim)
            else:
                arguments = _provisioned(plan, claim, progress)
                resumption.record_sources(plan, claim)
                jobs.give_orders(arguments)
            faults = jobs.run()
    except KeyboardInterrupt:
        terminal.show(outputs.how_to_resume(claim.folder))
        return Outcome(Exit.INTERRUPTED, "interrupted; what the shards finished is saved")
    if faults:
        remedy = f"mend that, then {outputs.how_to_resume(claim.folder)}"
        raise ProvisionError("\n  ".join(["not every shard finished:", *faults, remedy]))
    return _join(merging.check(jobs.folders, _choices), claim.folder, plan.project, terminal)


def _provisioned(plan: Plan, claim: Claim, progress: Progress) -> list[str]:
    """Makes the environments. Returns the shards' command line, with its moving parts fixed."""
    folder = claim.folder / "slurm/provision"
    remove(folder)
    folder.mkdir(parents=True)
    with folders.scratch_for(plan.project) as scratch:
        plan = with_reference(plan, scratch.folder, by_default=True)
        results = provision(plan, dataclasses.replace(claim, folder=folder), progress, scratch)
    remove(folder / "sources")  # each shard keeps those that it measures
    for side, failure in results.unprovisioned.items():
        raise ProvisionError(
            f"nothing was submitted, as {side.label} could not be made: {failure.reason}",
            folder / failure.log if failure.log else None,
        )
    replaced = ("--slurm", "--out", "--resume", "--against", "--interpreter")
    reference = results.sides[0].source if results.sides[0].is_past else "none"
    arguments = [*split_off(plan.request.arguments, *replaced)[1], "--against", reference]
    if plan.request.interpreter:
        python = plan.project.toolchain(plan.sides[-1].toolchain).interpreter
        arguments += ["--interpreter", str(python)]
    return arguments
