"""Tells which files of a fresh copy a build has read, from their access times."""

import os
from collections.abc import Sequence
from pathlib import Path

_NEVER = 0


def forget(files: Sequence[Path]) -> None:
    for file in files:
        if not file.is_symlink():
            os.utime(file, ns=(_NEVER, file.stat().st_mtime_ns))


def since_forgotten(files: Sequence[Path], scratch: Path) -> list[Path]:
    """All of them, on a file system that keeps no access times."""
    witness = scratch / "access-time"
    witness.write_text("read")
    forget([witness])
    witness.read_text()
    return list(filter(_may_be_read, files)) if _may_be_read(witness) else list(files)


def _may_be_read(file: Path) -> bool:
    if file.is_symlink() or not file.exists():
        return True
    status = file.stat()
    return status.st_atime_ns != _NEVER or not status.st_size
