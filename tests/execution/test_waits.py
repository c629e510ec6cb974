"""Waits for a CPU are taken out of a ratio only if the workload cannot have caused them."""

import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(
    not os.path.exists("/proc/thread-self/schedstat"), reason="needs Linux's schedstat"
)

SCENARIO = """
import hashlib, os, threading, time

DATA = bytes(1_000_000)
work = lambda: hashlib.blake2b(DATA).digest() and None

def hog():
    while True:
        work()

def build(ctx):
    kind = ctx.params["kind"] if os.environ["SIDE"] == "b" else "same"
    if kind == "threads":
        for _ in range(3):
            threading.Thread(target=hog, daemon=True).start()
    for _ in range(3 * (kind == "processes")):
        os.fork() or hog()
    lock = threading.Lock()
    lock.acquire()
    pauses = {"sleeps": lambda: time.sleep(0.01), "locks": lambda: lock.acquire(timeout=0.01)}
    pause = pauses.get(kind, int)
    return lambda: (pause(), [work() for _ in range(4)]) and None
"""
KINDS = ["same", "threads", "processes", "sleeps", "locks"]


def test_on_a_busy_cpu_a_change_that_causes_its_own_waits_is_still_slower(project):
    cpu = min(os.sched_getaffinity(0))
    sides = "toolchains.a.env.SIDE = 'a'\ntoolchains.b.env.SIDE = 'b'"
    project.configure(f"time = 0.05\nthreshold = '20%'\n{sides}\nsuites.s.cpus = [{cpu}]")
    project.scenario("s", SCENARIO, f"params.kind = {KINDS}")
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as hog:
        try:
            os.sched_setaffinity(hog.pid, [cpu])
            ran = project.run("s", "-t", "a", "-t", "b", flags=(), expect=3)
        finally:
            hog.kill()
    verdicts = [found["verdict"] for found in ran.json["comparisons"]]
    assert verdicts == ["same", "slower", "slower", "slower", "slower"]
    with_waits = {
        entry["case"]
        for entry in ran.journal
        if entry["record"] == "timed" and any("waits" in each for each in entry["timings"])
    }
    assert "s[kind=same]" in with_waits
    assert with_waits.isdisjoint(["s[kind=threads]", "s[kind=processes]"])
