"""Copies of a project's sources, uncommitted edits included."""

import dataclasses
import os
import tarfile
import tempfile
import zlib
from collections.abc import Iterable
from pathlib import Path

from benchenv import git, trees
from benchenv.config.project import Project
from benchenv.environments import clones
from benchenv.errors import UsageError
from benchenv.files import shown
from benchenv.processes.secrets import without_logins
from benchenv.results.records import Layout

_SECRETS = (".env", ".netrc", ".pypirc")
_SETTINGS = ("benchenv.toml", "pyproject.toml", "uv.toml", "pip.conf", "requirements.txt")


@dataclasses.dataclass(frozen=True)
class Snapshot:
    base: Path
    files: list[Path]
    layout: Layout
    locks: Path

    @classmethod
    def of(cls, project: Project) -> "Snapshot":
        root, scenarios = project.root.resolve(), (project.root / project.scenarios_dir).resolve()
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
            files.update(trees.source_files(folder, without=[project.data, project.home]))
        # A project in a subfolder may reach the rest of its repository by a relative path.
        if (top := git.top_of(root)) not in folders:
            rest = trees.source_files(top, without=[project.data, project.home])
            if _size(files.union(rest)) <= project.sources_limit:
                folders.add(top)
                files.update(rest)
        base = Path(os.path.commonpath(list(folders)))
        return cls(
            base,
            sorted(path for path in files if not _is_secret(path)),
            Layout(
                str(root.relative_to(base)),
                str(scenarios.relative_to(base)),
                {name: str(folder.relative_to(base)) for name, folder in deps.items()},
            ),
            (root / project.constraints_dir).resolve(),
        )

    def size(self) -> int:
        return _size(self.files)

    def fingerprint(self) -> str:
        """Without the locks, which a run may yet write and its environment accounts for."""
        return trees.fingerprint(filter(self._is_no_lock, self.files), self.base)

    def _is_no_lock(self, path: Path) -> bool:
        is_named_so = path.match("*.*.py3*.txt") or path.name == clones.LOCK_NAME
        return not (is_named_so and path.parent == self.locks)

    def copy(self, destination: Path) -> None:
        for path in trees.copy(self.files, self.base, destination):
            if path.name in _SETTINGS and not path.is_symlink():
                text = path.read_bytes().decode("latin-1")
                if without_logins(text) != text:
                    path.unlink()  # it may be read-only
                    path.write_bytes(without_logins(text).encode("latin-1"))

    def archive(self, file: Path, scratch: Path) -> None:
        file.parent.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=scratch) as name:
            self.copy(Path(name))
            with tarfile.open(file, "w:gz", compresslevel=1) as archive:
                archive.add(name, ".", filter=_anonymous)


def _size(files: Iterable[Path]) -> int:
    return sum(path.lstat().st_size for path in files)


def _is_secret(path: Path) -> bool:
    return path.name in _SECRETS or path.name.startswith(".env.")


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
