"""Whether the sides can be forks of one parent, and what a parent may import for them."""

import importlib.metadata
import itertools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from benchenv.environments.deps.overlays import LINK_TO_TOOLCHAIN
from benchenv.environments.variables import CACHES
from benchenv.execution.sides import SideSetup
from benchenv.execution.workers.specs import forks
from benchenv.sources.leading_imports import Import, leading_imports
from benchenv.wording import brief

_HARMLESS_PTH = (LINK_TO_TOOLCHAIN, "_virtualenv.pth")
# Nothing reads these while a parent imports.
_LATE_ENTRY_POINTS = ("console_scripts", "gui_scripts", "pytest11")
_INDUCTOR = "TORCHINDUCTOR_CACHE_DIR"
_SEARCH_PATHS = ("PYTHONPATH", "LD_LIBRARY_PATH", "LD_PRELOAD")


def have_one_toolchain(setups: Sequence[SideSetup]) -> bool:
    return len(setups) > 1 and len({setup.base_python for setup in setups}) == 1


def have_one_python(setups: Sequence[SideSetup]) -> bool:
    return len({setup.python for setup in setups}) == 1


def obstacles(setups: Sequence[SideSetup]) -> Iterator[str]:
    """Says why sides with one toolchain cannot share a parent."""
    if names := chosen_variables(setups):
        yield f"their variables differ ({brief(names, 3)})"
    for name in _SEARCH_PATHS:
        entries = setups[0].environment.variables.get(name, "")
        is_library = name == "LD_PRELOAD" and "/" not in entries  # which is found by its name
        if entries and not is_library and not all(map(os.path.isabs, entries.split(os.pathsep))):
            yield f"{name} has a relative entry, which is another folder on each side"
    plan = setups[0].plan
    has_preloads = any(setups[0].project.backends[name].preloads for name in plan.backends)
    if has_preloads and not plan.device.is_accelerator and _INDUCTOR in own_variables(setups):
        yield "each side has its own compile cache, which torch chooses as it is imported"
    if not have_one_python(setups):
        for setup in setups:
            yield from _early_effects(setup)


def _early_effects(setup: SideSetup) -> Iterator[str]:
    """What a side's deps do before they are imported."""
    if not (site := setup.environment.deps_site):
        return
    for name in {"torch", "sitecustomize", "usercustomize"} & _modules_in(site):
        yield f"each side has its own {name}"
    for file in site.glob("*.pth"):
        if file.name not in _HARMLESS_PTH:
            yield f"a dep's {file.name} takes effect when Python starts"
    for package in importlib.metadata.distributions(path=[str(site)]):
        for group in package.entry_points.groups.difference(_LATE_ENTRY_POINTS):
            yield f"{package.name} has a plug-in for {group}, which an import may load"


def _modules_in(folder: Path | None) -> set[str]:
    names = {name.partition(".")[0] for name in os.listdir(folder)} if folder else set()
    return {name for name in names if name.isidentifier()} - {"__pycache__", "_virtualenv"}


def own_modules(setups: Sequence[SideSetup]) -> list[str]:
    """The modules and packages of all sides' deps, unless the sides use one and the same build."""
    if have_one_python(setups):
        return []
    modules = {name for each in setups for name in _modules_in(each.environment.deps_site)}
    packages = (dep.package for each in setups for dep in each.environment.deps.values())
    return sorted(modules | {name.replace("-", "_") for name in packages if name})


def own_variables(setups: Sequence[SideSetup]) -> list[str]:
    """The variables that differ, apart from PATH, which only starts with another folder."""
    first, *others = (each.environment.variables.items() for each in setups)
    differing = {name for other in others for name, _ in first ^ other}
    paths = {each.environment.toolchain.env.get("PATH") for each in setups}
    return sorted(differing - {"PATH"} if len(paths) == 1 else differing)


def chosen_variables(setups: Sequence[SideSetup]) -> list[str]:
    """Those of `own_variables` that are not benchenv's cache folders."""
    return [name for name in own_variables(setups) if name not in CACHES]


def entry_of(setup: SideSetup, setups: Sequence[SideSetup]) -> dict[str, Any]:
    """The arguments of `side_entry.enter`."""
    environment = setup.environment
    has_own_deps = environment.deps_site and not have_one_python(setups)
    return {
        "root": str(setup.project.root),
        "variables": {n: environment.variables[n] for n in ("PATH", *own_variables(setups))},
        "python": setup.python if has_own_deps else None,
        "packages": str(environment.deps_site) if has_own_deps else None,
    }


def third_party(setups: Sequence[SideSetup]) -> tuple[list[Import], list[str]]:
    """The imports that every forked case starts with, and the modules of the cases' folders.

    What only some cases import is left out, since an import may change how other code runs.
    """
    common: list[Import] | None = None
    folders = set[Path]()
    for setup in setups:
        plan, site = setup.plan, setup.environment.deps_site
        cases = [own for p in plan.cases if forks(own := p.on(setup.side), plan)]
        # Some modules start the GPU as they load, and a fork cannot use it after that.
        if plan.device.is_accelerator or any(own.case.origin for own in cases):
            return [], []
        if "PYTHONPATH" in setup.environment.variables:
            return [], []  # so the user's own modules may lie anywhere
        for folder in dict.fromkeys(own.scenario.folder for own in cases):
            searched = [folder, *filter(None, [site]), folder.parent]
            found = leading_imports(folder / "scenario.py", searched)
            found = [each for each in found if each != ("torch",)]
            # Only a common start, since an import may set something that a later one reads.
            pairs = zip(common or found, found, strict=False)
            if not (common := [a for a, _ in itertools.takewhile(lambda p: p[0] == p[1], pairs)]):
                return [], []
            folders.add(folder)
    return common or [], sorted({name for folder in folders for name in _modules_in(folder)})
