"""What differs between today's side and the reference side, in their sources and their builds."""

import functools
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from benchenv.execution.sides import SideSetup
from benchenv.execution.tracing.source_changes import SourceChanges
from benchenv.execution.workers import sharing
from benchenv.files import shown
from benchenv.planning.plan import Plan
from benchenv.sources import trees
from benchenv.sources.path_maps import PathMap, tree_of
from benchenv.worker.backends import BACKENDS

_PROSE = (".md", ".rst", ".adoc", ".txt", "")


class Differences:
    """Every file is known by its real path on today's side."""

    def __init__(self, plan: Plan, today: SideSetup, past: SideSetup) -> None:
        self._plan, self._today, self._past = plan, today, past
        self._forth = PathMap(today.project, past.project)
        self._back = PathMap(past.project, today.project)
        self._site, self._past_site = (
            site.resolve() if (site := each.environment.deps_site) else None
            for each in (today, past)
        )
        self.real = functools.cache(lambda path: Path(os.path.realpath(path)))
        self.twin_of = functools.cache(self._twin_of)
        self.differs = functools.cache(self._differs)
        self._of_today = functools.cache(self._from_past)

    def _twin_of(self, path: Path) -> Path | None:
        """The reference side's version, which need not exist. None if both use the same file."""
        if self._site and self._past_site and path.is_relative_to(self._site):
            relative = path.relative_to(self._site)
            return None if _is_about_the_build(relative) else self._past_site / relative
        return None if self._today.is_internal(path) else self._forth.of(path)

    def _from_past(self, path: Path) -> Path:
        if self._site and self._past_site and path.is_relative_to(self._past_site):
            return self._site / path.relative_to(self._past_site)
        return self._back.of(path) or path

    def _differs(self, path: Path) -> bool:
        twin = self.twin_of(path)
        return bool(twin and twin != path and not trees.have_same_content(path, twin))

    def among(self, read_today: Iterable[str], read_in_past: Iterable[str]) -> list[Path]:
        """The files that differ, of those that either side read."""
        ours, theirs = set(map(self.real, read_today)), set(map(self.real, read_in_past))
        shared = ours & theirs
        return sorted(filter(self.differs, {*ours, *map(self._of_today, theirs)} - shared))

    def name_of(self, path: Path) -> str:
        is_built = self._site and path.is_relative_to(self._site)
        return str(path.relative_to(self._site)) if self._site and is_built else shown(path)

    @functools.cached_property
    def _built(self) -> list[Path]:
        if not (self._site and self._past_site):
            return []
        found = (path for site in (self._site, self._past_site) for path in site.rglob("*"))
        return sorted({self._from_past(path) for path in found if path.is_file()})

    @functools.cached_property
    def modules(self) -> dict[str, list[Path]]:
        """The user's Python files on either side, by the last part of their module's name."""
        assert self._plan.reference
        past = self._plan.reference.snapshot
        sources = {*self._plan.sources.files, *map(self._from_past, past.files if past else ())}
        built = defaultdict(list)
        for path in self._built:
            built[path.name].append(path)
        # A dep's source is imported only as its built copy.
        own = (p for p in sources if not any(self._is_copy(p, b) for b in built.get(p.name, ())))
        found = defaultdict(list)
        for path in (path for path in (*own, *self._built) if path.suffix == ".py"):
            found[path.parent.name if path.stem == "__init__" else path.stem].append(path)
        return dict(found)

    def _is_copy(self, source: Path, built: Path) -> bool:
        has_its_name = str(source).endswith(os.sep + self.name_of(built))
        return has_its_name and trees.have_same_content(source, built)

    @functools.cached_property
    def _changed(self) -> list[Path]:
        assert self._plan.reference
        return SourceChanges(self._plan, self._plan.reference).all

    @functools.cached_property
    def may_have_other_text(self) -> bool:
        """Whether prose differs, or the repository is too large to be compared in full."""
        is_whole = tree_of(self._plan.project) in self._plan.sources.folders
        return not is_whole or any(path.suffix != ".py" for path in self._changed)

    def for_all_cases(self) -> Iterator[str]:
        """The differences that could affect any case without showing in its trace."""
        yield from self._in_environments()
        yield from self._in_files()

    def _in_environments(self) -> Iterator[str]:
        plan, both = self._plan, [self._past, self._today]
        if not sharing.have_one_toolchain(both):
            yield "the sides' locks differ"
        if sharing.chosen_variables(both):
            yield "the sides' variables differ"
        if plan.suite.prepare:
            yield "the suite has prepare commands, whose code is not followed"
        if any(backend not in BACKENDS for backend in plan.backends):
            yield "the project's own backend is not followed"
        old, new = (each.environment.deps for each in both)
        for name in sorted(old.keys() ^ new.keys()):
            yield f"only one side has the dep {name}"
        for name, dep in new.items():
            if (dep.artifacts or not dep.package) and dep.revision != old[name].revision:
                yield f"the build of {name} differs"

    def _in_files(self) -> Iterator[str]:
        plan = self._plan
        for link in filter(Path.is_symlink, plan.sources.files):
            twin = self._forth.of(link)
            if twin and not (twin.is_symlink() and twin.readlink() == link.readlink()):
                yield f"the link {shown(link)} differs"
        sources = (p for p in self._changed if self._may_be_data(p))
        for path in (*sources, *filter(self.differs, self._built)):
            if path.suffix != ".py":
                yield f"{self.name_of(path)} differs, and any case might come to read it"

    def _may_be_data(self, path: Path) -> bool:
        parts = Path(os.path.relpath(path, self._plan.sources.base)).parts
        is_prose = trees.is_prose(path) and path.suffix.lower() in _PROSE
        return not (is_prose or parts[0] in (".github", ".gitignore"))


def _is_about_the_build(path: Path) -> bool:
    """Such a file has a path, a time or the README in it. The version is in its folder's name."""
    is_metadata = path.parts[0].endswith(".dist-info") and path.name != "entry_points.txt"
    return is_metadata or "__pycache__" in path.parts
