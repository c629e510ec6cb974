"""Every timed block of a run, for the reports that show or export them."""

from pathlib import Path
from typing import NamedTuple

from benchenv.model import records
from benchenv.model.summary import ArmId
from benchenv.store import journal


class Round(NamedTuple):
    blocks: list[float]  # seconds for one call
    calls: int  # in each block


def read(folder: Path) -> dict[tuple[str, ArmId], list[Round]]:
    found: dict[tuple[str, ArmId], list[Round]] = {}
    for entry in journal.read(folder) if (folder / journal.NAME).exists() else ():
        if isinstance(entry, records.Timed):
            for timing in entry.timings:
                key = (entry.case, ArmId.of(timing.arm))
                found.setdefault(key, []).append(Round(timing.blocks, timing.calls))
    return found
