"""The time to all verdicts with default settings, beside an earlier commit's.

Usage: speed COMMIT [LINE[=PAIRS]]... The two commits swap places in each pair.
"""

import argparse
import json
import statistics
import time
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

import _ten_cases
from _bench import BENCHENV, TORCH, Scratch, report, scratch, scratch_at
from _ten_cases import COMMIT, TOOLCHAINS

Run = Callable[[], tuple[float, str]]  # returns its seconds, and what it found
MANY_CASES, COMMITS, FIRST_BAD = 200, 64, 41
FUNCTION = """
def f{number}(x):
    for _ in range({units}):
        y = torch.tanh(x + {number})
    return y
"""
CALLER = """
import torch, workloads

def build(ctx):
    return getattr(workloads, f"f{ctx.params['n']}"), (torch.ones(64),)
"""


def _timed(project: Scratch, *flags: str) -> Run:
    def run() -> tuple[float, str]:
        ran: dict[str, Any] = project.run(*flags, codes=(0, 3, 5))
        verdicts = Counter(found["verdict"] for found in ran["comparisons"])
        return ran["wall"], ", ".join(f"{count} {name}" for name, count in verdicts.items())

    return run


def ten_cases(sides: tuple[str, ...], percent: int) -> Callable[[Scratch], Run]:
    def set_up(project: Scratch) -> Run:
        _ten_cases.set_up(project, _ten_cases.ON_ONE_THREAD)
        _ten_cases.add_work(project, sides, percent)
        return _timed(project, *sides)

    return set_up


def _write_functions(project: Scratch, count: int, first_units: int) -> None:
    units = [first_units, *[200] * (count - 1)]
    code = "".join(FUNCTION.format(number=n, units=each) for n, each in enumerate(units))
    project.write("package/workloads/__init__.py", f"import torch\n{code}")


def _with_functions(project: Scratch, count: int) -> None:
    toolchain = f'[toolchains.a]\n{TORCH}requires = "numpy"\n'
    project.write("benchenv.toml", f'deps.workloads.path = "package"\n{toolchain}')
    project.write("package/pyproject.toml", _ten_cases.PACKAGE)
    project.write("scenarios/s/scenario.py", CALLER)
    project.write("scenarios/s/scenario.toml", f"params.n = {list(range(count))}")
    _write_functions(project, count, 200)
    project.output(*BENCHENV, "provision")
    project.commit()


def many_cases(project: Scratch) -> Run:
    _with_functions(project, MANY_CASES)
    _write_functions(project, MANY_CASES, 220)
    project.run(*COMMIT, "--quick", "--only", "s[n=1]")
    can_skip = "--skip-unchanged" in project.output(*BENCHENV, "run", "--help")
    return _timed(project, *COMMIT, *["--skip-unchanged"] * can_skip)


def bisection(project: Scratch) -> Run:
    _with_functions(project, 1)
    for number in range(1, COMMITS):
        _write_functions(project, 1, 220 if number >= FIRST_BAD else 200)
        project.write("package/workloads/version.py", f"NUMBER = {number}\n")
        project.commit()
    planted = project.output("git", "rev-parse", f"HEAD~{COMMITS - 1 - FIRST_BAD}").strip()

    def run() -> tuple[float, str]:
        flags = ["s", "--git", f"--good=HEAD~{COMMITS - 1}", "--bad=HEAD", "--json"]
        started = time.monotonic()
        answer = json.loads(project.output(*BENCHENV, "bisect", *flags, codes=(0, 1, 5)))
        is_right = answer["confirmed"] and planted.startswith(answer["first_bad"])
        return time.monotonic() - started, "the right commit" if is_right else answer["outcome"]

    return run


def bench_cpu(project: Scratch) -> Run:
    project.copy_repository(project.source.parent)
    project.run("bench-cpu")
    return _timed(project, "bench-cpu")


class Line(NamedTuple):
    set_up: Callable[[Scratch], Run]
    target: float
    pairs: int = 2


LINES = {
    "commit-same": Line(ten_cases(COMMIT, 0), 4),
    "commit-5": Line(ten_cases(COMMIT, 5), 4),
    "toolchains-same": Line(ten_cases(TOOLCHAINS, 0), 2),
    "toolchains-5": Line(ten_cases(TOOLCHAINS, 5), 2),
    "skip-unchanged": Line(many_cases, 10, pairs=1),
    "bench-cpu": Line(bench_cpu, 1.5),
    "bisect": Line(bisection, 2, pairs=1),
}


def measure(name: str, commit: str, pairs: int) -> None:
    line = LINES[name]
    with scratch_at(commit) as earlier, scratch() as now:
        runs = [(commit, line.set_up(earlier)), ("today", line.set_up(now))]
        seconds: dict[Run, list[float]] = {run: [] for _, run in runs}
        for pair in range(pairs):
            for label, run in runs[:: -1 if pair % 2 else 1]:
                took, found = run()
                seconds[run].append(took)
                print(f"  {label}: {took:.1f} s, {found}", flush=True)
    old, new = map(statistics.fmean, seconds.values())
    found = f"{old:.1f} s / {new:.1f} s = {old / new:.1f}"
    report(name, found, f"at least {line.target:g}", old / new >= line.target)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit")
    parser.add_argument("lines", nargs="*", metavar="LINE[=PAIRS]", help=", ".join(LINES))
    options = parser.parse_args()
    for name, _, pairs in (word.partition("=") for word in options.lines or LINES):
        if name not in LINES:
            parser.error(f"there is no line {name}; choose from {', '.join(LINES)}")
        measure(name, options.commit, int(pairs or LINES[name].pairs))
