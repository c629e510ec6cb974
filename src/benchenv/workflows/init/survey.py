"""What a project says of itself: its package, its requirements and its environments."""

import contextlib
import dataclasses
import functools
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tomli
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

_PYTHONS = ("3.12", "3.11", "3.13", "3.14", "3.10")
_LOCKS = {"uv.lock": "package", "poetry.lock": "package", "pylock.toml": "packages"}
_OLD_STYLE = ("setup.py", "setup.cfg")


def text_of(path: Path) -> str:
    return path.read_text(encoding="utf-8-sig", errors="replace") if path.is_file() else ""


def _toml(path: Path) -> dict[str, Any]:
    with contextlib.suppress(ValueError):
        return tomli.loads(text_of(path))
    return {}


def _inside(table: Any, *keys: str) -> Any:
    for key in keys:
        table = table.get(key) if isinstance(table, dict) else None
    return table


def _requirements(lines: Any) -> Iterator[Requirement]:
    if not isinstance(lines, list):
        return
    for line in lines:
        with contextlib.suppress(InvalidRequirement):
            yield Requirement(re.split(r"\s(?:#|--|\\)", str(line))[0].strip())


@dataclasses.dataclass
class Survey:
    root: Path

    @functools.cached_property
    def _pyproject(self) -> dict[str, Any]:
        return _toml(self.root / "pyproject.toml")

    def _says(self, *keys: str) -> Any:
        return _inside(self._pyproject, *keys)

    @property
    def package(self) -> str | None:
        """The project's package name, or None if it cannot be built into a wheel."""
        given = self._says("project", "name") or self._says("tool", "poetry", "name")
        name = re.sub(r"[^a-z0-9]+", "-", str(given or self.root.name).lower()).strip("-")
        opted_out = (
            self._says("tool", "uv", "package"),
            self._says("tool", "poetry", "package-mode"),
        )
        module = name.replace("-", "_")
        has_code = given and any((self.root / top / module).is_dir() for top in ("", "src"))
        builds = self._says("build-system") or (self.root / "setup.py").is_file() or has_code
        return (name or "project") if builds and False not in opted_out else None

    @property
    def discovers_packages(self) -> bool:
        """Whether setuptools guesses the package, and so fails if a second folder appears."""
        backend = str(self._says("build-system", "build-backend") or "setuptools")
        settings = self._says("tool", "setuptools") or {}
        old_style = "".join(text_of(self.root / name) for name in _OLD_STYLE)
        return bool(
            self.package
            and backend.startswith("setuptools")
            and not (self.root / "src").is_dir()
            and not any(key in settings for key in ("packages", "py-modules", "package-dir"))
            and not re.search(r"\b(packages|py_modules)\s*=", old_style)
        )

    @property
    def required(self) -> list[Requirement]:
        """The requirements that the project needs to run."""
        listed = text_of(self.root / "requirements.txt").splitlines()
        return [*_requirements(self._says("project", "dependencies") or listed)]

    @property
    def mentioned(self) -> list[Requirement]:
        """All requirements that the project lists, for any purpose."""
        groups = (self._says("project", "optional-dependencies"), self._says("dependency-groups"))
        lists = [lines for group in groups if isinstance(group, dict) for lines in group.values()]
        for pattern in ("*requirements*.txt", "requirements/*.txt"):
            lists += [text_of(file).splitlines() for file in sorted(self.root.glob(pattern))]
        old_style = "".join(text_of(self.root / name) for name in _OLD_STYLE)
        lists.append(re.findall(r"(?<![\w-])torch *[<>=~!]=?[\w.*+<>=~!, ]*\w\*?", old_style))
        return [*self.required, *(found for lines in lists for found in _requirements(lines))]

    def asks_for(self, name: str) -> SpecifierSet:
        wanted = (r for r in self.mentioned if canonicalize_name(r.name) == name and r.specifier)
        here = (r for r in wanted if not r.marker or r.marker.evaluate({"extra": ""}))
        return next((found.specifier for found in here), SpecifierSet())

    def versions_of(self, name: str) -> Iterator[tuple[str, str]]:
        """Yields each installed or locked version of a package, and where it was found."""
        for site in self._sites():
            for found in sorted(site.glob(f"{name}-[0-9]*.dist-info")):
                yield found.stem.partition("-")[2], "installed"
        for file, key in _LOCKS.items():
            for package in _toml(self.root / file).get(key, ()):
                if _inside(package, "name") == name:
                    yield str(package.get("version")), f"in {file}"

    def _sites(self) -> Iterator[Path]:
        """Yields site-packages folders: the project's own first, then the active ones."""
        active = filter(None, map(os.environ.get, ("VIRTUAL_ENV", "CONDA_PREFIX")))
        for home in (self.root / ".venv", self.root / "venv", *map(Path, active), Path(sys.prefix)):
            yield from sorted(home.glob("lib/python3.*/site-packages"), reverse=True)

    @property
    def python(self) -> str:
        """The Python version to pin. Both benchenv and the project must support it."""
        try:
            supported = SpecifierSet(str(self._says("project", "requires-python") or ""))
        except InvalidSpecifier:
            supported = SpecifierSet()
        places = [text_of(self.root / ".python-version"), *(s.parent.name for s in self._sites())]
        matches = (re.search(r"3\.[1-9]\d", text) for text in places)
        found = [match[0] for match in matches if match]
        running = f"{sys.version_info.major}.{sys.version_info.minor}"
        choices = (*found, running, *_PYTHONS)
        fitting = (v for v in choices if f"{v}.99" in supported or v in supported)
        return next(fitting, running)
