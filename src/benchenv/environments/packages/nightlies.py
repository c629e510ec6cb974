"""Nightly builds leave their index after about 60 days, so their wheels are kept."""

import datetime
from pathlib import Path

from packaging.version import Version

from benchenv.config.project import Project
from benchenv.config.toolchains import FAMILY, Toolchain
from benchenv.environments.context import ProvisionContext
from benchenv.environments.locks.lock_files import Lock
from benchenv.environments.locks.targets import Target
from benchenv.environments.packages import indexes, torch_builds, wheels
from benchenv.errors import ProvisionError
from benchenv.files import slug
from benchenv.processes.secrets import redact
from benchenv.wording import plural

OLD_AFTER = 3  # days


def _wheel_cache(project: Project, toolchain: Toolchain) -> Path:
    return project.home / "wheels" / slug(project.slot_of(toolchain))


def links_for(context: ProvisionContext, toolchain: Toolchain) -> list[str]:
    """Returns every wheel folder, in the order in which they are tried."""
    links = [*toolchain.find_links, *context.sources.find_links]
    if toolchain.is_nightly:
        saved = sorted(context.project.data.glob("baselines/*/*/*/wheels"))
        caches = [
            _wheel_cache(each, toolchain) for each in (context.project, context.project.original)
        ]
        links += map(str, dict.fromkeys([*caches, *saved]))
    return links


def _expired(what: str, index: str, offered: list[wheels.Wheel]) -> ProvisionError:
    days = sorted(filter(None, (torch_builds.day_of(wheel.version) for wheel in offered)))
    span = f"it has {days[0]} to {days[-1]}" if days else "it has none for this platform"
    return ProvisionError(
        f"{what} has expired from {redact(index)}, or was never there ({span}); "
        "choose another date, or put the wheel in a folder that find-links names"
    )


def version_on_day(context: ProvisionContext, toolchain: Toolchain, target: Target) -> Version:
    index = torch_builds.index_for(toolchain, context.sources)
    offered = indexes.listing(context, index, "torch", target)
    versions = (wheel.version for wheel in offered)
    if fitting := [v for v in versions if torch_builds.fits("torch", v, toolchain, target)]:
        return max(fitting)
    raise _expired(f"torch {toolchain.torch}", index, offered)


def _expiring(lock: Lock) -> set[str]:
    """The packages that are built anew for each nightly."""
    versions = {name: lock.pins[name].version for name in lock.family}
    return {n for n, v in versions.items() if n in FAMILY or v.local or v.is_prerelease}


def kept(
    context: ProvisionContext, toolchain: Toolchain, target: Target, lock: Lock
) -> dict[str, Path]:
    """Returns the local wheels for torch's packages in a nightly lock, by name."""
    if not toolchain.is_nightly:
        return {}
    expiring = _expiring(lock)
    return {
        wheel.name: Path(wheel.location)
        for wheel in reversed(list(wheels.scan(links_for(context, toolchain), target)))
        if wheel.name in expiring and lock.versions.get(wheel.name) == str(wheel.version)
    }


def fetch(context: ProvisionContext, toolchain: Toolchain, target: Target, lock: Lock) -> None:
    """Downloads the missing wheels, and deletes those that only an earlier lock needed."""
    cache, local = _wheel_cache(context.project, toolchain), kept(context, toolchain, target, lock)
    index = torch_builds.index_for(toolchain, context.sources)
    for name in sorted(_expiring(lock) - local.keys()):
        pin, offered = lock.pins[name], indexes.listing(context, index, name, target)
        if not (found := [wheel for wheel in offered if wheel.version == pin.version]):
            raise _expired(f"{name} {pin.version}", index, offered)
        indexes.download(context, index, found[0], cache, pin.hashes)
    for wheel in wheels.scan([str(cache)], target):
        if lock.versions.get(wheel.name) != str(wheel.version):
            Path(wheel.location).unlink()


def tell_age(context: ProvisionContext, toolchain: Toolchain, lock: Lock) -> None:
    if not (day := torch_builds.day_of(lock.pins["torch"].version)):
        return
    age = max(0, (datetime.datetime.now(datetime.timezone.utc).date() - day).days)
    text = f"{toolchain.name}: the nightly of {day} is {plural(age, 'day')} old"
    if context.project.moves(toolchain) and age > OLD_AFTER:
        warning = f"warning: {text}; its index may have stopped building this variant or Python"
        context.note("old-nightly", warning)
    else:
        context.say(text)
