"""One whole build of a dep.

It starts from a fresh copy of the sources, because build tools overlook changes, such as that of
a header. A compiler cache makes this quick, and does not overlook them.
"""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from benchenv.config import placeholders
from benchenv.environments import caches, verification
from benchenv.environments.context import ProvisionContext
from benchenv.environments.deps import copies
from benchenv.environments.deps.build_backend import BuildBackend
from benchenv.environments.deps.build_records import BuildRecord, name_in, path_in
from benchenv.environments.deps.build_trace import BuildTrace
from benchenv.environments.deps.dep_sources import DepSource, name_of
from benchenv.environments.environment import Environment
from benchenv.environments.locks.recipes import requirements_of
from benchenv.errors import ProvisionError
from benchenv.files import remove
from benchenv.processes import supervised


class NewRequirements(Exception):
    """A dep's build backend named requirements that the toolchain's lock does not know."""

    def __init__(self, source: DepSource) -> None:
        self.source = source  # with them


@dataclasses.dataclass
class Building:
    context: ProvisionContext
    source: DepSource
    files: Mapping[str, str]  # the digest of each source file
    copy: Path
    products: Path  # the folder for its record and its wheel
    variables: Mapping[str, str]
    log: Path

    def run(self, conditions: dict[str, str], work: Callable[[], Path | None]) -> BuildRecord:
        """Does the work, which may return a wheel, and saves its record. Raises ProvisionError."""
        try:
            return self._attempt(conditions, work, is_traced=True)
        except ProvisionError:
            if not self._trace.met_setuid:
                raise
        return self._attempt(conditions, work, is_traced=False)

    def run_commands(self, words: Mapping[str, str]) -> None:
        dep = self.source.dep
        try:
            commands = [placeholders.fill(command, words) for command in dep.build or ()]
        except KeyError as error:
            raise ProvisionError(
                f"{dep.name} needs the artifact {error}; add its dep to the toolchain"
            ) from None
        for argv in commands:
            self._command(argv, {})

    def make_wheel(self, overlay: Environment, sources: Sequence[DepSource]) -> Path:
        """Asks first, since a backend that lacks a package may quietly leave out an extension."""
        source, has_lock = self.source, not overlay.toolchain.interpreter
        backend = BuildBackend(source, self.copy, overlay.python, self._command)
        deps = {each.package for each in sources}
        asked = [line for line in backend.asked_for() if name_of(line) not in deps]
        if unmet := set(verification.unmet(asked, overlay.inventory)) - set(source.asked_for):
            if not has_lock:
                raise ProvisionError(
                    f"building {source.dep.name} needs {', '.join(sorted(unmet))}; install it in "
                    "the toolchain's interpreter"
                )
            asked_for = tuple(sorted({*source.asked_for, *asked}))
            raise NewRequirements(dataclasses.replace(source, asked_for=asked_for))
        if source.computes_requirements and has_lock and not source.was_asked:
            to_run = backend.to_run(overlay.inventory.python)
            told = dataclasses.replace(source, to_run=to_run or (), was_asked=True)
            today = [told if each.dep == source.dep else each for each in sources]
            if to_run is not None and requirements_of(today) != requirements_of(sources):
                raise NewRequirements(told)
        return backend.build_wheel(self.products)

    def _command(self, argv: Sequence[str], more: Mapping[str, str]) -> None:
        dep, variables = self.source.dep, {**self.variables, **more}
        caches.repair(variables)
        command = supervised.Command(argv, self.copy, variables, dep.memory, self._trace)
        try:
            self.context.run(command, self.log, dep.timeout, f"build {dep.name}")
        finally:
            self._trace.close()

    def _attempt(
        self, conditions: dict[str, str], work: Callable[[], Path | None], is_traced: bool
    ) -> BuildRecord:
        folder, dep = self.source.folder, self.source.dep
        paths = [path_in(folder, name) for name in self.files]
        self._trace = BuildTrace(self.context.loop, paths)
        self._trace.asks_kernel &= is_traced
        remove(self.products)
        self.products.mkdir(parents=True)
        copied = copies.make(paths, folder, self.copy)
        for path in dep.artifacts.values() if dep.build else ():
            remove(self.copy / path)  # one that came with the sources would hide a missing one
        wheel = work()
        for artifact, path in dep.artifacts.items():
            if not (self.copy / path).exists():
                cause = f"building {dep.name} did not make its artifact {artifact} ({path})"
                raise ProvisionError(cause, self.log)
        accessed = copies.read_among(copied, self.products)
        read = None if accessed is None else {name_in(self.copy, path) for path in accessed}
        used, packed = self._trace.sort(self.files, self.copy, read, wheel)
        # We read this ourselves, and not in the copy, to learn the build backend.
        settings = self.files.keys() & {"pyproject.toml"} if wheel else set()
        used |= settings
        listed = sorted(self.files if read is None else read | settings)
        name = wheel.name if wheel else None
        record = BuildRecord(conditions, dict(self.files), listed, frozenset(used), packed, name)
        record.save(self.products)
        return record
