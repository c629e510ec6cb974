"""Where a project says that its packages come from.

A private package may have the name of a public one. So a package with a declared origin is never
taken from the default index.
"""

import contextlib
import dataclasses
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from benchenv.config.toolchains import FAMILY, Toolchain
from benchenv.environments.context import ProvisionContext
from benchenv.environments.deps.dep_sources import DepSource
from benchenv.environments.locks.project_locks import requirement_lines
from benchenv.environments.locks.targets import Target
from benchenv.environments.packages import settings
from benchenv.environments.packages.settings import Sources
from benchenv.environments.packages.torch_builds import PYTORCH_INDEXES
from benchenv.errors import ProvisionError
from benchenv.files import absolute
from benchenv.processes.secrets import BLANK, learn, without_logins

_INDEX_OPTION = re.compile(r"(?:-i|--index-url|--extra-index-url)[\s=]*(\S+)")
_NAMED_URL = re.compile(r"(?:-e\s*|--editable[\s=])?(\S+)#(?:\S*&)?egg=([\w.-]+)\S*")


@dataclasses.dataclass(frozen=True)
class Origin:
    kind: Literal["index", "path", "git", "url"]
    location: str  # a URL or a path. It is empty for an index that is not defined
    file: Path  # which declares it
    name: str = ""  # of an index
    is_flat: bool = False  # an index that is one page or folder of files

    @property
    def label(self) -> str:
        """What a lock records. A package that is not on an index must be in a wheel folder."""
        return f"index {self.name}" if self.kind == "index" else "wheel folder"

    @property
    def argument(self) -> str:
        """An index as uv takes it. uv finds a login by the name."""
        return f"{self.name}={self.location}" if self.name else self.location


@dataclasses.dataclass(frozen=True)
class Origins:
    packages: Mapping[str, Origin]
    indexes: Sequence[Origin]  # which are searched first, for every package
    sources: Sources  # the settings of pip and uv, with those indexes
    supplied: set[str]  # the packages that deps provide


def read(
    context: ProvisionContext, toolchain: Toolchain, target: Target, deps: Sequence[DepSource]
) -> Origins:
    """Reads the files of the project and of its deps. Raises ProvisionError for a broken one."""
    reader = _Reader(context.sources, target)
    if toolchain.project_sources:
        reader.read_project(context.project.root)
        for source in (source for source in deps if source.is_package):
            reader.read_folder(source.folder, source.dep.extras)
            reader.read_lines(source.requirements, source.folder)

    def is_torchs(origin: Origin) -> bool:  # the toolchain chooses that index, and its packages
        return bool(toolchain.torch) and origin.location.startswith(PYTORCH_INDEXES)

    declared = {"torch", *reader.packages}
    supplied = {each.package for each in deps if each.is_package or each.package in declared}
    decided = {*(FAMILY if toolchain.torch else ()), *supplied}
    packages = {n: o for n, o in reader.packages.items() if n not in decided and not is_torchs(o)}
    indexes = [origin for origin in reader.indexes if not is_torchs(origin)]
    learn({}, [origin.location for origin in (*packages.values(), *indexes)])
    extras = [*(origin.argument for origin in indexes), *context.sources.extra_indexes]
    sources = dataclasses.replace(
        context.sources,
        extra_indexes=tuple(
            url for url in dict.fromkeys(extras) if not (toolchain.torch and PYTORCH_INDEXES in url)
        ),
        takes_newest=context.sources.takes_newest and not indexes,
    )
    return Origins(packages, indexes, sources, supplied)


def refusal(package: str, origin: Origin, root: Path) -> ProvisionError:
    """Returns the error for a package whose origin benchenv cannot install from."""
    file = origin.file.relative_to(root) if origin.file.is_relative_to(root) else origin.file
    file_name = str(file) if file != Path() else "the project"
    if origin.kind == "index":
        return ProvisionError(
            f"{file_name} takes {package} from the index {origin.name}, which it does not define; "
            "add that index"
        )
    place = without_logins(origin.location)
    remedy = "put its wheel in a folder, and name that folder in the toolchain's find-links"
    if origin.kind == "git":
        url = place.removeprefix("git+").partition("#")[0]
        at_rev = re.fullmatch(r"(\w+://[^/]*/.*)@(.+)", url)
        keys = f'git = "{at_rev[1]}", rev = "{at_rev[2]}"' if at_rev else f'git = "{url}"'
        remedy = f"add deps.{package} = {{{keys}}} to the configuration, so that it is built"
    elif origin.kind == "path":
        place = os.path.relpath(place, root)
        remedy = f'add deps.{package}.path = "{place}" to the configuration, so that it is built'
        if place.endswith((".whl", ".tar.gz", ".zip")):
            remedy = f'add find-links = ["{os.path.dirname(place) or "."}"] to the toolchain'
    return ProvisionError(
        f"{file_name} takes {package} from {place}, and a package of that name on an index may "
        f"be someone else's; {remedy}"
    )


