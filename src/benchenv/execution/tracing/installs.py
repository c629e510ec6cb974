"""Finds the project itself among an environment's packages, where both sides would share it."""

import contextlib
import importlib.metadata
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

import tomli
from packaging.utils import canonicalize_name

from benchenv.execution.sides import SideSetup
from benchenv.sources.path_maps import tree_of

_EDITABLE = ("*.pth", "*.egg-link", "__editable__*.py")


class Install(NamedTuple):
    name: str
    source: Path  # the folder of the working tree that it was made from
    files: set[str]


def _name_in(folder: Path) -> str | None:
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        tables = tomli.loads((folder / "pyproject.toml").read_text("utf-8-sig"))
        return canonicalize_name(tables["project"]["name"])
    return None


def _origin(package: importlib.metadata.Distribution) -> Path | None:
    with contextlib.suppress(ValueError, KeyError, TypeError):
        url = urlsplit(json.loads(package.read_text("direct_url.json") or "")["url"])
        return Path(unquote(url.path)).resolve() if url.scheme == "file" else None
    return None


def of_the_project(setup: SideSetup) -> Iterator[Install]:
    """Finds packages that were installed from the project's folder, or that have its name."""
    environment, original = setup.environment, setup.project.original
    top = tree_of(original)
    folders = {_name_in(folder): folder for folder in (top, original.root.resolve())}
    sites = [site for site in environment.inventory.sites if Path(site) != environment.deps_site]
    for package in importlib.metadata.distributions(path=sites):
        name, origin = canonicalize_name(package.metadata["Name"] or ""), _origin(package)
        is_from_here = origin and origin.is_relative_to(top) and origin.is_dir()
        if source := origin if is_from_here else folders.get(name):
            code = (file for file in package.files or () if ".dist-info" not in file.parts[0])
            files = {os.path.normpath(str(file.locate())) for file in code if file.suffix != ".pth"}
            yield Install(name, source, {file for file in files if "__editable__" not in file})


def way_to_the_working_tree(setup: SideSetup) -> str | None:
    """Names a way in which a command that could not be traced may import the working tree."""
    environment, top = setup.environment, tree_of(setup.project.original)
    for entry in map(Path, environment.variables.get("PYTHONPATH", "").split(os.pathsep)):
        if entry.is_relative_to(top) and not setup.is_internal(entry):
            return "PYTHONPATH"
    if not environment.toolchain.interpreter or environment.deps:
        return None  # a dep comes before an editable install
    for site in map(Path, environment.inventory.sites):
        for file in (file for pattern in _EDITABLE for file in site.glob(pattern)):
            if bytes(top) in file.read_bytes():
                return f"the editable install {file.name}"
    return next((f"its installed {each.name}" for each in of_the_project(setup)), None)
