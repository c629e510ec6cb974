"""The requirements that a project lists: in its metadata, its extras, its groups and its files."""

import contextlib
import dataclasses
import re
from collections.abc import Iterator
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
_INDEX = re.compile(r"(?:^|\s)(?:-i|-f|--(?:extra-)?index-url|--find-links)[\s=]+(\S+)")
_PUBLIC_INDEX = re.compile(r"https://(pypi\.org|pypi\.python\.org|download\.pytorch\.org)/")
_OLDEST_VERSIONS = re.compile(r"constraint|oldest|lowest|(?<![a-z])min(imum|imal)?(?![a-z])")


@dataclasses.dataclass(frozen=True)
class Group:
    """One list of requirements."""

    name: str  # of the extra or the dependency group, or the path of the file
    requirements: tuple[Requirement, ...]
    has_own_index: bool = False
    included: frozenset[str] = frozenset()  # the packages that a file has only through `-r`

    @property
    def names(self) -> list[str]:
        return [name_of(requirement) for requirement in self.requirements]


def name_of(requirement: Requirement) -> str:
    return canonicalize_name(requirement.name)


def names_own_index(text: str) -> bool:
    """Whether pip's options in the text name a place whose packages PyPI may not have."""
    return any(not _PUBLIC_INDEX.match(url) for url in _INDEX.findall(text))


def group_of(name: str, lines: Any, has_own_index: bool = False) -> Group:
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
    return Group(name, tuple(found), has_own_index)


def file_group(root: Path, file: Path) -> Group:
    """Returns a requirements file, together with the files that it includes."""
    files = [file.resolve()]
    for each in files:
        named = {(each.parent / name).resolve() for name in _INCLUDE.findall(text_of(each))}
        files += sorted(named - set(files))
    text = "\n".join(re.sub(r"(^|\s)#.*", "", text_of(each)) for each in files)
    whole = group_of(str(file.relative_to(root)), text, names_own_index(text))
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


def with_own_source(root: Path, groups: list[Group]) -> set[str]:
    """Returns the packages that the project does not take from the default index."""
    tool = table_at(toml_of(root / "pyproject.toml"), "tool")
    poetry = table_at(tool, "poetry")
    tables = [table_at(poetry, "dependencies"), table_at(poetry, "dev-dependencies")]
    tables += [table_at(group, "dependencies") for group in table_at(poetry, "group").values()]
    names = [*table_at(tool, "uv", "sources")]
    for name, rule in (entry for table in tables for entry in table.items()):
        if any(inside(rule, key) for key in ("git", "path", "url", "source")):
            names.append(name)
    for group in groups:
        names += [each.name for each in group.requirements if each.url or group.has_own_index]
    return set(map(canonicalize_name, names))