class _Reader:
    """Collects origins. The first file that declares a package's origin decides it."""

    def __init__(self, sources: Sources, target: Target) -> None:
        self._sources, self._target = sources, target
        self._known: Path | None = None  # the file whose indexes are in the settings already
        self.packages: dict[str, Origin] = {}
        self.indexes: list[Origin] = []

    def read_project(self, root: Path) -> None:
        self._known = file = root / "pyproject.toml"
        self.read_folder(root, ())
        with settings.reading(file):
            project = settings.read_toml(file).get("project", {})
            self.read_lines(project.get("dependencies", ()), file)

    def read_folder(self, folder: Path, extras: Sequence[str]) -> None:
        files = [
            each / "pyproject.toml" for each in (folder, settings.workspace_of(folder)) if each
        ]
        named: dict[str, Origin] = {}
        for file in files:
            with settings.reading(file):
                named = self._read_indexes(settings.read_toml(file).get("tool", {}), file) | named
        for file in files:
            with settings.reading(file):
                for package, entries in _entries(settings.read_toml(file).get("tool", {})):
                    if entry := self._choose(entries, extras):
                        self._add(package, self._origin(package, entry, file, named))
        if (file := folder / "requirements.txt").is_file():
            with settings.reading(file):
                self.read_lines(requirement_lines(file), file)

    def read_lines(self, lines: Iterable[str], file: Path) -> None:
        """Reads requirements, and the options of a requirements file."""
        for line in lines:
            if option := _INDEX_OPTION.fullmatch(line):
                self._search_first(Origin("index", self._url(os.path.expandvars(option[1])), file))
            elif named := _NAMED_URL.fullmatch(line):
                self._add(named[2], _from_url(named[1], file))
            with contextlib.suppress(InvalidRequirement):
                requirement = Requirement(line)
                if requirement.url and self._target.satisfies(requirement.marker):
                    self._add(requirement.name, _from_url(requirement.url, file))

    def _add(self, package: str, origin: Origin | None) -> None:
        if origin:
            self.packages.setdefault(canonicalize_name(package), origin)

    def _search_first(self, index: Origin) -> None:
        # PyPI in a project's file must not get ahead of a private index, or of the user's mirror.
        if index.location.rstrip("/") != settings.PYPI and index not in self.indexes:
            self.indexes.append(index)

    def _url(self, url: str) -> str:
        """A stored copy of a file has no logins. Today's settings may have them."""
        if BLANK not in url:
            return url
        bare = without_logins(url)
        return next((u for u in self._sources.named.values() if without_logins(u) == bare), bare)

    def _read_indexes(self, tool: Mapping[str, Any], file: Path) -> dict[str, Origin]:
        """Reads the indexes of uv, Poetry and PDM. Returns them by name."""
        uv, named = tool.get("uv", {}), {}
        is_known = file == self._known
        older = [*uv.get("extra-index-url", ()), *filter(None, [uv.get("index-url")])]
        of_uv = [*uv.get("index", ()), *({"url": url} for url in older)]
        of_others = [
            table for name in ("poetry", "pdm") for table in tool.get(name, {}).get("source", ())
        ]
        for table in sorted([*of_uv, *of_others], key=lambda table: bool(table.get("default"))):
            url = self._url(
                absolute(os.path.expandvars(table.get("url", settings.PYPI)), file.parent)
            )
            is_flat = table.get("format") == "flat" or table.get("type") == "find_links"
            index = Origin("index", url, file, table.get("name", ""), is_flat)
            named[index.name] = index
            is_last = table.get("explicit") or table.get("priority") in ("explicit", "supplemental")
            if not (is_last or is_flat or (is_known and table in of_uv)):
                self._search_first(index)
        return named

    def _choose(self, entries: Any, extras: Sequence[str]) -> Mapping[str, Any] | None:
        tables = [
            e for e in (entries if isinstance(entries, list) else [entries]) if isinstance(e, dict)
        ]
        fitting = [t for t in tables if self._target.satisfies(t.get("marker", t.get("markers")))]
        return min(fitting, key=lambda t: t.get("extra") not in (None, *extras), default=None)

    def _origin(
        self, package: str, entry: Mapping[str, Any], file: Path, named: Mapping[str, Origin]
    ) -> Origin | None:
        if name := entry.get("index", entry.get("source")):
            index = named.get(name) or Origin(
                "index", self._sources.named.get(name, ""), file, name
            )
            is_pypi = index.location.rstrip("/") == settings.PYPI or name.lower() == "pypi"
            return None if is_pypi else index
        if "git" in entry:
            rev = next((f"@{entry[key]}" for key in ("rev", "tag", "branch") if key in entry), "")
            return Origin("git", entry["git"] + rev, file)
        if "url" in entry:
            return Origin("url", entry["url"], file)
        if "path" in entry:
            return Origin("path", absolute(entry["path"], file.parent), file)
        if entry.get("workspace"):
            return Origin("path", str(_member(package, file.parent)), file)
        return None


def _entries(tool: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    yield from tool.get("uv", {}).get("sources", {}).items()
    poetry = tool.get("poetry", {})
    for table in (poetry, *poetry.get("group", {}).values()):
        yield from table.get("dependencies", {}).items()


def _member(package: str, folder: Path) -> Path:
    top = settings.workspace_of(folder) or folder
    for member in settings.members_of(top):
        name = settings.read_toml(member / "pyproject.toml").get("project", {}).get("name", "")
        if canonicalize_name(name) == canonicalize_name(package):
            return member
    return top


def _from_url(url: str, file: Path) -> Origin:
    if url.startswith("git+"):
        return Origin("git", url, file)
    if url.startswith("file://") and "$" not in url:
        return Origin("path", url.removeprefix("file://"), file)
    return Origin("url", url, file)
