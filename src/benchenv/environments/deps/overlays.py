"""Builds deps into an overlay: a thin environment on top of a toolchain's, which stays as it is.

Each dep is built in a fresh copy of its sources, so that the user's tree is untouched and no
object file outlives the source or the torch that it was compiled from.
"""

import dataclasses
import importlib.metadata
import os
import time
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import quote

import msgspec
from packaging.utils import canonicalize_name

from benchenv.config import placeholders
from benchenv.environments import caches, stamps, verification
from benchenv.environments.context import ProvisionContext
from benchenv.environments.deps import dep_sources
from benchenv.environments.deps.dep_sources import DepSource
from benchenv.environments.environment import BuiltDep, Environment
from benchenv.environments.inventory import Inventory, inspect
from benchenv.errors import ProvisionError
from benchenv.files import digest, remove, slug, write_atomically
from benchenv.processes import supervised
from benchenv.sources import git, trees

# What changes a compiler's output from outside the configuration.
_BUILD_VARIABLES = ("CC", "CXX", "CUDA_HOME", "CUDAHOSTCXX", "TORCH_CUDA_ARCH_LIST", "CPATH")


class _State(msgspec.Struct):
    foundation: str  # a digest of the environment below it, and of the deps' names
    contents: list[str] = []
    built: dict[str, BuiltDep] = {}
    inventory: Inventory | None = None  # set once all is built and verified


@dataclasses.dataclass(frozen=True)
class _Files:
    paths: list[Path]
    stat_digest: str
    fingerprint: str


