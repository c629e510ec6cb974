"""Finds and reads a project's configuration."""

import dataclasses
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from benchenv.config import placeholders, values
from benchenv.config.backends import read_backends, unknown
from benchenv.config.deps import Dep, Hardware, read_dep
from benchenv.config.imports import Imports
from benchenv.config.project import Project
from benchenv.config.scenarios import find_scenarios
from benchenv.config.slurm import Slurm
from benchenv.config.suites import Limits, Suite, read_suite
from benchenv.config.tables import Place, load, raise_mistakes, read_keys
from benchenv.config.toolchains import Toolchain, read_toolchain
from benchenv.errors import UsageError
from benchenv.files import shown
from benchenv.wording import suggest

_MISSPELT = "(?i:bench[-_]?env)"  # every key has a default, so it would pass without a word


def find_configuration(start: Path) -> tuple[Place, Mapping[str, Any]]:
    """The nearest configuration at or above a folder, not yet validated."""
    for folder in (start, *start.parents):
        if found := configuration_in(folder):
            return found
        if (folder / ".git").exists():
            break
    # Every key has a default, so a scenarios folder alone makes a project.
    for folder in (start, *start.parents):
        if (folder / "scenarios").is_dir():
            return Place(folder / "benchenv.toml", []), {}
        if (folder / ".git").exists():
            break
    raise UsageError(
        f"no benchenv project at or above {start}; "
        "run `benchenv init`, or add a benchenv.toml or [tool.benchenv] to pyproject.toml"
    )


def configuration_in(folder: Path) -> tuple[Place, Mapping[str, Any]] | None:
    mistakes: list[str] = []
    found = list(_configurations_in(folder, mistakes))
    raise_mistakes(mistakes)
    if len(found) > 1:
        raise UsageError(
            f"both {shown(found[0][0].file)} and [tool.benchenv] in "
            f"{shown(found[1][0].file)} configure benchenv; keep one of them"
        )
    return found[0] if found else None


def _configurations_in(
    folder: Path, mistakes: list[str]
) -> Iterator[tuple[Place, Mapping[str, Any]]]:
    place = Place(folder / "benchenv.toml", mistakes)
    if place.file.exists():
        table = load(place) or {}
        if "tool" in table:
            (place / "tool").complain("in this file, keys go without the [tool.benchenv] prefix")
        yield place, table
    elif misnamed := [p for p in _near_misses(folder) if p.is_file()]:
        Place(misnamed[0], mistakes).complain("this file is not read; rename it to benchenv.toml")
    place = Place(folder / "pyproject.toml", mistakes)
    if place.file.exists():
        tools = (load(place) or {}).get("tool")
        if isinstance(tools, dict) and "benchenv" in tools:
            place = place / "tool" / "benchenv"
            yield place, place.parse(values.table, tools["benchenv"]) or {}
        for name in tools if isinstance(tools, dict) else ():
            if name != "benchenv" and re.fullmatch(_MISSPELT, name):
                Place(place.file, mistakes, ("tool", name)).complain("write [tool.benchenv]")


def _near_misses(folder: Path) -> list[Path]:
    name = re.compile(rf"{_MISSPELT}\.toml(\.txt)?")
    return [path for path in folder.glob("[bB]*") if name.fullmatch(path.name)]


def load_project(start: Path) -> Project:
    """Reads the configuration and every scenario, and reports all their mistakes together."""
    place, table = find_configuration(start)
    project = read_settings(place, table, place.file.parent)
    for name, dep in project.deps.items():
        if dep.path and not os.path.isdir(dep.path):
            (place / "deps" / name / "path").complain(f"there is no folder {dep.path}")
    project.imports.check(project.root, place / "import")
    folder = project.scenarios_folder
    scenarios = find_scenarios(folder, project.artifacts, place.mistakes, project.backends)
    raise_mistakes(place.mistakes)
    return dataclasses.replace(project, scenarios=scenarios)


