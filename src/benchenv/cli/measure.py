"""`benchenv run`, `baseline` and `reproduce`."""

import contextlib
from argparse import Namespace
from collections.abc import Iterator

from rich.console import Console

from benchenv.cli import Outcome, cluster, outputs, planning, resuming
from benchenv.cli.stored import find_run
from benchenv.engine import baselines, slurm
from benchenv.engine.folders import Claim, Scratch, claimed, scratch_for
from benchenv.engine.plan import Plan
from benchenv.engine.reproduction import plan_again
from benchenv.engine.resumption import with_its_reference
from benchenv.engine.run import Executed, execute
from benchenv.engine.tickets import Ticket
from benchenv.environments.workshop import learn_secrets
from benchenv.files import shown
from benchenv.reports import terminal
from benchenv.reports.progress import progress_on
from benchenv.results.summary import Summary
from benchenv.results.tally import Tally
from benchenv.wording import brief


def run(options: Namespace) -> Outcome:
    """Also `baseline`, and whichever command a resumed run was started with."""
    options, ticket = (
        resuming.restore(options, planning.host()) if options.resume else (options, None)
    )
    if options.command == "reproduce":
        return reproduce(options, ticket)
    console, plan = terminal.open_console(), planning.plan_of(options)
    if options.slurm:
        slurm.require()
        with _claimed(plan, options, ticket) as claim:
            return cluster.on_slurm(plan, claim, options.slurm, console)
    with _claimed(plan, options, ticket) as claim, scratch_for(plan.project) as scratch:
        compared = with_its_reference(plan, claim, scratch.folder, by_default=not plan.is_saved)
        fingerprint = compared.sources.fingerprint() if plan.is_saved else ""
        run, summary = _measure(compared, claim, console, scratch)
        for side in plan.sides if plan.is_saved else ():
            title = f"baseline {options.name!r} of {side.toolchain}"
            if side in run.tally.done.saved:
                terminal.line(console, f"{title} was saved already")
            elif obstacle := baselines.obstacle(summary, side):
                terminal.line(console, f"{title} not saved: {obstacle}", "red")
            elif run.sources:
                station = run.stations[side]
                saved = baselines.save(options.name, station, run.tally, run.sources, fingerprint)
                terminal.line(console, f"{title} saved: {shown(saved)}")
                if unsaved := baselines.lacking(run.sources, station, run.tally):
                    warning = f"warning: it lacks imported code ({brief(unsaved, 3)})"
                    terminal.line(console, f"{warning}; make that a dep", "yellow")
    return outputs.conclude(summary, console)


def reproduce(options: Namespace, ticket: Ticket | None = None) -> Outcome:
    console, folder, host = terminal.open_console(), find_run(options.run), planning.host()
    stored = Tally.load(folder)
    request = planning.request_again(stored, options)
    with scratch_for(host) as scratch:
        plan = plan_again(host, folder, stored, request, scratch.folder)
        with _claimed(plan, options, ticket) as claim:
            _, summary = _measure(plan, claim, console, scratch)
    return outputs.conclude(summary, console)


@contextlib.contextmanager
def _claimed(plan: Plan, options: Namespace, ticket: Ticket | None) -> Iterator[Claim]:
    host = plan.project.host
    learn_secrets(host)
    with claimed(plan, ticket or resuming.ticket_for(options, host), bool(ticket)) as claim:
        try:
            yield claim
        except OSError as error:
            error.add_note(f"then {outputs.how_to_resume(claim.folder)}")
            raise


def _measure(
    plan: Plan, claim: Claim, console: Console, scratch: Scratch
) -> tuple[Executed, Summary]:
    with progress_on(console) as progress:
        run = execute(plan, claim, progress, scratch)
        # Before anything more is shown, since a hang-up has taken the terminal away.
        report, page = outputs.save(run.tally, claim.folder)
    outputs.show(report, page, plan.project.host.root, console)
    return run, report.summary
