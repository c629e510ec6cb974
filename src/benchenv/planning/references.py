"""Adds the side that `--against` names to a plan."""

import dataclasses
import os
import shutil
from pathlib import Path

from benchenv.errors import UsageError
from benchenv.model.cases import Side
from benchenv.model.notes import Note
from benchenv.planning import counterparts
from benchenv.planning.plan import Plan, Reference
from benchenv.planning.replicas import Replicator
from benchenv.sources import git
from benchenv.store import baselines
from benchenv.wording import brief

_DEFAULT = "baseline:default"


def with_reference(plan: Plan, scratch: Path, by_default: bool, saving: str | None = None) -> Plan:
    """Copies the reference side's sources into `scratch`, and returns the plan with that side.

    With `by_default`, a saved baseline serves if no side is named. `saving` picks a version of it.
    """
    against = plan.request.against or plan.suite.against
    if against == "none" or not (against or (by_default and len(plan.sides) == 1)):
        return plan
    kind, _, name = (against or _DEFAULT).partition(":")
    if kind == "git":
        return counterparts.attach(plan, _commit(plan, name, scratch))
    toolchain = plan.sides[0].toolchain
    if found := baselines.find(plan.project, name, toolchain, saving):
        return counterparts.attach(plan, _baseline(plan, *found, scratch, asked=bool(against)))
    saved = baselines.saved(plan.project)
    if not against:
        if others := [each for each in saved if each.startswith(f"{name} of ")]:
            text = (
                f"a saved baseline was not used, as it is of another toolchain than {toolchain} "
                f"({brief(others, 3)}); run `benchenv baseline -t {toolchain}`"
            )
            return plan.with_notes([Note("baseline-not-used", "caveat", text)])
        return plan
    flag = "" if against == _DEFAULT else f" --name {name}"
    listed = f" (saved: {brief(saved)})" if saved else ""
    raise UsageError(
        f"no baseline {name!r} is saved for {toolchain}; "
        f"run `benchenv baseline -t {toolchain}{flag}`{listed}"
    )


def _replicator(plan: Plan, side: Side, slot: str, scratch: Path) -> Replicator:
    return Replicator(plan.project, slot, scratch / "reference", side.short_source, side.toolchain)


def commit_named(root: Path, name: str, flag: str, prefix: str = "") -> str:
    if commit := git.commit_of(root, name):
        return commit
    remedy = "check the name, or fetch it"
    if git.commit_of(root, f"origin/{name}"):
        remedy = f"did you mean {prefix}origin/{name}?"
    elif git.ask(root, "rev-parse", "--is-shallow-repository") == "true":
        remedy = "this clone is shallow, so fetch it first"
    raise UsageError(f"{flag}: git knows no commit {name!r}; {remedy}")


def _commit(plan: Plan, name: str, scratch: Path) -> Reference:
    root = plan.project.root
    if not git.is_versioned(root):
        raise UsageError(f"--against git:{name} needs git, and a project that is in a repository")
    commit = commit_named(root, name, "--against", "git:")
    side = Side(plan.sides[0].toolchain, f"git:{commit}")
    replicator = _replicator(plan, side, "git", scratch)
    return Reference(side, replicator.from_commit(commit), replicator.notes)


def _baseline(
    plan: Plan, folder: Path, manifest: baselines.Manifest, scratch: Path, asked: bool
) -> Reference:
    side = Side(manifest.toolchain, f"baseline:{manifest.name}")
    replicator = _replicator(plan, side, side.source, scratch)
    replicator.commit = str((manifest.git or {}).get("commit") or "") or None
    shutil.copytree(folder / "sources", replicator.tree, symlinks=True)
    replica = replicator.from_snapshot(manifest.layout, folder)
    if manifest.unsaved:
        text = (
            f"{side.source} lacks code that it imported ({brief(manifest.unsaved, 3)}), so a "
            "change to that cannot be measured; make it a dep, and save the baseline again"
        )
        replicator.notes.append(Note("baseline-lacks-code", "caveat", text))
    if manifest.interpreter and os.path.exists(manifest.interpreter):
        then = dataclasses.replace(
            replica.toolchain(side.toolchain), interpreter=manifest.interpreter
        )
        replica = dataclasses.replace(replica, toolchains={then.name: then})
    return Reference(
        side,
        replica,
        replicator.notes,
        saving=folder.name,
        versions={"python": manifest.python, **manifest.packages},
        models=manifest.models,
        redundant_if=None
        if asked or manifest.may_lack_a_change(plan.project)
        else (manifest.environment, manifest.sources),
        has_changed=lambda file: manifest.has_changed(file, plan.project),
    )
