"""`results.json`."""

from pathlib import Path

from benchenv.model.summary import Summary
from benchenv.store.journal import as_document, read_versioned


def render(summary: Summary) -> str:
    return as_document(summary)


def read(path: Path) -> Summary:
    """For one that was passed on without its journal."""
    return read_versioned(path, Summary, "give the run's folder")
