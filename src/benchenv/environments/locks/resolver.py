"""Turns a toolchain's recipe into exact versions with hashes, each from the right place."""

import contextlib
import dataclasses
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from benchenv.config.toolchains import FAMILY, WITH_VARIANTS, Toolchain
from benchenv.environments.context import ProvisionContext
from benchenv.environments.deps.dep_sources import name_of
from benchenv.environments.locks.compiling import Compilation, Index, Resolution
from benchenv.environments.locks.held_back import HeldBack
from benchenv.environments.locks.lock_files import TORCH_INDEX, Pin
from benchenv.environments.locks.targets import Target
from benchenv.environments.packages import nightlies, torch_builds, wheels
from benchenv.environments.packages.family import Family
from benchenv.environments.packages.indexes import listing
from benchenv.environments.packages.origins import Origins, refusal
from benchenv.errors import ProvisionError
from benchenv.processes.secrets import redact, without_logins
from benchenv.wording import brief

# How uv names a package, or a version of one, that no index has.
_ABSENT = re.compile(r"no version of ([\w.-]+)|([\w.-]+) was not found")


def _mentions(message: str, name: str) -> bool:
    return re.search(rf"(?<![\w-]){name}(?![\w-])", message) is not None


@dataclasses.dataclass
class Resolver:
    context: ProvisionContext
    toolchain: Toolchain
    target: Target
    log: Path
    origins: Origins
    wheels_only: bool = False  # apart from the preferred packages that have none

    def __post_init__(self) -> None:
        context, toolchain, sources = self.context, self.toolchain, self.origins.sources
        self._is_online = not (sources.no_index or sources.offline)
        self._wants_newest = toolchain.moves and not toolchain.varied
        self._links = nightlies.links_for(context, toolchain)
        self._in_folders = [
            wheel
            for wheel in wheels.scan(self._links, self.target)
            if torch_builds.fits(wheel.name, wheel.version, toolchain, self.target)
        ]
        self._from_source: list[str] = []  # the only packages that a bisection may build
        self._url = torch_builds.index_for(toolchain, sources)
        # Only the index knows which torch is the newest.
        self._ignores_folders = self._wants_newest and self._is_online
        usable = [] if self._ignores_folders else self._in_folders
        self._local_torch = [wheel.version for wheel in usable if wheel.name == "torch"]
        self._newest = max(self._local_torch, default=None) if self._wants_newest else None
        self._family = Family(context, toolchain, self.target, self.origins, usable)
        self._under_torch = self._family.names - set(WITH_VARIANTS)  # what torch may require
        self._needed_by_torch: list[str] = []  # the members of the family that it does require

    @property
    def _local(self) -> list[wheels.Wheel]:
        ignored = self._family.names if self._ignores_folders else ()
        return [wheel for wheel in self._in_folders if wheel.name not in ignored]

    def origins_of(self, pins: Iterable[str]) -> dict[str, str]:
        """Returns what a lock records about where its packages are from."""
        labels = dict.fromkeys(self._family.names - set(FAMILY), TORCH_INDEX)
        labels |= {name: origin.label for name, origin in self.origins.packages.items()}
        return {name: labels[name] for name in pins if name in labels}

    def resolve(
        self, for_deps: list[str], preferred: Mapping[str, Pin], constraints: Sequence[str] = ()
    ) -> dict[str, Pin]:
        """Keeps preferred versions where it can, then those in folders. Raises ProvisionError."""
        requirements = [*self.toolchain.requires, *for_deps]
        if self.toolchain.torch:
            requirements.append(self._torch_requirement())
        if not requirements:
            return {}
        self.origins.check_indexes()
        released = (wheel for wheel in self._local if not wheel.version.is_prerelease)
        oldest_first = sorted(released, key=lambda wheel: wheel.version)
        preferred = {w.name: Pin(w.name, w.version, ()) for w in oldest_first} | dict(preferred)
        found = self._from_anywhere(requirements, preferred, constraints)
        if self._newest and found.pins["torch"].version < self._newest:
            held = HeldBack(self.toolchain, self._newest, found)
            try:
                requirements, constraints = held.freed(requirements, constraints, self._under_torch)
                found = self._from_anywhere(requirements, preferred, constraints)
            except ProvisionError as error:
                self.context.note("torch-held-back", held.note_or_raise(error, self._family.names))
        return found.pins

    def _torch_requirement(self) -> str:
        if self.toolchain.moves:
            return "torch"
        if self._local_torch:
            return torch_builds.exact("torch", max(self._local_torch))
        if str(self.toolchain.torch).startswith("nightly:"):
            version = nightlies.version_on_day(self.context, self.toolchain, self.target)
            return torch_builds.exact("torch", version)
        return torch_builds.pinned(self.toolchain, self.target)

    def _from_anywhere(
        self, requirements: list[str], preferred: Mapping[str, Pin], constraints: Sequence[str]
    ) -> Resolution:
        if self.origins.sources.no_index:
            return self._tying(requirements, preferred, constraints, indexes=False)
        if {wheel.name for wheel in self._local}.issuperset(map(name_of, requirements)):
            with contextlib.suppress(ProvisionError):
                return self._tying(requirements, preferred, constraints, indexes=False)
        try:
            if self.toolchain.torch and self._is_online and not self._local_torch:
                self._resolve_torch_alone(next(r for r in requirements if name_of(r) == "torch"))
            self._family.look_among(requirements)
            return self._tying(requirements, preferred, constraints, indexes=True)
        except ProvisionError as error:
            raise self.origins.explain(self._explained(error)) from None

    def _resolve_torch_alone(self, requirement: str) -> None:
        """Learns the newest torch, and what it requires that only its own index has.

        Otherwise uv would look for those on the default index, and then try every older torch.
        """
        sources, tied = self.origins.sources, {"torch": self._index_of("torch")}
        options = sources.index_arguments()
        if self._family.has_index:
            options = [f"--index={url}" for url in (*sources.extra_indexes, sources.index)]
            options.append(f"--default-index={sources.name_of(self._url)}={self._url}")
            options.append("--index-strategy=unsafe-first-match")
            options += ["--prerelease=allow"] if self.toolchain.is_nightly else []
        elif not self._wants_newest:
            return
        options += [f"--find-links={page}" for page in wheels.remote(self._links)]
        withheld = self.origins.packages
        alone = Compilation(
            [requirement], options, self._local, tied, {}, (), self.origins.supplied, withheld
        )
        found = self._run(alone)
        self._under_torch |= found.pins.keys() - {"torch"}
        if self._wants_newest:
            self._newest = found.pins["torch"].version
        if self._family.has_index:
            own = without_logins(self._url).rstrip("/")
            self._family.names |= {
                name for name, url in found.indexes.items() if url.rstrip("/") == own
            }
            self._family.look_among(found.pins, found.pins)
        self._needed_by_torch = sorted(self._family.names & found.pins.keys() - {"torch"})

    def _tying(
        self,
        requirements: list[str],
        preferred: Mapping[str, Pin],
        constraints: Sequence[str],
        indexes: bool,
    ) -> Resolution:
        """Resolves again for each package that turns up and has a place of its own."""
        named = {name_of(line): line for line in requirements}
        requirements = [*requirements, *(n for n in self._needed_by_torch if n not in named)]
        while True:
            unnamed = self._family.names.difference(map(name_of, requirements))
            try:
                found = self._run(self._compilation(requirements, preferred, constraints, indexes))
            except ProvisionError as error:
                if self._allow_source_build(error, preferred):
                    continue
                if not indexes:
                    raise
                self._family.look_among(map("".join, _ABSENT.findall(error.cause)))
                unnamed = self._family.names.difference(map(name_of, requirements))
                if not (needed := {name for name in unnamed if _mentions(error.cause, name)}):
                    raise
            else:
                before = set(self._family.names)
                if indexes:
                    self._family.look_among(
                        [named.get(name, name) for name in found.pins], found.pins
                    )
                needed = found.withheld | (
                    found.pins.keys() & (unnamed | self._family.names - before)
                )
                if not needed:
                    return found
            requirements = [*requirements, *sorted(needed)]

    def _compilation(
        self,
        requirements: list[str],
        preferred: Mapping[str, Pin],
        constraints: Sequence[str],
        indexes: bool,
    ) -> Compilation:
        toolchain, sources, family = self.toolchain, self.origins.sources, self._family.names
        names = set(map(name_of, requirements)) - self.origins.supplied
        declared = self.origins.packages
        if self._wants_newest:  # the family moves with torch
            requirements = [
                torch_builds.unbounded(line) if name_of(line) in family - {"torch"} else line
                for line in requirements
            ]
            constraints = [c for c in constraints if name_of(c) not in family or "==" not in c]
            preferred = {name: pin for name, pin in preferred.items() if name not in family}
        # An earlier lock may have the hashes of the default index's files.
        found = family - set(FAMILY)
        preferred = {n: Pin(n, p.version, ()) if n in found else p for n, p in preferred.items()}
        # Each torchvision pins a torch, often the day before's. If torch were settled first, uv
        # would fall back to some ancient torchvision. And triton first would choose an old torch.
        requirements = sorted(
            requirements, key=lambda r: (name_of(r) in self._under_torch, name_of(r) == "torch")
        )
        tied = {name: self._index_of(name) for name in sorted(names & {*family, *declared})}
        if not (indexes or sources.no_index) and any(tied.get(name) for name in declared):
            raise ProvisionError("a wheel folder cannot stand in for a declared index")
        pages = wheels.remote(self._links) if indexes or sources.no_index else []
        options = [
            *(f"--prerelease-package={name}=allow" for name in family if toolchain.is_nightly),
            *(["--only-binary=:all:"] if toolchain.varied or self.wheels_only else []),
            *(f"--no-binary={name}" for name in self._from_source),
            *(f"--find-links={page}" for page in pages),
            *(sources.index_arguments() if indexes else ["--no-index"]),
        ]
        local = [w for w in self._local if w.name not in declared or sources.no_index]
        local += (w for w in wheels.scan(toolchain.find_links, self.target) if w.name in declared)
        return Compilation(
            requirements,
            options,
            local,
            tied if indexes else {},
            preferred,
            constraints,
            self.origins.supplied,
            withheld=declared.keys() - names,
        )

    def _index_of(self, name: str) -> Index | None:
        """Returns the only index for a package, or None for the wheel folders."""
        if not (origin := self.origins.packages.get(name)):
            is_local = any(wheel.name == name for wheel in self._local)
            return None if is_local else Index(self.origins.sources.name_of(self._url), self._url)
        if origin.kind == "index" and origin.location:
            url = origin.location if "://" in origin.location else Path(origin.location).as_uri()
            return Index(origin.name, url, origin.is_flat)
        if any(wheel.name == name for wheel in wheels.scan(self.toolchain.find_links, self.target)):
            return None
        raise refusal(name, origin, self.context.project.root)

    def _run(self, compilation: Compilation) -> Resolution:
        return compilation.run(self.context, self.target, self.log, f"lock {self.toolchain.name}")

    def _allow_source_build(self, error: ProvisionError, preferred: Mapping[str, Pin]) -> bool:
        """Allows a locked package with no wheel to be built. Returns whether to try again."""
        found = re.search(r"([\w.-]+)\S* ha(?:s|ve) no usable wheels", error.cause)
        name = found[1] if found else ""
        if name not in preferred or name in (self.toolchain.varied, *self._from_source):
            return False
        self._from_source.append(name)
        return True

    def _explained(self, error: ProvisionError) -> ProvisionError:
        """Names the torch index, if the cause is that it cannot be read or lacks this torch."""
        if not (self.toolchain.torch and self._is_online and error.log) or self._local_torch:
            return error
        try:
            offered = [w.version for w in listing(self.context, self._url, "torch", self.target)]
        except ProvisionError as index_error:
            return ProvisionError(index_error.cause, error.log)
        if any(torch_builds.fits("torch", found, self.toolchain, self.target) for found in offered):
            return error
        newest = brief([str(version) for version in sorted(set(offered), reverse=True)], 3)
        return ProvisionError(
            f"neither a wheel folder nor {redact(self._url)} has {self.toolchain.describe_torch()} "
            f"for {self.target.suffix}; that index has {newest or 'no torch for it'}",
            error.log,
        )
