"""Brings an environment in line with its lock and its deps, and does nothing when it already is."""

import contextlib
import dataclasses
import os
import shutil
import time
from collections.abc import Iterator
from pathlib import Path

import msgspec

from benchenv.config.project import DEPS_LOCK, Project
from benchenv.config.toolchains import Toolchain
from benchenv.devices.machine import cache_key
from benchenv.environments import guards, installer, stamps, verification
from benchenv.environments.context import ProvisionContext
from benchenv.environments.deps import clones
from benchenv.environments.deps.building import NewRequirements
from benchenv.environments.deps.dep_builds import SourceFiles
from benchenv.environments.deps.dep_sources import DepSource, in_order, locate
from benchenv.environments.deps.overlays import Overlay
from benchenv.environments.environment import Environment
from benchenv.environments.inventory import Inventory, inspect
from benchenv.environments.locks.lock_files import Lock
from benchenv.environments.locks.locking import (
    ask_backends,
    ensure_lock,
    lock_path,
    remember_requirements,
)
from benchenv.environments.locks.recipes import requirements_of
from benchenv.environments.locks.targets import Target
from benchenv.environments.packages import nightlies, origins
from benchenv.environments.variables import cache_variables, clean_variables
from benchenv.errors import ProvisionError
from benchenv.files import digest, ignored_folder, remove, slug, write_atomically


def default_log(project: Project, name: str) -> Path:
    """Returns the path of a fresh log, for work outside any run."""
    log = ignored_folder(project.home) / "logs" / f"{slug(name)}.log"
    log.unlink(missing_ok=True)
    return log


@contextlib.contextmanager
def provisioned(
    context: ProvisionContext, toolchain: Toolchain, log: Path, builds_as: str | None = None
) -> Iterator[Environment]:
    """Builds the environment if needed, and guards it during the block. Raises ProvisionError."""
    replica = context.project.replica
    slot = context.project.slot_of(toolchain)
    with contextlib.ExitStack() as in_use:
        job = _Provisioning(context, toolchain, log, slot, builds_as or slot)
        with guards.exclusive(context, slot, "setup"):
            if replica:  # a replica uses the original's environment and deps if they match
                in_use.enter_context(guards.shared(context, toolchain.name))
                in_use.enter_context(guards.shared(context, _deps_guard(toolchain.name)))
            environment = job.make()
            in_use.enter_context(guards.shared(context, slot))
            in_use.enter_context(guards.shared(context, _deps_guard(job.builds_as)))
        yield _with_own_extensions(environment, slot) if replica else environment


def _deps_guard(name: str) -> str:
    return f"deps of {name}"


def _with_own_extensions(environment: Environment, slot: str) -> Environment:
    """Gives a replica its own extensions folder, since torch stores them by name alone."""
    folder = Path(environment.variables["TORCH_EXTENSIONS_DIR"], slug(slot))
    variables = {**environment.variables, "TORCH_EXTENSIONS_DIR": str(folder)}
    return dataclasses.replace(environment, variables=variables)


