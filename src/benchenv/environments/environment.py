"""An environment that is ready to run in."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path

import msgspec

from benchenv.config.toolchains import Toolchain
from benchenv.environments.deps.build_records import path_in
from benchenv.environments.inventory import Inventory


class BuiltDep(msgspec.Struct, frozen=True):
    inputs: dict[str, str]
    stat_digest: str = msgspec.field(name="glance")  # stored in state.json under this name
    sources: str  # their fingerprint
    artifacts: dict[str, str]
    commit: str | None = None
    package: str | None = None
    modules: list[str] = []
    requires: tuple[str, ...] = ()
    used: list[str] | None = None  # the sources that its build read: relative and URL-quoted
    folder: str = ""  # holds the sources
    conditions: dict[str, str] = {}  # of its build
    revision: str = ""  # a digest of what is installed, which an edit to a README leaves as it is

    def sources_read(self) -> list[Path]:
        return [path_in(Path(self.folder), name) for name in self.used or ()]


@dataclasses.dataclass(frozen=True)
class Environment:
    identity: str
    toolchain: Toolchain
    python: Path
    inventory: Inventory
    locks: Mapping[str, str]  # the text of each, by file name; the toolchain's own comes first
    cache: Path
    variables: Mapping[str, str]
    wheels: tuple[Path, ...] = ()  # nightly wheels, which their index will delete
    deps: Mapping[str, BuiltDep] = dataclasses.field(default_factory=dict)
    deps_site: Path | None = None
    base_python: Path | None = None  # of the toolchain alone, if `python` is that of its deps
    # Why the lock leaves out a model of TorchBench, by its name.
    left_out: Mapping[str, str] = dataclasses.field(default_factory=dict)

    @property
    def id(self) -> str:
        return f"{self.toolchain.name}-{self.identity}"

    @property
    def artifacts(self) -> dict[str, str]:
        return {name: path for dep in self.deps.values() for name, path in dep.artifacts.items()}
