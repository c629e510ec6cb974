"""Finds the stored run that a command line names."""

from pathlib import Path

from benchenv.config.loading import find_configuration
from benchenv.errors import UsageError
from benchenv.wording import suggest


def find_run(name: str) -> Path:
    """A run, by its folder, a file in it, or its name in this project."""
    if (path := Path(name).absolute()).exists():
        return path if path.is_dir() else path.parent
    runs = find_configuration(Path.cwd())[0].file.parent / ".benchenv/runs"
    if not (runs / name).is_dir():
        raise UsageError(
            f"there is no run {name!r}; {suggest(name, (p.name for p in runs.glob('*')))}"
        )
    return runs / name
