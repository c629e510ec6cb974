"""Saved baselines. Each is an environment that can be rebuilt, not a number.

`.benchenv/baselines/NAME/TOOLCHAIN/` holds a folder for each time that it was saved, and a file
`current` that names one. Replacing that file is the only step that changes the baseline.
"""

import dataclasses
import os
import secrets
import shutil
import tempfile
from pathlib import Path

import msgspec

from benchenv.config.project import Project
from benchenv.engine import inputs
from benchenv.engine.snapshots import Snapshot
from benchenv.engine.stations import Station
from benchenv.errors import UsageError, require_format
from benchenv.files import shown, slug, write_atomically
from benchenv.processes.secrets import storable
from benchenv.results import journal
from benchenv.results.journal import as_document
from benchenv.results.records import FAILURES, Layout, Saved, Side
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
    layout: Layout  # of sources/
    environment: str  # its identity
    interpreter: str | None
    unsaved: list[str]  # modules that its run imported, and that sources/ lacks


@dataclasses.dataclass(frozen=True)
class Draft:
    folder: Path
    fingerprint: str
    layout: Layout
    originals: frozenset[str]

    def lacks(self, station: Station) -> list[str]:
        # What a command imports cannot be watched, so it may be any of the scripts.
        has_commands = any(planned.scenario.command for planned in station.plan.cases)
        scripts = map(os.path.realpath, inputs.scripts(station.project) if has_commands else ())
        return [shown(Path(file)) for file in sorted({*station.modules, *scripts} - self.originals)]


def draft_of(snapshot: Snapshot, scratch: Path) -> Draft:
    """Taken before a run, so that edits made during it do not pass for what was measured."""
    snapshot.copy(scratch / "draft")
    originals = frozenset(map(os.path.realpath, snapshot.files))
    return Draft(scratch / "draft", snapshot.fingerprint(), snapshot.layout, originals)


def _shelf(project: Project, name: str, toolchain: str) -> Path:
    return project.data / "baselines" / slug(name) / slug(toolchain)


def saved(project: Project) -> list[str]:
    pointers = sorted(project.data.glob("baselines/*/*/current"))
    return [f"{path.parents[1].name} of {path.parent.name}" for path in pointers]


def find(
    project: Project, name: str, toolchain: str, saving: str | None = None
) -> tuple[Path, Manifest] | None:
    """The one in force, or the one in the folder named `saving`."""
    pointer = _shelf(project, name, toolchain) / "current"
    if not (saving or pointer.exists()):
        return None
    try:
        folder = pointer.parent / (saving or pointer.read_text("utf-8-sig").strip())
        stored = msgspec.json.decode((folder / "baseline.json").read_bytes(), type=dict)
        require_format(stored.get("format", 0), FORMAT, f"the baseline in {shown(folder)}")
        manifest = msgspec.convert(stored, Manifest)
        for part in filter(None, ["sources", manifest.lock]):
            (folder / part).stat()
    except (OSError, ValueError, TypeError, msgspec.DecodeError) as error:
        raise UsageError(
            f"the baseline that {shown(pointer)} names is damaged ({error}); save it again, "
            "write an older folder's name in that file, or give --against none"
        ) from None
    return folder, manifest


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


def save(name: str, station: Station, summary: Summary, sources: Draft) -> Path:
    project, environment, run = station.project, station.environment, station.folder
    shelf = _shelf(project, name, environment.toolchain.name)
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
        sources=sources.fingerprint,
        layout=sources.layout,
        environment=environment.identity,
        interpreter=environment.toolchain.interpreter,
        unsaved=list(map(storable, sources.lacks(station))),
    )
    folder = shelf / f"{summary.time[:19].replace(':', '')}-{secrets.token_hex(2)}"
    with tempfile.TemporaryDirectory(".draft", dir=shelf) as scratch:
        draft = Path(scratch, "baseline")
        shutil.copytree(sources.folder, draft / "sources", symlinks=True)
        for kept in ("results.json", summary.settings.table_file):
            shutil.copy(run / kept, draft)
        for lock, text in environment.locks.items():
            (draft / lock).write_text(text, encoding="utf-8")
        for wheel in environment.wheels:
            (draft / "wheels").mkdir(exist_ok=True)
            shutil.copy(wheel, draft / "wheels")
        write_atomically(draft / "baseline.json", as_document(manifest))
        draft.rename(folder)
    write_atomically(shelf / "current", f"{folder.name}\n")
    journal.append(run, Saved(station.side))
    return folder
