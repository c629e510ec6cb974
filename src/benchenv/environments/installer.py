"""Makes a virtual environment that holds exactly what a lock lists."""

import collections
import os
import platform
import re
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from packaging.utils import canonicalize_name

from benchenv.config.toolchains import Toolchain
from benchenv.environments.context import ProvisionContext
from benchenv.environments.locks.lock_files import TORCH_INDEX, Lock, Pin
from benchenv.environments.locks.targets import Target
from benchenv.environments.packages import nightlies, torch_builds, wheels
from benchenv.environments.packages.origins import Origins
from benchenv.errors import ProvisionError
from benchenv.files import file_digest
from benchenv.processes import supervised
from benchenv.processes.secrets import redact

_CHECK_TIMEOUT = 300


def create(context: ProvisionContext, target: Target, folder: Path, log: Path) -> None:
    arguments = ["venv", "--no-project", "--python", find_python(target.python), str(folder)]
    try:
        context.uv(arguments, log, f"find Python {target.python}")
    except ProvisionError as error:
        raise ProvisionError(
            f"{error.cause}; put python{target.python} on PATH, or run "
            f"`uv python install {target.python}` where there is a network",
            log,
        ) from None


def find_python(version: str) -> str:
    """Returns an interpreter's path, or else the version, for uv to find or download."""
    if f"{platform.python_version()}.".startswith(f"{version}."):
        return sys.executable
    # pyenv's shims fail for all but the selected version, which hides the others from uv.
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv", "versions")
    found = []
    for python in pyenv.glob("3.*/bin/python"):
        name = python.parents[1].name
        if name.replace(".", "").isdecimal() and f"{name}.".startswith(f"{version}."):
            found.append(python)
    return str(max(found, key=lambda path: (len(str(path)), path), default=version))


def install(
    context: ProvisionContext,
    toolchain: Toolchain,
    target: Target,
    lock: Lock,
    origins: Origins,
    python: Path,
    log: Path,
) -> None:
    """Installs each package from a wheel folder, or else from the index that it was locked from."""
    links, sources = nightlies.links_for(context, toolchain), origins.sources
    # A source archive is built with whatever the folders and indexes offer.
    folders = [f"--find-links={folder}" for folder in wheels.folders(links)]
    usual = [*sources.index_arguments(), *folders]
    usual += [f"--find-links={url}" for url in wheels.remote(links)]
    locked = [wheel for wheel in wheels.scan(links, target) if _is_locked(wheel, lock)]
    local = {wheel.name for wheel in locked}
    built = {wheel.name for wheel in locked if wheel.filename.endswith(".whl")}
    torch_index = torch_builds.index_for(toolchain, sources)

    def place_of(name: str) -> tuple[str, ...]:
        """Returns the name of the place, and then uv's arguments."""
        origin = origins.packages.get(name)
        if name in built:
            return "wheel folders", "--no-index", *folders
        if name not in local and not sources.no_index:
            if origin and origin.kind == "index":
                own = (
                    f"--find-links={origin.location}"
                    if origin.is_flat
                    else f"--index={origin.argument}"
                )
                return f"the {origin.label}", own, *usual
            if toolchain.torch and name in lock.family:
                name = sources.name_of(torch_index)
                return redact(torch_index), f"--default-index={name}={torch_index}"
        return "the package index", *usual

    groups: dict[tuple[str, ...], list[Pin]] = collections.defaultdict(list)
    for pin in lock.pins.values():
        groups[place_of(pin.name)].append(pin)
    with tempfile.TemporaryDirectory(prefix="benchenv-") as scratch:
        listed = Path(scratch, "pins.txt")
        for (place, *arguments), pins in groups.items():
            listed.write_text("".join(map(str, pins)), encoding="utf-8")
            options = ["--python", str(python), "--no-deps", "--require-hashes", *arguments]
            try:
                context.uv(["pip", "install", "-r", listed, *options], log, f"install from {place}")
            except ProvisionError as error:
                raise ProvisionError(error.cause + _about_glibc(lock, target), log) from None


def _is_locked(wheel: wheels.Wheel, lock: Lock) -> bool:
    pin = lock.pins.get(wheel.name)
    if not pin or wheel.version != pin.version:
        return False
    # A folder may hold the public package of the same name and version.
    is_declared = lock.origins.get(wheel.name, TORCH_INDEX) != TORCH_INDEX
    return not is_declared or f"sha256:{file_digest(Path(wheel.location))}" in pin.hashes


def _about_glibc(lock: Lock, target: Target) -> str:
    locked = lock.machine.get("glibc", "2.0")
    if not target.glibc or int(locked.partition(".")[2]) <= target.glibc:
        return ""
    return (
        f"; the lock was made with glibc {locked}, and this machine has 2.{target.glibc}, so run "
        "`benchenv lock --upgrade` here"
    )


def check_complete(context: ProvisionContext, python: Path, deps: Sequence[str], log: Path) -> None:
    """Raises ProvisionError if a pin was removed from the lock. Deps may still be missing."""
    argv = context.uv_argv(["pip", "check", "--python", python])
    command = supervised.Command(argv, python.parent, context.sources.variables)
    output = supervised.run(context.loop, command, log, _CHECK_TIMEOUT, "uv").output
    for problem, name in re.findall(r"^(The package `\S+` requires `([\w.-]+).*)", output, re.M):
        if canonicalize_name(name) not in deps:
            raise ProvisionError(f"the lock is inconsistent; delete it to relock: {problem}", log)
