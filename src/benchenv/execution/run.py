"""A run from start to end: its environments, its rounds."""

import contextlib
import dataclasses
import itertools
import os
import time

from benchenv import __version__
from benchenv.analysis.results import RunResults
from benchenv.devices import machine, nvidia
from benchenv.execution import collection, resumption
from benchenv.execution.folders import Claim, Scratch
from benchenv.execution.provisioning import Provisioner
from benchenv.execution.recorder import Progress, Recorder, now
from benchenv.execution.rounds.scheduler import run_rounds
from benchenv.execution.sides import SideSetup
from benchenv.execution.tracing.tracer import Tracing
from benchenv.model import records
from benchenv.model.records import Side
from benchenv.planning import shards
from benchenv.planning.plan import Plan
from benchenv.processes import interrupts
from benchenv.processes.secrets import cleansed, storable, storable_argument
from benchenv.sources import digests, git
from benchenv.sources.snapshots import Copy, Snapshot
from benchenv.store import journal, resume_state
from benchenv.wording import brief, plural
from benchenv.worker.outcomes import Skip


@dataclasses.dataclass
class Executed:
    results: RunResults
    setups: dict[Side, SideSetup]
    sources: Copy | None  # for a baseline


def execute(plan: Plan, claim: Claim, progress: Progress, scratch: Scratch) -> Executed:
    """Measures what the plan lists and the run lacks. An interruption loses nothing."""
    plan = shards.ahead(plan)
    gpus = nvidia.detect() if plan.suite.device == "cuda" else None
    recorder = _open(plan, claim, progress, gpus)
    started, interrupted = time.monotonic() - recorder.results.done.seconds, False
    setups: dict[Side, SideSetup] = {}
    sources = None
    try:
        with contextlib.ExitStack() as resources:
            for note in plan.notes:
                recorder.note(note)
            for caveat in plan.caveats:
                recorder.caveat(caveat)
            if gpus and gpus.absence:
                for planned, arm in itertools.product(plan.cases, recorder.results.arms):
                    recorder.stop(planned.case, arm, Skip(gpus.absence))
            else:
                provisioner = Provisioner(plan, gpus, recorder, resources, scratch.folder)
                setups, tracing = provisioner.setups()
                sources = provisioner.archiver.for_baseline
                for setup in setups.values():
                    resources.callback(setup.close)
                if not recorder.results.is_complete:
                    _note_prepared_files(plan, claim)
                    plan = collection.complete(plan, setups, recorder, tracing.before_collection)
                    _measure(plan, claim, setups, recorder, scratch, gpus, tracing)
    except KeyboardInterrupt:
        interrupted = True
    with interrupts.deferred():
        if not recorder.results.is_complete:
            seconds = round(time.monotonic() - started, 3)
            journal.append(claim.folder, records.Finished(interrupted, seconds))
        return Executed(RunResults.load(claim.folder), setups, sources)


def provision(plan: Plan, claim: Claim, progress: Progress, scratch: Scratch) -> RunResults:
    """Only makes the environments, for machines with no network. This one needs no GPU."""
    recorder = Recorder(
        claim.folder, RunResults(_header(plan, claim, None)), progress, resumed=False
    )
    with contextlib.ExitStack() as resources:
        Provisioner(plan, None, recorder, resources, scratch.folder).provision()
    return recorder.results


def _open(plan: Plan, claim: Claim, progress: Progress, gpus: nvidia.Gpus | None) -> Recorder:
    header, state = _header(plan, claim, gpus), claim.state
    if earlier := claim.earlier:
        resumption.check(plan, claim, earlier, header)
        finished, failed = sum(earlier.done.rounds.values()), len(earlier.stopped)
        progress.say(
            "the run is complete, and nothing is measured again"
            if earlier.is_complete and not earlier.unprovisioned
            else f"resuming after {plural(finished, 'finished round')} of cases"
            + f" and {plural(failed, 'stopped arm')}" * bool(failed)
        )
        return Recorder(claim.folder, earlier, progress, resumed=True)
    state.files, state.variables = (
        digests.files_of(plan, plan.sources),
        digests.variables_of(plan.project),
    )
    state.baseline = plan.reference.saving if plan.reference else None
    resume_state.write(claim.folder, state)
    return Recorder(claim.folder, RunResults(header), progress, resumed=False)


def _note_prepared_files(plan: Plan, claim: Claim) -> None:
    state = claim.state
    if plan.suite.prepare and not state.is_prepared:
        state.files, state.is_prepared = digests.files_of(plan, Snapshot.of(plan.project)), True
        resume_state.write(claim.folder, state)


def _measure(
    plan: Plan,
    claim: Claim,
    setups: dict[Side, SideSetup],
    recorder: Recorder,
    scratch: Scratch,
    gpus: nvidia.Gpus | None,
    tracing: Tracing,
) -> None:
    # Under a scheduler, the project's other runs are on other nodes.
    if not scratch.alone and not (plan.shard and "SLURM_JOB_ID" in os.environ):
        recorder.note("another run of this project was going at the start, which adds noise")
    card = gpus.visible[0] if gpus and gpus.visible else None
    tracing.begin(plan)
    run_rounds(plan, setups, recorder, scratch.folder, card, tracing)
    tracing.conclude()
    files = recorder.results.done.modules() | digests.scenario_code(claim.state.files, plan.project)
    if edited := list(digests.altered(files, plan.project)):
        words = (
            f"{brief(edited)} changed during the run, so its rounds may have measured different "
            "code; run it again"
        )
        recorder.note(f"warning: {words}")
        recorder.doubt(None, words)


def _header(plan: Plan, claim: Claim, gpus: nvidia.Gpus | None) -> records.Started:
    cards = [{"name": card.name, "driver": card.driver} for card in gpus.visible] if gpus else None
    state = plan.reproduces.started.git if plan.reproduces else git.state(plan.project.root)
    return records.Started(
        format=records.JOURNAL_FORMAT,
        id=storable(claim.folder.name),
        time=now(),
        benchenv=__version__,
        arguments=list(map(storable_argument, plan.request.arguments)),
        suite=plan.suite.name,
        machine=machine.describe() | {"gpus": cards},
        git=cleansed(state),
        settings=plan.settings,
        sides=plan.sides,
        backends=plan.backends,
        cases=[planned.case for planned in plan.cases],
        gone=list(plan.gone),
        reproduces=plan.reproduces.started.id if plan.reproduces else None,
        shard=plan.shard,
    )
