"""The requirements that a project lists: in its metadata, its extras, its groups and its files."""

import contextlib
import dataclasses
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from benchenv.workflows.init.reading import (
    ini_of,
    inside,
    setup_arguments,
    table_at,
    text_of,
    toml_of,
)

_INCLUDE = re.compile(r"^\s*(?:-r|--requirement)[\s=]*(\S+)", re.MULTILINE)
_INDEX = re.compile(r"(?:^|\s)(-i|-f|--(?:extra-)?index-url|--find-links)[\s=]+(\S+)")
_PUBLIC_INDEX = re.compile(r"https://(pypi\.org|pypi\.python\.org|download\.pytorch\.org)/")
_OLDEST_VERSIONS = re.compile(r"constraint|oldest|lowest|(?<![a-z])min(imum|imal)?(?![a-z])")


@dataclasses.dataclass(frozen=True)
class Group:
    """One list of requirements."""

    name: str  # of the extra or the dependency group, or the path of the file
    requirements: tuple[Requirement, ...]
    source_options: frozenset[str] = frozenset()  # those of pip that name a place of its own
    included: frozenset[str] = frozenset()  # the packages that a file has only through `-r`

    @property
    def names(self) -> list[str]:
        return [name_of(requirement) for requirement in self.requirements]


def name_of(requirement: Requirement) -> str:
    return canonicalize_name(requirement.name)


def source_options(text: str) -> frozenset[str]:
    """Returns pip's options in the text that name a place whose packages PyPI may not have."""
    return frozenset(name for name, url in _INDEX.findall(text) if not _PUBLIC_INDEX.match(url))


def group_of(name: str, lines: Any, options: frozenset[str] = frozenset()) -> Group:
    """Takes a list of lines, a text, or one of Poetry's tables. Leaves out options and paths."""
    if isinstance(lines, dict):
        lines = [package for package in lines if package != "python"]  # its lock has the versions
    if isinstance(lines, str):
        lines = lines.splitlines()
    found = []
    for line in lines if isinstance(lines, list) else ():
        if isinstance(line, str):
            with contextlib.suppress(InvalidRequirement):
                found.append(Requirement(re.split(r"\s(?:#|--|\\)", line)[0].strip()))
    return Group(name, tuple(found), options)


def file_group(root: Path, file: Path) -> Group:
    """Returns a requirements file, together with the files that it includes."""
    files = [file.resolve()]
    for each in files:
        named = {(each.parent / name).resolve() for name in _INCLUDE.findall(text_of(each))}
        files += sorted(named - set(files))
    text = "\n".join(re.sub(r"(^|\s)#.*", "", text_of(each)) for each in files)
    whole = group_of(str(file.relative_to(root)), text, source_options(text))
    included = frozenset(whole.names).difference(group_of("", text_of(file)).names)
    return dataclasses.replace(whole, included=included)


def to_run(root: Path) -> Group:
    """Returns what the project's metadata says that it needs to run."""
    pyproject = toml_of(root / "pyproject.toml")
    poetry = table_at(pyproject, "tool", "poetry", "dependencies")
    return group_of(
        "dependencies",
        inside(pyproject, "project", "dependencies")
        or {name: rule for name, rule in poetry.items() if not inside(rule, "optional")}
        or inside(ini_of(root / "setup.cfg"), "options", "install_requires")
        or setup_arguments(root).get("install_requires"),
    )


def other_groups(root: Path, files: list[Path]) -> Iterator[Group]:
    """Yields all other lists. `files` are the project's files."""
    pyproject = toml_of(root / "pyproject.toml")
    tool = table_at(pyproject, "tool")
    poetry_groups = table_at(tool, "poetry", "group")
    hatch, tox = table_at(tool, "hatch", "envs"), ini_of(root / "tox.ini")
    for table in (
        table_at(pyproject, "dependency-groups"),
        table_at(pyproject, "project", "optional-dependencies"),
        table_at(ini_of(root / "setup.cfg"), "options.extras_require"),
        table_at(setup_arguments(root), "extras_require"),
        {"dev": inside(tool, "uv", "dev-dependencies")},
        table_at(tool, "pdm", "dev-dependencies"),
        {name: inside(group, "dependencies") for name, group in poetry_groups.items()},
        {name: inside(tool, "poetry", name) for name in ("dev-dependencies", "dependencies")},
        {name: inside(env, "dependencies") for name, env in hatch.items()},
        {name: inside(env, "extra-dependencies") for name, env in hatch.items()},
        {name: section.get("deps") for name, section in tox.items()},
    ):
        yield from (group_of(name, lines) for name, lines in table.items() if lines)
    for file in sorted(files, key=lambda file: len(file.parts)):
        path = str(file.relative_to(root))
        if file.suffix == ".txt" and "requirements" in path and not _OLDEST_VERSIONS.search(path):
            yield file_group(root, file)


def with_unread_source(groups: list[Group], public: Collection[str]) -> set[str]:
    """Returns the packages with a source of their own that a toolchain would not know.

    It knows those of uv and Poetry, and the URLs and indexes in dependencies and requirements.txt.
    """
    known, unknown = set[str](), set[str]()
    for group in groups:
        names = set(group.names).difference(public) if group.source_options else set()
        names.update(name_of(each) for each in group.requirements if each.url)
        has_links = group.source_options & {"-f", "--find-links"}
        is_read = group.name in ("dependencies", "requirements.txt") and not has_links
        (known if is_read else unknown).update(names)
    return unknown - known