def read_settings(place: Place, table: Mapping[str, Any], root: Path) -> Project:
    """A project without its scenarios. Any mistakes are left in the place's list."""
    sections = ["toolchains", "suites", "deps", "hardware", "backends", "import", "slurm"]
    found = read_keys(Project, table, place, nested=sections)
    toolchains = {
        name: read_toolchain(name, section, at, root)
        for name, section, at in _sections(found.pop("toolchains", {}), place / "toolchains")
    }
    deps = {
        name: read_dep(name, section, at, root)
        for name, section, at in _sections(found.pop("deps", {}), place / "deps")
    }
    hardware = {
        name: Hardware(name, **read_keys(Hardware, section, at))
        for name, section, at in _sections(found.pop("hardware", {}), place / "hardware")
    }
    artifacts = [name for dep in deps.values() for name in dep.artifacts]
    suites = {
        name: read_suite(name, section, at, artifacts)
        for name, section, at in _sections(found.pop("suites", {}), place / "suites")
    }
    imports = (place / "import").parse(values.table, found.pop("import", {})) or {}
    slurm = (place / "slurm").parse(values.table, found.pop("slurm", {})) or {}
    project = Project(
        slurm=Slurm(**read_keys(Slurm, slurm, place / "slurm")),
        imports=Imports(**read_keys(Imports, imports, place / "import")),
        deps=deps,
        hardware=hardware,
        backends=read_backends(found.pop("backends", {}), place / "backends"),
        root=root,
        place=place,
        toolchains=toolchains or {"default": Toolchain("default")},
        suites=suites,
        scenarios={},
        **found,
    )
    _check_references(project)
    return project


def _sections(tables: Any, place: Place) -> Iterator[tuple[str, Mapping[str, Any], Place]]:
    for name, section in (place.parse(values.table, tables) or {}).items():
        if (place / name).parse(values.name, name):
            yield name, (place / name).parse(values.table, section) or {}, place / name


def _check_rounds(own: Limits, project: Project, place: Place) -> None:
    least, most = own.min_rounds or project.min_rounds, own.max_rounds or project.max_rounds
    if (own.min_rounds or own.max_rounds) and least and most and least > most:
        (place / "min-rounds").complain(f"{least} is more than max-rounds, {most}; change one")


def _check_options(suite: Suite, project: Project, place: Place) -> None:
    place.complain("\n".join(unknown(suite.backend_options, project.backends)))
    for name, options in suite.backend_options.items():
        backend = project.backends.get(name)
        if options and backend and not backend.takes_options:
            place.complain(f"the {name} backend takes no options")
        elif backend and (known := backend.option_names):
            for option in sorted(options.keys() - set(known)):
                (place / name).complain(f"unknown option {option!r}; {suggest(option, known)}")


def _check_references(project: Project) -> None:
    place = project.place

    def check(at: Place, what: str, names: Iterable[str | None], known: Collection[str]) -> None:
        for name in names:
            if name and name not in known:
                at.complain(f"unknown {what} {name!r}; {suggest(name, known)}")

    check(place / "baseline-suite", "suite", [project.baseline_suite], project.suites)
    _check_rounds(project, project, place)
    for name, suite in project.suites.items():
        _check_rounds(suite, project, place / "suites" / name)
        check(place / "suites" / name / "backends", "backend", suite.backends, project.backends)
        _check_options(suite, project, place / "suites" / name / "backend-options")
        check(
            place / "suites" / name / "toolchains",
            "toolchain",
            suite.toolchains,
            {**project.implied, **project.toolchains},
        )
    for name, toolchain in project.toolchains.items():
        check(place / "toolchains" / name / "deps", "dep", toolchain.deps or (), project.deps)
    for name, hardware in project.hardware.items():
        at = place / "hardware" / name
        check(at / "toolchain", "toolchain", [hardware.toolchain], project.toolchains)
        check(at / "deps", "dep", hardware.deps, project.deps)
    for name, dep in project.deps.items():
        check(place / "deps" / name / "after", "dep", dep.after, project.deps)
        _check_artifacts(dep, project)


def _check_artifacts(dep: Dep, project: Project) -> None:
    place, others = (
        project.place / "deps" / dep.name,
        [d for d in project.deps.values() if d != dep],
    )
    for other in others:
        for name in sorted(dep.artifacts.keys() & other.artifacts.keys()):
            (place / "artifacts").complain(f"{other.name} has an artifact {name!r} too; rename one")
    earlier = [name for other in others if other.name in dep.after for name in other.artifacts]
    placeholders.check(dep.build or (), ["python", *earlier], place / "build")
