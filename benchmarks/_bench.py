"""What benchenv's own benchmarks share: scratch projects with the pinned torch, and a stopwatch."""

import contextlib
import dataclasses
import json
import os
import shutil
import subprocess
import sys
import tempfile
import textwrap
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from benchenv.devices import machine
from benchenv.sources import git

REPOSITORY = Path(__file__).resolve().parents[1]
BENCHENV = (sys.executable, "-m", "benchenv")
TORCH = 'python = "3.11"\ntorch = "2.13.0"\n'


@dataclasses.dataclass
class Scratch:
    root: Path
    source: Path = REPOSITORY / "src"  # of the benchenv that it uses

    def write(self, name: str, text: str) -> None:
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))

    def time(self, *argv: str | Path, codes: Sequence[int] = (0,)) -> float:
        started = time.perf_counter()
        self.output(*argv, codes=codes)
        return time.perf_counter() - started

    def output(
        self,
        *argv: str | Path,
        codes: Sequence[int] = (0,),
        stderr: bool = False,
    ) -> str:
        # Peers get to keep their bytecode too.
        hidden = ("PYTHONDONTWRITEBYTECODE", "CI")
        env = {k: v for k, v in os.environ.items() if k not in hidden}
        env["PYTHONPATH"] = str(self.source)
        if Path(argv[0]).name == "asv":
            env["HOME"] = str(self.root.parent)  # where it stores its description of the machine
        done = subprocess.run(argv, cwd=self.root, env=env, capture_output=True, text=True)
        if done.returncode not in codes:
            sys.exit(f"{argv} exited with {done.returncode}:\n{done.stdout}\n{done.stderr}")
        return done.stdout + done.stderr * stderr

    def run(self, *flags: str, codes: Sequence[int] = (0,)) -> dict[str, Any]:
        """A run's results, with its wall time and folder added."""
        out = Path(tempfile.mkdtemp(dir=self.root.parent))
        wall = self.time(*BENCHENV, "run", *flags, "--out", out, codes=codes)
        return json.loads((out / "results.json").read_text()) | {"wall": wall, "folder": out}

    def commit(self) -> None:
        self.output("git", "init")
        self.output("git", "add", "--all")
        identity = ["-c", "user.name=b", "-c", "user.email=b@example.invalid"]
        self.output("git", *identity, "commit", "--allow-empty", "-m", "Go on")

    def program(self, toolchain: str, name: str) -> Path:
        return self.root / ".benchenv/envs" / toolchain / "bin" / name

    def copy_repository(self, repository: Path = REPOSITORY) -> None:
        for path in git.files(repository):
            copy = self.root / path.relative_to(repository)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(path, copy)


@contextlib.contextmanager
def scratch() -> Iterator[Scratch]:
    os.environ.pop("BENCHENV_HOME", None)
    facts = machine.describe()
    print(f"{facts['cpu']}, {facts['cpus']} CPUs, load {facts['load']}", flush=True)
    with tempfile.TemporaryDirectory(prefix="benchenv-") as folder:
        (root := Path(folder, "project")).mkdir()
        yield Scratch(root)


@contextlib.contextmanager
def scratch_at(commit: str) -> Iterator[Scratch]:
    """A scratch project that uses the benchenv of another commit."""
    with scratch() as project:
        clone = project.root.parent / "benchenv"
        project.output("git", "clone", "--quiet", REPOSITORY, clone)
        project.output("git", "-C", clone, "checkout", "--quiet", commit)
        yield Scratch(project.root, clone / "src")


def report(what: str, found: str, target: str = "", met: bool | None = None) -> None:
    verdict = "" if met is None else "met" if met else "MISSED"
    print(f"{what:52} {found:34} {target:18} {verdict}".rstrip(), flush=True)
