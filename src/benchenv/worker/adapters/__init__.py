"""Runs benchmarks that were written for other tools.

An adapter is a module with `collect(spec, only, then)`. It calls `then` with the benchmarks that
it found, while its framework is still running. `then` never returns.
"""

import dataclasses
from typing import Any

PROGRESS = "benchenv is collecting "  # starts a log line that shows where a hang or crash was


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
    figure: str | None = None  # the metric that it reports, if that is not time
    stop: list[str] | None = None  # the status and reason, if it must not be started
    scope: str | None = None  # for a part that did not load: the prefix of its benchmarks' names

    def hides(self, name: str) -> bool:
        return name == self.name or (self.scope is not None and name.startswith(self.scope))
