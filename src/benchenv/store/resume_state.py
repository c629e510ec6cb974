"""`resume.json`: how a run was asked for and what it started from. It is written first."""

from pathlib import Path

import msgspec

from benchenv.errors import UsageError
from benchenv.files import shown, write_atomically
from benchenv.store import journal

NAME = "resume.json"


class ResumeState(msgspec.Struct):
    format: int
    arguments: list[str]
    directory: str  # where they were typed, relative to the project
    files: dict[str, str] = {}  # a digest of each source, by its path from the project
    variables: dict[str, str] = {}  # digests too
    is_prepared: bool = False  # whether `files` is from after the suite's prepare commands
    baseline: str | None = None  # which saving of it is the reference


def write(folder: Path, state: ResumeState) -> None:
    write_atomically(folder / NAME, msgspec.json.encode(state))


def read(folder: Path) -> ResumeState:
    if not (folder / NAME).is_file():
        raise UsageError(
            f"{shown(folder)} has no {NAME}, so there is nothing to resume; start the run again"
        )
    return journal.read_versioned(folder / NAME, ResumeState, "start the run again")
