"""Runs benchmarks that were written for other tools.

An adapter is a module with `collect(spec, only, then)`. It calls `then` with the benchmarks that
it found, while its framework is still running. `then` never returns.
"""

import dataclasses
import functools
import re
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
    inputs: str | None = None  # a digest of its family and parameters, if no other entry has it

    def hides(self, name: str) -> bool:
        return name == self.name or (self.scope is not None and name.startswith(self.scope))


class Index:
    """Finds a benchmark that another process has listed.

    A name is not enough. `test[size0]` is the first value of its parameter, and the order of a set
    or of a folder's files differs between processes. A name with a value's repr differs between
    versions of Python.
    """

    def __init__(self, entries: list[Entry]) -> None:
        self.by_name = {entry.name: entry for entry in entries if entry.scope is None}
        self._by_inputs = {entry.inputs: entry for entry in entries if entry.inputs}

    def find(self, name: str, inputs: str | None) -> Entry | None:
        named, alike = self.by_name.get(name), self._by_inputs.get(inputs or "")
        if named and alike and _without_numbers(named.name) != _without_numbers(alike.name):
            return named  # its author chose the name, and gave it another value
        return alike or named


_without_numbers = functools.partial(re.sub, r"\d+", "")
