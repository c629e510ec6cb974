"""File operations that stay safe when a process is killed, or a name comes from the user."""

import contextlib
import hashlib
import json
import os
import re
import shutil
from pathlib import Path


def digest(*values: object, length: int = 12) -> str:
    """A short, stable hash of JSON-like values."""
    text = json.dumps(values, sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:length]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def slug(name: str) -> str:
    """One path component for a name. Different names never share one, whatever their case."""
    if re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,63}", name):
        return name
    readable = re.sub(r"[^a-z0-9_=-]+", "-", name.lower()).strip("-")[:48]
    return f"{readable or 'x'}.{digest(name, length=8)}"


def write_atomically(path: Path, content: str | bytes) -> None:
    """Readers see the old file or the new one, never a part."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        with draft.open("wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def remove(path: Path) -> None:
    """Delete a file or a tree if it is there. A link is removed, never followed."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def ignored_folder(path: Path) -> Path:
    """Make a folder that keeps itself out of git."""
    path.mkdir(parents=True, exist_ok=True)
    with contextlib.suppress(FileExistsError), (path / ".gitignore").open("x") as file:
        file.write("*\n")
    return path


def shown(path: Path) -> str:
    """A path as the user would type it from here."""
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
