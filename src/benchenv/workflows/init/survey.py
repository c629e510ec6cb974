"""What a project says of itself: its package, its requirements and its environments."""

import dataclasses
import functools
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from benchenv.sources import trees
from benchenv.workflows.init import declared
from benchenv.workflows.init.declared import Group, name_of
from benchenv.workflows.init.reading import ini_of, inside, setup_arguments, text_of, toml_of

_PYTHONS = ("3.12", "3.11", "3.13", "3.14", "3.10")
_LOCKS = {"uv.lock": "package", "poetry.lock": "package", "pylock.toml": "packages"}
_OLD_STYLE = ("setup.py", "setup.cfg")


@dataclasses.dataclass
class Survey:
    root: Path

    @functools.cached_property
    def _pyproject(self) -> dict[str, Any]:
        return toml_of(self.root / "pyproject.toml")

    def _says(self, *keys: str) -> Any:
        return inside(self._pyproject, *keys)

    def _old_style_says(self, section: str, key: str) -> Any:
        in_settings = inside(ini_of(self.root / "setup.cfg"), section, key)
        return in_settings or setup_arguments(self.root).get(key)

    @functools.cached_property
    def files(self) -> list[Path]:
        """The project's files, without those of its submodules, which are other projects."""
        files = [file for file in trees.source_files(self.root) if file.is_file()]
        folders = {folder for file in files for folder in file.parents}
        nested = {f for f in folders if self.root in f.parents and (f / ".git").exists()}
        return [file for file in files if nested.isdisjoint(file.parents)]

    @functools.cached_property
    def code(self) -> list[Path]:
        return [file for file in self.files if file.suffix == ".py"]

    @functools.cached_property
    def package(self) -> str | None:
        """The project's package name, or None if it cannot be built into a wheel."""
        given = self._says("project", "name") or self._says("tool", "poetry", "name")
        spelled = given or self._old_style_says("metadata", "name") or self.root.name
        name = re.sub(r"[^a-z0-9]+", "-", str(spelled).lower()).strip("-")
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

    @functools.cached_property
    def required(self) -> Group:
        """The requirements that the project needs to run."""
        found = declared.to_run(self.root)
        if found.requirements or self.package:
            return found
        return declared.file_group(self.root, self.root / "requirements.txt")

    @functools.cached_property
    def groups(self) -> list[Group]:
        """All lists of requirements that the project has, for any purpose."""
        return [self.required, *declared.other_groups(self.root, self.files)]

    def asks_for(self, name: str) -> SpecifierSet:
        # A file further down belongs to the docs or to an example, and not to the project.
        groups = [g for g in self.groups if Path(g.name).parent.name in ("", "requirements")]
        old_style = "".join(text_of(self.root / file) for file in _OLD_STYLE)
        computed = re.findall(rf"(?<![\w-]){name} *[<>=~!]=?[\w.*+<>=~!, ]*\w\*?", old_style)
        groups.append(declared.group_of("setup.py", computed))
        wanted = (r for g in groups for r in g.requirements if name_of(r) == name and r.specifier)
        here = (r for r in wanted if not r.marker or r.marker.evaluate({"extra": ""}))
        return next((found.specifier for found in here), SpecifierSet())

    def versions_of(self, name: str) -> Iterator[tuple[str, str]]:
        """Yields each installed or locked version of a package, and where it was found."""
        for site in self._sites():
            for found in sorted(site.glob(f"{name}-[0-9]*.dist-info")):
                yield found.stem.partition("-")[2], "installed"
        yield from self.locked_versions_of(name)

    def locked_versions_of(self, name: str) -> Iterator[tuple[str, str]]:
        for file, key in _LOCKS.items():
            for package in toml_of(self.root / file).get(key, ()):
                if inside(package, "name") == name:
                    yield str(package.get("version")), f"in {file}"

    def _sites(self) -> Iterator[Path]:
        """Yields site-packages folders: the project's own first, then the active ones."""
        active = filter(None, map(os.environ.get, ("VIRTUAL_ENV", "CONDA_PREFIX")))
        for home in (self.root / ".venv", self.root / "venv", *map(Path, active), Path(sys.prefix)):
            yield from sorted(home.glob("lib/python3.*/site-packages"), reverse=True)

    @functools.cached_property
    def python(self) -> str:
        """The Python version to pin. Both benchenv and the project must support it."""
        asked = self._says("project", "requires-python")
        asked = asked or self._old_style_says("options", "python_requires")
        asked = asked or self._says("tool", "poetry", "dependencies", "python")
        try:
            supported = SpecifierSet(str(asked or "").replace("^", ">="))
        except InvalidSpecifier:
            supported = SpecifierSet()
        places = [text_of(self.root / ".python-version"), *(s.parent.name for s in self._sites())]
        matches = (re.search(r"3\.[1-9]\d", text) for text in places)
        found = [match[0] for match in matches if match]
        running = f"{sys.version_info.major}.{sys.version_info.minor}"
        choices = (*found, running, *_PYTHONS)
        fitting = (v for v in choices if f"{v}.99" in supported or v in supported)
        return next(fitting, running)
