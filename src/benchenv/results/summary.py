"""The shape of `results.json`."""

from typing import Any, Literal

from msgspec import Struct

from benchenv.results.records import Arm, Metric, Settings, Side, Status
from benchenv.results.statistics import Verdict

Axis = Literal["backend", "toolchain", "git", "baseline"]


class Environment(Struct, frozen=True):
    toolchain: str
    python: str
    packages: dict[str, str]
    lock: str | None
    torch: dict[str, str | None] | None
    deps: dict[str, dict[str, str | None]]


class EnvironmentFailure(Struct, frozen=True):
    toolchain: str
    source: str
    reason: str
    log: str | None


class Who(Struct, frozen=True):
    toolchain: str
    source: str
    backend: str

    @classmethod
    def of(cls, arm: Arm) -> "Who":
        return cls(arm.side.toolchain, arm.side.source, arm.backend)

    @property
    def side(self) -> Side:
        return Side(self.toolchain, self.source)


class Result(Struct, frozen=True, kw_only=True):
    case: str
    scenario: str
    params: dict[str, Any]
    environment: str | None
    toolchain: str
    source: str
    backend: str
    device: str
    dtype: str
    batch: int
    threads: int
    mode: str
    status: Status
    reason: str | None = None
    seconds: float | None = None
    metrics: dict[str, Metric] = {}
    rounds: int = 0
    blocks: int = 0
    pinned: bool | None = None
    compile_cache: str | None = None
    notes: list[str] = []
    log: str | None = None

    @property
    def who(self) -> Who:
        return Who(self.toolchain, self.source, self.backend)


class Comparison(Struct, frozen=True):
    case: str
    axis: Axis
    reference: Who
    candidate: Who
    ratio: float
    low: float | None
    high: float | None
    verdict: Verdict | None  # None in a quick run
    gates: bool
    confidence: float
    threshold: float
    rounds: int
    reason: str | None


class Summary(Struct, frozen=True):
    format: int
    complete: bool
    exit: int
    outcome: str  # the exit code in words
    id: str
    time: str
    seconds: float | None
    benchenv: str
    arguments: list[str]
    suite: str | None
    machine: dict[str, Any]
    git: dict[str, Any] | None
    settings: Settings
    sides: list[Side]
    backends: list[str]
    notes: list[str]
    environments: dict[str, Environment]
    environment_failures: list[EnvironmentFailure]
    results: list[Result]
    comparisons: list[Comparison]
