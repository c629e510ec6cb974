"""The `[import]` table: benchmarks that exist already, and run unchanged."""

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path, PurePath
from typing import Any

from benchenv.config import values
from benchenv.config.tables import Place, key


def _path(value: Any) -> str:
    path = PurePath(os.path.normpath(values.text(value)))
    if path.is_absolute() or ".." in path.parts:
        raise ValueError(f"expected a path inside the project's folder, not {value!r}")
    return str(path)


@dataclasses.dataclass(frozen=True)
class Origin:
    """The benchmarks that one process collects."""

    kind: str
    paths: tuple[str, ...]
    arguments: tuple[str, ...] = ()
    prefix: str = ""  # starts the name of each of its cases

    @property
    def name(self) -> str:
        return self.prefix + self.kind

    def modules_named(self, root: Path, patterns: Sequence[str]) -> list[str]:
        """Returns the asv modules that `--only` patterns start with, if each starts with one."""
        parts = (pattern.removeprefix(self.prefix).partition(".") for pattern in patterns)
        names = [name if dot and rest else "" for name, dot, rest in parts]
        folder = root / self.paths[0]
        are_modules = all(
            name.isidentifier()
            and (os.path.isfile(folder / f"{name}.py") or os.path.isdir(folder / name))
            for name in names
        )
        return names if self.kind == "asv" and are_modules else []


@dataclasses.dataclass(frozen=True)
class Imports:
    pytest: tuple[str, ...] = key(values.many(_path), ())
    pytest_args: tuple[str, ...] = key(lambda v: () if v == [] else values.command(v), ())
    asv: tuple[str, ...] = key(values.many(_path), ())

    @property
    def origins(self) -> dict[str, Origin]:
        found = [Origin("pytest", self.pytest, self.pytest_args)] if self.pytest else []
        # Each asv folder is a package, and two may have one name, so each gets its own process.
        for number, path in enumerate(self.asv):
            found.append(Origin("asv", (path,), prefix=f"{path}/" if number else ""))
        return {origin.name: origin for origin in found}

    def requirements(self, root: Path) -> list[str]:
        code = (root / folder for folder in self.asv if (root / folder).is_dir())
        files = (file for folder in code for file in folder.rglob("*.py") if file.is_file())
        needed = ["pytest"] if self.pytest else []
        if any(b"asv_runner" in file.read_bytes() for file in files):
            needed.append("asv-runner")
        return needed

    def check(self, root: Path, place: Place) -> None:
        for path in self.pytest:
            if not (root / path).exists():
                (place / "pytest").complain(f"there is no file or folder {path}")
        for path in self.asv:
            if path == "." or not (root / path).is_dir():
                (place / "asv").complain(f"{path} is not a subfolder; give asv's benchmark_dir")
