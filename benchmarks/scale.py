"""Whether cost stays linear, and the runner small, from 200 to 2,000 cases."""

import dataclasses
import json
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import psutil

from _bench import BENCHENV, Scratch, report, scratch

SIZES = (200, 2000)
TRIVIAL = "def build(ctx):\n    return int\n"


@dataclasses.dataclass
class Cost:
    seconds: float
    memory: int
    files: list[int]  # the runner's open ones, sampled while cases are being measured
    folder: Path


def watch(project: Scratch, *flags: str) -> Cost:
    folder = Path(tempfile.mkdtemp(dir=project.root.parent))
    argv = [*BENCHENV, "run", *flags, "--rounds", "2", "--time", "0.001", "--out", str(folder)]
    started, files, memory = time.perf_counter(), [], 0
    with psutil.Popen(argv, cwd=project.root, stdout=subprocess.DEVNULL) as runner:
        while runner.poll() is None:
            status = Path(f"/proc/{runner.pid}/status").read_text()
            if "VmHWM" in status:
                memory = int(status.partition("VmHWM:")[2].split()[0]) * 1024
                files.append(runner.num_fds())
            time.sleep(0.05)
    seconds = time.perf_counter() - started
    results = json.loads((folder / "results.json").read_text())["results"]
    assert {result["status"] for result in results} == {"ok"}
    return Cost(seconds, memory, files, folder)


def compare(project: Scratch, title: str, *flags: str, folders: bool) -> None:
    costs = []
    for size in SIZES:
        shelf = f"{size}-{folders}"
        project.write(
            "benchenv.toml", f'scenarios-dir = "{shelf}"\ntoolchains = {{a={{}}, b={{}}}}'
        )
        for number in range(size if folders else 1):
            project.write(f"{shelf}/s{number}/scenario.py", TRIVIAL)
        if not folders:
            project.write(f"{shelf}/s0/scenario.toml", f"params.n = {list(range(size))}")
        project.output(*BENCHENV, "provision")
        costs.append(watch(project, *flags))
    few, many = (cost.seconds / size * 1e3 for cost, size in zip(costs, SIZES, strict=True))
    found = f"{few:.1f} ms, {many:.1f} ms = {many / few:.2f}"
    report(f"{title}: a case among 200, 2,000", found, "at most 1.2", many / few <= 1.2)
    found = ", ".join(f"{cost.memory / 1e6:.0f} MB" for cost in costs)
    report("  the runner's peak memory", found, "under 200 MB", costs[1].memory < 200e6)
    files = costs[1].files
    fifths = [files[len(files) * n // 5 :][: len(files) // 5] for n in (1, 3)]
    early, late = map(statistics.mode, fifths)
    found = f"{early} early, {late} late; at most {max(costs[0].files)}, {max(files)}"
    report("  its open files", found, "no growth", max(fifths[1]) <= max(fifths[0]) + 2)
    found = ", ".join(f"{project.time(*BENCHENV, 'report', c.folder):.1f} s" for c in costs)
    report("  benchenv report", found)


def refusal(project: Scratch) -> None:
    project.write("benchenv.toml", "")
    project.write("scenarios/s/scenario.py", TRIVIAL)
    grid = "".join(f"params.p{n} = {list(range(10))}\n" for n in range(9))
    project.write("scenarios/s/scenario.toml", grid)
    refused, version = project.time(*BENCHENV, "list", codes=[2]), project.time(*BENCHENV, "-h")
    report("refusing a billion cases", f"{refused:.2f} s (--help {version:.2f} s)")


if __name__ == "__main__":
    with scratch() as project:
        compare(project, "one grid, one arm", folders=False)
        compare(project, "a folder each, two arms", "-t", "a", "-t", "b", folders=True)
        refusal(project)
