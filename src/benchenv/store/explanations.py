"""The shape of `explanation.json`: what differs between two arms' profiles."""

from pathlib import Path

from msgspec import Struct

from benchenv.files import digest, slug
from benchenv.model.summary import ArmId
from benchenv.store import journal

NAME = "explanation.json"
# Stored folders are named after a digest of this text, so it must never change.
_ARM_IN_DIGEST = "Who(toolchain={0.toolchain!r}, source={0.source!r}, backend={0.backend!r})"
TRACES = ("reference.trace.json", "candidate.trace.json")


class Change(Struct, frozen=True):
    """For one call of the workload, as the reference's figure and the candidate's."""

    name: str
    seconds: tuple[float, float]  # its own, without what it calls
    calls: tuple[float, float]


class Explanation(Struct, frozen=True):
    format: int
    case: str
    reference: ArmId
    candidate: ArmId
    operators: list[Change]  # the largest change first
    functions: list[Change]
    graph_breaks: dict[str, tuple[int, int]]  # by reason
    notes: list[str] = []


def folder_for(run: Path, case: str, reference: ArmId, candidate: ArmId) -> Path:
    pair = digest(*(_ARM_IN_DIGEST.format(arm) for arm in (reference, candidate)), length=4)
    return run / "explain" / f"{slug(case)}.{slug(candidate.backend)}.{pair}"


def stored_in(run: Path) -> list[tuple[Explanation, Path]]:
    files = sorted(run.glob(f"explain/*/{NAME}"))
    remedy = "delete it, and run explain again"
    return [(journal.read_versioned(file, Explanation, remedy), file.parent) for file in files]
