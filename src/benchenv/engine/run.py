"""A run from start to end: its folder, its environments, its rounds."""

import contextlib
import datetime
import itertools
import secrets
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchenv import __version__, git, gpu, machine
from benchenv.config.project import Project
from benchenv.engine.ledger import Ledger, Observer, storable
from benchenv.engine.plan import Plan
from benchenv.engine.rounds import run_rounds
from benchenv.engine.sides import Station
from benchenv.engine.stations import Setup
from benchenv.errors import UsageError
from benchenv.files import ignored_folder, shown
from benchenv.processes import interrupts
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


@contextlib.contextmanager
def scratch_for(project: Project) -> Iterator[Path]:
    """Room for what lasts only as long as a run."""
    caches = ignored_folder(project.home) / "cache"
    caches.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(".run", dir=caches, ignore_cleanup_errors=True) as name:
        yield Path(name).resolve()


def execute(
    plan: Plan, folder: Path, observer: Observer, scratch: Path
) -> tuple[Tally, dict[Side, Station]]:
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
                stations = Setup(plan, gpus, ledger, resources, scratch).stations()
            run_rounds(plan, stations, ledger, scratch)
    except KeyboardInterrupt:
        interrupted = True
    with interrupts.deferred():
        journal.append(folder, records.Finished(interrupted, round(time.monotonic() - started, 3)))
        return Tally.load(folder), stations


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
        git=plan.reproduces.started.git if plan.reproduces else git.state(plan.project.root),
        settings=plan.settings,
        sides=plan.sides,
        backends=plan.backends,
        cases=[planned.case for planned in plan.cases],
        gone=list(plan.gone),
        reproduces=plan.reproduces.started.id if plan.reproduces else None,
    )
