"""Keeps a toolchain's lock in step with its recipe."""

import dataclasses
import glob
from pathlib import Path

from benchenv.config.project import Project
from benchenv.config.toolchains import Toolchain
from benchenv.environments import locks
from benchenv.environments.locks import Lock, Pin
from benchenv.environments.resolver import Resolver
from benchenv.environments.targets import Target
from benchenv.environments.workshop import Workshop
from benchenv.errors import ProvisionError
from benchenv.files import shown, write_atomically
from benchenv.wording import brief


def lock_path(project: Project, toolchain: Toolchain, target: Target) -> Path:
    return project.root / project.constraints_dir / f"{toolchain.name}.{target.suffix}.txt"


def ensure_lock(
    shop: Workshop, toolchain: Toolchain, target: Target, log: Path, upgrade: bool = False
) -> Lock:
    path = lock_path(shop.project, toolchain, target)
    recipe, old = locks.recipe_of(toolchain, target), locks.read_lock(path)
    if old is None:
        reason = f"there is no lock for {target.suffix}"
    elif old.recipe != recipe:
        reason = f"its recipe changed: {brief(locks.changes(old.recipe, recipe))}"
    elif upgrade:
        reason = "an upgrade was asked for"
    else:
        return old
    if shop.locked:
        raise ProvisionError(
            f"--locked forbids changing {shown(path)}, but {reason}; "
            f"run `benchenv lock {toolchain.name}` and commit the result"
        )
    shop.say(f"{toolchain.name}: locking, because {reason}")
    preferred = {} if upgrade else old.pins if old else _held_to_sibling(shop, toolchain, path)
    new = Lock(recipe, Resolver(shop, toolchain, target, log).resolve(preferred))
    write_atomically(path, str(new))
    if old:
        for change in locks.changes(old.versions, new.versions) or ["no version changed"]:
            shop.say(f"  {change}")
    shop.say(f"{toolchain.name}: wrote {shown(path)}")
    return new


def _held_to_sibling(shop: Workshop, toolchain: Toolchain, path: Path) -> dict[str, Pin]:
    """The versions that are locked for another platform or Python. Its files are not ours."""
    for sibling in sorted(path.parent.glob(f"{glob.escape(toolchain.name)}.*.py3*.txt")):
        if sibling.name.rsplit(".", 3)[0] == toolchain.name and (lock := locks.read_lock(sibling)):
            shop.note(f"{path.name} is new, and held to the versions of {sibling.name}")
            return {name: dataclasses.replace(pin, hashes=()) for name, pin in lock.pins.items()}
    return {}
