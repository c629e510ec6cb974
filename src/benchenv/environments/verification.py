"""Checks that what can really be imported is what the toolchain promised."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name, canonicalize_version
from packaging.version import Version

from benchenv.config.toolchains import WITH_VARIANTS, Toolchain
from benchenv.environments.deps.dep_sources import applicable
from benchenv.environments.environment import BuiltDep
from benchenv.environments.inventory import Inventory
from benchenv.environments.locks.lock_files import Lock
from benchenv.environments.locks.targets import Target
from benchenv.environments.packages import torch_builds
from benchenv.errors import ProvisionError
from benchenv.wording import brief, differing


def _normal(versions: Mapping[str, str]) -> dict[str, str]:
    return {n: canonicalize_version(v, strip_trailing_zero=False) for n, v in versions.items()}


def check_lock(toolchain: Toolchain, target: Target, lock: Lock) -> None:
    """Raises ProvisionError if the locked torch packages do not match the toolchain."""
    if not toolchain.torch:
        return
    remedy = (
        f"check its index and wheel folders, then run `benchenv lock --upgrade {toolchain.name}`"
    )
    torch = lock.versions.get("torch")
    if not torch or not torch_builds.fits("torch", Version(torch), toolchain, target):
        found = f"torch {torch}" if torch else "no torch"
        raise ProvisionError(f"{found} was locked for {toolchain.describe_torch()}; {remedy}")
    for pin in lock.pins.values():
        if not torch_builds.fits(pin.name, pin.version, toolchain, target):
            raise ProvisionError(
                f"{pin.name} {pin.version} does not go with torch {torch}; {remedy}"
            )


def check_installed(toolchain: Toolchain, target: Target, lock: Lock, found: Inventory) -> None:
    if not f"{found.python}.".startswith(f"{target.python}."):
        raise ProvisionError(f"Python {target.python} was asked for, but it is {found.python}")
    if changed := differing(lock.versions, _normal(found.packages)):
        raise ProvisionError(f"what is installed differs from the lock: {brief(changed)}")
    if not toolchain.torch:
        return
    locked = lock.pins["torch"].version
    if not found.torch:
        raise ProvisionError(f"torch {locked} is installed, but has no module to import")
    public, _, tag = (found.torch.version or str(locked)).partition("+")
    if public != locked.public or (tag and locked.local and tag != locked.local):
        raise ProvisionError(
            f"torch {locked} is locked, but torch {found.torch.version} is imported"
        )
    actual = found.torch.variant or tag
    if toolchain.variant and actual and actual != toolchain.variant:
        raise ProvisionError(
            f"{toolchain.variant} was asked for, but this torch {locked} is built for {actual}; "
            "correct accelerator or torch-index"
        )


def check_family(found: Inventory) -> None:
    """Checks that torch's packages have matching variants, in an environment we did not make."""
    tagged = {n: v for n, v in found.packages.items() if n in WITH_VARIANTS}
    tags = {version.partition("+")[2] for version in tagged.values()}
    if len({tag for tag in tags if tag == "cpu" or tag[:2] == "cu"}) > 1:
        builds = " and ".join(f"{name} {version}" for name, version in tagged.items())
        raise ProvisionError(
            f"{builds} are built for different accelerators; reinstall them together"
        )


def check_overlay(
    base: Inventory, found: Inventory, built: Mapping[str, BuiltDep], site: Path, own_torch: bool
) -> None:
    """Checks that the builds added only their own packages, and changed no others."""
    if base.torch and not own_torch:
        now = found.torch.version if found.torch else None
        if now != base.torch.version or found.origins.get("torch") != base.origins["torch"]:
            raise ProvisionError(
                f"building deps replaced torch {base.torch.version} with torch {now}; stop the "
                "build from installing torch, or name that dep torch"
            )
    if own_torch and not Path(found.origins.get("torch", "")).is_relative_to(site):
        raise ProvisionError("the dep named torch installed no torch to take the wheel's place")
    own = {dep.package for dep in built.values()} | ({"torch"} if own_torch else set())
    others = {name: version for name, version in base.packages.items() if name not in own}
    if changed := differing(others, {name: found.packages.get(name) for name in others}):
        raise ProvisionError(f"building deps changed the toolchain's packages: {brief(changed)}")
    for name, dep in built.items():
        for module in dep.modules:
            if (origin := found.origins.get(module)) and not Path(origin).is_relative_to(site):
                raise ProvisionError(f"{module} is imported from {origin}, not from the dep {name}")


def _is_met(line: str, found: Inventory) -> bool:
    requirement = Requirement(line)
    version = found.packages.get(canonicalize_name(requirement.name))
    return version is not None and requirement.specifier.contains(version, prereleases=True)


def unmet(lines: Iterable[str], found: Inventory) -> list[str]:
    """Returns the requirements that apply to an environment, and that it does not meet."""
    return [
        line
        for line in lines
        if not all(_is_met(each, found) for each in applicable([line], (), found.python))
    ]


def check_requirements(
    found: Inventory, built: Mapping[str, BuiltDep], toolchain: Toolchain
) -> list[str]:
    """Returns the deps' unmet requirements that are tolerated. Raises for any other."""
    broken = []
    for name, dep in built.items():
        for requirement in map(Requirement, dep.requires):
            version = found.packages.get(canonicalize_name(requirement.name))
            if not _is_met(str(requirement), found):
                cause = f"the dep {name} requires {requirement}, but the toolchain has"
                is_loose = _is_met(torch_builds.loosened(str(requirement), toolchain), found)
                if not (is_loose or (version and toolchain.moves)):  # it may have moved with torch
                    raise ProvisionError(
                        f"{cause} {version or 'none'}; install it there, or change the requirement"
                    )
                broken.append(f"{cause} {version}")
    return broken
