"""`benchenv run`, `baseline` and `reproduce`."""

import contextlib
from argparse import Namespace
from collections.abc import Iterator

from benchenv.analysis.results import RunResults
from benchenv.cli import Outcome, cluster, outputs, planning, resuming
from benchenv.cli.stored import find_run
from benchenv.environments.context import learn_secrets
from benchenv.execution.folders import Claim, Scratch, claimed, scratch_for
from benchenv.execution.resumption import with_its_reference
from benchenv.execution.run import Executed, execute
from benchenv.execution.slurm import queue
from benchenv.files import shown
from benchenv.model.summary import Summary
from benchenv.planning.plan import Plan
from benchenv.planning.reproduction import plan_again
from benchenv.reports.terminal import Terminal
from benchenv.reports.terminal.progress import progress_on
from benchenv.store import baselines
from benchenv.store.resume_state import ResumeState
from benchenv.wording import brief


def run(options: Namespace) -> Outcome:
    """Also `baseline`, and whichever command a resumed run was started with."""
    options, state = (
        resuming.restore(options, planning.host()) if options.resume else (options, None)
    )
    if options.command == "reproduce":
        return reproduce(options, state)
    terminal, plan = Terminal(), planning.plan_of(options)
    if options.slurm:
        queue.require()
        with _claimed(plan, options, state) as claim:
            return cluster.on_slurm(plan, claim, options.slurm, terminal)
    with _claimed(plan, options, state) as claim, scratch_for(plan.project) as scratch:
        compared = with_its_reference(plan, claim, scratch.folder, by_default=not plan.is_saved)
        fingerprint = compared.sources.fingerprint() if plan.is_saved else ""
        run, summary = _measure(compared, claim, terminal, scratch)
        for side in plan.sides if plan.is_saved else ():
            title = f"baseline {options.name!r} of {side.toolchain}"
            if side in run.results.done.saved:
                terminal.show(f"{title} was saved already")
            elif obstacle := baselines.obstacle(summary, side):
                terminal.show(f"{title} not saved: {obstacle}", "red")
            elif run.sources:
                setup = run.setups[side]
                saved = baselines.save(options.name, setup, run.results, run.sources, fingerprint)
                terminal.show(f"{title} saved: {shown(saved)}")
                if unsaved := baselines.lacking(run.sources, setup, run.results):
                    warning = f"warning: it lacks imported code ({brief(unsaved, 3)})"
                    terminal.show(f"{warning}; make that a dep", "yellow")
    return outputs.conclude(summary, terminal)


def reproduce(options: Namespace, state: ResumeState | None = None) -> Outcome:
    terminal, folder, host = Terminal(), find_run(options.run), planning.host()
    stored = RunResults.load(folder)
    request = planning.request_again(stored, options)
    with scratch_for(host) as scratch:
        plan = plan_again(host, folder, stored, request, scratch.folder)
        with _claimed(plan, options, state) as claim:
            _, summary = _measure(plan, claim, terminal, scratch)
    return outputs.conclude(summary, terminal)


@contextlib.contextmanager
def _claimed(plan: Plan, options: Namespace, state: ResumeState | None) -> Iterator[Claim]:
    host = plan.project.host
    learn_secrets(host)
    with claimed(plan, state or resuming.state_for(options, host), bool(state)) as claim:
        try:
            yield claim
        except OSError as error:
            vars(error)["next_step"] = f"then {outputs.how_to_resume(claim.folder)}"
            raise


def _measure(
    plan: Plan, claim: Claim, terminal: Terminal, scratch: Scratch
) -> tuple[Executed, Summary]:
    with progress_on(terminal) as progress:
        run = execute(plan, claim, progress, scratch)
        # Before anything more is shown, since a hang-up has taken the terminal away.
        report, page = outputs.save(run.results, claim.folder)
    outputs.show(report, page, plan.project.host.root, terminal)
    return run, report.summary
