"""Asks a package's build backend for its requirements, before the toolchain is locked."""

import contextlib
import dataclasses
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from benchenv.config.toolchains import Toolchain
from benchenv.environments import installer
from benchenv.environments.context import ProvisionContext
from benchenv.environments.deps import copies
from benchenv.environments.deps.build_backend import BuildBackend
from benchenv.environments.deps.dep_sources import DepSource, name_of
from benchenv.environments.locks.lock_files import Lock, Pin
from benchenv.environments.locks.resolver import Resolver
from benchenv.environments.locks.targets import Target
from benchenv.environments.packages import origins, torch_builds
from benchenv.environments.variables import clean_variables
from benchenv.errors import ProvisionError
from benchenv.processes import supervised


@dataclasses.dataclass
class Asking:
    context: ProvisionContext
    toolchain: Toolchain
    log: Path
    sources: Sequence[DepSource]
    preferred: Mapping[str, Pin]

    def answer_of(self, source: DepSource) -> DepSource:
        """Returns the dep with as many of its backend's answers as it gives without torch.

        A setup.py that imports torch fails here. It is asked again before it is built.
        """
        with (
            contextlib.suppress(ProvisionError),
            tempfile.TemporaryDirectory(prefix="benchenv-") as name,
        ):
            backend = self._backend(source, Path(name))
            self._install(source, backend.python)
            source = dataclasses.replace(source, asked_for=backend.asked_for())
            if source.computes_requirements:
                if source.asked_for:
                    self._install(source, backend.python)
                to_run = backend.to_run(Target.of(self.toolchain).full_python)
                if to_run is None:
                    return source
                source = dataclasses.replace(source, to_run=to_run)
            source = dataclasses.replace(source, was_asked=True)
        return source

    def _backend(self, source: DepSource, scratch: Path) -> BuildBackend:
        context, dep = self.context, source.dep
        copy, python = scratch / "sources", scratch / "env/bin/python"
        installer.create(context, Target.of(self.toolchain), scratch / "env", self.log)
        copies.make(copies.files_of(context.project, source), source.folder, copy)
        variables = clean_variables(context, self.toolchain, python)
        variables |= {"VIRTUAL_ENV": str(scratch / "env"), **dep.env, **self.toolchain.build_env}

        def run(argv: Sequence[str], more: Mapping[str, str]) -> None:
            command = supervised.Command(argv, copy, {**variables, **more}, dep.memory)
            context.run(command, self.log, dep.timeout, f"read the requirements of {dep.name}")

        return BuildBackend(source, copy, python, run)

    def _install(self, source: DepSource, python: Path) -> None:
        context, target = self.context, Target.of(self.toolchain)
        others = [source if each.dep == source.dep else each for each in self.sources]
        declared = origins.read(context, self.toolchain, target, others)
        bare = dataclasses.replace(self.toolchain, torch=None, requires=(), varied=None)
        supplied = {"torch", *declared.supplied}
        declared = dataclasses.replace(declared, supplied=supplied)
        lines = (*source.to_build, *source.asked_for)
        wanted = [torch_builds.loosened(x, bare) for x in lines if name_of(x) not in supplied]
        resolver = Resolver(context, bare, target, self.log, declared)
        pins = resolver.resolve(wanted, self.preferred)
        lock = Lock({}, pins, origins=resolver.origins_of(pins))
        installer.install(context, bare, target, lock, declared, python, self.log)
