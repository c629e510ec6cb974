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
GRAPH_DIFF = "graphs.diff"


class Change(Struct, frozen=True):
    """For one call of the workload, as the reference's figure and the candidate's."""

    name: str
    seconds: tuple[float, float]  # its own, without what it calls
    calls: tuple[float, float]


class Inputs(Struct, frozen=True):
    shapes: str  # a size that varies is a range, as in [9..27, 768]
    calls: tuple[int, int]


class Caller(Struct, frozen=True):
    """A place from which an operator is called. A part that is not known is empty."""

    operator: str
    within: str  # the outermost operator around it
    module: str
    line: str  # FILE:LINE, on the candidate's side if that has it
    inputs: list[Inputs]  # those that changed, or else all

    @property
    def has_changed(self) -> bool:
        return any(each.calls[0] != each.calls[1] for each in self.inputs)


class Allocation(Struct, frozen=True):
    operator: str
    module: str
    line: str
    bytes: tuple[int, int]


class Memory(Struct, frozen=True):
    kind: str
    is_leak: bool  # whether this is what each call leaves, or what is held at the peak
    bytes: tuple[int, int]
    allocations: list[Allocation]  # the largest change first


class GraphLine(Struct, frozen=True):
    text: str
    counts: tuple[int, int]


class Graphs(Struct, frozen=True):
    counts: tuple[int, int]
    are_same: bool
    lines: list[GraphLine]  # the first of those that changed
    changed_lines: int


class Explanation(Struct, frozen=True):
    format: int
    case: str
    reference: ArmId
    candidate: ArmId
    operators: list[Change]  # the largest change first
    functions: list[Change]
    graph_breaks: dict[str, tuple[int, int]]  # by reason
    notes: list[str] = []
    callers: list[Caller] = []
    memory: list[Memory] = []
    graphs: Graphs | None = None


def folder_for(run: Path, case: str, reference: ArmId, candidate: ArmId) -> Path:
    pair = digest(*(_ARM_IN_DIGEST.format(arm) for arm in (reference, candidate)), length=4)
    return run / "explain" / f"{slug(case)}.{slug(candidate.backend)}.{pair}"


def stored_in(run: Path) -> list[tuple[Explanation, Path]]:
    files = sorted(run.glob(f"explain/*/{NAME}"))
    remedy = "delete it, and run explain again"
    return [(journal.read_versioned(file, Explanation, remedy), file.parent) for file in files]
