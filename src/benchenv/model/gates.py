"""What fails a case beside its time, and what is accepted all the same. All names are stored."""

from typing import Literal

from msgspec import Struct

GONE = "gone"
Direction = Literal["lower", "higher"]


class Rule(Struct, frozen=True, omit_defaults=True):
    """Makes a metric gate. None leaves the metric's own value."""

    threshold: float | None = None
    better: Direction | None = None
    named: str | None = None  # its key under [gate.metrics]. Some case must then report it


class Waiver(Struct, frozen=True, omit_defaults=True):
    """Accepts a regression. With neither `share` nor `amount`, it accepts any."""

    case: str  # a glob
    metric: str
    reason: str
    share: float | None = None  # of the reference's value
    amount: float | None = None  # in the metric's unit


class Site(Struct, frozen=True):
    """Where a graph break or a recompile comes from."""

    file: str
    line: int
    reason: str
    key: int  # the same on both sides, though the line may have moved
