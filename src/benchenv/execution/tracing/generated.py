"""Guesses which changed source an untracked file may have been generated from."""

import functools
import os
from pathlib import Path

from benchenv.processes import credentials
from benchenv.sources import trees

_LONGEST_SEARCHED = 1_000_000
_VERSION_FILES = ("_version.py", "version.py", "__version__.py")  # as builds write them
_BUILD_FILES = ("setup.py", "CMakeLists.txt", "meson.build", "Cargo.lock")


def is_program(path: Path) -> bool:
    is_library = ".so" in path.suffixes or path.suffix in (".dylib", ".pyc")
    is_source = trees.is_code(path) and path.suffix != ".toml"
    return is_library or is_source or (not path.suffix and os.access(path, os.X_OK))


def _text_of(path: Path) -> bytes:
    return path.read_bytes() if path.is_file() and path.stat().st_size < _LONGEST_SEARCHED else b""


class Generators:
    def __init__(self, sources: list[Path], changed: list[Path], unused: list[Path]) -> None:
        """`unused` are the changed files that no case has read or built."""
        self._code = [path for path in sources if trees.is_code(path)]
        self._changed, self._unused = changed, unused
        self._text_of = functools.cache(_text_of)

    def _names(self, source: Path, file: Path) -> bool:
        return os.fsencode(file.name) in self._text_of(source)

    def possible_source_of(self, path: Path) -> Path | None:
        if (
            path.name in _VERSION_FILES
            or credentials.has_credential_name(path)
            or not self._changed
        ):
            return None
        # Code that a case runs names the data that it reads. That does not mean it makes it.
        suspects = self._changed if is_program(path) else self._unused
        named = (each for each in suspects if trees.is_code(each) and self._names(each, path))
        return next(named, None) or next(
            (each for each in self._unused if self._may_feed(each, path)), None
        )

    def _may_feed(self, source: Path, path: Path) -> bool:
        if is_program(path):
            stem = source.name.partition(".")[0]
            if path.name.startswith((f"{stem}.", f"{stem}_")):  # as from x.proto to x_pb2.py
                return True
            if path.suffix not in (".py", ".sh"):  # so it is compiled
                is_compiled = trees.is_code(source) and source.suffix != ".py"
                return (
                    is_compiled or source.name in _BUILD_FILES or source.suffix in (".in", ".pxi")
                )
            if b"generated" in self._text_of(path)[:1000].lower():
                return True
        # An unchanged generator may turn a changed template into it.
        return any(self._names(each, path) and self._names(each, source) for each in self._code)
