"""A project's sources, uncommitted edits included, and the copies that are kept of them."""

import dataclasses
import functools
import os
import re
import tarfile
import zlib
from collections import defaultdict
from collections.abc import Collection, Iterable
from pathlib import Path

from benchenv.config.project import DEPS_LOCK, LOCKS, Project
from benchenv.errors import UsageError
from benchenv.files import naming, shown
from benchenv.model.records import Layout
from benchenv.processes import credentials
from benchenv.processes.secrets import scrub
from benchenv.sources import git, trees

_SETTINGS = re.compile(
    r"(benchenv|pyproject|uv|poetry|pdm)\.(toml|lock)|pip\.(conf|ini)|.*requirements.*\.(txt|in)"
    r"|setup\.cfg|tox\.ini|Pipfile.*|\.gitmodules|\.condarc"
)
_LARGEST_SCRUBBED = 10_000_000


@dataclasses.dataclass(frozen=True)
class Snapshot:
    base: Path
    files: list[Path]
    layout: Layout
    locks: Path
    folders: frozenset[Path]  # each may be in a repository of its own
    definitions: frozenset[Path]  # the configuration and the scenarios, which every run reads

    @classmethod
    def of(cls, project: Project) -> "Snapshot":
        root, scenarios = project.root.resolve(), project.scenarios_folder.resolve()
        deps = {name: Path(dep.path).resolve() for name, dep in project.deps.items() if dep.path}
        for name, dep in project.deps.items():
            clone = project.clone_folder(dep)
            # An untouched clone is described in full by its locked commit.
            if dep.git and not project.replica and clone.is_dir() and git.edits_in(clone):
                deps[name] = clone.resolve()
        # Each folder is listed separately, because a run needs it even if git ignores it.
        folders = {root, scenarios, *deps.values()}
        files = set(filter(Path.exists, [root / project.place.file.name]))
        for folder in filter(Path.is_dir, folders):
            files.update(_listed(folder, project, root))
        # A project in a subfolder may reach the rest of its repository by a relative path.
        if (top := git.top_of(root)) not in folders:
            rest = trees.source_files(top, without=[project.data, project.home])
            if size_of(files.union(rest)) <= project.sources_limit:
                folders.add(top)
                files.update(rest)
        base = Path(os.path.commonpath(list(folders)))
        return cls(
            base,
            sorted(path for path in files if not credentials.is_never_kept(path)),
            Layout(
                str(root.relative_to(base)),
                str(scenarios.relative_to(base)),
                {name: str(folder.relative_to(base)) for name, folder in deps.items()},
            ),
            project.locks_folder.resolve(),
            frozenset(filter(Path.is_dir, folders)),
            frozenset(_definitions(project)),
        )

    @functools.cached_property
    def _hidden_edits(self) -> set[Path]:
        return {path for folder in self.folders for path in git.hidden_edits(folder)}

    @functools.cached_property
    def tracked(self) -> set[Path]:
        """The files that git tracks, except those with edits that git was told to overlook."""
        known = {path for folder in self.folders for path in git.tracked(folder)}
        known -= self._hidden_edits
        return {p for p in self.files if p in known or p.parent.resolve() / p.name in known}

    @functools.cached_property
    def optional(self) -> list[Path]:
        """The files that are kept only if a run uses them."""
        others = self.tracked | self.definitions | self._hidden_edits
        return [path for path in self.without_locks() if path not in others]

    def always_kept(self, tracked_only: bool = False) -> list[Path]:
        kept = self.tracked if tracked_only else self.tracked | self.definitions
        return [path for path in self.files if path in kept]

    @functools.cached_property
    def _by_real_path(self) -> dict[str, list[Path]]:
        found = defaultdict(list)
        for path in (*self.optional, *filter(Path.is_symlink, self.tracked)):
            found[os.path.realpath(path)].append(path)
        return found

    def used_among(self, read: Collection[str]) -> list[Path]:
        """Returns the optional files and links that lead to `read`, except credentials."""
        reached = {*read, *(str(folder) for path in read for folder in Path(path).parents)}
        found = (path for real in reached for path in self._by_real_path.get(real, ()))
        return sorted(path for path in found if not credentials.holds_credentials(path))

    def fingerprint(self) -> str:
        """Digests the sources without the locks, which belong to the environment's identity."""
        return trees.fingerprint(self.without_locks(), self.base)

    def without_locks(self) -> list[Path]:
        return list(filter(self._is_no_lock, self.files))

    def _is_no_lock(self, path: Path) -> bool:
        is_named_so = path.match(LOCKS) or path.name == DEPS_LOCK
        return not (is_named_so and path.parent == self.locks)


