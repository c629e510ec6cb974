"""Keeps a toolchain's lock in step with its recipe."""

import dataclasses
import datetime
from collections.abc import Sequence
from pathlib import Path

from benchenv.config.project import LOCKS, Project
from benchenv.config.toolchains import FAMILY, Toolchain
from benchenv.environments import verification
from benchenv.environments.context import ProvisionContext
from benchenv.environments.deps import clones
from benchenv.environments.deps.dep_sources import DepSource, name_of
from benchenv.environments.locks import lock_files, project_locks
from benchenv.environments.locks.lock_files import Lock, Pin
from benchenv.environments.locks.project_locks import ProjectLock
from benchenv.environments.locks.resolver import Resolver
from benchenv.environments.locks.targets import Target
from benchenv.environments.packages.torch_builds import loosened
from benchenv.errors import ProvisionError
from benchenv.files import ignored_folder, shown, write_atomically
from benchenv.wording import brief, differing


def lock_path(project: Project, toolchain: Toolchain, target: Target) -> Path:
    """Returns the path of a lock file. One that changes every day is kept out of git."""
    moves = project.moves(toolchain)
    folder = project.data / "locks" if moves else project.locks_folder
    return folder / f"{toolchain.name}.{target.suffix}.txt"


def locks_in(folder: Path, toolchain: str) -> list[Path]:
    """Returns a toolchain's locks for all platforms and Pythons."""
    return sorted(path for path in folder.glob(LOCKS) if toolchain_of(path) == toolchain)


def toolchain_of(lock: Path) -> str:
    return lock.name.rsplit(".", 3)[0]


def own_locks(project: Project, toolchains: Sequence[str]) -> list[Path]:
    """Returns the committed locks of these toolchains, and the lock of the git deps."""
    found = [path for name in toolchains for path in locks_in(project.locks_folder, name)]
    return [*found, *filter(Path.exists, [clones.lock_path(project)])]


def _recipe_key(source: DepSource) -> str:
    return f"dep {source.dep.name}"


def remember_requirements(
    project: Project, toolchain: Toolchain, target: Target, sources: Sequence[DepSource]
) -> list[DepSource]:
    """Fills in from the lock the requirements that only a build can reveal."""
    lock = lock_files.read_lock(lock_path(project, project.recipe_for(toolchain), target))
    known = lock.recipe if lock else {}
    return [
        dataclasses.replace(source, to_run=tuple(known.get(_recipe_key(source), ())))
        if source.computes_requirements
        else source
        for source in sources
    ]


def recipe_of(
    toolchain: Toolchain, target: Target, sources: Sequence[DepSource]
) -> dict[str, object]:
    """Returns all that decides which versions are resolved. URLs are left to the hashes."""
    recipe: dict[str, object] = {"python": target.python, "requires": sorted(toolchain.requires)}
    if toolchain.torch:
        recipe["torch"] = toolchain.torch
        recipe["accelerator"] = toolchain.variant
        recipe["torch-build"] = "pypi" if toolchain.torch_index == "pypi" else "pytorch"
    for source in sources:
        if source.is_package:
            recipe[_recipe_key(source)] = list(source.to_run)
            recipe[f"{_recipe_key(source)}, to build"] = list(source.to_build)
    return recipe


def _is_from_an_earlier_day(path: Path) -> bool:
    written = datetime.datetime.fromtimestamp(path.stat().st_mtime, datetime.timezone.utc)
    return written.date() < datetime.datetime.now(datetime.timezone.utc).date()


