"""Keeps a toolchain's deps in an overlay: a thin environment on top of the toolchain's own."""

import dataclasses
import functools
import os
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec

from benchenv.environments import stamps, verification
from benchenv.environments.context import ProvisionContext
from benchenv.environments.deps import dep_sources
from benchenv.environments.deps.dep_builds import DepBuild, SourceFiles
from benchenv.environments.deps.dep_sources import DepSource
from benchenv.environments.environment import BuiltDep, Environment
from benchenv.environments.inventory import Inventory, inspect
from benchenv.errors import ProvisionError
from benchenv.files import digest, remove, slug, write_atomically

LINK_TO_TOOLCHAIN = "zz-toolchain.pth"


class _State(msgspec.Struct):
    foundation: str  # a digest of the environment below it, and of the deps' names
    contents: list[str] = []
    built: dict[str, BuiltDep] = {}
    inventory: Inventory | None = None  # set once all is built and verified


@dataclasses.dataclass
class Overlay:
    context: ProvisionContext
    name: str
    base: Environment
    sources: Sequence[DepSource]  # in the order of building
    files: Mapping[str, SourceFiles]  # by dep
    log: Path
    lender: Path | None = None  # the folder of another side's overlay, whose wheels may be used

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

    @property
    def site(self) -> Path:
        return next(self.folder.glob("env/lib/python3*/site-packages"))

    def is_current(self) -> bool:
        """Whether nothing needs to be installed. If so, `state` describes today's sources."""
        if self.state.inventory is None or self._reason_to_start_over():
            return False
        return not any(self._reason_to_update(self._dep(source)) for source in self.sources)

    def save(self) -> None:
        self.state.contents = stamps.contents(self.folder / "env")
        write_atomically(self.folder / "state.json", msgspec.json.encode(self.state))

    def build(self) -> None:
        """Builds and installs what is out of date. Raises ProvisionError or NewRequirements."""
        if start_over := self._reason_to_start_over():
            self._create()
        verified, self.state.inventory = self.state.inventory, None
        remove(self.folder / "cache")
        for source in self.sources:
            dep = self._dep(source)
            if reason := start_over or self._reason_to_update(dep):
                has_same_wheel = self._update(dep, reason)
                if not has_same_wheel or source.package == "torch":
                    verified = None
        self.state.inventory = verified or self._verify()
        self.save()

    def _update(self, dep: DepBuild, reason: str) -> bool:
        """Returns whether it only replaced files of this overlay's last build."""
        name, started, built = dep.source.dep.name, time.monotonic(), self.state.built
        if (before := built.pop(name, None)) and before.package:
            # Its next wheel may have another name, and its build must not import the old one.
            arguments = ["pip", "uninstall", "-p", str(self.python), before.package]
            self.context.uv(arguments, self.log, f"remove the last build of {name}")
        self.save()
        usable = dep.usable()
        artifacts = {n: path for each in built.values() for n, path in each.artifacts.items()}
        is_quiet = usable and not dep.source.is_package  # only unused files are copied
        if not is_quiet:
            self.context.say(f"{self.name}: building {name}, because {reason}")
        built[name] = dep.install(usable or dep.build(self.sources, artifacts), self.site)
        if not is_quiet:
            took = f"{time.monotonic() - started:.1f} s"
            how = ", from an earlier wheel, with nothing to compile" if usable else ""
            self.context.say(f"{self.name}: built {name} in {took}{how}")
        self.save()
        return usable is not None and not self.lender

    def _dep(self, source: DepSource) -> DepBuild:
        earlier = self.sources[: self.sources.index(source)]
        # Commands may use anything that was built before them.
        needed = earlier if source.dep.build else dep_sources.prerequisites(source, earlier)
        return DepBuild(
            self.context,
            source,
            self.files[source.dep.name],
            dataclasses.replace(self.base, python=self.python, variables=self.variables),
            self.folder,
            self.lender,
            [self.state.built[each.dep.name] for each in needed],
            self.log,
        )

    def _reason_to_update(self, dep: DepBuild) -> str | None:
        name = dep.source.dep.name
        found = dep.check(self.state.built.get(name))
        if isinstance(found, str):
            return found
        self.state.built[name] = found
        return None

    def _reason_to_start_over(self) -> str | None:
        if not self.state.foundation:
            return "it has not been built yet"
        if self.state.foundation != self._foundation or not self.python.exists():
            return "its toolchain changed"
        if self.state.contents != stamps.contents(self.folder / "env"):
            return "its environment was changed by hand"
        return None

    def _create(self) -> None:
        remove(self.folder)
        self.state = _State(self._foundation)
        arguments = ["venv", "--no-project", "--python", self.base.python, self.folder / "env"]
        self.context.uv(list(map(str, arguments)), self.log, "make an environment for deps")
        lines = [f"import site; site.addsitedir({site!a})\n" for site in self.base.inventory.sites]
        (self.site / LINK_TO_TOOLCHAIN).write_text("".join(lines))

    def _inspect(self, modules: list[str], own_torch: bool) -> Inventory:
        """Importing torch takes seconds, and tells nothing new if it is still the toolchain's."""
        ask = functools.partial(inspect, self.context, self.python, self.variables, self.log)
        found, base = ask(torch=own_torch, modules=modules), self.base.inventory
        before, after = ((i.origins.get("torch"), i.packages.get("torch")) for i in (base, found))
        if own_torch:
            return found
        if before == after:
            return msgspec.structs.replace(found, torch=base.torch)
        return ask(torch=True, modules=modules)

    def _verify(self) -> Inventory:
        self.context.doing("verifying deps")
        built = self.state.built
        modules = [module for dep in built.values() for module in dep.modules]
        own_torch = any(source.package == "torch" for source in self.sources)
        try:
            found = self._inspect(modules, own_torch)
            verification.check_overlay(self.base.inventory, found, built, self.site, own_torch)
        except ProvisionError as error:
            remove(self.folder / "state.json")  # start over next time, since the cause is installed
            raise ProvisionError(error.cause, self.log) from None
        return found
