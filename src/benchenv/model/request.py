"""What a run was asked for, and which level of settings has the last word."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

_DEFAULTS = {"timeout": 600.0, "threshold": 0.03, "time": 0.1, "min_rounds": 3, "max_rounds": 30}


@dataclasses.dataclass(frozen=True)
class Request:
    """The flags of `benchenv run`."""

    suite: str | None = None
    toolchains: Sequence[str] = ()
    backends: Sequence[str] = ()
    only: Sequence[str] = ()
    against: str | None = None
    timeout: float | None = None
    threshold: float | None = None
    rounds: int | None = None
    time: float | None = None
    quick: bool = False
    locked: bool = False
    offline: bool = False
    allow_skip: bool = False
    strict: bool = False
    allow_undecided: bool = False
    tracked_only: bool = False
    out: Path | None = None
    interpreter: str | None = None
    arguments: Sequence[str] = ()
    batch: int | None = None
    compile_batch: int | None = None
    jobs: int | None = None
    cold: bool = False
    flush_l2: bool | None = None
    shard: tuple[int, int] | None = None


def setting(name: str, *levels: object) -> Any:
    """The value from the first level that gives one."""
    given = (getattr(level, name, None) for level in levels)
    return next((value for value in given if value is not None), _DEFAULTS.get(name))
