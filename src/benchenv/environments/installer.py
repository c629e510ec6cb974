"""Makes a virtual environment that holds exactly what a lock lists."""

import os
import platform
import re
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from packaging.utils import canonicalize_name

from benchenv.config.toolchains import FAMILY, Toolchain
from benchenv.environments.context import ProvisionContext
from benchenv.environments.locks.lock_files import Lock, Pin
from benchenv.environments.locks.targets import Target
from benchenv.environments.packages import nightlies, torch_builds, wheels
from benchenv.errors import ProvisionError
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
    python: Path,
    log: Path,
) -> None:
    """Installs each package from a wheel folder, or else from torch's or the usual index."""
    links = nightlies.links_for(context, toolchain)
    local = [
        wheel
        for wheel in wheels.scan(links, target)
        if wheel.name in lock.pins and wheel.version == lock.pins[wheel.name].version
    ]
    local_names = {wheel.name for wheel in local}
    lacking = [pin for pin in lock.pins.values() if pin.name not in local_names]
    from_torch_index = toolchain.torch and not context.sources.no_index
    family = [pin for pin in lacking if from_torch_index and pin.name in FAMILY]
    torch_index = torch_builds.index_for(toolchain, context.sources)
    usual = context.sources.index_arguments()
    usual += [f"--find-links={url}" for url in wheels.remote(links)]
    # A source archive is built with whatever the folders and indexes offer.
    folders = [f"--find-links={folder}" for folder in wheels.folders(links)]
    with tempfile.TemporaryDirectory(prefix="benchenv-") as scratch:

        def take(pins: Sequence[Pin], origin: str, arguments: Sequence[str]) -> None:
            if pins:
                listed = Path(scratch, "pins.txt")
                listed.write_text("".join(map(str, pins)), encoding="utf-8")
                options = ["--python", str(python), "--no-deps", "--require-hashes", *arguments]
                task = f"install from {origin}"
                context.uv(["pip", "install", "-r", listed, *options], log, task)

        built = {wheel.name for wheel in local if wheel.filename.endswith(".whl")}
        take([lock.pins[name] for name in sorted(built)], "wheel folders", ["--no-index", *folders])
        take(family, redact(torch_index), [f"--default-index={torch_index}"])
        others = [pin for pin in lock.pins.values() if pin.name not in built and pin not in family]
        take(others, "the package index", [*usual, *folders])


def check_complete(context: ProvisionContext, python: Path, deps: Sequence[str], log: Path) -> None:
    """Raises ProvisionError if a pin was removed from the lock. Deps may still be missing."""
    argv = context.uv_argv(["pip", "check", "--python", python])
    command = supervised.Command(argv, python.parent, context.sources.variables)
    output = supervised.run(context.loop, command, log, _CHECK_TIMEOUT, "uv").output
    for problem, name in re.findall(r"^(The package `\S+` requires `([\w.-]+).*)", output, re.M):
        if canonicalize_name(name) not in deps:
            raise ProvisionError(f"the lock is inconsistent; delete it to relock: {problem}", log)
