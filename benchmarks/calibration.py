"""How often verdicts are right, on real processes and default settings, beside three peers.

Runs are kept in a folder, so an interrupted calibration goes on where it was, and a finished one
is only reported. Name lines, as in `same-idle` or `peers-busy=4`, to measure only those.
"""

import argparse
import contextlib
import json
import shutil
import statistics
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import _ten_cases
from _bench import BENCHENV, REPOSITORY, Scratch, report, scratch
from _noise import kind_of, noise, rounds_in
from _peers import PEERS
from _ten_cases import COMMIT, KINDS, TOOLCHAINS

CASES = _ten_cases.names(KINDS)
HOG = """
import os, random, time

parent = os.getppid()
while os.getppid() == parent:
    end = time.monotonic() + random.random()
    while time.monotonic() < end:
        pass
    time.sleep(random.random())
"""


class Line(NamedTuple):
    runs: int
    extra: int = 0  # percent
    flags: tuple[str, ...] = ()
    sides: tuple[str, ...] = COMMIT


FINE = ("--threshold", "0.5%")
LINES = {
    "same-idle": Line(20),
    "5-idle": Line(10, 5),
    "same-busy": Line(20),
    "5-busy": Line(5, 5),
    "1-idle": Line(3, 1, FINE),
    "same-toolchains": Line(5, sides=TOOLCHAINS),
    "5-toolchains": Line(5, 5, sides=TOOLCHAINS),
    "peers-idle": Line(2, 5),
    "peers-busy": Line(2, 5),
}


@contextlib.contextmanager
def load(busy: bool) -> Iterator[None]:
    with contextlib.ExitStack() as ending:
        for _ in range(2 * busy):
            ending.callback(
                ending.enter_context(subprocess.Popen([sys.executable, "-c", HOG])).kill
            )
        yield


def set_up(project: Scratch) -> None:
    _ten_cases.set_up(project, KINDS)
    project.write("_workloads.py", _ten_cases.WORKLOADS)
    project.output(*BENCHENV, "provision", "peers")
    project.output(project.program("peers", "python"), "-c", "import _workloads")
    project.write(".git/info/exclude", "/*\n")  # so that the peers' files are no change


def measure(project: Scratch, name: str, line: Line, kept: Path, number: int) -> None:
    ran = project.run(*line.sides, *line.flags, codes=(0, 3, 5))
    shutil.move(ran["folder"], kept / name / str(number))
    print(f"{name} {number}: {ran['outcome']} in {ran['wall']:.0f} s", flush=True)


def measure_peers(project: Scratch, name: str, line: Line, kept: Path, number: int) -> None:
    """Half of the cases get extra work, and the other half in the next run."""
    extra = {case: line.extra * ((place + number) % 2) for place, case in enumerate(CASES)}
    ours = [run["seconds"] for own in ("same-idle", "5-idle") for run in results(kept, own)]
    found = {}
    for peer, judge in PEERS.items():
        started = time.monotonic()
        verdicts = judge(project, extra, statistics.fmean(ours or [75]))
        found[peer] = {"verdicts": verdicts, "seconds": time.monotonic() - started}
    (folder := kept / name / str(number)).mkdir()
    (folder / "results.json").write_text(json.dumps({"extra": extra, "peers": found}))
    print(f"{name} {number}: {found}", flush=True)


def results(kept: Path, name: str) -> list[dict[str, Any]]:
    return [json.loads(path.read_text()) for path in sorted(kept.glob(f"{name}/*/results.json"))]


def share(what: str, hits: list[bool], least: float = 0, most: float = 1) -> None:
    if hits:
        rate = sum(hits) / len(hits)
        target = f"at least {least:.0%}" if least else f"at most {most:.1%}" if most < 1 else ""
        met = least <= rate <= most if target else None
        report(what, f"{sum(hits)} of {len(hits)} ({rate:.1%})", target, met)


def report_line(name: str, runs: list[dict[str, Any]]) -> None:
    found, busy = [c for run in runs for c in run["comparisons"]], name.endswith("busy")
    times = [run["seconds"] for run in runs]
    print(f"\n{name}: {len(runs)} runs")
    report("a run of 10 cases", f"median {statistics.median(times):.0f} s, most {max(times):.0f} s")
    if extra := LINES[name].extra:
        gated = [c for c in found if not (busy and kind_of(c["case"]) == "threaded")]
        least = 0.8 if extra < 5 else 0.9 if busy else 0.95
        share("slower" + ", on 1 thread" * busy, [c["verdict"] == "slower" for c in gated], least)
    else:
        share("slower or faster", [c["verdict"] in ("slower", "faster") for c in found], most=0.005)
        share("runs that exit 0", [run["exit"] == 0 for run in runs], 0.95 if busy else 0.99)
        share("same", [c["verdict"] == "same" for c in found], 0 if busy else 0.9)
        share("the interval contains 1", [c["low"] <= 1 <= c["high"] for c in found], 0.95)
    for kind in KINDS:
        own = [c for c in found if kind_of(c["case"]) == kind]
        ratio, rounds = (statistics.median(c[key] for c in own) for key in ("ratio", "rounds"))
        print(f"  {kind}: {dict(Counter(c['verdict'] for c in own))}, {ratio=:.3f}, {rounds=}")


def report_peers(name: str, runs: list[dict[str, Any]]) -> None:
    print(f"\n{name}: {len(runs)} runs")
    for peer in PEERS:
        seconds = statistics.median(run["peers"][peer]["seconds"] for run in runs)
        said = [
            (extra, run["peers"][peer]["verdicts"].get(case))
            for run in runs
            for case, extra in run["extra"].items()
        ]
        share(f"{peer}, {seconds:.0f} s: false alarms", [bool(v) for extra, v in said if not extra])
        share(f"{peer}: 5% called slower", [v == "slower" for extra, v in said if extra])


def report_noise(name: str, kept: Path) -> None:
    rounds = rounds_in(path.parent for path in kept.glob(f"{name}/*/results.json"))
    for kind, found in rounds.items():
        spread, within = noise(found)
        print(f"  {kind}: {len(found)} rounds, spread {spread:.2%}, within a round {within:.2%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lines", nargs="*", metavar="LINE[=RUNS]", help=", ".join(LINES))
    parser.add_argument("--keep", type=Path, default=REPOSITORY / ".benchenv/calibration")
    options = parser.parse_args()
    kept, due = options.keep.absolute(), []
    for name, _, runs in (word.partition("=") for word in options.lines or LINES):
        if name not in LINES:
            parser.error(f"there is no line {name}; choose from {', '.join(LINES)}")
        (kept / name).mkdir(parents=True, exist_ok=True)
        due += [(name, n) for n in range(len(results(kept, name)), int(runs or LINES[name].runs))]
    if due:
        with scratch() as project:
            set_up(project)
            for name, number in due:
                _ten_cases.add_work(project, LINES[name].sides, LINES[name].extra)
                with load(name.endswith("busy")):
                    take = measure_peers if name.startswith("peers") else measure
                    take(project, name, LINES[name], kept, number)
    for name in LINES:
        if found := results(kept, name):
            (report_peers if name.startswith("peers") else report_line)(name, found)
            if name.startswith("same"):
                report_noise(name, kept)


if __name__ == "__main__":
    main()
