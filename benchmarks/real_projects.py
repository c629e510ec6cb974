"""Whether other people's suites run straight from `benchenv init`, as under their own tool.

Each argument is a git checkout, as in `/src/mylib` or `/src/mylib=*parse*`. The pattern limits the
cases from which a sample is measured. The checkouts are only read, but their code is run: first
look for downloads and servers in it, and choose a pattern that leaves those cases out.
"""

import json
import re
import sys
import time
from pathlib import Path
from typing import Any

import tomli

from _bench import BENCHENV, TORCH, Scratch, scratch
from _native import native_tool
from benchenv.config.loading import load_project

SAMPLE = 3
RUN = ("--against", "git:HEAD~1", "--rounds", "3", "--time", "0.2", "--allow-undecided")
COLUMNS = ("project", "commit", "its tool", "its cases", "ours", "same names", "sample", "exit")


def init(project: Scratch) -> None:
    """All projects get the same torch, so that only one is downloaded."""
    project.output(*BENCHENV, "init")
    pinned, ours = load_project(project.root).toolchain("pinned"), tomli.loads(TORCH)
    if pinned.torch and pinned.python != ours["python"]:
        sys.exit(f"it needs Python {pinned.python}, and so another build of torch")
    if pinned.torch not in (None, ours["torch"]):
        print(f"  torch {ours['torch']} takes the place of its {pinned.torch}", file=sys.stderr)
        project.output("git", "clean", "--force", "-d")
        project.output(*BENCHENV, "init", "--torch", ours["torch"])


def imported_names(project: Scratch) -> list[str]:
    listing = json.loads(project.output(*BENCHENV, "list", "--imported", "--json"))
    return [case["name"] for case in listing["cases"] if {"pytest", "asv"} & set(case["tags"])]


def sample_of(names: list[str], pattern: str) -> list[str]:
    """Returns cases that are spread evenly over those that match."""
    wanted = re.compile(".*".join(map(re.escape, pattern.split("*"))))
    matching = sorted(filter(wanted.fullmatch, names))
    if not matching:
        sys.exit(f"no case that both tools have matches {pattern!r}")
    return sorted({matching[len(matching) * part // SAMPLE] for part in range(SAMPLE)})


def ratios(run: dict[str, Any], native: dict[str, float]) -> str:
    working = {each["case"]: each for each in run["results"] if each["source"] == "working"}
    found = []
    for name, result in working.items():
        ours, theirs = result["seconds"], native.get(name)
        found.append(f"{ours / theirs:.2f}" if ours and theirs else "none")
        print(f"  {name}: {result['status']}, {ours} s against {theirs} s", file=sys.stderr)
    return ", ".join(found)


def try_project(project: Scratch, pattern: str) -> list[object]:
    commit = project.output("git", "rev-parse", "--short=8", "HEAD").strip()
    init(project)
    ours = imported_names(project)
    native = native_tool(project)
    theirs = native.names()
    for name in sorted(set(ours) ^ set(theirs))[:10]:
        print(f"  only {'ours' if name in ours else 'theirs'}: {name}", file=sys.stderr)
    common = sorted(set(ours) & set(theirs))
    sample = sample_of(common, pattern)
    run = project.run(*RUN, *(f"--only={name}" for name in sample), codes=(0, 1, 3, 5))
    print(f"  {run['outcome']}", file=sys.stderr)
    worked = sum(result["status"] == "ok" for result in run["results"])
    counts = [len(theirs), len(ours), len(common), f"{worked} of {len(run['results'])} arms ok"]
    return [commit, native.name, *counts, run["exit"], ratios(run, native.seconds(sample))]


def main(arguments: list[str]) -> None:
    if not arguments:
        sys.exit(__doc__)
    rows: list[list[object]] = [[*COLUMNS, "our time / its time"], ["---"] * (len(COLUMNS) + 1)]
    has_failed = False
    for argument in arguments:
        folder, _, pattern = argument.partition("=")
        checkout, started = Path(folder).resolve(), time.monotonic()
        print(checkout.name, file=sys.stderr, flush=True)
        with scratch() as project:
            try:
                project.output("git", "clone", "--shared", checkout, ".")
                rows.append([checkout.name, *try_project(project, pattern or "*")])
            except SystemExit as failure:  # the other projects are still worth a row
                print(failure, file=sys.stderr)
                rows.append([checkout.name, "failed"])
                has_failed = True
        print(f"  {rows[-1]}, in {time.monotonic() - started:.0f} s", file=sys.stderr, flush=True)
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |")
    sys.exit(has_failed)


if __name__ == "__main__":
    main(sys.argv[1:])
