"""A run from start to end: its environments, its rounds."""

import contextlib
import dataclasses
import itertools
import os
import time

from benchenv import __version__, git, gpu, machine
from benchenv.engine import collection, inputs, resumption, shards, tickets
from benchenv.engine.folders import Claim, Scratch
from benchenv.engine.ledger import Ledger, Observer, now
from benchenv.engine.plan import Plan
from benchenv.engine.rounds import run_rounds
from benchenv.engine.setup import Setup
from benchenv.engine.snapshots import Copy, Snapshot
from benchenv.engine.stations import Station
from benchenv.engine.tracing import Tracing
from benchenv.processes import interrupts
from benchenv.processes.secrets import cleansed, storable, storable_argument
from benchenv.results import journal, records
from benchenv.results.records import Side
from benchenv.results.tally import Tally
from benchenv.wording import brief, plural
from benchenv.worker.outcomes import Skip


@dataclasses.dataclass
class Executed:
    tally: Tally
    stations: dict[Side, Station]
    sources: Copy | None  # for a baseline


def execute(plan: Plan, claim: Claim, observer: Observer, scratch: Scratch) -> Executed:
    """Measures what the plan lists and the run lacks. An interruption loses nothing."""
    plan = shards.ahead(plan)
    gpus = gpu.detect() if plan.suite.device == "cuda" else None
    ledger = _open(plan, claim, observer, gpus)
    started, interrupted = time.monotonic() - ledger.tally.done.seconds, False
    stations: dict[Side, Station] = {}
    sources = None
    try:
        with contextlib.ExitStack() as resources:
            for note in plan.notes:
                ledger.note(note)
            for caveat in plan.caveats:
                ledger.caveat(caveat)
            if gpus and gpus.absence:
                for planned, arm in itertools.product(plan.cases, ledger.tally.arms):
                    ledger.stop(planned.case, arm, Skip(gpus.absence))
            else:
                setup = Setup(plan, gpus, ledger, resources, scratch.folder)
                stations, tracing = setup.stations()
                sources = setup.keeping.for_baseline
                for station in stations.values():
                    resources.callback(station.close)
                if not ledger.tally.is_complete:
                    _note_prepared_files(plan, claim)
                    plan = collection.complete(plan, stations, ledger, tracing.before_collection)
                    _measure(plan, claim, stations, ledger, scratch, gpus, tracing)
    except KeyboardInterrupt:
        interrupted = True
    with interrupts.deferred():
        if not ledger.tally.is_complete:
            seconds = round(time.monotonic() - started, 3)
            journal.append(claim.folder, records.Finished(interrupted, seconds))
        return Executed(Tally.load(claim.folder), stations, sources)


def provision(plan: Plan, claim: Claim, observer: Observer, scratch: Scratch) -> Tally:
    """Only makes the environments, for machines with no network. This one needs no GPU."""
    ledger = Ledger(claim.folder, Tally(_header(plan, claim, None)), observer, resumed=False)
    with contextlib.ExitStack() as resources:
        Setup(plan, None, ledger, resources, scratch.folder).provision()
    return ledger.tally


def _open(plan: Plan, claim: Claim, observer: Observer, gpus: gpu.Gpus | None) -> Ledger:
    header, ticket = _header(plan, claim, gpus), claim.ticket
    if earlier := claim.earlier:
        resumption.check(plan, claim, earlier, header)
        finished, failed = sum(earlier.done.rounds.values()), len(earlier.stopped)
        observer.say(
            "the run is complete, and nothing is measured again"
            if earlier.is_complete and not earlier.unprovisioned
            else f"resuming after {plural(finished, 'finished round')} of cases"
            + f" and {plural(failed, 'stopped arm')}" * bool(failed)
        )
        return Ledger(claim.folder, earlier, observer, resumed=True)
    ticket.files, ticket.variables = (
        inputs.files_of(plan, plan.sources),
        inputs.variables_of(plan.project),
    )
    ticket.baseline = plan.reference.saving if plan.reference else None
    tickets.write(claim.folder, ticket)
    return Ledger(claim.folder, Tally(header), observer, resumed=False)


def _note_prepared_files(plan: Plan, claim: Claim) -> None:
    ticket = claim.ticket
    if plan.suite.prepare and not ticket.is_prepared:
        ticket.files, ticket.is_prepared = inputs.files_of(plan, Snapshot.of(plan.project)), True
        tickets.write(claim.folder, ticket)


def _measure(
    plan: Plan,
    claim: Claim,
    stations: dict[Side, Station],
    ledger: Ledger,
    scratch: Scratch,
    gpus: gpu.Gpus | None,
    tracing: Tracing,
) -> None:
    # Under a scheduler, the project's other runs are on other nodes.
    if not scratch.alone and not (plan.shard and "SLURM_JOB_ID" in os.environ):
        ledger.note("another run of this project was going at the start, which adds noise")
    card = gpus.visible[0] if gpus and gpus.visible else None
    tracing.begin(plan)
    run_rounds(plan, stations, ledger, scratch.folder, card, tracing)
    tracing.conclude()
    files = ledger.tally.done.modules() | inputs.scenario_code(claim.ticket.files, plan.project)
    if edited := list(inputs.altered(files, plan.project)):
        words = (
            f"{brief(edited)} changed during the run, so its rounds may have measured different "
            "code; run it again"
        )
        ledger.note(f"warning: {words}")
        ledger.doubt(None, words)


def _header(plan: Plan, claim: Claim, gpus: gpu.Gpus | None) -> records.Started:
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
