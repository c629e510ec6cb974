"""Watches a build, to tell the files that it only packs from those that it makes something of.

Each copy of a file is one read and one write, and packing it is one more read. So a file that was
read more often than that was also compiled, imported or parsed.
"""

import collections
import hashlib
import itertools
import os
import re
import zipfile
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path, PurePosixPath
from urllib.parse import quote

from benchenv.environments.deps.build_records import is_ours, path_in
from benchenv.processes.event_loop import EventLoop
from benchenv.processes.kernel_reports import KernelReports
from benchenv.sources import trees

# With these, git reads files only to tell whether the version is "dirty".
_GIT_QUESTIONS = {b"describe", b"diff", b"diff-files", b"diff-index", b"status", b"update-index"}
# A package's build reads these only for its description.
_DESCRIPTION = re.compile(
    r"(README|CHANGE(S|LOG)|HISTORY|NEWS|LICEN[CS]E|AUTHORS)(\.(md|rst|txt|adoc))?", re.IGNORECASE
)


class BuildTrace(KernelReports):
    def __init__(self, loop: EventLoop, files: Collection[Path]) -> None:
        super().__init__(loop)
        self._base_names = {file.name for file in files}
        self._counts: dict[str, list[int]] = collections.defaultdict(lambda: [0, 0])

    def opened(self, pid: int, path: str, flags: int) -> None:
        is_write = flags & os.O_ACCMODE == os.O_WRONLY or bool(flags & os.O_TRUNC)
        if flags & os.O_DIRECTORY or not (is_write or os.path.isfile(path)):
            return
        folder, name = os.path.split(path)
        if name not in self._base_names and not os.path.islink(path):
            return
        for each in {os.path.join(os.path.realpath(folder), name), os.path.realpath(path)}:
            self._counts[quote(os.fsencode(each))][is_write] += not _asks_git(pid)

    def sort(
        self, files: Mapping[str, str], copy: Path, read: set[str] | None, wheel: Path | None
    ) -> tuple[set[str], dict[str, str]]:
        """Returns the files that something was made from, and the places of those only packed.

        `files` has the digest of each source, and `read` those that have a new access time.
        """
        in_wheel = list(_copied_into(wheel, files)) if wheel else []
        places = {name: place for name, place in in_wheel if place}
        used = {name for name, place in in_wheel if place != places.get(name, "")}
        # This finds what the build wrote over, and what the user saved while it was copied.
        used |= {name for name in files if trees.content_of(path_in(copy, name)) != files[name]}
        counts = self._counts_for({p: name for name, p in places.items()} | {n: n for n in files})
        for name, (reads, writes) in counts.items():
            # Commands may copy a file to anywhere, but a package has only its wheel.
            if reads > (writes + (name in places) if wheel else 0):
                used.add(name)
        if read is not None:
            # A server outside the trace may have read these, as that of sccache does.
            unseen = read - counts.keys()
            used |= {n for n in unseen if not (self.sees_programs and _is_blank(path_in(copy, n)))}
        elif not self.sees_programs:
            used |= files.keys()
        if wheel and _has_compiled_code(wheel):
            # A compiler outside the trace may have read a file that was also copied.
            others = {name for name in counts if not name.endswith((".py", ".pyi"))}
            used |= {name for name in others if name in places or _is_native(Path(name))}
        if wheel and _mentions(wheel, copy):  # it may read its sources when it runs
            used |= {name for name in files.keys() - places if not places or _may_be_data(name)}
        if wheel:
            used -= {name for name in files if _DESCRIPTION.fullmatch(name) and name not in places}
        return used, {name: place for name, place in places.items() if name not in used}

    def _counts_for(self, names: Mapping[str, str]) -> dict[str, tuple[int, int]]:
        """Returns the reads and writes of each source file and its copies.

        `names` gives the source file for each ending that the path of a copy may have.
        """
        found: dict[str, tuple[int, int]] = {}
        for path, (reads, writes) in self._counts.items():
            parts = path.split("/")
            endings = ("/".join(parts[start:]) for start in range(len(parts)))
            if name := next((names[ending] for ending in endings if ending in names), None):
                before = found.get(name, (0, 0))
                found[name] = before[0] + reads, before[1] + writes
        return found


def _asks_git(pid: int) -> bool:
    program, *arguments = Path(f"/proc/{pid}/cmdline").read_bytes().split(b"\0")
    return os.path.basename(program) == b"git" and not _GIT_QUESTIONS.isdisjoint(arguments)


def _is_blank(path: Path) -> bool:
    """An empty file always counts as read. That matters only if a compiler could read it."""
    return path.is_file() and not path.stat().st_size and not _is_native(path)


def _is_native(path: Path) -> bool:
    return trees.is_code(path) and path.suffix not in (".py", ".sh", ".toml")


def _has_compiled_code(wheel: Path) -> bool:
    return not wheel.name.endswith("-none-any.whl")


def _may_be_data(name: str) -> bool:
    path = Path(name)
    return not (path.suffix in (".py", ".pyi") or trees.is_prose(path) or is_ours(name))


def _mentions(wheel: Path, folder: Path) -> bool:
    with zipfile.ZipFile(wheel) as archive:
        return any(bytes(folder) in archive.read(member) for member in archive.namelist())


def _copied_into(wheel: Path, files: Mapping[str, str]) -> Iterator[tuple[str, str | None]]:
    """Yields each source file that the wheel holds unchanged, and its place if that is certain."""
    by_content = collections.defaultdict(list)
    for name, content in files.items():
        by_content[PurePosixPath(name).name, content.partition(" ")[0]].append(name)
    base_names = {base_name for base_name, _ in by_content}
    with zipfile.ZipFile(wheel) as archive:
        for member in archive.namelist():
            place = PurePosixPath(quote(member))
            if place.name not in base_names or place.parts[0].endswith(".dist-info"):
                continue
            same = by_content[place.name, hashlib.sha256(archive.read(member)).hexdigest()]
            likeness = {name: _common_ending(PurePosixPath(name), place) for name in same}
            best = max(likeness.values(), default=0)
            nearest = [name for name in same if likeness[name] == best]
            is_certain = len(nearest) == 1 and not place.parts[0].endswith(".data")
            yield from ((name, str(place) if is_certain else None) for name in nearest)


def _common_ending(name: PurePosixPath, place: PurePosixPath) -> int:
    pairs = zip(reversed(name.parts), reversed(place.parts), strict=False)
    return len(list(itertools.takewhile(lambda pair: pair[0] == pair[1], pairs)))
