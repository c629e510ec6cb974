"""Digests of each file that a run starts from, so that a changed file can be named."""

import contextlib
import fnmatch
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from urllib.parse import quote, unquote_to_bytes

from benchenv.config.project import Project
from benchenv.config.scenarios import Scenario
from benchenv.files import digest
from benchenv.processes.secrets import redact
from benchenv.sources import git, trees
from benchenv.sources.snapshots import Snapshot

_OUTPUTS = (".log", ".out", ".err")
_LARGE = 100_000_000  # beyond this a file is known by its size and time
_TOOLS = ("CC", "CXX")


def state_of(path: Path) -> str:
    """Returns a digest of a file, or a large one's size and time. Empty if it is unreadable."""
    try:
        if path.is_file() and (status := path.stat()).st_size > _LARGE:
            return f"{status.st_size} {int(status.st_mtime)}"
        return digest(trees.content_of(path))
    except OSError:
        return ""


def _is_output(path: Path) -> bool:
    """Whether a file is a log, such as nohup.out, which grows during the run."""
    with contextlib.suppress(OSError):
        if any(os.path.samestat(path.stat(), os.fstat(stream)) for stream in (1, 2)):
            return True
    is_log = path.suffix in _OUTPUTS and not os.access(path, os.X_OK)
    return is_log or path.name in (".gitignore", trees.JOURNAL_FILE, trees.RESUME_FILE)


def name_of(path: Path, project: Project) -> str:
    return quote(os.fsencode(os.path.relpath(path, project.root.resolve())), safe="/ ")


def path_of(name: str, project: Project) -> Path:
    return project.root.resolve() / os.fsdecode(unquote_to_bytes(name))


def states(paths: Iterable[Path], project: Project) -> dict[str, str]:
    return {name_of(path, project): state_of(path) for path in sorted(paths)}


def scripts(project: Project) -> list[Path]:
    """The Python files among the scenarios, whether or not git ignores them."""
    scenarios = project.scenarios_folder.resolve()
    if not scenarios.is_dir():
        return []
    linked = [path for path in scenarios.iterdir() if path.is_symlink() and path.is_dir()]
    return [
        path for top in (scenarios, *linked) for path in trees.walk(top) if path.suffix == ".py"
    ]


def files_of(project: Project, scenarios: list[Scenario], sources: Snapshot) -> dict[str, str]:
    """Returns the digests of a project's sources, and of its code that git ignores."""
    programs = [s.folder / s.command[0] for s in scenarios if s.command and not s.prepare]
    paths = {*sources.without_locks(), *scripts(project), *filter(os.path.isfile, programs)}
    return states((path for path in paths if not _is_output(path)), project)


def _is_code(path: Path) -> bool:
    return trees.is_code(path) or (os.path.isfile(path) and os.access(path, os.X_OK))


def scenario_code(files: Mapping[str, str], project: Project) -> dict[str, str]:
    """Picks the files that each round reads again. Deps and settings are read only once."""
    scenarios = project.scenarios_folder.resolve()

    def is_read_again(path: Path) -> bool:
        return path.is_relative_to(scenarios) and _is_code(path) and path.suffix != ".toml"

    return {name: state for name, state in files.items() if is_read_again(path_of(name, project))}


def altered(files: Mapping[str, str], project: Project) -> Iterator[str]:
    """Yields the files whose state now differs from that in `files`."""
    for name, state in files.items():
        path = path_of(name, project)
        if state_of(path) == state:
            continue
        # If git ignores a data file, we assume that a scenario writes it.
        if _is_code(path) or not (_is_output(path) or git.ignores(path)):
            yield os.path.relpath(path, project.root.resolve())


def added(
    files: Mapping[str, str], project: Project, scenarios: list[Scenario], sources: Snapshot
) -> list[str]:
    """Returns the code files that are new, except those that a prepare command may write."""
    prepared = {scenario.folder.resolve() for scenario in scenarios if scenario.prepare}
    code = filter(trees.is_code, sources.without_locks())
    names = (name_of(path, project) for path in code if prepared.isdisjoint(path.parents))
    return [name for name in names if name not in files]


def variables_of(project: Project) -> dict[str, str]:
    return {
        name: digest(value)
        for name, value in os.environ.items()
        if any(fnmatch.fnmatchcase(name, pattern) for pattern in (*_TOOLS, *project.pass_env))
        and redact(value) == value  # a token may be renewed
    }
