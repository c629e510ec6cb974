"""The shape of `explanation.json`: what differs between two arms' profiles."""

from pathlib import Path

from msgspec import Struct

from benchenv.files import digest, slug
from benchenv.results import journal
from benchenv.results.summary import Who

NAME = "explanation.json"
TRACES = ("reference.trace.json", "candidate.trace.json")


class Change(Struct, frozen=True):
    """For one call of the workload, as the reference's figure and the candidate's."""

    name: str
    seconds: tuple[float, float]  # its own, without what it calls
    calls: tuple[float, float]


class Explanation(Struct, frozen=True):
    format: int
    case: str
    reference: Who
    candidate: Who
    operators: list[Change]  # the largest change first
    functions: list[Change]
    graph_breaks: dict[str, tuple[int, int]]  # by reason
    notes: list[str] = []


def folder_for(run: Path, case: str, reference: Who, candidate: Who) -> Path:
    pair = digest(repr(reference), repr(candidate), length=4)
    return run / "explain" / f"{slug(case)}.{slug(candidate.backend)}.{pair}"


def stored_in(run: Path) -> list[tuple[Explanation, Path]]:
    files = sorted(run.glob(f"explain/*/{NAME}"))
    remedy = "delete it, and run explain again"
    return [(journal.read_versioned(file, Explanation, remedy), file.parent) for file in files]
