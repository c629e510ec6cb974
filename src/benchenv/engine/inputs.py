"""What a run starts from, file by file, so that a change can be named."""

import contextlib
import fnmatch
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from urllib.parse import quote, unquote_to_bytes

from benchenv import git, trees
from benchenv.config.project import Project
from benchenv.engine.plan import Plan
from benchenv.engine.snapshots import Snapshot
from benchenv.files import digest
from benchenv.processes.secrets import is_secret_name

_OUTPUTS = (".log", ".out", ".err")
_LARGE = 100_000_000  # beyond this a file is known by its size and time
_TOOLS = ("CC", "CXX")


def _state(path: Path) -> str:
    try:
        if path.is_file() and (status := path.stat()).st_size > _LARGE:
            return f"{status.st_size} {int(status.st_mtime)}"
        return digest(trees.content_of(path))
    except OSError:
        return ""


def _is_output(path: Path) -> bool:
    """Such as nohup.out, which grows as the run goes."""
    with contextlib.suppress(OSError):
        if any(os.path.samestat(path.stat(), os.fstat(stream)) for stream in (1, 2)):
            return True
    return path.suffix in _OUTPUTS or path.name == ".gitignore"


def _name(path: Path, project: Project) -> str:
    return quote(os.fsencode(os.path.relpath(path, project.root.resolve())), safe="/ ")


def _path(name: str, project: Project) -> Path:
    return project.root.resolve() / os.fsdecode(unquote_to_bytes(name))


def files_of(plan: Plan) -> dict[str, str]:
    """Its sources, and helpers that git ignores, of which a digest gives nothing away."""
    project = plan.project
    shelf = (project.root / project.scenarios_dir).resolve()
    helpers = (path for path in trees.walk(shelf) if path.suffix == ".py")
    paths = {*plan.sources.without_locks(), *helpers}
    return {_name(p, project): _state(p) for p in sorted(paths) if not _is_output(p)}


def altered(files: Mapping[str, str], project: Project, code_only: bool = False) -> Iterator[str]:
    for name, state in files.items():
        is_code = trees.is_code(path := _path(name, project))
        if (code_only and not is_code) or _state(path) == state:
            continue
        # Having git ignore a file is how one says that a scenario writes it.
        if is_code or not (_is_output(path) or git.ignores(path)):
            yield os.path.relpath(path, project.root.resolve())


def added(files: Mapping[str, str], project: Project, sources: Snapshot) -> dict[str, str]:
    """Only code, since other new files are most likely what the run itself wrote."""
    code = {_name(p, project): p for p in sources.without_locks() if trees.is_code(p)}
    return {name: _state(path) for name, path in code.items() if name not in files}


def variables_of(project: Project) -> dict[str, str]:
    return {
        name: digest(value)
        for name, value in os.environ.items()
        if any(fnmatch.fnmatchcase(name, pattern) for pattern in (*_TOOLS, *project.pass_env))
        and not is_secret_name(name)
    }
