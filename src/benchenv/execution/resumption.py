"""Makes sure that what a resumed run adds belongs with what it has."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import NoReturn

import msgspec

from benchenv.analysis.results import RunResults
from benchenv.config.project import DEPS_LOCK
from benchenv.devices import machine
from benchenv.environments.deps import clones
from benchenv.environments.locks import lock_files
from benchenv.environments.locks.locking import lock_path, own_locks
from benchenv.environments.locks.targets import Target
from benchenv.errors import UsageError
from benchenv.execution.folders import Claim
from benchenv.files import shown, slug, write_atomically
from benchenv.model.records import Side, Started
from benchenv.planning.plan import Plan
from benchenv.planning.references import with_reference
from benchenv.sources import digests, git
from benchenv.store import resume_state
from benchenv.wording import brief, differing

_SINCE_FORMAT_2 = ("allow_undecided", "fixed_rounds", "first_toolchain", "variant")
_FROM_FILES = ("change", "file", "code", "is_edited", "mismatch", "waiver", "renamed_from")


def locks_folder(side: Side) -> str:
    return f"locks/{slug(side.short_source)}" if side.is_past else "locks"


def refuse(folder: Path, causes: list[str], remedy: str = "") -> NoReturn:
    raise UsageError(
        f"cannot resume {shown(folder)}, since its results would not belong together: "
        f"{'; '.join(causes)}. Undo that{remedy}, or start a new run"
    )


def with_its_reference(plan: Plan, claim: Claim, scratch: Path, by_default: bool) -> Plan:
    """A branch may have moved since the run began, and a baseline may have been saved again."""
    if not claim.earlier:
        return with_reference(plan, scratch, by_default)
    if not (side := claim.earlier.started.sides[0]).is_past:
        return plan
    if side.source.startswith("git:"):
        request = dataclasses.replace(plan.request, against=side.source)
        plan = dataclasses.replace(plan, request=request)
    return with_reference(plan, scratch, by_default, claim.state.baseline)


def check(plan: Plan, claim: Claim, earlier: RunResults, now: Started) -> None:
    """Before anything is built or recorded."""
    state, then = claim.state, earlier.header
    files = list(digests.altered(state.files | earlier.done.modules(), plan.project))
    files += digests.added(state.files, plan)
    if plan.suite.prepare and not state.is_prepared:
        # Nothing was measured yet, and its commands may have written any untracked file.
        files = [name for name in files if git.ask(plan.project.root, "ls-files", "--", name)]
    variables = digests.variables_of(plan.project).items() ^ state.variables.items()
    found = {
        "sources": files,
        "locks": list(_changed_locks(plan, claim.folder, earlier)),
        "settings": list(_changed_settings(then, now)),
        "variables": sorted({name for name, _ in variables}),
        "machine": machine.differences(then.machine, now.machine),
    }
    if causes := [f"its {what} changed ({brief(it)})" for what, it in found.items() if it]:
        refuse(claim.folder, causes, ", have git ignore what the run itself writes" * bool(files))


def record_sources(plan: Plan, claim: Claim) -> None:
    """For a run whose shards do the measuring. A finished shard checks nothing again."""
    held = digests.states(own_locks(plan.project, [s.toolchain for s in plan.sides]), plan.project)
    claim.state.files = digests.files_of(plan, plan.sources) | held
    resume_state.write(claim.folder, claim.state)


def check_sources(plan: Plan, claim: Claim) -> None:
    files = list(digests.altered(claim.state.files, plan.project))
    files += [] if plan.suite.prepare else digests.added(claim.state.files, plan)
    if files:
        refuse(claim.folder, [f"its sources or locks changed ({brief(files)})"])


def _changed_settings(then: Started, now: Started) -> Iterator[str]:
    old, new = (
        {
            **msgspec.to_builtins(run.settings),
            "cpus": len(run.settings.cpus),  # a scheduler hands out other ones each time
            "benchenv": run.benchenv,
            "sides": [side.label for side in run.sides],
            "backends": run.backends,
            "cases": [case.name for case in run.cases],
        }
        for run in (then, now)
    )
    if then.format == 1:
        new |= {name: old[name] for name in _SINCE_FORMAT_2}
    yield from (changes := differing(old, new))
    for before, after in zip(then.cases, now.cases, strict=False) if not changes else ():
        # Files that the run wrote into a scenario's folder make it differ from the reference's.
        derived = {name: getattr(before, name) for name in _FROM_FILES}
        if msgspec.structs.replace(after, **derived) != before:
            yield f"those of {after.name}"


def _changed_locks(plan: Plan, folder: Path, earlier: RunResults) -> Iterator[str]:
    for side in earlier.provisioned.keys() & plan.sides:
        project, entry = plan.project_of(side), earlier.provisioned[side]
        toolchain = project.recipe_for(project.toolchain(side.toolchain))
        paths = [lock_path(project, toolchain, Target.of(toolchain))] if entry.lock else []
        paths += [clones.lock_path(project)] * any(d["commit"] for d in entry.deps.values())
        for path in paths:
            if not (kept := folder / locks_folder(side) / path.name).exists():
                yield f"the run has no {path.name}"
            elif project.hosting:  # a copy, for which the lock may have been resolved anew
                write_atomically(path, kept.read_bytes())
            elif not path.exists() or _essence(path) != _essence(kept):
                yield shown(path)


def _essence(path: Path) -> object:
    return path.read_text().split() if path.name == DEPS_LOCK else lock_files.read_lock(path)
