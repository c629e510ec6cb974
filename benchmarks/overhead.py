"""What benchenv itself costs, beside asv's fork server and `timeit`."""

import json
import statistics
import sys
import time
from pathlib import Path

from _bench import BENCHENV, TORCH, Scratch, report, scratch
from benchenv.config.loading import load_project
from benchenv.environments.context import ProvisionContext
from benchenv.environments.provision import provisioned
from benchenv.processes.event_loop import EventLoop

FEW, MANY, REPEATS = 10, 210, 5
SPIN = """
from time import perf_counter

def spinner(seconds):
    def spin():
        end = perf_counter() + seconds
        while perf_counter() < end:
            pass
    return spin if seconds else lambda: None

def build(ctx):
    return spinner(ctx.params["seconds"])
"""


def time_cases(project: Scratch, cases: int) -> tuple[float, float]:
    """Both tools on the same trivial torch workload, each case in a process of its own."""
    project.write("scenarios/add/scenario.toml", f"params.n = {list(range(cases))}")
    project.write(
        "suite/add.py",
        "import torch\n"
        + "".join(
            f"class Add{n}:\n"
            "    def setup(self): self.x = torch.ones(8)\n"
            "    def time_add(self): self.x + 1\n"
            for n in range(cases)
        ),
    )
    ours = project.run("--only", "add", "--rounds", "1", "--time", "0.001")["wall"]
    asv = project.program("t", "asv")
    flags = ["--python=same", "--quick", "--launch-method=forkserver", "--machine=here"]
    return ours, project.time(asv, "run", *flags)


def cost_of_a_case(project: Scratch) -> None:
    project.write(
        "scenarios/add/scenario.py",
        "import torch\ndef build(ctx):\n    return (lambda x: x + 1), (torch.ones(8),)",
    )
    project.write("suite/__init__.py", "")
    settings = {"version": 1, "project": "p", "repo": ".", "benchmark_dir": "suite"}
    project.write(
        "asv.conf.json",
        json.dumps(settings | {"branches": ["HEAD"], "environment_type": "existing"}),
    )
    project.output("git", "init")
    # Untracked files would have each case traced, to see whether it uses them.
    project.write(".git/info/exclude", "/*\n!/scenarios\n!/benchenv.toml\n/scenarios/spin\n")
    project.commit()
    project.output(project.program("t", "asv"), "machine", "--yes", "--machine=here")
    time_cases(project, FEW)
    slopes = []
    for _ in range(REPEATS):
        few, many = time_cases(project, FEW), time_cases(project, MANY)
        slopes.append([(m - f) / (MANY - FEW) * 1e3 for f, m in zip(few, many, strict=True)])
    ours, asv = map(statistics.median, zip(*slopes, strict=True))
    found = f"{ours:.1f} ms / {asv:.1f} ms = {ours / asv:.2f}"
    report("one more case, against asv's fork server", found, "at most 0.8", ours <= 0.8 * asv)


def accuracy(project: Scratch) -> None:
    project.write("scenarios/spin/scenario.py", SPIN)
    project.write("scenarios/spin/scenario.toml", "params.seconds = [0, 0.0001, 0.002, 0.05]")
    for result in project.run("--only", "spin")["results"]:
        known, read = result["params"]["seconds"], result["seconds"]
        peer = (
            f"{SPIN}\nimport statistics, timeit\nn = {round(0.005 / (known or 1e-7)) or 1}\n"
            f"print(statistics.median(timeit.repeat(spinner({known}), number=n, repeat=21)) / n)"
        )
        timeit = float(project.output(project.program("t", "python"), "-c", peer))
        if known:
            found = f"{read / known - 1:+.2%} (timeit {timeit / known - 1:+.2%})"
            met = abs(read / known - 1) < 0.03
            report(f"a spin of {known * 1e3:g} ms", found, "within 3%", met)
        else:
            found = f"{read * 1e9:.0f} ns (timeit {timeit * 1e9:.0f} ns)"
            report("an empty function", found, "under 100 ns", read < 1e-7)


def start_up(project: Scratch) -> None:
    def check_environment() -> float:
        started = time.perf_counter()
        loaded = load_project(project.root)
        with provisioned(
            ProvisionContext(loaded, EventLoop(), print, print, print),
            loaded.toolchain("t"),
            Path(),
        ):
            return time.perf_counter() - started

    python, lock = project.program("t", "python"), next(project.root.glob("constraints/t.*"))
    sync = [Path(sys.executable).with_name("uv"), "pip", "sync", "--offline", "-p", python, lock]
    ours = statistics.median(check_environment() for _ in range(11))
    peer = statistics.median(project.time(*sync) for _ in range(11))
    found = f"{ours * 1e3:.0f} ms (uv pip sync {peer * 1e3:.0f} ms)"
    report("checking a warm environment", found, "under 100 ms", ours < 0.1)
    listing = statistics.median(project.time(*BENCHENV, "list") for _ in range(11))
    bare = statistics.median(project.time(sys.executable, "-c", "") for _ in range(11))
    found = f"{listing * 1e3:.0f} ms (bare Python {bare * 1e3:.0f} ms)"
    report("benchenv list", found, "under 300 ms", listing < 0.3)


if __name__ == "__main__":
    with scratch() as project:
        project.write("benchenv.toml", f'[toolchains.t]\n{TORCH}requires = ["numpy", "asv"]')
        project.output(*BENCHENV, "provision")
        cost_of_a_case(project)
        accuracy(project)
        start_up(project)
