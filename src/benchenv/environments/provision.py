"""Brings an environment in line with its lock, and does nothing when it already is."""

import contextlib
import fcntl
import shutil
import time
from collections.abc import Iterator
from pathlib import Path

from packaging.version import Version

from benchenv.config.project import Project
from benchenv.config.toolchains import Toolchain
from benchenv.environments import installer, locks, stamps, torch_builds
from benchenv.environments.environment import (
    Environment,
    Inventory,
    cache_variables,
    clean_variables,
    inspect,
)
from benchenv.environments.locking import ensure_lock, lock_path
from benchenv.environments.locks import Lock
from benchenv.environments.targets import Target
from benchenv.environments.workshop import Workshop
from benchenv.errors import ProvisionError, UsageError
from benchenv.files import digest, ignored_folder, remove, slug
from benchenv.machine import processor
from benchenv.wording import brief

_REBUILDABLE = ("envs", "cache", "logs")


def default_log(project: Project, toolchain: Toolchain) -> Path:
    """A fresh log for work on a toolchain outside any run."""
    log = ignored_folder(project.home) / "logs" / f"{slug(toolchain.name)}.log"
    log.unlink(missing_ok=True)
    return log


@contextlib.contextmanager
def _held(shop: Workshop, name: str, mode: int, waiting: str) -> Iterator[None]:
    """An advisory lock, which the system lifts however its holder ends."""
    path = ignored_folder(shop.project.home) / "in-use" / name
    path.parent.mkdir(exist_ok=True)
    with path.open("a") as file:

        def acquire() -> bool:
            with contextlib.suppress(BlockingIOError):
                fcntl.flock(file, mode | fcntl.LOCK_NB)
                return True
            return False

        if not acquire():
            shop.say(waiting)
            shop.reactor.wait(acquire)
        yield


@contextlib.contextmanager
def provisioned(shop: Workshop, toolchain: Toolchain, log: Path) -> Iterator[Environment]:
    """Yields the toolchain's environment. Other runs may share it, and none may change it."""
    slot = slug(toolchain.name)
    waiting = f"{toolchain.name}: waiting for another run"
    with contextlib.ExitStack() as in_use:
        with _held(shop, f"{slot}.setup", fcntl.LOCK_EX, waiting):
            if toolchain.interpreter:
                environment = _existing(shop, toolchain, toolchain.interpreter, log)
            else:
                environment = _managed(shop, toolchain, log)
            in_use.enter_context(_held(shop, f"{slot}.use", fcntl.LOCK_SH, waiting))
        yield environment


def _existing(shop: Workshop, toolchain: Toolchain, interpreter: str, log: Path) -> Environment:
    if not (found := shutil.which(interpreter)):
        raise ProvisionError(
            f"the interpreter {interpreter} does not exist or cannot be run; "
            f"correct toolchains.{toolchain.name}.interpreter"
        )
    python = Path(found).absolute()
    inventory = inspect(shop, python, clean_variables(shop, toolchain, python), log)
    return _describe(shop, toolchain, python, inventory, None, None)


def _managed(shop: Workshop, toolchain: Toolchain, log: Path) -> Environment:
    target, slot = Target.of(toolchain), slug(toolchain.name)
    lock = ensure_lock(shop, toolchain, target, log)
    folder = shop.project.home / "envs" / slot
    python = folder / "bin/python"
    if isinstance(stamp := stamps.check(folder, target, lock), str):
        shop.say(f"{toolchain.name}: building the environment, because {stamp}")
        waiting = f"{toolchain.name}: waiting for a run that still uses the old environment"
        with _held(shop, f"{slot}.use", fcntl.LOCK_EX, waiting):
            started = time.monotonic()
            remove(folder)
            remove(shop.project.home / "cache" / slot)
            installer.create(shop, target, folder, log)
            installer.install(shop, toolchain, target, lock, python, log)
            inventory = inspect(shop, python, {"PYTHONNOUSERSITE": "1"}, log)
            _verify(toolchain, target, lock, inventory)
            stamp = stamps.write(folder, target, lock, inventory)
        shop.say(f"{toolchain.name}: built in {time.monotonic() - started:.1f} s")
    path = lock_path(shop.project, toolchain, target)
    return _describe(shop, toolchain, python, stamp.inventory, path, str(lock))


def _verify(toolchain: Toolchain, target: Target, lock: Lock, inventory: Inventory) -> None:
    if not f"{inventory.python}.".startswith(f"{target.python}."):
        raise ProvisionError(f"Python {target.python} was asked for, but it is {inventory.python}")
    installed = {name: str(Version(found)) for name, found in inventory.packages.items()}
    if changed := locks.changes(lock.versions, installed):
        raise ProvisionError(f"what is installed differs from the lock: {brief(changed)}")
    for pin in lock.pins.values():
        if not torch_builds.fits(pin.name, pin.version, toolchain, target):
            raise ProvisionError(
                f"the lock has {pin.name} {pin.version}, which does not go with "
                f"{torch_builds.requirement_for(toolchain, target)}; "
                f"run `benchenv lock --upgrade {toolchain.name}`"
            )


def _describe(
    shop: Workshop,
    toolchain: Toolchain,
    python: Path,
    inventory: Inventory,
    lock: Path | None,
    lock_text: str | None,
) -> Environment:
    identity = digest(inventory.python, inventory.packages, lock_text, toolchain.env, length=8)
    cache = (
        shop.project.home / "cache" / slug(toolchain.name) / digest(identity, processor(), length=8)
    )
    variables = cache_variables(cache) | clean_variables(shop, toolchain, python)
    if toolchain.interpreter:
        variables["PYTHONPYCACHEPREFIX"] = str(cache / "bytecode")  # it must stay unchanged
    return Environment(
        f"{toolchain.name}-{identity}", toolchain, python, inventory, lock, lock_text, variables
    )


def clean(project: Project) -> list[Path]:
    """Removes environments and caches. Runs and baselines are the user's, and stay."""
    with contextlib.ExitStack() as held:
        for path in sorted(project.home.glob("in-use/*")):
            try:
                fcntl.flock(held.enter_context(path.open()), fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise UsageError(f"a run is using {path.stem}; clean when it has ended") from None
        found = [project.home / name for name in _REBUILDABLE if (project.home / name).exists()]
        for folder in found:
            remove(folder)
    return found
