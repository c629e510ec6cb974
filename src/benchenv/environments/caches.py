"""Clears compile caches of what a killed compiler left, which would hang or break the next one."""

import contextlib
import os
from collections.abc import Iterable, Mapping
from pathlib import Path

_UNFINISHED_HEADER = b"gpcWrite"  # GCC puts the real mark there last


def mend(variables: Mapping[str, str]) -> None:
    """Before each use, so that no user of the caches pays for the last."""
    with contextlib.suppress(OSError):
        os.makedirs(os.path.realpath(variables["TMPDIR"]), exist_ok=True)
    drop_stale_locks(variables)


def drop_stale_locks(variables: Mapping[str, str]) -> None:
    """Torch waits for ever for an extension's lock file, whether or not its maker lives."""
    if os.path.isdir(folder := variables["TORCH_EXTENSIONS_DIR"]):
        _drop_abandoned(path for path in Path(folder).rglob("lock") if path.is_file())


def drop_unfinished(variables: Mapping[str, str]) -> None:
    """Inductor takes any file of the right name for a finished one."""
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
    """Whoever is still at work on such a file has it open."""
    born = {os.path.realpath(path): _birth(path) for path in paths}
    if not born:
        return
    import psutil

    processes = psutil.process_iter(["open_files"])
    in_use = {file.path for process in processes for file in process.info["open_files"] or ()}
    for path in map(Path, born.keys() - in_use):
        if _birth(path) == born[str(path)]:
            path.unlink(missing_ok=True)


def _birth(path: Path) -> int | None:
    with contextlib.suppress(FileNotFoundError):
        return path.stat().st_ctime_ns
    return None
