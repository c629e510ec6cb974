"""Copies of a project's sources, uncommitted edits included."""

import dataclasses
import os
import re
import tarfile
import tempfile
import zlib
from collections.abc import Iterable
from pathlib import Path

from benchenv import git, trees
from benchenv.config.project import Project
from benchenv.environments import clones
from benchenv.environments.locking import LOCKS
from benchenv.errors import UsageError
from benchenv.files import naming, shown
from benchenv.processes.secrets import scrub
from benchenv.results.records import Layout

_SECRETS = re.compile(
    r"\.env(\..*|rc)?|[._]netrc|\.(pypirc|npmrc|git-credentials)|id_(rsa|ecdsa|ed25519)"
)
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

    @classmethod
    def of(cls, project: Project) -> "Snapshot":
        root, scenarios = project.root.resolve(), project.scenarios_folder.resolve()
        deps = {name: Path(dep.path).resolve() for name, dep in project.deps.items() if dep.path}
        for name, dep in project.deps.items():
            clone = clones.folder_of(project, dep)
            # An untouched clone is described in full by its locked commit.
            if dep.git and not project.hosting and clone.is_dir() and clones.edits_in(clone):
                deps[name] = clone.resolve()
        # Each is listed by itself, since nothing could be run without it even if git ignores it.
        folders = {root, scenarios, *deps.values()}
        files = set(filter(Path.exists, [root / project.place.file.name]))
        for folder in filter(Path.is_dir, folders):
            files.update(_listed(folder, project, root))
        # A project in a subfolder may reach the rest of its repository by a relative path.
        if (top := git.top_of(root)) not in folders:
            rest = trees.source_files(top, without=[project.data, project.home])
            if _size(files.union(rest)) <= project.sources_limit:
                folders.add(top)
                files.update(rest)
        base = Path(os.path.commonpath(list(folders)))
        return cls(
            base,
            sorted(path for path in files if not _SECRETS.fullmatch(path.name)),
            Layout(
                str(root.relative_to(base)),
                str(scenarios.relative_to(base)),
                {name: str(folder.relative_to(base)) for name, folder in deps.items()},
            ),
            project.locks_folder.resolve(),
        )

    def size(self) -> int:
        return _size(self.files)

    def fingerprint(self) -> str:
        """Without the locks, which a run may yet write and its environment accounts for."""
        return trees.fingerprint(self.without_locks(), self.base)

    def without_locks(self) -> list[Path]:
        return list(filter(self._is_no_lock, self.files))

    def _is_no_lock(self, path: Path) -> bool:
        is_named_so = path.match(LOCKS) or path.name == clones.LOCK_NAME
        return not (is_named_so and path.parent == self.locks)

    def _is_private(self, path: Path) -> bool:
        if path.is_relative_to(self.base / self.layout.root):
            return True  # or else it would have been listed
        return bool(_SECRETS.fullmatch(path.name)) or git.ignores(path)

    def copy(self, destination: Path) -> list[str]:
        """Returns the names of the files in which a secret was blanked out."""
        blanked = []
        for path in trees.copy(self.files, self.base, destination, self._is_private):
            if path.is_symlink() or (status := path.stat()).st_size > _LARGEST_SCRUBBED:
                continue
            content = path.read_bytes()
            if (clean := scrub(content, bool(_SETTINGS.fullmatch(path.name)))) != content:
                path.unlink()  # it may be read-only
                path.write_bytes(clean)
                path.chmod(status.st_mode)
                if not _SETTINGS.fullmatch(path.name):
                    blanked.append(str(path.relative_to(destination)))
        return blanked

    def archive(self, file: Path, scratch: Path) -> list[str]:
        file.parent.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=scratch) as name:
            blanked = self.copy(Path(name))
            with naming(file), tarfile.open(file, "w:gz", compresslevel=1) as archive:
                archive.add(name, ".", filter=_anonymous)
        return blanked


def _size(files: Iterable[Path]) -> int:
    return sum(path.lstat().st_size for path in files)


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
    try:
        with tarfile.open(file) as archive:
            # Filters came with Python 3.11.4.
            archive.extraction_filter = getattr(tarfile, "tar_filter", None)
            archive.extractall(destination)
    except (FileNotFoundError, EOFError, tarfile.TarError, zlib.error) as error:
        raise UsageError(
            f"{shown(file)} cannot be read ({error}); copy the run's whole folder again"
        ) from None
