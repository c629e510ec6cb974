"""A run's folder, which one runner holds at a time, and its scratch room."""

import contextlib
import dataclasses
import datetime
import os
import secrets
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchenv.analysis.results import RunResults
from benchenv.config.project import LOCKS, Project
from benchenv.environments import cleaning, guards
from benchenv.errors import BenchenvError, UsageError
from benchenv.files import ignored_folder, remove, shown, try_lock
from benchenv.planning.plan import Plan
from benchenv.store import journal, resume_state
from benchenv.store.resume_state import ResumeState

_WRITTEN = ("sources/*.tar.gz", f"locks/**/{LOCKS}", "locks/**/deps.json", "work/*", "logs/shard-*")


@dataclasses.dataclass
class Claim:
    folder: Path
    state: ResumeState
    earlier: RunResults | None = None  # what a run that is resumed had recorded
    is_under_way: bool = False  # elsewhere, so that its empty journal says nothing


def new_folder(project: Project, kind: str = "runs") -> Path:
    name = f"{datetime.datetime.now(datetime.timezone.utc):%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"
    return ignored_folder(project.data) / kind / name


@contextlib.contextmanager
def claimed(plan: Plan, state: ResumeState, resumed: bool) -> Iterator[Claim]:
    """From here on the run can be resumed. Nothing of the user's will be overwritten."""
    folder = (plan.request.out or new_folder(plan.project)).absolute()
    was_there = folder.exists()
    if not resumed:
        _begin(plan, folder, state)
    with (folder / journal.NAME).open("ab") as held:
        if not try_lock(held):
            raise UsageError(f"the run in {shown(folder)} is still going; wait for it, or end it")
        claim = Claim(folder, state, RunResults.so_far(folder))
        journal.drop_torn_line(folder)
        try:
            yield claim
        except BenchenvError:
            if not (resumed or claim.is_under_way or (folder / journal.NAME).stat().st_size):
                _give_up(folder, was_there)
            raise


def require_room(project: Project, folder: Path, *outputs: str) -> None:
    taken = [str(path.relative_to(folder)) for pattern in _WRITTEN for path in folder.glob(pattern)]
    for name in (journal.NAME, resume_state.NAME, "results.json", *outputs, *taken):
        if os.path.lexists(folder / name):
            remedy = ", or give it to --resume" * (folder / resume_state.NAME).exists()
            raise UsageError(
                f"--out {shown(folder)} already holds {name}; choose another folder{remedy}"
            )
    for cache in cleaning.rebuildable(project):
        if folder.resolve().is_relative_to(cache.resolve()):
            raise UsageError(f"--out is in {shown(cache)}, which clean deletes; choose another")


def _begin(plan: Plan, folder: Path, state: ResumeState) -> None:
    require_room(plan.project, folder, plan.settings.table_file)
    try:
        resume_state.write(folder, state)
    except OSError as error:
        raise UsageError(f"cannot write a run to {shown(folder)}: {error.strerror}") from None


def _give_up(folder: Path, was_there: bool) -> None:
    """A run that was refused before it began leaves nothing."""
    for name in (journal.NAME, resume_state.NAME):
        (folder / name).unlink()
    if not was_there:
        with contextlib.suppress(OSError):
            folder.rmdir()


@dataclasses.dataclass
class Scratch:
    """Room for what lasts only as long as a run."""

    folder: Path
    alone: bool  # whether the project had no other run at the start


@contextlib.contextmanager
def scratch_for(project: Project) -> Iterator[Scratch]:
    caches, alone = project.home / "cache", False

    def sweep() -> None:
        nonlocal alone
        alone = True
        for left in caches.glob("tmp????????.run"):  # by runs that were killed
            with contextlib.suppress(OSError):
                remove(left)
        cleaning.drop_shortcuts(project)

    with guards.running(project, sweep):
        caches.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(".run", dir=caches, ignore_cleanup_errors=True) as name:
            yield Scratch(Path(name).resolve(), alone)
