"""Keeps the sources of a run: what git tracks, and of the rest only what the run used."""

import os
from collections.abc import Collection, Iterable
from pathlib import Path

from packaging.utils import canonicalize_name

from benchenv import git, trees
from benchenv.engine import inputs, snapshots
from benchenv.engine.ledger import Ledger
from benchenv.engine.plan import Plan
from benchenv.engine.snapshots import Copy, Snapshot
from benchenv.environments.environment import Environment
from benchenv.files import slug
from benchenv.processes import credentials
from benchenv.processes.secrets import storable
from benchenv.results import records
from benchenv.results.records import WORKING, Side
from benchenv.wording import brief


def baseline_folder(scratch: Path) -> Path:
    return scratch / "kept" / "for the baseline"


class Keeping:
    """Files are copied early, so that later edits do not pass for what was measured."""

    def __init__(self, plan: Plan, ledger: Ledger, scratch: Path) -> None:
        self._plan = plan
        self._ledger = ledger
        self._scratch = scratch
        self._sources = plan.sources
        # A workflow uploads the run, and steps before it write credentials into the checkout.
        self._tracked_only = plan.request.tracked_only or os.environ.get("GITHUB_ACTIONS") == "true"
        self._for_run: Copy | None = None
        self.for_baseline: Copy | None = None

    @property
    def needs_a_trace(self) -> bool:
        has_choice = self._for_run and self._sources.optional and not self._tracked_only
        return bool(has_choice or self.for_baseline)

    def begin(self) -> None:
        sources, tally, project = self._sources, self._ledger.tally, self._plan.project
        if self._plan.is_saved:
            self.for_baseline = Copy(sources, baseline_folder(self._scratch))
            self.for_baseline.add(sources.always_kept())
            # Any case can be compared with a baseline, not only those that this run measures.
            scenarios = project.scenarios_folder.resolve()
            helpers = [p for p in sources.optional if p.is_relative_to(scenarios)]
            self.for_baseline.add(
                p for p in helpers if trees.is_code(p) and not credentials.holds_some(p)
            )
            earlier = {os.path.realpath(inputs.path_of(name, project)) for name in tally.done.used}
            self.for_baseline.add(sources.used_among(earlier), are_used=True)
        if tally.is_complete:
            return
        side, kept = Side("", WORKING), tally.archives.get(WORKING)
        self._for_run = self._copy(side, sources, sources.always_kept(self._tracked_only))
        if self._for_run and kept:
            named = {os.path.realpath(project.root / name) for name in kept.untracked}
            self._for_run.add(sources.used_among(named), are_used=True)
        elif self._for_run:
            self._archive(side, self._for_run)

    def keep_reference(self, side: Side, snapshot: Snapshot) -> None:
        is_kept = side.source in self._ledger.tally.archives
        if not is_kept and (copy := self._copy(side, snapshot, snapshot.files)):
            self._archive(side, copy)

    def _copy(self, side: Side, snapshot: Snapshot, files: list[Path]) -> Copy | None:
        if not self._fits(side, files):
            return None
        self._ledger.observer.doing("keeping the sources")
        copy = Copy(snapshot, self._scratch / "kept" / slug(side.short_source))
        copy.add(files)
        return copy

    def _fits(self, side: Side, files: Iterable[Path]) -> bool:
        if snapshots.size_of(files) <= (limit := self._plan.project.sources_limit):
            return True
        self._ledger.note(
            f"the {side.short_source} sources are over {limit / 1e6:,g} MB, so they are not kept "
            "for `reproduce`; have git ignore large files, or raise sources-limit"
        )
        return False

    def _archive(self, side: Side, copy: Copy) -> None:
        ledger, file = self._ledger, f"sources/{slug(side.short_source)}.tar.gz"
        snapshots.pack(copy.folder, ledger.folder / file)
        if copy.blanked:
            ledger.note(f"a secret was blanked out in the kept copy of {brief(copy.blanked)}")
        root = self._plan.project.root.resolve()
        untracked = [] if side.is_past else copy.untracked()
        names = [storable(os.path.relpath(path, root)) for path in untracked]
        ledger.record(records.Archived(side.source, file, copy.snapshot.layout, names))

    def add_built(self, environment: Environment) -> None:
        """What today's environment was made from."""
        read = [path for dep in environment.deps.values() for path in dep.sources_read()]
        for wheel in (path for path in self._sources.optional if path.suffix == ".whl"):
            name, _, rest = wheel.name.partition("-")
            version = environment.inventory.packages.get(canonicalize_name(name))
            if rest.startswith(f"{version}-"):
                read.append(wheel)
        self.add_used(set(map(os.path.realpath, read)))

    def add_used(self, read: Collection[str]) -> None:
        """Takes the real paths of files that the working side has read."""
        used = self._sources.used_among(read)
        if self.for_baseline:
            self.for_baseline.add(used, are_used=True)
            self._record_untracked(read)
        if not (copy := self._for_run) or self._tracked_only:
            return
        if snapshots.size_of({*copy.files, *used}) > self._plan.project.sources_limit:
            large = [path.name for path in used if path not in copy.files]
            self._ledger.note(
                f"the run is over sources-limit with {brief(large, 3)}, which it used and does not "
                "keep; have git ignore large files, or raise sources-limit"
            )
        elif copy.add(used, are_used=True):
            self._archive(Side("", WORKING), copy)

    def _record_untracked(self, read: Collection[str]) -> None:
        """So that a later run can tell whether what the baseline lacks has changed."""
        project, tracked = self._plan.project, self._sources.tracked
        imported = self._ledger.tally.done.modules()
        modules = {os.path.realpath(inputs.path_of(name, project)) for name in imported}
        folders = {git.top_of(project.root), *self._sources.folders}
        files = [
            path
            for path in map(Path, read)
            if path not in tracked and not credentials.has_such_a_name(path)
            if str(path) in modules or not folders.isdisjoint(path.parents)
        ]
        known = self._ledger.tally.done.used
        fresh = [path for path in files if inputs.name_of(path, project) not in known]
        if fresh:
            self._ledger.record(records.Used(inputs.states(fresh, project)))
