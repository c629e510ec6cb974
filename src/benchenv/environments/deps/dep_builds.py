"""One dep in one overlay: whether it is up to date, and the least work that makes it so."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec
from packaging.utils import canonicalize_name

from benchenv.devices.machine import cache_key
from benchenv.environments.context import ProvisionContext
from benchenv.environments.deps import compiler_caches, copies, dep_sources, installing
from benchenv.environments.deps.build_records import BuildRecord, Replacements, name_in
from benchenv.environments.deps.building import Building
from benchenv.environments.deps.dep_sources import DepSource
from benchenv.environments.environment import BuiltDep, Environment
from benchenv.files import digest, remove, slug
from benchenv.sources import trees

# What changes a compiler's output from outside the configuration.
_BUILD_VARIABLES = ("CC", "CXX", "CUDA_HOME", "CUDAHOSTCXX", "TORCH_CUDA_ARCH_LIST", "CPATH")


class SourceFiles:
    """A dep's files. They are read only if their sizes and times do not settle a question."""

    def __init__(self, context: ProvisionContext, source: DepSource) -> None:
        self._folder = source.folder
        self._paths = copies.files_of(context.project, source)
        self.stat_digest = trees.stat_digest(self._paths)

    @functools.cached_property
    def digests(self) -> dict[str, str]:
        return {name_in(self._folder, path): trees.content_of(path) for path in self._paths}

    @functools.cached_property
    def fingerprint(self) -> str:
        contents = zip(self._paths, self.digests.values(), strict=True)
        return trees.fingerprint_of(contents, self._folder)


@dataclasses.dataclass(frozen=True)
class Usable:
    """An earlier build that is right for today's sources, once some files are replaced."""

    folder: Path
    record: BuildRecord
    replacements: Replacements


@dataclasses.dataclass
class DepBuild:
    context: ProvisionContext
    source: DepSource
    files: SourceFiles
    overlay: Environment  # the toolchain's environment, with the overlay's Python and variables
    folder: Path  # of the overlay
    lender: Path | None  # the folder of another side's overlay, whose wheel may be used
    needed: Sequence[BuiltDep]  # the deps that its build may use
    log: Path

    def __post_init__(self) -> None:
        dep, toolchain = self.source.dep, self.overlay.toolchain
        self._copy = self.folder / "src" / slug(dep.name)
        self.products = self.folder / "products" / slug(dep.name)
        self._artifacts = {name: self._copy / path for name, path in dep.artifacts.items()}
        self._settings = {**dep.env, **toolchain.build_env}
        outside = [self.overlay.variables.get(name) for name in _BUILD_VARIABLES]
        self._conditions = {
            "its toolchain": digest(self.overlay.identity, self.overlay.inventory.sites),
            "its settings": digest(dep.build, dep.extras, dep.artifacts, self._settings, outside),
            "a dep that it uses": digest([each.revision for each in self.needed]),
        }

    def check(self, installed: BuiltDep | None) -> BuiltDep | str:
        """Returns the installed dep, described for today's sources, or else why it is stale."""
        if not installed or not installed.revision:
            return "it has not been built yet"
        for what, now in self._conditions.items():
            if installed.conditions.get(what) != now:
                return f"{what} changed"
        if not all(map(Path.exists, self._artifacts.values())):
            return "an artifact is gone"
        if installed.stat_digest == self.files.stat_digest and not self.lender:
            return msgspec.structs.replace(installed, inputs=self._inputs(installed.sources))
        usable = self.usable()
        today = self._describe(usable, installed) if usable else None
        if today and today.revision == installed.revision:
            return today
        is_same = installed.sources == self.files.fingerprint
        return "the build that it shared is gone" if is_same else "its sources changed"

    def usable(self) -> Usable | None:
        """Returns an earlier build that spares a new one."""
        folders, files = [self.products], self.files.digests
        if self.lender and self.source.is_package and not self._artifacts:
            folders.append(self.lender / self.products.relative_to(self.folder))
        for folder in folders if all(map(Path.exists, self._artifacts.values())) else ():
            record = BuildRecord.load(folder)
            if not record or record.conditions != self._conditions:
                continue
            if record.wheel and self._artifacts and record.files != files:
                continue  # its artifacts may be copies of the changed files
            if (replacements := record.replacements_for(files)) is not None:
                return Usable(folder, record, replacements)
        return None

    def build(self, sources: Sequence[DepSource], artifacts: Mapping[str, str]) -> Usable:
        """Takes all the deps, and the artifacts so far. Raises ProvisionError, NewRequirements."""
        variables = compiler_caches.with_cache(
            {**self.overlay.variables, "VIRTUAL_ENV": str(self.folder / "env"), **self._settings},
            wrappers=self.folder / "compilers",
            cache=self.context.project.home / "cache" / f"compilers.{digest(*cache_key())}",
            key=digest(self._conditions["its toolchain"], self._conditions["its settings"]),
        )
        files = self.files.digests
        building = Building(
            self.context, self.source, files, self._copy, self.products, variables, self.log
        )

        def work() -> Path | None:
            if self.source.is_package:
                return building.make_wheel(self.overlay, sources)
            building.run_commands({**artifacts, "python": str(self.overlay.python)})
            return None

        return Usable(self.products, building.run(self._conditions, work), {})

    def install(self, usable: Usable, site: Path) -> BuiltDep:
        record, folder = usable.record, self.source.folder
        artifacts = {name: str(path) for name, path in self._artifacts.items()}
        built = self._describe(usable, BuiltDep({}, "", "", artifacts))
        if not record.wheel:
            remove(usable.folder)  # a record must not outlive an update that was cut short
            installing.update_copy(record, self.files.digests, folder, self._copy)
            msgspec.structs.replace(record, files=self.files.digests).save(usable.folder)
            return built
        wheel, python = usable.folder / record.wheel, self.overlay.python
        package = installing.install_wheel(self.context, wheel, python, site, self.log)
        installing.replace_files(package, site, folder, usable.replacements)
        tops = {file.parts[0].partition(".")[0] for file in package.files or ()}
        return msgspec.structs.replace(
            built,
            package=canonicalize_name(package.name),
            modules=sorted(top for top in tops if top.isidentifier() and top != "__pycache__"),
            requires=dep_sources.applicable(
                package.requires or (), self.source.dep.extras, self.overlay.inventory.python
            ),
        )

    def _inputs(self, fingerprint: str) -> dict[str, str]:
        """Returns what the environment's identity depends on. Earlier builds do not affect it."""
        return {
            "its sources": fingerprint,
            "its settings": self._conditions["its settings"],
            "a dep that it uses": digest([each.inputs for each in self.needed]),
        }

    def _describe(self, usable: Usable, built: BuiltDep) -> BuiltDep:
        files, record = self.files, usable.record
        read = {*record.read, *filter(None, usable.replacements.values())}
        return msgspec.structs.replace(
            built,
            inputs=self._inputs(files.fingerprint),
            stat_digest=files.stat_digest,
            sources=files.fingerprint,
            used=sorted(read & files.digests.keys()),
            conditions=record.conditions,
            revision=record.revision(files.digests, usable.replacements),
        )
