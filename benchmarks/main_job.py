"""`./nox -s bench-cpu` in a fresh copy of this repository, cold and then warm."""

import contextlib
import os
import re
import subprocess
import sys
import threading
import time

import psutil

from _bench import Scratch, report, scratch


def bench_cpu(project: Scratch) -> tuple[float, float, int]:
    """The wall time, the time from provisioning to a figure, and the runner's peak memory."""
    started, peak = time.monotonic(), 0
    marks: dict[str, float] = {}
    process = psutil.Popen(
        [sys.executable, "nox", "-s", "bench-cpu"],
        cwd=project.root,
        env=os.environ | {"UV_CACHE_DIR": str(project.root.parent / "uv"), "PIP_NO_CACHE_DIR": "1"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )

    def watch_memory() -> None:
        nonlocal peak
        with contextlib.suppress(psutil.Error):
            while True:
                peak = max(peak, process.memory_info().rss)
                time.sleep(0.5)

    threading.Thread(target=watch_memory, daemon=True).start()
    lines = []
    for line in process.stdout:
        lines.append(line)
        for name, pattern in (("provisioned", r": Python 3"), ("figure", r"\d [mµn]s")):
            if re.search(pattern, line):
                marks.setdefault(name, time.monotonic())
    if process.wait():
        sys.exit("".join(lines))
    return time.monotonic() - started, marks["figure"] - marks["provisioned"], peak


if __name__ == "__main__":
    with scratch() as project:
        project.copy_repository()
        for state, limit in (("cold", 300), ("warm", 90)):
            wall, figure, peak = bench_cpu(project)
            report(f"bench-cpu, {state}", f"{wall:.0f} s", f"under {limit} s", wall < limit)
            report(
                "  first figure after provisioning", f"{figure:.0f} s", "under 30 s", figure < 30
            )
            report("  the runner's memory", f"{peak / 1e6:.0f} MB", "under 150 MB", peak < 150e6)
