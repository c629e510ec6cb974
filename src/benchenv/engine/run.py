"""A run from start to end: its folder, its environments, its rounds."""

import contextlib
import datetime
import itertools
import secrets
import tempfile
import time
from pathlib import Path

from benchenv import __version__, git, gpu, machine
from benchenv.engine import devices
from benchenv.engine.ledger import Ledger, Observer, storable
from benchenv.engine.plan import Plan
from benchenv.engine.rounds import run_rounds
from benchenv.engine.sides import Station
from benchenv.environments.environment import Environment
from benchenv.environments.provision import provisioned
from benchenv.environments.workshop import Workshop
from benchenv.errors import ProvisionError, UsageError
from benchenv.files import ignored_folder, shown, slug, write_atomically
from benchenv.processes import interrupts
from benchenv.processes.reactor import Reactor
from benchenv.results import journal, records
from benchenv.results.records import Side
from benchenv.results.tally import Tally
from benchenv.worker.outcomes import Skip


def claim_folder(plan: Plan) -> Path:
    """A folder for the run, in which nothing of the user's will be overwritten."""
    folder = plan.request.out
    if folder is None:
        name = f"{datetime.datetime.now(datetime.UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"
        folder = ignored_folder(plan.project.data) / "runs" / name
    folder = folder.absolute()
    for name in (journal.NAME, "results.json", plan.settings.table_file):
        if (folder / name).exists():
            raise UsageError(f"--out {shown(folder)} already holds {name}; choose another folder")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / journal.NAME).touch(exist_ok=False)
    except OSError as error:
        raise UsageError(f"cannot write a run to {shown(folder)}: {error.strerror}") from None
    return folder


def execute(plan: Plan, folder: Path, observer: Observer) -> tuple[Tally, dict[Side, Environment]]:
    """Measures all that the plan lists. An interruption ends it early, with nothing lost."""
    started, interrupted = time.monotonic(), False
    gpus = gpu.detect() if plan.suite.device == "cuda" else None
    ledger = Ledger(folder, _header(plan, folder, gpus), observer)
    stations: dict[Side, Station] = {}
    try:
        with contextlib.ExitStack() as resources:
            for note in plan.notes:
                ledger.note(note)
            if gpus and gpus.absence:
                for planned, arm in itertools.product(plan.cases, ledger.tally.arms):
                    ledger.stop(planned.case, arm, Skip(gpus.absence))
            else:
                stations = _set_up(plan, gpus, ledger, resources)
            caches = ignored_folder(plan.project.home) / "cache"
            caches.mkdir(exist_ok=True)
            scratch = resources.enter_context(tempfile.TemporaryDirectory(".run", dir=caches))
            run_rounds(plan, stations, ledger, Path(scratch))
    except KeyboardInterrupt:
        interrupted = True
    with interrupts.deferred():
        journal.append(folder, records.Finished(interrupted, round(time.monotonic() - started, 3)))
        return Tally.load(folder), {side: station.environment for side, station in stations.items()}


def _header(plan: Plan, folder: Path, gpus: gpu.Gpus | None) -> records.Started:
    cards = [{"name": card.name, "driver": card.driver} for card in gpus.visible] if gpus else None
    return records.Started(
        format=records.FORMAT,
        id=folder.name,
        time=datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        benchenv=__version__,
        arguments=[storable(argument) for argument in plan.request.arguments],
        suite=plan.suite.name,
        machine=machine.describe() | {"gpus": cards},
        git=git.state(plan.project.root),
        settings=plan.settings,
        sides=plan.sides,
        backends=plan.backends,
        cases=[planned.case for planned in plan.cases],
    )


def _set_up(
    plan: Plan, gpus: gpu.Gpus | None, ledger: Ledger, resources: contextlib.ExitStack
) -> dict[Side, Station]:
    """Provisions and prepares each side. One that cannot be made does not cost the others."""
    observer, request = ledger.observer, plan.request
    reactor = Reactor(observer.refresh)
    shop = Workshop(
        plan.project,
        reactor,
        observer.say,
        ledger.note,
        observer.doing,
        request.locked,
        request.offline,
    )
    stations = {}
    for side in plan.sides:
        observer.doing(f"provisioning {side.label}")
        log = ledger.folder / "logs" / f"{slug(side.label)}.provision.log"
        toolchain = plan.project.toolchain(side.toolchain)
        try:
            if gpus:
                devices.check_recipe(plan.project.with_wheel_replaced(toolchain), gpus)
            environment = resources.enter_context(provisioned(shop, toolchain, log))
            if gpus:
                devices.run_kernel(shop, environment, log)
        except ProvisionError as error:
            path = ledger.relative(error.log) if error.log else None
            ledger.record(records.Unprovisioned(side, storable(error.cause), path))
            continue
        _record(side, environment, ledger)
        stations[side] = Station(side, environment, plan, reactor, ledger.folder)
    for station in stations.values():
        observer.doing(f"preparing {station.side.label}")
        station.prepare()
    return stations


def _record(side: Side, environment: Environment, ledger: Ledger) -> None:
    for name, text in environment.locks.items():
        write_atomically(ledger.folder / "locks" / name, text)
    inventory, torch = environment.inventory, environment.inventory.torch
    entry = records.Provisioned(
        side=side,
        environment=environment.id,
        python=inventory.python,
        packages=inventory.packages,
        lock=None
        if environment.toolchain.interpreter
        else f"locks/{next(iter(environment.locks))}",
        torch={name: getattr(torch, name) for name in ("version", "variant", "commit")}
        if torch
        else None,
        deps={
            n: {"commit": dep.commit, "sources": dep.sources} for n, dep in environment.deps.items()
        },
    )
    ledger.record(entry)
    first = next(iter(ledger.tally.provisioned.values()))
    ours, theirs = ((found.torch or {}).get("variant") for found in (entry, first))
    if ours and theirs and ours != theirs:
        ledger.note(
            f"{side.label} has torch's {ours} build and {first.side.label} its {theirs} build, "
            "which is a difference beside the version"
        )