def ensure_lock(
    context: ProvisionContext,
    toolchain: Toolchain,
    target: Target,
    log: Path,
    sources: Sequence[DepSource],
    upgrade: bool = False,
) -> Lock:
    """Returns a toolchain's lock, and makes it anew if it is stale. Raises ProvisionError."""
    path = lock_path(context.project, toolchain, target)
    recipe, old = recipe_of(toolchain, target, sources), lock_files.read_lock(path)
    own = project_locks.for_toolchain(context.project, toolchain, target)
    if old is None:
        reason = f"there is no lock for {target.suffix}"
    elif old.recipe != recipe:
        reason = f"its recipe changed: {brief(differing(old.recipe, recipe))}"
    elif moved := _moved_in(own, old):
        reason = f"the project's own lock disagrees with it: {brief(moved)}"
    elif upgrade:
        reason = "an upgrade was asked for"
    elif (
        context.project.moves(toolchain)
        and _is_from_an_earlier_day(path)
        and not (context.locked or context.keeps_lock or context.sources.offline)
    ):
        reason = f"torch is {toolchain.torch}, and was last resolved before today"
    else:
        verification.check_lock(toolchain, target, old)
        return old
    if context.locked:
        raise ProvisionError(
            f"--locked forbids changing {shown(path)}, but {reason}; "
            f"run `benchenv lock {toolchain.name}`"
        )
    if context.project.replica:
        slot = context.project.slot_of(toolchain)
        context.note("locked-now", f"{slot} was locked for this run, because {reason}")
    else:
        context.say(f"{toolchain.name}: locking, because {reason}")
    supplied = {s.package for s in sources if s.is_package or s.package == "torch"}
    wanted = [
        loosened(line, toolchain)
        for source in sources
        for line in source.requirements
        if name_of(line) not in supplied
    ]
    preferred = {} if upgrade else _preferred(context, toolchain, target, old)
    resolver = Resolver(context, toolchain, target, log, supplied)
    new = Lock(recipe, _resolve(resolver, wanted, preferred, own))
    new = _noting_declined(context, toolchain, new, own)
    verification.check_lock(toolchain, target, new)
    ignored_folder(context.project.data)
    write_atomically(path, str(new))
    _report(context, toolchain, path, old, new)
    return new


def _report(
    context: ProvisionContext, toolchain: Toolchain, path: Path, old: Lock | None, new: Lock
) -> None:
    if old:
        for change in differing(old.versions, new.versions) or ["no version changed"]:
            context.say(f"  {change}")
    if not context.project.replica:
        context.say(f"{toolchain.name}: wrote {shown(path)}")


def _moved_in(own: ProjectLock, lock: Lock) -> list[str]:
    return [
        f"{own.files[name]} has {name} {version}, not {lock.pins[name].version}"
        for name, version in own.disagreements(lock.versions).items()
        if lock.declined.get(name) != version
    ]


def _noting_declined(
    context: ProvisionContext, toolchain: Toolchain, lock: Lock, own: ProjectLock
) -> Lock:
    declined = own.disagreements(lock.versions)
    if names := [f"{name} {version}" for name, version in declined.items()]:
        text = f"{toolchain.name} cannot follow the project's own lock to {brief(names)}"
        context.note("project-lock", text)
    return dataclasses.replace(lock, declined=declined)


def _resolve(
    resolver: Resolver, wanted: list[str], preferred: dict[str, Pin], own: ProjectLock
) -> dict[str, Pin]:
    """Resolves to the versions in the project's own lock, or to as many as the recipe allows."""
    kept = {name for name, pin in preferred.items() if pin.version in own.versions.get(name, ())}
    preferred = preferred | {
        name: Pin(name, max(held), ()) for name, held in own.versions.items() if name not in kept
    }
    if exact := [f"{name}=={min(held)}" for name, held in own.versions.items() if len(held) == 1]:
        try:
            return resolver.resolve(wanted, preferred, exact)
        except ProvisionError:
            if resolver.context.sources.offline:
                raise  # the version may well exist, so do not record it as declined
    return resolver.resolve(wanted, preferred)


def _preferred(
    context: ProvisionContext, toolchain: Toolchain, target: Target, old: Lock | None
) -> dict[str, Pin]:
    """Returns the versions to keep if the recipe allows them."""
    if not context.project.moves(toolchain):
        return dict(old.pins) if old else _held_to_sibling(context, toolchain, target)
    # Only torch moves. The rest starts as in the first toolchain, so that torch is the difference.
    first = next(iter(context.project.toolchains.values()))
    first_path = lock_path(context.project, first, Target.of(first, target.platform))
    start = old or lock_files.read_lock(first_path)
    if not start:
        return {}
    pins = start.pins if old else _without_hashes(start)
    return {name: pin for name, pin in pins.items() if name not in FAMILY}


def _without_hashes(lock: Lock) -> dict[str, Pin]:
    """Returns the pins of another toolchain's or platform's lock, whose files may differ."""
    return {name: dataclasses.replace(pin, hashes=()) for name, pin in lock.pins.items()}


def _held_to_sibling(
    context: ProvisionContext, toolchain: Toolchain, target: Target
) -> dict[str, Pin]:
    """Returns the versions that are locked for another platform or Python."""
    path = lock_path(context.project, toolchain, target)
    for sibling in locks_in(path.parent, toolchain.name):
        if lock := lock_files.read_lock(sibling):
            text = f"{path.name} is new, and held to the versions of {sibling.name}"
            context.note("new-lock", text)
            return _without_hashes(lock)
    return {}
