"""Our GPU times beside `triton.testing.do_bench`, and false alarms on identical code.

Give a Python that has torch and Triton, or else the pinned CUDA toolchain is built.
"""

import json
import statistics
import sys

from _bench import TORCH, Scratch, report, scratch
from benchenv.devices import nvidia

KERNELS = """
import torch

def build(ctx):
    kind, size = ctx.params["kind"], ctx.params["size"]
    x = torch.randn(size, size, device="cuda", dtype=torch.float16)
    fn = {"matmul": lambda x: x @ x, "add": lambda x: x + x, "softmax": lambda x: x.softmax(1)}
    return fn[kind], (x,)
"""
CASES = [("matmul", 4096), ("matmul", 8192), ("add", 16384), ("softmax", 16384), ("add", 1024)]
PEER = """
import json, runpy, sys, types
from triton.testing import do_bench

build, seconds = runpy.run_path("scenarios/kernel/scenario.py")["build"], []
for kind, size in json.loads(sys.argv[1]):
    fn, args = build(types.SimpleNamespace(params={"kind": kind, "size": size}))
    seconds.append(do_bench(lambda: fn(*args), return_mode="median") / 1e3)
print(json.dumps(seconds))
"""
TURNS, RUNS = 3, 4
SHORTEST = 100e-6


def against_do_bench(project: Scratch, python: str) -> None:
    """Both flush the cache before each call, and read events."""
    ours, theirs = [], []
    for _ in range(TURNS):
        ours.append(project.run("gpu", "-t", "a", "--flush-l2", "--rounds", "1")["results"])
        theirs.append(json.loads(project.output(python, "-c", PEER, json.dumps(CASES))))
    for place, (kind, size) in enumerate(CASES):
        device = statistics.median(run[place]["metrics"]["device_time"]["value"] for run in ours)
        wall = statistics.median(run[place]["seconds"] for run in ours)
        peer = statistics.median(run[place] for run in theirs)
        gap, counts = device / peer - 1, peer > SHORTEST
        report(
            f"{kind} {size}: device time, do_bench (wall {wall * 1e6:.1f} µs)",
            f"{device * 1e6:.1f} µs, {peer * 1e6:.1f} µs: {gap:+.1%}",
            "within 5%" * counts,
            abs(gap) <= 0.05 if counts else None,
        )


def false_alarms(project: Scratch) -> None:
    verdicts = []
    for _ in range(RUNS):
        ran = project.run("gpu", "-t", "a", "-t", "b", codes=(0, 3, 5))
        verdicts += [comparison["verdict"] for comparison in ran["comparisons"]]
    alarms = verdicts.count("slower") + verdicts.count("faster")
    report(
        "identical code called slower or faster", f"{alarms} of {len(verdicts)}", "0", not alarms
    )
    report("identical code called same", f"{verdicts.count('same')} of {len(verdicts)}")
    report("the card", json.dumps(ran["gpu"]))


if __name__ == "__main__":
    if absence := nvidia.detect().absence:
        sys.exit(absence)
    with scratch() as project:
        given = sys.argv[1:]
        pinned = f'{TORCH}accelerator = "cu130"\ntorch-index = "pypi"\nrequires = ["numpy"]\n'
        recipe = f"interpreter = {json.dumps(given[0])}\n" if given else pinned
        project.write(
            "benchenv.toml",
            f'suites.gpu = {{device = "cuda", budget = "1m"}}\n'
            f"[toolchains.a]\n{recipe}[toolchains.b]\n{recipe}",
        )
        project.write("scenarios/kernel/scenario.py", KERNELS)
        listed = "".join(f'[[cases]]\nkind = "{kind}"\nsize = {size}\n' for kind, size in CASES)
        project.write("scenarios/kernel/scenario.toml", listed)
        against_do_bench(project, given[0] if given else str(project.program("a", "python")))
        false_alarms(project)
