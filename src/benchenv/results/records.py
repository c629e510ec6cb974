"""The lines of a journal."""

from typing import Any, Literal

from msgspec import Struct

FORMAT = 1

Status = Literal["ok", "skipped", "failed", "wrong", "crashed", "timeout", "pending"]
FAILURES = ("failed", "wrong", "crashed", "timeout")


class Side(Struct, frozen=True):
    """A toolchain with a source."""

    toolchain: str
    source: str = "working"

    @property
    def label(self) -> str:
        return self.toolchain if self.source == "working" else f"{self.toolchain}@{self.source}"


class Arm(Struct, frozen=True):
    """A side with a backend."""

    side: Side
    backend: str


class Case(Struct, frozen=True):
    name: str
    scenario: str
    params: dict[str, Any]
    device: str
    dtype: str
    batch: int
    mode: str
    timing: str
    timeout: float
    threshold: float


class Settings(Struct, frozen=True):
    """How the run measures and judges."""

    time: float
    min_rounds: int
    max_rounds: int
    min_blocks: int  # for each arm in each round
    budget: float | None
    threads: int
    cpus: list[int]
    quick: bool
    strict: bool
    allow_skip: bool
    table_file: str
    table_columns: list[str]
    float32_matmul_precision: str = "highest"
    cudnn_allow_tf32: bool = False


class Metric(Struct, frozen=True):
    value: int | float
    unit: str


class Record(Struct, frozen=True, tag_field="record", tag=str.lower):
    pass


class Started(Record, frozen=True):
    format: int
    id: str
    time: str
    benchenv: str
    arguments: list[str]
    suite: str | None
    machine: dict[str, Any]
    git: dict[str, Any] | None
    settings: Settings
    sides: list[Side]  # the first is the reference
    backends: list[str]
    cases: list[Case]


class Noted(Record, frozen=True):
    text: str


class Provisioned(Record, frozen=True):
    side: Side
    environment: str
    python: str
    packages: dict[str, str]
    lock: str | None  # like every path in a journal, relative to the run's folder
    torch: dict[str, str | None] | None = None  # its version, variant and commit, as imported
    deps: dict[str, dict[str, str | None]] = {}  # each one's commit, and its sources' fingerprint


class Unprovisioned(Record, frozen=True):
    side: Side
    reason: str
    log: str | None


class Stopped(Record, frozen=True):
    """An arm that is not ok, and will not be started again."""

    case: str
    arm: Arm
    status: Status
    reason: str
    log: str | None


class Timing(Struct, frozen=True):
    arm: Arm
    blocks: list[float]  # seconds for one call; the nth blocks of all arms share a turn
    calls: int  # in each block
    threads: int
    pinned: bool
    inputs: list[str]
    compile_cache: str | None
    metrics: dict[str, Metric]
    notes: list[str]
    log: str


class Timed(Record, frozen=True):
    """One round of one case."""

    case: str
    round: int
    timings: list[Timing]


class Finished(Record, frozen=True):
    interrupted: bool
    seconds: float


Entry = Started | Noted | Provisioned | Unprovisioned | Stopped | Timed | Finished
