"""Adds the requirements of TorchBench's models to a lock, and leaves out those that do not fit."""

import dataclasses
import re
from collections.abc import Callable, Collection, Mapping

from packaging.requirements import InvalidRequirement, Requirement

from benchenv.config.project import Project
from benchenv.config.toolchains import Toolchain
from benchenv.environments.deps.dep_sources import name_of
from benchenv.environments.locks.lock_files import Pin
from benchenv.environments.locks.torchbench_needs import needs_of
from benchenv.environments.packages.torch_builds import loosened
from benchenv.errors import ProvisionError

Pins = dict[str, Pin]
Needs = Mapping[str, list[str]]  # by model

_URL = "URL"
_LOCATION = re.compile(r"\S*://\S+|(?<![\w.])~?/\S+")  # a lock holds neither a URL nor a path
_LONGEST_REASON = 400


def needs_in(project: Project) -> Needs:
    """Returns each model's part of a recipe."""
    return {
        model.name: sorted({_LOCATION.sub(_URL, line) for line in needs_of(model)})
        for model in project.torchbench_models
    }


def _refusal(line: str) -> str | None:
    """Only a name and versions are passed on, so a checkout cannot choose an index."""
    if re.search(rf"(^|[\s@=]){_URL}$", line.partition(";")[0].strip()):
        return f"its requirements have a URL or a path ({line}), which a lock cannot hold"
    try:
        if not Requirement(line).url:
            return None
    except InvalidRequirement:
        pass
    return f"its requirements have the line {line!r}, which is not a package with versions"


@dataclasses.dataclass
class Fitting:
    """Resolves with as many models as fit. An earlier model wins a conflict."""

    resolve: Callable[[list[str], Pins], Pins]  # takes more requirements, and versions to prefer
    pins: Pins  # at first, those of the toolchain alone
    is_offline: bool
    left_out: dict[str, str] = dataclasses.field(default_factory=dict)  # the reason, by model
    _accepted: set[str] = dataclasses.field(default_factory=set)

    def add(self, needs: Needs, toolchain: Toolchain, supplied: Collection[str]) -> None:
        usable = {}
        for model, lines in needs.items():
            if reason := next(filter(None, map(_refusal, lines)), None):
                self.left_out[model] = reason
            else:  # the toolchain alone chooses torch
                kept = (line for line in lines if name_of(line) not in {"torch", *supplied})
                usable[model] = [loosened(line, toolchain) for line in kept]

        def limits(model: str) -> int:
            return sum(len(Requirement(line).specifier) for line in usable[model])

        # Those that limit the fewest versions are first, so that a pin displaces none of them.
        self._add(sorted(usable, key=limits), usable)

    def _add(self, models: list[str], needs: Needs) -> None:
        lines = self._accepted.union(*(needs[model] for model in models))
        if lines == self._accepted:
            return
        try:
            self.pins, self._accepted = self.resolve(sorted(lines), self.pins), lines
        except ProvisionError as error:
            if self.is_offline:
                raise  # the packages may well exist, so do not record that they are missing
            if half := len(models) // 2:
                self._add(models[:half], needs)
                self._add(models[half:], needs)
            else:
                cause = _LOCATION.sub(_URL, " ".join(error.cause.split()))
                cause = cause.rpartition("No solution found when resolving dependencies:")[2]
                cause = cause.strip(" ╰─▶×")[:_LONGEST_REASON]
                self.left_out[models[0]] = f"its requirements cannot be locked: {cause}"
