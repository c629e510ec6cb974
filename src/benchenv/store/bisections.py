"""The shape of `bisect.json`."""

import re
from typing import Literal

from msgspec import Struct
from msgspec.structs import force_setattr

from benchenv.model.request import Request, Search

NAME = "bisect.json"

Symptom = Literal["broken", "slower", "outputs", "worse"]
Finding = Literal["good", "bad", "untestable"]


class Step(Struct, frozen=True):
    """One live comparison."""

    reference: str
    candidate: str
    finding: Finding
    words: str
    run: str | None = None  # its folder, within the bisection's
    ratio: float | None = None
    packages: dict[str, tuple[str | None, str | None]] = {}  # that differ
    torch_commits: dict[str, str | None] = {}  # of both versions
    result: str = ""  # the verdict on time, or else the status of the side that did not work

    def __post_init__(self) -> None:
        if not self.result:  # format 1 has it only as the start of `words`
            force_setattr(self, "result", re.split("[ ,:]", self.words)[0])


class Bisection(Struct):
    format: int
    arguments: list[str]
    case: str
    backend: str | None  # known, like the symptom, once the ends have been compared
    package: str | None  # None: commits
    toolchain: str
    versions: list[str]  # from the good end to the bad one
    untestable: dict[str, str]  # why, by version
    files: dict[str, str] = {}  # a digest of each source that it began with
    symptom: Symptom | None = None
    metric: str | None = None  # of --metric
    rises: bool = True  # whether that metric is higher at the bad end
    steps: list[Step] = []
    last_good: str | None = None
    first_bad: str | None = None
    between: list[str] = []  # untestable, so any of them may be the first bad one
    confirmed: bool = False  # whether those two were seen to differ
    exit: int | None = None  # None: unfinished
    outcome: str = "unfinished"
    request: Request | None = None  # this and the next are None in format 1
    search: Search | None = None
