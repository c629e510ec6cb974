"""Finds and reads a project's configuration."""

import dataclasses
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from benchenv.config import values
from benchenv.config.scenarios import Scenario, find_scenarios
from benchenv.config.suites import Limits, Suite, read_suite
from benchenv.config.tables import Place, key, load, raise_mistakes, read_keys
from benchenv.config.toolchains import Toolchain, read_toolchain
from benchenv.errors import UsageError
from benchenv.files import digest, shown, slug
from benchenv.wording import suggest

PLATFORMS = ("linux-x86_64", "linux-aarch64", "macos-arm64", "macos-x86_64")


def _platform(value: Any) -> str:
    if (word := values.text(value).lower().replace("x86-64", "x86_64")) not in PLATFORMS:
        raise ValueError(f"unknown platform {value!r}; {suggest(word, PLATFORMS)}")
    return word


@dataclasses.dataclass(frozen=True, kw_only=True)
class Project(Limits):
    root: Path
    place: Place
    toolchains: Mapping[str, Toolchain]
    suites: Mapping[str, Suite]
    scenarios: Mapping[str, list[Scenario]]  # by device
    platforms: tuple[str, ...] = key(values.many(_platform), ())
    scenarios_dir: str = key(values.text, "scenarios")
    constraints_dir: str = key(values.text, "constraints")
    pass_env: tuple[str, ...] = key(values.many(values.text), ())
    baseline_suite: str | None = key(values.text)

    @property
    def data(self) -> Path:
        """Holds runs and baselines, which are the user's."""
        return self.root / ".benchenv"

    @property
    def home(self) -> Path:
        """Holds environments and caches, which can always be rebuilt."""
        if not (shared := os.environ.get("BENCHENV_HOME")):
            return self.data
        own = f"{slug(self.root.name)}-{digest(self.root, length=6)}"
        return Path(shared).expanduser().absolute() / own

    def toolchain(self, name: str) -> Toolchain:
        if name not in self.toolchains:
            raise UsageError(self._unknown("toolchain", name, self.toolchains))
        return self.toolchains[name]

    def suite(self, name: str | None) -> Suite:
        if name is None:
            return Suite()
        for spelling in (name, name.replace("_", "-"), name.replace("-", "_")):
            if spelling in self.suites:
                return self.suites[spelling]
        raise UsageError(self._unknown("suite", name, self.suites))

    def _unknown(self, what: str, name: str, known: Mapping[str, object]) -> str:
        return f"{shown(self.place.file)} has no {what} {name!r}; {suggest(name, known)}"


def find_configuration(start: Path) -> tuple[Place, Mapping[str, Any]]:
    """The nearest configuration at or above a folder, not yet validated."""
    mistakes: list[str] = []
    for folder in (start, *start.parents):
        found = list(_configurations_in(folder, mistakes))
        raise_mistakes(mistakes)
        if len(found) > 1:
            raise UsageError(
                f"both {shown(found[0][0].file)} and [tool.benchenv] in "
                f"{shown(found[1][0].file)} configure benchenv; keep one of them"
            )
        if found:
            return found[0]
        if (folder / ".git").exists():
            break
    # Every key has a default, so a scenarios folder alone makes a project.
    for folder in (start, *start.parents):
        if (folder / "scenarios").is_dir():
            return Place(folder / "benchenv.toml", mistakes), {}
        if (folder / ".git").exists():
            break
    raise UsageError(
        f"no benchenv project at or above {start}; "
        "add a benchenv.toml, or [tool.benchenv] to pyproject.toml"
    )


def _configurations_in(
    folder: Path, mistakes: list[str]
) -> Iterator[tuple[Place, Mapping[str, Any]]]:
    place = Place(folder / "benchenv.toml", mistakes)
    if place.file.exists():
        table = load(place) or {}
        if "tool" in table:
            (place / "tool").complain("in this file, keys go without the [tool.benchenv] prefix")
        yield place, table
    place = Place(folder / "pyproject.toml", mistakes)
    if place.file.exists():
        tools = (load(place) or {}).get("tool")
        if isinstance(tools, dict) and "benchenv" in tools:
            place = place / "tool" / "benchenv"
            yield place, place.parse(values.table, tools["benchenv"]) or {}


def load_project(start: Path) -> Project:
    """Reads the configuration and every scenario, and reports all their mistakes together."""
    place, table = find_configuration(start)
    root = place.file.parent
    found = read_keys(Project, table, place, nested=["toolchains", "suites"])
    toolchains = {
        name: read_toolchain(name, section, at, root)
        for name, section, at in _sections(found.pop("toolchains", {}), place / "toolchains")
    }
    suites = {
        name: read_suite(name, section, at)
        for name, section, at in _sections(found.pop("suites", {}), place / "suites")
    }
    project = Project(
        root=root,
        place=place,
        toolchains=toolchains or {"default": Toolchain("default")},
        suites=suites,
        scenarios=find_scenarios(root / found.get("scenarios_dir", "scenarios"), place.mistakes),
        **found,
    )
    _check_references(project)
    raise_mistakes(place.mistakes)
    return project


def _sections(tables: Any, place: Place) -> Iterator[tuple[str, Mapping[str, Any], Place]]:
    for name, section in (place.parse(values.table, tables) or {}).items():
        if (place / name).parse(values.name, name):
            yield name, (place / name).parse(values.table, section) or {}, place / name


def _check_references(project: Project) -> None:
    place = project.place
    if (name := project.baseline_suite) and name not in project.suites:
        (place / "baseline-suite").complain(
            f"unknown suite {name!r}; {suggest(name, project.suites)}"
        )
    _check_rounds(project, project, place)
    for name, suite in project.suites.items():
        _check_rounds(suite, project, place / "suites" / name)
        for toolchain in suite.toolchains:
            if toolchain not in project.toolchains:
                (place / "suites" / name / "toolchains").complain(
                    f"unknown toolchain {toolchain!r}; {suggest(toolchain, project.toolchains)}"
                )


def _check_rounds(own: Limits, project: Project, place: Place) -> None:
    least, most = own.min_rounds or project.min_rounds, own.max_rounds or project.max_rounds
    if (own.min_rounds or own.max_rounds) and least and most and least > most:
        (place / "min-rounds").complain(f"{least} is more than max-rounds, {most}; change one")