class Copy:
    """A folder with those files of a snapshot that are safe to share."""

    def __init__(self, snapshot: Snapshot, folder: Path) -> None:
        self.snapshot = snapshot
        self.folder = folder.resolve()
        self.files: set[Path] = set()
        self.followed: set[Path] = set()  # the links for which it holds the content
        self.blanked: list[str] = []  # the files in which a secret was blanked out
        folder.mkdir(parents=True, exist_ok=True)

    def add(self, files: Iterable[Path], are_used: bool = False) -> None:
        """Copies files in. A link that leaves the sources is followed only if `are_used`."""
        snapshot = self.snapshot
        known = self.followed if are_used else self.files
        new = [
            path
            for path in files
            if path not in (known if path.is_symlink() else self.files) and os.path.lexists(path)
            if not self._is_behind_a_link(path)
        ]
        for path in new:
            self._copy_of(path).unlink(missing_ok=True)

        def is_private(target: Path) -> bool:
            is_inside = target.is_relative_to(snapshot.base / snapshot.layout.root)
            return not are_used or is_inside or git.ignores(target)

        for path in trees.copy(new, snapshot.base, self.folder, is_private, snapshot.files):
            self._scrub(path)
        self.files.update(new)
        if are_used:
            self.followed.update(new)

    def _copy_of(self, path: Path) -> Path:
        return self.folder / path.relative_to(self.snapshot.base)

    def _is_behind_a_link(self, path: Path) -> bool:
        """Whether writing this file would go through a link, and overwrite the original."""
        folder = self._copy_of(path).parent
        return bool(self.files) and folder.resolve() != folder

    def _scrub(self, path: Path) -> None:
        if path.is_symlink() or (status := path.stat()).st_size > _LARGEST_SCRUBBED:
            return
        content, is_settings = path.read_bytes(), bool(_SETTINGS.fullmatch(path.name))
        if (clean := scrub(content, is_settings)) != content:
            path.unlink()  # it may be read-only
            path.write_bytes(clean)
            path.chmod(status.st_mode)
            if not is_settings:
                self.blanked.append(str(path.relative_to(self.folder)))

    def untracked(self) -> list[Path]:
        """Returns the files in the copy that git does not have."""
        followed = {path for path in self.followed if not self._copy_of(path).is_symlink()}
        links = set(filter(Path.is_symlink, followed))
        return sorted((self.files - self.snapshot.tracked) | links)


def pack(folder: Path, file: Path) -> None:
    """Archives a folder. The file is replaced atomically, so a kill leaves the earlier one."""
    file.parent.mkdir(exist_ok=True)
    draft = file.with_name(f".{file.name}.draft")
    with naming(file), tarfile.open(draft, "w:gz", compresslevel=1) as archive:
        archive.add(folder, ".", filter=_anonymous)
    draft.replace(file)


def move_missing(source: Path, destination: Path) -> None:
    """Adds to one unpacked copy what only the other has. No link is followed."""
    if not os.path.lexists(destination):
        source.rename(destination)
    elif all(path.is_dir() and not path.is_symlink() for path in (source, destination)):
        for child in source.iterdir():
            move_missing(child, destination / child.name)


def size_of(files: Iterable[Path]) -> int:
    return sum(path.lstat().st_size for path in files if os.path.lexists(path))


def _definitions(project: Project) -> Iterable[Path]:
    yield project.root.resolve() / project.place.file.name
    for scenario in (each for found in project.scenarios.values() for each in found):
        folder = project.scenarios_folder.resolve() / scenario.name
        yield from (folder / "scenario.py", folder / "scenario.toml")


def _listed(folder: Path, project: Project, root: Path) -> list[Path]:
    found = trees.source_files(folder, without=[project.data, project.home])
    top = root if folder.is_relative_to(root) else folder
    if not (top / ".gitignore").exists() or git.is_versioned(top):
        return found
    ignored = {path for path in git.ignored_without_repository(top) if folder in path.parents}
    return [path for path in found if ignored.isdisjoint([path, *path.parents])]


def _anonymous(member: tarfile.TarInfo) -> tarfile.TarInfo:
    member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
    return member


def unpack(file: Path, destination: Path) -> None:
    """Extracts an archive of sources. Raises UsageError if it is missing or damaged."""
    try:
        with tarfile.open(file) as archive:
            # Filters came with Python 3.10.12 and 3.11.4.
            archive.extraction_filter = getattr(tarfile, "tar_filter", None)
            archive.extractall(destination)
    except (FileNotFoundError, EOFError, tarfile.TarError, zlib.error) as error:
        raise UsageError(
            f"{shown(file)} cannot be read ({error}); copy the run's whole folder again"
        ) from None
