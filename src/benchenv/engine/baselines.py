"""Saved baselines. Each is an environment that can be rebuilt, not a number.

`.benchenv/baselines/NAME/TOOLCHAIN/` holds a folder for each time that it was saved, and a file
`current` that names one. Replacing that file is the only step that changes the baseline.
"""

import contextlib
import dataclasses
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import msgspec

from benchenv.config.project import Project
from benchenv.engine import snapshots
from benchenv.environments.environment import Environment
from benchenv.files import ignored_folder, slug, write_atomically
from benchenv.results.records import FAILURES, Side
from benchenv.results.summary import Summary
from benchenv.wording import brief

FORMAT = 1


class Manifest(msgspec.Struct, frozen=True):
    format: int
    name: str
    toolchain: str
    time: str
    run: str
    git: dict[str, object] | None
    python: str
    packages: dict[str, str]
    lock: str | None  # a file beside this one
    sources: str  # their fingerprint
    root: str  # the project's folder within sources/


@dataclasses.dataclass(frozen=True)
class Snapshot:
    folder: Path
    fingerprint: str
    root: str


@contextlib.contextmanager
def snapshot_of(project: Project) -> Iterator[Snapshot]:
    """Taken before a run, so that edits made during it do not pass for what was measured."""
    with tempfile.TemporaryDirectory(".snapshot", dir=ignored_folder(project.data)) as name:
        yield Snapshot(Path(name), *snapshots.take(project, Path(name)))


def obstacle(summary: Summary, side: Side) -> str | None:
    """Why this run cannot become the side's baseline. Other backends than eager may fail."""
    eager = [r for r in summary.results if r.who.side == side and r.backend == "eager"]
    if not summary.complete:
        return "the run was interrupted"
    if failed := [result.case for result in eager if result.status in FAILURES]:
        return f"eager did not work for {brief(failed)}"
    if not any(result.status == "ok" for result in eager):
        return "nothing was measured"
    return None


def save(
    project: Project,
    name: str,
    environment: Environment,
    summary: Summary,
    run: Path,
    snapshot: Snapshot,
) -> Path:
    shelf = project.data / "baselines" / slug(name) / slug(environment.toolchain.name)
    shelf.mkdir(parents=True, exist_ok=True)
    manifest = Manifest(
        format=FORMAT,
        name=name,
        toolchain=environment.toolchain.name,
        time=summary.time,
        run=summary.id,
        git=summary.git,
        python=environment.inventory.python,
        packages=environment.inventory.packages,
        lock=None if environment.toolchain.interpreter else next(iter(environment.locks)),
        sources=snapshot.fingerprint,
        root=snapshot.root,
    )
    folder = shelf / f"{summary.time[:19].replace(':', '')}-{secrets.token_hex(2)}"
    with tempfile.TemporaryDirectory(".draft", dir=shelf) as scratch:
        draft = Path(scratch, "baseline")
        shutil.copytree(snapshot.folder, draft / "sources", symlinks=True)
        for kept in ("results.json", summary.settings.table_file):
            shutil.copy(run / kept, draft)
        for lock, text in environment.locks.items():
            (draft / lock).write_text(text, encoding="utf-8")
        for wheel in environment.wheels:
            (draft / "wheels").mkdir(exist_ok=True)
            shutil.copy(wheel, draft / "wheels")
        write_atomically(
            draft / "baseline.json", msgspec.json.format(msgspec.json.encode(manifest))
        )
        draft.rename(folder)
    write_atomically(shelf / "current", f"{folder.name}\n")
    return folder
