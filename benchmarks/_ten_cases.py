"""A project whose package has the calibration's workloads, with a commit and two toolchains."""

from collections.abc import Mapping
from pathlib import Path

from _bench import TORCH, Scratch

KINDS = {"python": 2, "tiny": 3, "compute": 3, "threaded": 2}
ON_ONE_THREAD = {"python": 2, "tiny": 4, "compute": 4}
WORKLOADS = Path(__file__).with_name("_workloads.py").read_text()
COMMIT, TOOLCHAINS = ("-t", "a", "--against", "git:HEAD"), ("-t", "a", "-t", "b")
PACKAGE = """
[build-system]
requires = ["hatchling"]
build-backend = "hatchling.build"

[project]
name = "workloads"
version = "1"
"""
_SCENARIO = """
import os, workloads

def build(ctx):
    extra = workloads.EXTRA + int(os.environ["EXTRA"])
    return workloads.make(os.path.basename(os.path.dirname(__file__)), extra)
"""


def names(kinds: Mapping[str, int]) -> list[str]:
    return [f"{kind}{number}" for kind, count in kinds.items() for number in range(count)]


def _configure(project: Scratch, extra: int) -> None:
    tools = '["numpy", "pytest-benchmark", "pyperf", "asv"]'
    project.write(
        "benchenv.toml",
        'deps.workloads.path = "package"\n'
        f'[toolchains.a]\n{TORCH}requires = "numpy"\nenv.EXTRA = "0"\n'
        f'[toolchains.b]\n{TORCH}requires = "numpy"\nenv.EXTRA = "{extra}"\n'
        f"[toolchains.peers]\n{TORCH}requires = {tools}\ndeps = []\n",
    )


def set_up(project: Scratch, kinds: Mapping[str, int]) -> None:
    project.write("package/pyproject.toml", PACKAGE)
    project.write("package/workloads/__init__.py", f"{WORKLOADS}\nEXTRA = 0\n")
    for case in names(kinds):
        project.write(f"scenarios/{case}/scenario.py", _SCENARIO)
    _configure(project, 0)
    project.run(*TOOLCHAINS, "--quick")
    project.commit()


def add_work(project: Scratch, sides: tuple[str, ...], percent: int) -> None:
    """Gives the candidate more work, and builds both sides. Their files always differ."""
    in_package = percent if sides == COMMIT else 0
    code = f"# An edit.\n{WORKLOADS}\nEXTRA = {in_package}\n"
    project.write("package/workloads/__init__.py", code)
    _configure(project, percent - in_package)
    project.run(*sides, "--quick", "--only", "tiny0", codes=(0, 3))
