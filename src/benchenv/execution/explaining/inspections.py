"""One arm's inspection as typed values, and how its rows are paired with the other arm's."""

import difflib
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import msgspec
from msgspec import Struct

from benchenv.processes.secrets import cleansed
from benchenv.worker.protocol import Inspected

Shapes = tuple[tuple[str, tuple[int, ...]], ...]  # the type and the sizes of each input


class Place(Struct, frozen=True, order=True):
    """As in worker/inspection/causes/places.py."""

    module: str = ""
    file: str = ""
    line: int = 0
    text: str = ""

    @property
    def file_and_line(self) -> str:
        return f"{self.file}:{self.line}" if self.file else ""


class Use(Struct, frozen=True):
    """The calls of an operator from one place with one set of shapes."""

    operator: str
    within: str
    place: Place
    shapes: Shapes
    calls: int
    seconds: float


class Held(Struct, frozen=True):
    operator: str
    place: Place
    size: int


class Inspection(Struct, frozen=True):
    operators: list[Use] = []
    peaks: dict[str, list[Held]] = {}
    leaks: dict[str, list[Held]] = {}
    graphs: list[str] = []
    notes: list[str] = []


def read(answer: Inspected) -> Inspection:
    return msgspec.convert(cleansed(answer.causes), Inspection)


Row = TypeVar("Row", Use, Held)


def paired(
    old: Sequence[Row], new: Sequence[Row], name: Callable[[Row], object]
) -> Iterator[tuple[list[Row], list[Row]]]:
    """Yields both sides' rows for each name and place. One side's may be none."""
    groups: dict[object, tuple[dict[str, list[Row]], ...]]
    groups = defaultdict(lambda: (defaultdict(list), defaultdict(list)))
    for side, rows in enumerate((old, new)):
        for row in sorted(rows, key=lambda row: row.place):
            groups[name(row), row.place.module, row.place.file][side][row.place.text].append(row)
    for before, after in groups.values():
        for text in [text for text in after if text in before]:
            yield before.pop(text), after.pop(text)
        # A line that is gone and the most similar new one are taken for one edited line.
        for gone, added in sorted(itertools.product(before, after), key=_similarity, reverse=True):
            if gone in before and added in after:
                yield before.pop(gone), after.pop(added)
        yield from ((rows, []) for rows in before.values())
        yield from (([], rows) for rows in after.values())


def _similarity(texts: tuple[str, str]) -> float:
    return difflib.SequenceMatcher(None, *texts).quick_ratio()
