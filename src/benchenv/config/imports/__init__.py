"""The `[import]` table: benchmarks that exist already, and run unchanged."""

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path, PurePath
from typing import Any

from benchenv.config import values
from benchenv.config.imports import torchbench
from benchenv.config.tables import Place, key
from benchenv.files import absolute
from benchenv.wording import suggest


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
    torchbench: tuple[str, ...] = key(values.many(values.text), ())
    torchbench_models: tuple[str, ...] = key(values.many(values.text), ())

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
        self._check_torchbench(root, place)

    def _check_torchbench(self, root: Path, place: Place) -> None:
        found = {path: torchbench.names_in(Path(absolute(path, root))) for path in self.torchbench}
        for path in (path for path, names in found.items() if not names):
            (place / "torchbench").complain(
                f"{path} has no models in {torchbench.MODELS}; give the top folder of a checkout "
                "of pytorch/benchmark"
            )
        names, at = [name for each in found.values() for name in each], place / "torchbench-models"
        if self.torchbench_models and not found:
            at.complain('it needs a checkout; add torchbench = ["PATH"]')
        for pattern in self.torchbench_models if names else ():
            if not torchbench.matching(names, pattern):
                at.complain(f"{pattern!r} matches no model; {suggest(pattern, names)}")