@dataclasses.dataclass
class Overlay:
    context: ProvisionContext
    name: str
    base: Environment
    sources: Sequence[DepSource]  # in the order of building
    log: Path

    def __post_init__(self) -> None:
        self.folder = self.context.project.home / "builds" / slug(self.name)
        self.python = self.folder / "env/bin/python"
        names = sorted(source.dep.name for source in self.sources)
        self._foundation = digest(self.folder, self.base.python, self.base.identity, names)
        path = os.pathsep.join([str(self.python.parent), self.base.variables["PATH"]])
        self.variables = {**self.base.variables, "PATH": path}
        try:
            self.state = msgspec.json.decode((self.folder / "state.json").read_bytes(), type=_State)
        except (OSError, msgspec.DecodeError):
            self.state = _State("")
        self._files = {source.dep.name: self._list(source) for source in self.sources}

    def _list(self, source: DepSource) -> _Files:
        project = self.context.project
        excluded = [project.data, project.home, project.locks_folder]
        excluded.append(project.root / project.data.name)  # where a snapshot has edited clones
        if source.dep.build is None:
            excluded.append(project.scenarios_folder)  # scenarios are not part of a package
        paths = trees.source_files(source.folder, excluded)
        stat_digest = trees.stat_digest(paths)
        before = self.state.built.get(source.dep.name)
        if before and before.stat_digest == stat_digest:
            return _Files(paths, stat_digest, before.sources)
        return _Files(paths, stat_digest, trees.fingerprint(paths, source.folder))

    def _reason_to_start_over(self) -> str | None:
        if not self.state.foundation:
            return "it has not been built yet"
        if self.state.foundation != self._foundation or not self.python.exists():
            return "its toolchain changed"
        if self.state.contents != stamps.contents(self.folder / "env"):
            return "its environment was changed by hand"
        return None

    def _settings(self, source: DepSource) -> dict[str, str]:
        return {**source.dep.env, **self.base.toolchain.build_env}

    def _inputs(self, source: DepSource) -> dict[str, str]:
        dep, position = source.dep, self.sources.index(source)
        # Commands may use anything that was built before them.
        earlier = self.sources[:position]
        needed = earlier if dep.build else dep_sources.prerequisites(source, earlier)
        outside = [self.variables.get(name) for name in _BUILD_VARIABLES]
        return {
            "its sources": self._files[dep.name].fingerprint,
            "its settings": digest(
                dep.build, dep.extras, dep.artifacts, self._settings(source), outside
            ),
            "a dep that it uses": digest([self.state.built[s.dep.name].inputs for s in needed]),
        }

    def _reason_to_build(self, source: DepSource) -> str | None:
        before = self.state.built.get(source.dep.name)
        if not before or before.used is None:
            return "it has not been built yet"
        for what, now in self._inputs(source).items():
            if before.inputs.get(what) != now:
                return f"{what} changed"
        has_artifacts = all(map(os.path.exists, before.artifacts.values()))
        return None if has_artifacts else "an artifact is gone"

    def is_current(self) -> bool:
        stale = self._reason_to_start_over() or any(map(self._reason_to_build, self.sources))
        return self.state.inventory is not None and not stale

    def save(self) -> None:
        self.state.contents = stamps.contents(self.folder / "env")
        write_atomically(self.folder / "state.json", msgspec.json.encode(self.state))

    def build(self) -> None:
        if start_over := self._reason_to_start_over():
            self._create()
        self.state.inventory = None
        remove(self.folder / "cache")
        for source in self.sources:
            if reason := start_over or self._reason_to_build(source):
                name, started = source.dep.name, time.monotonic()
                self.context.say(f"{self.name}: building {name}, because {reason}")
                self.state.built.pop(name, None)
                self.save()
                self.state.built[name] = self._build(source)
                self.save()
                self.context.say(f"{self.name}: built {name} in {time.monotonic() - started:.1f} s")
        self._verify()
        self.save()

    def _verify(self) -> None:
        self.context.doing("verifying deps")
        built = self.state.built
        modules = [module for dep in built.values() for module in dep.modules]
        own_torch = any(source.package == "torch" for source in self.sources)
        try:
            found = inspect(
                self.context, self.python, self.variables, self.log, torch=True, modules=modules
            )
            verification.check_overlay(self.base.inventory, found, built, self.site, own_torch)
        except ProvisionError as error:
            remove(self.folder / "state.json")  # start over next time, since the cause is installed
            raise ProvisionError(error.cause, self.log) from None
        self.state.inventory = found

    def _create(self) -> None:
        remove(self.folder)
        self.state = _State(self._foundation)
        arguments = [
            "venv",
            "--no-project",
            "--python",
            str(self.base.python),
            f"{self.folder}/env",
        ]
        self.context.uv(arguments, self.log, "make an environment for deps")
        lines = [f"import site; site.addsitedir({site!a})\n" for site in self.base.inventory.sites]
        (self.site / "zz-toolchain.pth").write_text("".join(lines))

    @property
    def site(self) -> Path:
        return next(self.folder.glob("env/lib/python3*/site-packages"))

    def _build(self, source: DepSource) -> BuiltDep:
        dep, files = source.dep, self._files[source.dep.name]
        copy = self.folder / "src" / slug(dep.name)
        remove(copy)
        _share_history(source.folder, copy)
        copies = trees.copy(files.paths, source.folder, copy)
        _clear_access_times(copies)
        artifacts = {name: copy / path for name, path in dep.artifacts.items()}
        if dep.build:
            for path in artifacts.values():
                remove(path)  # one that came with the sources would hide a build that made none
        venv = str(self.folder / "env")
        variables = {**self.variables, "VIRTUAL_ENV": venv, **self._settings(source)}
        known = {n: p for built in self.state.built.values() for n, p in built.artifacts.items()}
        try:
            words = {**known, "python": str(self.python)}
            commands = [placeholders.fill(command, words) for command in dep.build or ()]
        except KeyError as error:
            raise ProvisionError(
                f"{dep.name} needs the artifact {error}; add its dep to the toolchain"
            ) from None
        if dep.build is None:
            options = ["--no-deps", "--no-index", "--no-build-isolation"]
            options += ["--reinstall", "--no-cache"]
            commands = [self.context.uv_argv(["pip", "install", "-p", self.python, *options, copy])]
        for argv in commands:
            command = supervised.Command(argv, copy, variables, dep.memory)
            caches.repair(variables)
            self.context.run(command, self.log, dep.timeout, f"build {dep.name}")
        for name, path in artifacts.items():
            if not path.exists():
                raise ProvisionError(
                    f"building {dep.name} did not make its artifact {name} ({dep.artifacts[name]})",
                    self.log,
                )
        built = BuiltDep(
            inputs=self._inputs(source),
            stat_digest=files.stat_digest,
            sources=files.fingerprint,
            artifacts={name: str(path) for name, path in artifacts.items()},
            used=[
                quote(bytes(path.relative_to(copy))) for path in _read_among(copies, self.folder)
            ],
        )
        return built if dep.build is not None else self._with_package(built, source, copy)

    def _with_package(self, built: BuiltDep, source: DepSource, copy: Path) -> BuiltDep:
        for found in importlib.metadata.distributions(path=[str(self.site)]):
            origin = msgspec.json.decode(found.read_text("direct_url.json") or "{}")
            if origin.get("url", "").rstrip("/").endswith(f"/src/{copy.name}"):
                tops = {file.parts[0].partition(".")[0] for file in found.files or ()}
                return msgspec.structs.replace(
                    built,
                    package=canonicalize_name(found.name),
                    modules=sorted(t for t in tops if t.isidentifier() and t != "__pycache__"),
                    requires=dep_sources.applicable(
                        found.requires or (), source.dep.extras, self.base.inventory.python
                    ),
                )
        raise ProvisionError(f"building {source.dep.name} installed nothing", self.log)


def _share_history(folder: Path, copy: Path) -> None:
    """Gives the copy a git repository of its own, because many builds ask git for their version."""
    if (folder / ".git").exists():
        copy.parent.mkdir(parents=True, exist_ok=True)
        cloned = git.ask(folder, "clone", "--quiet", "--shared", "--no-checkout", ".", str(copy))
        if cloned is not None:
            git.ask(copy, "reset", "--quiet")


def _clear_access_times(files: Sequence[Path]) -> None:
    for file in files:
        if not file.is_symlink():
            os.utime(file, ns=(0, file.stat().st_mtime_ns))


def _read_among(files: Sequence[Path], scratch: Path) -> list[Path]:
    """Returns the files that a build read, or all if the file system keeps no access times."""
    probe = scratch / "access-time"
    probe.write_text("read")
    _clear_access_times([probe])
    probe.read_text()
    return list(filter(_may_be_read, files)) if _may_be_read(probe) else list(files)


def _may_be_read(file: Path) -> bool:
    if file.is_symlink() or not file.exists():
        return True
    status = file.stat()
    return status.st_atime_ns != 0 or not status.st_size
