"""A toolchain's deps: where each is, what it requires, and the order to build them in."""

import dataclasses
import graphlib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import tomli
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from benchenv.config.deps import Dep
from benchenv.config.toolchains import Toolchain
from benchenv.environments import guards
from benchenv.environments.context import ProvisionContext
from benchenv.environments.deps.clones import Clone
from benchenv.errors import ProvisionError
from benchenv.files import shown
from benchenv.processes.secrets import without_logins

_LEGACY_BUILD = ["setuptools>=70.1"]  # the first that builds a wheel by itself


@dataclasses.dataclass(frozen=True)
class DepSource:
    dep: Dep
    folder: Path
    commit: str | None
    package: str  # the name that other packages require it by
    to_build: tuple[str, ...] = ()
    to_run: tuple[str, ...] = ()
    computes_requirements: bool = False  # whether only its build backend knows `to_run`
    asked_for: tuple[str, ...] = ()  # by its build backend, in addition to `to_build`
    was_asked: bool = False  # whether these are the backend's answers, and not from the lock
    backend: str = "setuptools.build_meta:__legacy__"
    backend_path: tuple[str, ...] = ()

    @property
    def is_package(self) -> bool:
        return self.dep.build is None

    @property
    def requirements(self) -> tuple[str, ...]:
        return (*self.to_build, *self.asked_for, *self.to_run)


def name_of(requirement: str) -> str:
    return canonicalize_name(Requirement(requirement).name)


def locate(context: ProvisionContext, toolchain: Toolchain, log: Path) -> list[DepSource]:
    """Finds a toolchain's deps, and clones them if needed. Raises ProvisionError."""
    found = []
    for dep in context.project.deps_of(toolchain):
        if dep.path:
            folder, commit = Path(dep.path), None
        else:
            clone = Clone.of(context, dep, log)
            with guards.exclusive(context, f"dep {dep.name}", "clone"):
                folder, commit = clone.folder, clone.ensure()
        source = DepSource(dep, folder, commit, canonicalize_name(dep.name))
        found.append(_as_package(source) if source.is_package else source)
    return found


def _as_package(source: DepSource) -> DepSource:
    file, name = source.folder / "pyproject.toml", source.dep.name
    if not file.exists() and not (source.folder / "setup.py").exists():
        raise ProvisionError(
            f"the dep {name} has no pyproject.toml or setup.py in {shown(source.folder)}; "
            "correct its path, or give it build commands"
        )
    try:
        tables = tomli.loads(file.read_text(encoding="utf-8-sig")) if file.exists() else {}
        project = tables.get("project", {})
        package = canonicalize_name(project.get("name", name))
        system = tables.get("build-system", {})
        computed = {"dependencies"}
        if source.dep.extras:
            computed.add("optional-dependencies")
        is_static = project and computed.isdisjoint(project.get("dynamic", ()))
        return dataclasses.replace(
            source,
            package=package,
            backend=system.get("build-backend", source.backend),
            backend_path=tuple(system.get("backend-path", ())),
            to_build=for_building(system.get("requires", _LEGACY_BUILD)),
            to_run=_tidy(_declared(project, package, source.dep)) if is_static else (),
            computes_requirements=not is_static,
        )
    except (ValueError, TypeError, AttributeError) as error:
        raise ProvisionError(f"{shown(file)} cannot be read: {error}".partition("\n")[0]) from None


def _declared(project: Mapping[str, Any], package: str, dep: Dep) -> Iterable[str]:
    optional = project.get("optional-dependencies", {})
    optional = {canonicalize_name(extra): lines for extra, lines in optional.items()}
    pending = [*project.get("dependencies", ()), f"{package}[{','.join(dep.extras)}]"]
    seen: set[str] = set()
    while pending:
        line = pending.pop()
        if name_of(line) != package:
            yield line
            continue
        for extra in set(map(canonicalize_name, Requirement(line).extras)) - seen:
            if extra not in optional:
                raise ProvisionError(f"the dep {dep.name} has no extra {extra!r}")
            seen.add(extra)
            pending += optional[extra]


def _tidy(lines: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted({without_logins(str(Requirement(line))) for line in lines}))


def for_building(lines: Iterable[str]) -> tuple[str, ...]:
    """A dep is built against the toolchain's torch, whatever version it asks for."""
    return _tidy(line for line in lines if name_of(line) != "torch")


def applicable(lines: Iterable[str], extras: Sequence[str], python: str) -> tuple[str, ...]:
    """Returns a built package's requirements that apply here, without their markers."""
    version = {"python_full_version": python, "python_version": ".".join(python.split(".")[:2])}
    found = []
    for requirement in map(Requirement, lines):
        marker, requirement.marker = requirement.marker, None
        if not marker or any(marker.evaluate(version | {"extra": e}) for e in ("", *extras)):
            found.append(str(requirement))
    return _tidy(found)


def prerequisites(source: DepSource, sources: Sequence[DepSource]) -> list[DepSource]:
    required = {"torch", *map(name_of, source.requirements)}
    return [
        other
        for other in sources
        if other is not source
        and (other.package in required or other.dep.name in source.dep.after)
        and not (other.package == "torch" and _comes_before(source, other))
    ]


def _comes_before(source: DepSource, torch: DepSource) -> bool:
    """Whether the torch dep needs this dep, which must then be built first."""
    return source.package in map(name_of, torch.requirements) or source.dep.name in torch.dep.after


def in_order(sources: Sequence[DepSource]) -> list[DepSource]:
    """Sorts deps so that each follows those that it requires, and otherwise as configured."""
    graph = {s.dep.name: [other.dep.name for other in prerequisites(s, sources)] for s in sources}
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        raise ProvisionError(f"deps require each other: {' -> '.join(error.args[1])}") from None
    ordered: dict[str, DepSource] = {}
    while waiting := [source for source in sources if source.dep.name not in ordered]:
        ready = next(s for s in waiting if ordered.keys() >= set(graph[s.dep.name]))
        ordered[ready.dep.name] = ready
    return list(ordered.values())
