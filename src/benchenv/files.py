"""File operations that stay safe when a process is killed, or a name comes from the user."""

import contextlib
import fcntl
import hashlib
import json
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any


def digest(*values: object, length: int = 12) -> str:
    """A short, stable hash of JSON-like values."""
    text = json.dumps(values, sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:length]


def file_digest(path: Path) -> str:
    state = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(2**20):
            state.update(chunk)
    return state.hexdigest()


def slug(name: str) -> str:
    """Turns a name into a file name. Two names never get the same one, even ignoring case."""
    if re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,63}", name):
        return name
    readable = re.sub(r"[^a-z0-9_=-]+", "-", name.lower()).strip("-")[:48]
    return f"{readable or 'x'}.{digest(name, length=8)}"


@contextlib.contextmanager
def naming(path: Path) -> Iterator[None]:
    """Adds the file's name to an OSError, so that the user can tell which disk is full."""
    try:
        yield
    except OSError as error:
        error.filename = error.filename or str(path)
        raise


def try_lock(file: IO[Any], mode: int = fcntl.LOCK_EX) -> bool:
    """Takes an advisory lock, which ends with its process. Returns False if another has it."""
    with contextlib.suppress(BlockingIOError):
        fcntl.flock(file, mode | fcntl.LOCK_NB)
        return True
    return False


def write_atomically(path: Path, content: str | bytes) -> None:
    """Writes a file so that readers see the old content or the new, never a part."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        with naming(path), draft.open("wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def remove(path: Path) -> None:
    """Deletes a file or a tree if it is there. A link is removed, never followed."""
    if path.is_dir() and not path.is_symlink():
        try:
            shutil.rmtree(path)
        except PermissionError:
            _make_writable(path)  # some build tools leave their folders read-only
            shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def _make_writable(folder: Path) -> None:
    folder.chmod(0o700)
    for path in folder.iterdir():
        if path.is_dir() and not path.is_symlink():
            _make_writable(path)


def ignored_folder(path: Path) -> Path:
    """Makes a folder that keeps itself out of git."""
    path.mkdir(parents=True, exist_ok=True)
    with contextlib.suppress(FileExistsError), (path / ".gitignore").open("x") as file:
        file.write("*\n")
    return path


def absolute(location: str, base: Path = Path()) -> str:
    """Makes a path absolute, but not a URL. Links stay, since a venv's python is a link."""
    return location if "://" in location else os.path.abspath(base / os.path.expanduser(location))


def see_log(folder: Path, log: str | None) -> str:
    return f" (log: {shown(folder / log)})" if log else ""


def shown(path: Path) -> str:
    """Returns a path as the user would type it in the current folder."""
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
