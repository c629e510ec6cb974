"""Removes what a killed compiler left in the caches, which would hang or break the next one."""

import contextlib
import os
from collections.abc import Iterable, Mapping
from pathlib import Path

_UNFINISHED_HEADER = b"gpcWrite"  # GCC replaces this when the header is complete


def repair(variables: Mapping[str, str]) -> None:
    """Repairs the caches before each use, in case their last user was killed."""
    with contextlib.suppress(OSError):
        os.makedirs(os.path.realpath(variables["TMPDIR"]), exist_ok=True)
    drop_stale_locks(variables)


def drop_stale_locks(variables: Mapping[str, str]) -> None:
    """Removes the lock files of dead extension builds. Torch would wait for them forever."""
    folder = variables["TORCH_EXTENSIONS_DIR"]
    if os.path.isdir(folder):
        _drop_abandoned(path for path in Path(folder).rglob("lock") if path.is_file())


def drop_unfinished(variables: Mapping[str, str]) -> None:
    """Removes half-written files, which inductor would take for finished ones."""
    libraries = Path(variables["TORCHINDUCTOR_CACHE_DIR"]).glob("*/*.so")
    headers = Path(variables["TMPDIR"]).glob("torchinductor_*/precompiled_headers/*.gch")
    _drop_abandoned(filter(_is_unfinished, [*libraries, *headers]))


def _is_unfinished(path: Path) -> bool:
    with contextlib.suppress(OSError), path.open("rb") as file:
        start = file.read(len(_UNFINISHED_HEADER))
        if path.suffix == ".gch":
            return _UNFINISHED_HEADER.startswith(start)
        return not start or not path.stat().st_mode & 0o100  # a linker sets this bit last
    return False


def _drop_abandoned(paths: Iterable[Path]) -> None:
    """Removes those of the files that no process has open."""
    changed_at = {os.path.realpath(path): _change_time(path) for path in paths}
    if not changed_at:
        return
    import psutil

    processes = psutil.process_iter(["open_files"])
    in_use = {file.path for process in processes for file in process.info["open_files"] or ()}
    for path in map(Path, changed_at.keys() - in_use):
        if _change_time(path) == changed_at[str(path)]:
            path.unlink(missing_ok=True)


def _change_time(path: Path) -> int | None:
    with contextlib.suppress(FileNotFoundError):
        return path.stat().st_ctime_ns
    return None
