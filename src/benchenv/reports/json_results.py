"""`results.json`."""

from pathlib import Path

import msgspec

from benchenv.results.journal import read_versioned
from benchenv.results.summary import Summary


def render(summary: Summary) -> str:
    return msgspec.json.format(msgspec.json.encode(summary)).decode() + "\n"


def read(path: Path) -> Summary:
    """For one that was passed on without its journal."""
    return read_versioned(path, Summary, "give the run's folder")