@dataclasses.dataclass
class _Provisioning:
    context: ProvisionContext
    toolchain: Toolchain
    log: Path
    slot: str  # the name that its environment and caches are kept under
    builds_as: str

    def make(self) -> Environment:
        context, toolchain = self.context, self.toolchain
        sources = locate(context, toolchain, self.log)
        if toolchain.interpreter:
            return self._verified(self._with_deps(self._existing(toolchain.interpreter), sources))
        sources = remember_requirements(context.project, toolchain, Target.of(toolchain), sources)
        sources = ask_backends(context, context.project.recipe_for(toolchain), self.log, sources)
        environment, sources = self._locked_with_deps(sources)
        # Some backends name a package's requirements only in its wheel.
        revealed = [
            dataclasses.replace(s, to_run=environment.deps[s.dep.name].requires, was_asked=True)
            if s.computes_requirements
            else s
            for s in sources
        ]
        if requirements_of(revealed) != requirements_of(sources):
            environment, _ = self._locked_with_deps(revealed)
        return self._verified(environment)

    def _locked_with_deps(self, sources: list[DepSource]) -> tuple[Environment, list[DepSource]]:
        """Locks again each time that a build backend names more requirements."""
        while True:
            try:
                return self._with_deps(self._managed(sources), sources), sources
            except NewRequirements as new:
                sources = [new.source if s.dep == new.source.dep else s for s in sources]

    def _verified(self, environment: Environment) -> Environment:
        inventory, toolchain = environment.inventory, self.toolchain
        for broken in verification.check_requirements(inventory, environment.deps, toolchain):
            self.context.note(
                "unmet-requirement", f"{toolchain.name}: {broken}, and is tried all the same"
            )
        return environment

    def _existing(self, interpreter: str) -> Environment:
        context, toolchain = self.context, self.toolchain
        if not (found := shutil.which(interpreter)):
            raise ProvisionError(
                f"the interpreter {interpreter} does not exist or cannot be run; "
                f"correct toolchains.{toolchain.name}.interpreter"
            )
        python = Path(found).absolute()
        variables = clean_variables(context, toolchain, python)
        inventory = inspect(context, python, variables, self.log, "-B")
        verification.check_family(inventory)
        environment = self._describe(toolchain.name, python, inventory, {})
        if origin := inventory.origins.get("torch"):
            # Importing torch takes seconds, so the answer is cached until its files change.
            known = environment.cache / f"torch-{digest(origin, os.stat(origin).st_ctime_ns)}.json"
            if not known.exists():
                asked = inspect(context, python, environment.variables, self.log, torch=True)
                write_atomically(known, msgspec.json.encode(asked))
            inventory = msgspec.json.decode(known.read_bytes(), type=Inventory)
        return dataclasses.replace(environment, inventory=inventory)

    def _managed(self, sources: list[DepSource]) -> Environment:
        context, target = self.context, Target.of(self.toolchain)
        toolchain = context.project.recipe_for(self.toolchain)
        lock = ensure_lock(context, toolchain, target, self.log, sources)
        if toolchain.is_nightly:
            nightlies.tell_age(context, toolchain, lock)
        partner = replica.partner if (replica := context.project.replica) else None
        partners = [f"{toolchain.name}@{partner}"] if partner else []
        for name in dict.fromkeys([toolchain.name, *partners, self.slot]):
            folder = context.project.home / "envs" / slug(name)
            stamp = stamps.check(folder, target, lock)
            if not isinstance(stamp, str):
                break
        if isinstance(stamp, str):
            context.say(f"{self.slot}: building the environment, because {stamp}")
            with guards.exclusive(context, self.slot):
                stamp = self._build(toolchain, target, lock, folder, sources)
        verification.check_installed(toolchain, target, lock, stamp.inventory)
        locks = {lock_path(context.project, toolchain, target).name: str(lock)}
        environment = self._describe(name, folder / "bin/python", stamp.inventory, locks)
        kept = nightlies.kept(context, toolchain, target, lock)
        return dataclasses.replace(environment, wheels=tuple(kept.values()), left_out=lock.left_out)

    def _build(
        self, toolchain: Toolchain, target: Target, lock: Lock, folder: Path, deps: list[DepSource]
    ) -> stamps.Stamp:
        context, started, python = self.context, time.monotonic(), folder / "bin/python"
        if toolchain.is_nightly:
            nightlies.fetch(context, toolchain, target, lock)
        remove(folder)
        remove(context.project.home / "cache" / slug(self.slot))
        installer.create(context, target, folder, self.log)
        declared = origins.read(context, toolchain, target, deps)
        installer.install(context, toolchain, target, lock, declared, python, self.log)
        installer.check_complete(context, python, [dep.package for dep in deps], self.log)
        context.doing(f"verifying {toolchain.name}")
        # A toolchain's own variables are recorded elsewhere, and must not affect this inventory.
        variables = clean_variables(context, toolchain, python)
        variables.pop("PYTHONPATH", None)
        inventory = inspect(context, python, variables, self.log, torch=True)
        context.say(f"{self.slot}: built in {time.monotonic() - started:.1f} s")
        return stamps.write(folder, target, lock, inventory)

    def _describe(
        self, name: str, python: Path, inventory: Inventory, locks: dict[str, str]
    ) -> Environment:
        context, toolchain = self.context, self.toolchain
        pins = [line for text in locks.values() for line in text.splitlines() if line[:1] != "#"]
        identity = digest(inventory.python, inventory.packages, pins, toolchain.env, length=8)
        cache = context.project.home / "cache" / slug(name)
        cache /= digest(identity, *cache_key(), length=8)
        variables = cache_variables(cache) | clean_variables(context, toolchain, python)
        if toolchain.interpreter:
            variables["PYTHONPYCACHEPREFIX"] = str(cache / "bytecode")  # never write into the venv
        return Environment(identity, toolchain, python, inventory, locks, cache, variables)

    def _overlay(self, base: Environment, sources: list[DepSource]) -> Overlay:
        context = self.context
        files = {source.dep.name: SourceFiles(context, source) for source in sources}
        ordered, lender = in_order(sources), None
        if context.project.replica:
            original = Overlay(context, self.toolchain.name, base, ordered, files, self.log)
            if original.is_current():
                return original
            lender = original.folder
        overlay = Overlay(context, self.builds_as, base, ordered, files, self.log, lender)
        before = dict(overlay.state.built)
        if overlay.is_current():
            if overlay.state.built != before:
                overlay.save()  # so that the next run need not read the files again
            return overlay
        with guards.exclusive(context, _deps_guard(self.builds_as)):
            overlay.build()
        return overlay

    def _with_deps(self, base: Environment, sources: list[DepSource]) -> Environment:
        if not sources:
            return base
        overlay = self._overlay(base, sources)
        state, locks = overlay.state, dict(base.locks)
        assert state.inventory
        if any(source.commit for source in sources):
            locks[DEPS_LOCK] = clones.lock_path(self.context.project).read_text()
        built = {
            source.dep.name: msgspec.structs.replace(
                state.built[source.dep.name], commit=source.commit, folder=str(source.folder)
            )
            for source in sources
        }
        # Compile caches do not notice a change to a dep's operators, or to torch itself.
        cache = overlay.folder / "cache" / digest(*cache_key(), length=8)
        caches = cache_variables(cache)
        if all(source.package != "torch" for source in sources):
            del caches["TMPDIR"]  # its precompiled headers depend on torch alone
        sites = [*state.inventory.sites, *base.inventory.sites]
        return dataclasses.replace(
            base,
            identity=digest(base.identity, [dep.inputs for dep in built.values()], length=8),
            python=overlay.python,
            inventory=msgspec.structs.replace(state.inventory, sites=sites),
            locks=locks,
            deps=built,
            deps_site=overlay.site,
            base_python=base.python,
            cache=cache,
            variables={**overlay.variables, **caches, **self.toolchain.env},
        )
