"""Writes each event to the journal, keeps the tally, and tells whoever is watching."""

from pathlib import Path
from typing import Protocol

from benchenv.processes.secrets import redact
from benchenv.results import journal, records
from benchenv.results.records import Arm, Case
from benchenv.results.tally import Tally
from benchenv.worker.outcomes import Stop


class Observer(Protocol):
    """A display of progress. The engine calls it only while nothing is being timed."""

    def say(self, text: str) -> None: ...
    def doing(self, text: str) -> None: ...
    def refresh(self) -> None: ...
    def round_started(self, number: int, cases: list[str], planned_rounds: int) -> None: ...
    def case_started(self, case: str) -> None: ...
    def first_figure(self, case: str, arm: Arm, seconds: float) -> None: ...
    def recorded(self, entry: records.Entry, tally: Tally, folder: Path) -> None: ...


def storable(text: str) -> str:
    """Without secrets, and without the lone surrogates that JSON cannot hold."""
    return redact(text).encode(errors="replace").decode()


class Ledger:
    def __init__(self, folder: Path, started: records.Started, observer: Observer) -> None:
        self.folder = folder
        self.observer = observer
        self.tally = Tally(started)
        self.record(started)

    def record(self, entry: records.Entry) -> None:
        journal.append(self.folder, entry)
        self.tally.add(entry)
        self.observer.recorded(entry, self.tally, self.folder)

    def relative(self, path: Path) -> str:
        return str(path.relative_to(self.folder))

    def note(self, text: str) -> None:
        if (text := storable(text)) not in self.tally.notes:
            self.record(records.Noted(text))

    def stop(self, case: Case, arm: Arm, stop: Stop, log: Path | None = None) -> None:
        path = self.relative(log) if log else None
        self.record(records.Stopped(case.name, arm, stop.status, storable(stop.reason), path))  # type: ignore[arg-type]
