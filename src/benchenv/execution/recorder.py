"""Writes each event to the journal, keeps the results, and tells whoever is watching."""

import datetime
from pathlib import Path
from typing import Protocol

from benchenv.analysis.results import RunResults
from benchenv.model import records
from benchenv.model.records import Arm, Case
from benchenv.processes.secrets import storable
from benchenv.store import journal
from benchenv.worker.outcomes import Stop

_LONGEST_REASON = 500


class Progress(Protocol):
    """A display of progress. The engine calls it only while nothing is being timed."""

    def say(self, text: str) -> None: ...
    def doing(self, text: str) -> None: ...
    def refresh(self) -> None: ...
    def round_started(self, number: int, cases: list[str], planned_rounds: int) -> None: ...
    def case_started(self, case: str) -> None: ...
    def first_figure(self, case: str, arm: Arm, seconds: float) -> None: ...
    def recorded(self, entry: records.Entry, results: RunResults, folder: Path) -> None: ...


def now() -> str:
    return datetime.datetime.now(datetime.timezone.utc).isoformat(timespec="seconds")


class Recorder:
    def __init__(
        self, folder: Path, results: RunResults, progress: Progress, resumed: bool
    ) -> None:
        self.folder = folder
        self.progress = progress
        self.results = results
        self._unannounced = resumed
        if not resumed:
            journal.append(folder, results.started)
        progress.recorded(results.started, results, folder)

    def record(self, entry: records.Entry) -> None:
        # Only now, so that a refused or needless resumption leaves the journal as it was.
        if self._unannounced:
            self._unannounced = False
            self.record(records.Resumed(now()))
        journal.append(self.folder, entry)
        self.results.add(entry)
        self.progress.recorded(entry, self.results, self.folder)

    def relative(self, path: Path) -> str:
        return str(path.relative_to(self.folder))

    def note(self, text: str, is_caveat: bool = False) -> None:
        if (text := storable(text)) not in self.results.notes:
            self.record(records.Noted(text, is_caveat))

    def caveat(self, text: str) -> None:
        """A note that the run's last line repeats."""
        self.note(text, is_caveat=True)

    def doubt(self, case: str | None, reason: str, hides_only: bool = False) -> None:
        """Keeps a case, or every case, from a verdict."""
        entry = records.Doubted(case, storable(reason), hides_only)
        if entry not in self.results.doubts[case]:
            self.record(entry)

    def stop(self, case: Case, arm: Arm, stop: Stop, log: Path | None = None) -> None:
        if (case.name, arm) not in self.results.stopped:
            reason = storable(stop.reason)
            if len(reason) > _LONGEST_REASON:
                reason = f"{reason[: _LONGEST_REASON - 155]} ... {reason[-150:]}"
            path = self.relative(log) if log else None
            self.record(records.Stopped(case.name, arm, stop.status, reason, path))  # type: ignore[arg-type]
