"""What a build made of each source file, and so which changes need no new build."""

import os
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from urllib.parse import quote, unquote_to_bytes

import msgspec

from benchenv.files import digest, write_atomically
from benchenv.sources import trees

# For each path in site-packages, the source file that replaces it, or None to delete it.
Replacements = dict[str, str | None]
_FILE = "build.json"


def is_ours(name: str) -> bool:
    """Whether it is a file that `init` writes, or another one for CI."""
    return name in ("benchenv.toml", "noxfile.py") or name.startswith(".github/")


def name_in(folder: Path, file: Path) -> str:
    """Returns a file's name as it is stored. It is quoted, since it need not be UTF-8."""
    return quote(bytes(file.relative_to(folder)))


def path_in(folder: Path, name: str) -> Path:
    return folder / os.fsdecode(unquote_to_bytes(name))


class BuildRecord(msgspec.Struct, frozen=True):
    """One whole build of a dep."""

    conditions: dict[str, str]  # digests of all that it was built with, apart from its sources
    files: dict[str, str]  # the digest of each source file
    read: list[str]  # the source files that were read at all
    used: frozenset[str]  # those that something was made from
    packed: dict[str, str] = {}  # those that were only copied into the wheel, and to where
    wheel: str | None = None  # its file name

    @classmethod
    def load(cls, folder: Path) -> "BuildRecord | None":
        try:
            record = msgspec.json.decode((folder / _FILE).read_bytes(), type=cls)
        except (OSError, msgspec.DecodeError):
            return None
        return None if record.wheel and not (folder / record.wheel).exists() else record

    def save(self, folder: Path) -> None:
        write_atomically(folder / _FILE, msgspec.json.encode(self))

    def revision(self, files: Mapping[str, str], replacements: Replacements) -> str:
        """Returns a digest of what is installed once the replacements are made."""
        if not self.wheel:
            return digest(self.conditions, files)  # its artifacts may read any file beside them
        built = {name: self.files[name] for name in (*self.used, *self.packed)}
        replaced = {place: name and files[name] for place, name in replacements.items()}
        return digest(self.conditions, built, replaced)

    def replacements_for(self, files: Mapping[str, str]) -> Replacements | None:
        """Returns what brings this build up to date with today's files, or None if nothing can."""
        found: Replacements = {}
        folders = _Folders(self)
        for name in self.files.keys() | files.keys():
            if self.files.get(name) == files.get(name):
                continue
            is_edit = name in self.files and name in files
            if name in self.used:
                return None
            if name in self.packed and (is_edit or _is_module(name)):
                found[self.packed[name]] = name if is_edit else None
            elif name not in self.files and (place := folders.place_of(name)):
                found[place] = name
            elif name in self.packed or not (is_edit or folders.may_come_and_go(name)):
                return None
        return found


def _is_module(name: str) -> bool:
    return name.endswith(".py") and PurePosixPath(name).name != "__init__.py"


class _Folders:
    """Judges a file that was added or removed, since a build may list a folder."""

    def __init__(self, record: BuildRecord) -> None:
        self._known = {folder for name in record.files for folder in PurePosixPath(name).parents}
        self._built_from = {name.partition("/")[0] for name in (*record.used, *record.packed)}
        modules = [name for name in record.files if _is_module(name)]
        # A build that compiles or leaves out one module of a folder may do so with a new one.
        mixed = {PurePosixPath(name).parent for name in modules if name not in record.packed}
        self._packages = {
            PurePosixPath(name).parent: PurePosixPath(record.packed[name]).parent
            for name in modules
            if PurePosixPath(name).parent not in mixed and "/" in record.packed[name]
        }
        if "meson.build" in record.used:
            self._packages = {}  # Meson packs only the files that it lists

    def place_of(self, name: str) -> str | None:
        """Returns where a new module goes, if all the modules beside it were only packed."""
        path = PurePosixPath(name)
        folder = self._packages.get(path.parent) if _is_module(name) else None
        return str(folder / path.name) if folder else None

    def may_come_and_go(self, name: str) -> bool:
        path = Path(name)
        if is_ours(name):
            return True
        if len(path.parts) == 1:
            return trees.is_prose(path)
        top = path.parts[0]
        is_unused = PurePosixPath(top) in self._known and top not in self._built_from
        return is_unused and (_is_module(name) or not trees.is_code(path))
