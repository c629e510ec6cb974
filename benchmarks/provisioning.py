"""From a warm cache to a first `import torch` in a new environment, beside uv and plain Nox."""

import shutil
import statistics
import sys
from pathlib import Path

from _bench import BENCHENV, TORCH, Scratch, report, scratch
from benchenv.environments.packages.settings import read_sources

REPEATS = 3
NOXFILE = """
import nox

@nox.session(venv_backend="virtualenv")
def plain(session):
    session.install("--require-hashes", "-r", {lock!r})
    session.run("python", "-c", "import torch")
"""


def ours(project: Scratch) -> float:
    """Provisioning ends by importing torch, to verify it."""
    project.output(*BENCHENV, "clean")
    return project.time(*BENCHENV, "provision")


def bare_uv(project: Scratch) -> float:
    uv, folder = Path(sys.executable).with_name("uv"), project.root / "bare"
    shutil.rmtree(folder, ignore_errors=True)
    links = [f"--find-links={link}" for link in read_sources(project.root).find_links]
    return (
        project.time(uv, "venv", "--python", sys.executable, folder)
        + project.time(uv, "pip", "install", "-p", folder, "-r", lock_of(project), *links)
        + project.time(folder / "bin/python", "-c", "import torch")
    )


def plain_nox(project: Scratch) -> float:
    shutil.rmtree(project.root / ".nox", ignore_errors=True)
    project.write("noxfile.py", NOXFILE.format(lock=str(lock_of(project))))
    return project.time(sys.executable, "-m", "nox", "-s", "plain")


def lock_of(project: Scratch) -> Path:
    return next(project.root.glob("constraints/*.txt"))


if __name__ == "__main__":
    with scratch() as project:
        project.write("benchenv.toml", f'[toolchains.t]\n{TORCH}requires = ["numpy"]')
        ways = (ours, bare_uv, plain_nox)
        # The first pass fills the caches.
        passes = [[way(project) for way in ways] for _ in range(1 + REPEATS)][1:]
        mine, uv, nox = map(statistics.median, zip(*passes, strict=True))
        found = f"{mine:.1f} s / {uv:.1f} s = {mine / uv:.2f}"
        report("benchenv over bare uv", found, "at most 1.5", mine <= 1.5 * uv)
        found = f"{nox:.1f} s / {mine:.1f} s = {nox / mine:.2f}"
        report("Nox with virtualenv and pip over benchenv", found, "at least 4", nox >= 4 * mine)
