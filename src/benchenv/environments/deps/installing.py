"""Brings what a build made up to date with today's sources, and compiles nothing."""

import csv
import importlib.metadata
import shutil
from collections.abc import Mapping
from pathlib import Path

from packaging.utils import parse_wheel_filename

from benchenv.environments.context import ProvisionContext
from benchenv.environments.deps.build_records import BuildRecord, Replacements, path_in
from benchenv.errors import ProvisionError
from benchenv.files import remove
from benchenv.sources import trees


def install_wheel(
    context: ProvisionContext, wheel: Path, python: Path, site: Path, log: Path
) -> importlib.metadata.Distribution:
    """Returns the installed package. Raises ProvisionError."""
    options = ["--no-deps", "--no-index", "--reinstall", "--no-cache"]
    context.uv(["pip", "install", "-p", python, *options, wheel], log, f"install {wheel.name}")
    name = parse_wheel_filename(wheel.name)[0]
    for found in importlib.metadata.distributions(name=name, path=[str(site)]):
        return found
    raise ProvisionError(f"{wheel.name} installed nothing", log)


def replace_files(
    package: importlib.metadata.Distribution, site: Path, folder: Path, replacements: Replacements
) -> None:
    """Puts files of the dep's folder in place of those that came from its wheel."""
    listing = next(site / file for file in package.files or () if file.match("*.dist-info/RECORD"))
    for place, name in replacements.items():
        target = path_in(site, place)
        if name and not target.exists():
            # The next install removes only the files that are listed.
            with listing.open("a", encoding="utf-8", newline="") as file:
                csv.writer(file, lineterminator="\n").writerow([target.relative_to(site), "", ""])
        remove(target)
        if name:
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(path_in(folder, name), target)


def update_copy(record: BuildRecord, files: Mapping[str, str], folder: Path, copy: Path) -> None:
    """Copies the changed files that the build did not use, since an artifact may read them."""
    changed = [n for n in record.files.keys() | files.keys() if record.files.get(n) != files.get(n)]
    for name in changed:
        remove(path_in(copy, name))
    today = [path_in(folder, name) for name in files]
    trees.copy(
        [path_in(folder, name) for name in changed if name in files], folder, copy, later=today
    )
