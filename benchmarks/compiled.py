"""A warm `cpu-inductor` beside a shell loop, and our times beside `torch.utils.benchmark`."""

import json
import shlex
import statistics
import sys
from collections import defaultdict
from pathlib import Path

from _bench import BENCHENV, Scratch, report, scratch

# What one would write by hand: one case and one backend, in an interpreter of its own.
BY_HAND = """
import importlib, sys, time, types
import torch

case, backend, mode, batch, threads, calls = sys.argv[1:]
torch.set_num_threads(int(threads))
sys.path.append("scenarios")
ctx = types.SimpleNamespace(batch=int(batch), device="cpu", dtype=torch.float32, mode=mode)
fn, args = importlib.import_module(f"{case}.scenario").build(ctx)
torch.set_grad_enabled(mode != "inference")
if backend == "inductor":
    fn = torch.compile(fn)
if backend == "ts":
    fn = torch.jit.trace(fn, args, check_trace=False)
for _ in range(3):
    fn(*args)
started = time.perf_counter()
for _ in range(int(calls)):
    fn(*args)
print(case, backend, (time.perf_counter() - started) / int(calls))
"""
# As a backend, Timer takes its turns among our own arms, on the same CPUs.
TIMER = """
import os, torch
from torch.utils.benchmark import Timer

def timed(workload):
    fn = torch.compile(workload.fn) if workload.options["compiled"] else workload.fn
    names = {"fn": fn, "args": workload.args}
    timer = Timer("fn(*args)", globals=names, num_threads=workload.spec.threads)
    output = fn(*workload.args)

    def call(*_):
        seconds = timer.timeit(1).median
        with (workload.workdir / "seconds").open("a") as file:
            print(os.getpid(), seconds, file=file)
        return output

    return call
"""


def against_a_loop(project: Scratch) -> None:
    project.run("cpu-inductor", "--quick")
    ran = project.run("cpu-inductor")
    python = project.program("pinned-cpu", "python")
    project.write("by_hand.py", BY_HAND)
    lines = []
    for result in (result for result in ran["results"] if result["status"] == "ok"):
        calls = max(result["blocks"] // result["rounds"], 1)
        keys = ("case", "backend", "mode", "batch", "threads")
        words = [str(python), "by_hand.py", *(str(result[key]) for key in keys), str(calls)]
        lines.append(shlex.join(words))
    caches = "export TMPDIR=$PWD/.benchenv/by-hand; mkdir -p $TMPDIR; set -e"
    body = "\n".join(lines)
    compiled = "\n".join(line for line in lines if " inductor " in line)
    project.output("sh", "-c", f"{caches}\n{compiled}")
    rounds = " ".join(map(str, range(ran["settings"]["min_rounds"])))
    loop = project.time("sh", "-c", f"{caches}\nfor round in {rounds}; do\n{body}\ndone")
    found = f"{loop:.0f} s / {ran['wall']:.0f} s = {loop / ran['wall']:.2f}"
    report("a shell loop against warm cpu-inductor", found, "at least 2", loop >= 2 * ran["wall"])
    alone = project.run("cpu-inductor", "--jobs", "1")["wall"]
    report("the same with --jobs 1", f"{alone:.0f} s")


def against_timer(project: Scratch) -> None:
    project.write("timer.py", TIMER)
    with (project.root / "pyproject.toml").open("a") as file:
        for name in ("eager", "inductor"):
            file.write(
                f'[tool.benchenv.backends.timer-{name}]\nentry = "timer:timed"\nparallel = true\n'
            )
            file.write(f"options.compiled = {str(name == 'inductor').lower()}\n")
        file.write('[tool.benchenv.suites.timer]\ntags = "model"\nsamples = 450\n')
        # Each process has a bias of its own, so few rounds would compare processes, not timers.
        file.write("min-rounds = 15\n")
        file.write('backends = ["inductor", "timer-eager", "timer-inductor"]\n')
    ran = project.run("timer")
    ours = defaultdict(list)
    for entry in map(json.loads, (ran["folder"] / "journal.jsonl").read_text().splitlines()):
        for timing in entry.get("timings", ()):
            if not (backend := timing["arm"]["backend"]).startswith("timer-"):
                ours[entry["case"], backend].append(statistics.median(timing["blocks"]))
    for (case, backend), rounds in ours.items():
        log = Path(ran["folder"], "work", case, f"pinned-cpu.timer-{backend}", "seconds")
        by_process = defaultdict(list)
        for pid, seconds in map(str.split, log.read_text().splitlines()):
            by_process[pid].append(float(seconds))
        theirs = map(statistics.median, by_process.values())
        ratios = [a / b for a, b in zip(rounds, theirs, strict=True)]
        gap = statistics.median(ratios) - 1
        found = f"{gap:+.1%}; rounds spread by {statistics.stdev(ratios):.1%}"
        report(f"{case} {backend} against Timer", found, "within 5%", abs(gap) <= 0.05)


if __name__ == "__main__":
    with scratch() as project:
        project.copy_repository()
        project.output(*BENCHENV, "provision", "pinned-cpu")
        for name, part in {"loop": against_a_loop, "timer": against_timer}.items():
            if name in (sys.argv[1:] or [name]):
                part(project)
