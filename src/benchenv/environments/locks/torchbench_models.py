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
        return "its requirements have a URL or a path, which a lock cannot hold"
    try:
        if not Requirement(line).url:
            return None
    except InvalidRequirement:
        pass
    return f"its requirements have the line {line!r}, which is not a package with versions"


def _reason(error: ProvisionError) -> str:
    cause = _LOCATION.sub(_URL, " ".join(error.cause.split()))
    cause = re.sub(r".*No solution found when resolving dependencies:\W*", "", cause)
    if found := re.search(r"(\S+) ha(?:s|ve) no usable wheels", cause):
        return (
            f"{found[1]} has no wheel; to build it from source, add it to the toolchain's requires"
        )
    return f"its requirements cannot be locked: {cause[:_LONGEST_REASON]}"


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

        alike: dict[frozenset[str], list[str]] = {}
        # Those that limit the fewest versions are first, so that a pin displaces none of them.
        for model in sorted(usable, key=limits):
            alike.setdefault(frozenset(usable[model]), []).append(model)
        self._add(list(alike.items()))

    def _add(self, groups: list[tuple[frozenset[str], list[str]]]) -> None:
        """Takes requirements, each with the models that have just these."""
        lines = self._accepted.union(*(own for own, _ in groups))
        if lines == self._accepted:
            return
        try:
            self.pins, self._accepted = self.resolve(sorted(lines), self.pins), lines
        except ProvisionError as error:
            if self.is_offline:
                raise  # the packages may well exist, so do not record that they are missing
            if half := len(groups) // 2:
                self._add(groups[:half])
                self._add(groups[half:])
            else:
                self.left_out |= dict.fromkeys(groups[0][1], _reason(error))
