"""A side's scenarios and the helpers that they share."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from benchenv.config.project import Project
from benchenv.files import digest
from benchenv.sources import trees

# With any of these, code can reach a helper without naming it.
_INDIRECT = re.compile(r"\b(import_module|__import__|runpy|pkgutil|r?glob|listdir|iterdir)\b")
_SIBLING = re.compile(r"(?:\bfrom\s+|\bimport\s+|\.\./)([\w-]+)")


class ScenarioFolder:
    """One side's scenarios folder. `entries` has the files of each scenario and helper."""

    def __init__(self, project: Project) -> None:
        self.folder = project.scenarios_folder.resolve()
        self.entries: dict[str, list[Path]] = {}
        for path in trees.source_files(self.folder, [project.data, project.home]):
            self.entries.setdefault(path.relative_to(self.folder).parts[0], []).append(path)
        scenarios = {s.name for found in project.scenarios.values() for s in found}
        self.helpers = [name for name in self.entries if name not in scenarios and name[0] != "."]
        self._parts: dict[str | None, str] = {}

    def _used(self, scenario: str) -> Iterator[str]:
        """Yields the scenario, and the helpers that its code names directly or indirectly."""
        pending, found = [scenario], {scenario}
        while pending:
            yield (name := pending.pop())
            files = filter(trees.is_code, self.entries.get(name, ()))
            code = " ".join(path.read_text(errors="replace") for path in files if path.is_file())
            named = {
                helper
                for helper in self.helpers
                if _INDIRECT.search(code) or re.search(rf"\b{re.escape(Path(helper).stem)}\b", code)
            }
            named.update(name for name in _SIBLING.findall(code) if name in self.entries)
            pending += sorted(named - found)
            found |= named

    def _part(self, name: str | None) -> str:
        """Returns the fingerprint of one scenario, or of all helpers if `name` is None."""
        if name not in self._parts:
            names = [name] if name else self.helpers
            # scenario.toml is left out, so that editing a timeout does not cause a recompile.
            files = [p for n in names for p in self.entries.get(n, ()) if p.name != "scenario.toml"]
            self._parts[name] = trees.fingerprint(filter(trees.is_code, files), self.folder)
        return self._parts[name]

    def cache_key(self, scenario: str) -> str:
        """Digests a scenario and all helpers. A needless compile costs less than a stale one."""
        return digest(self._part(scenario), self._part(None), length=32)

    def code_of(self, scenario: str) -> str:
        """Returns a digest of a scenario's own code, without its settings or the helpers."""
        files = {
            str(name): path.read_text("utf-8-sig", errors="replace")
            for name, path in self.own_files(scenario).items()
            if trees.is_code(path) and path.name != "scenario.toml" and path.is_file()
        }
        return digest(files)

    def own_files(self, scenario: str) -> dict[Path, Path]:
        """Returns a scenario's files, keyed by their paths relative to its folder."""
        return {p.relative_to(self.folder / scenario): p for p in self.entries.get(scenario, ())}

    def all_files(self, scenario: str) -> dict[Path, Path]:
        """Returns `own_files`, with the files of the helpers that the scenario uses."""
        shared = (name for name in self._used(scenario) if name != scenario)
        files = (path for name in shared for path in self.entries[name])
        return self.own_files(scenario) | {".." / p.relative_to(self.folder): p for p in files}

    def borrow(self, scenario: str, today: "ScenarioFolder") -> Path:
        """Copies a scenario here, where its relative paths and imports reach this side's code."""
        folder = self.folder / (f".today.{scenario}" if scenario in self.entries else scenario)
        if not folder.exists():
            origin = (today.folder / scenario).resolve()
            trees.copy(trees.source_files(origin), origin, folder)
            for helper in today.helpers:
                if not os.path.lexists(self.folder / helper):
                    trees.copy(today.entries[helper], today.folder, self.folder)
        return folder
