"""Runs benchmarks that were written for other tools.

An adapter is a module with `collect(spec, only, then)`. It calls `then` with the benchmarks that
it found, while its framework is still alive, and `then` never returns.
"""

from __future__ import annotations

import dataclasses
from typing import Any

PROGRESS = "benchenv is collecting "  # begins a line of the log, which places a hang or a crash


@dataclasses.dataclass
class Entry:
    """A benchmark with one value for each parameter, or a part of a suite that did not load."""

    name: str
    family: str  # the name without its parameters
    file: str | None = None
    aliases: list[str] = dataclasses.field(default_factory=list)  # shorter names, for --only
    params: dict[str, Any] = dataclasses.field(default_factory=dict)
    group: str | None = None
    timeout: float | None = None
    figure: str | None = None
    stop: list[str] | None = None  # the status and reason of one that is not to be started
    scope: str | None = None  # of a part that did not load: how its benchmarks' names begin

    def hides(self, name: str) -> bool:
        return name == self.name or (self.scope is not None and name.startswith(self.scope))
