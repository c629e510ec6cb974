"""Each misbehaving scenario runs between two good ones. The fixture checks that nothing is left."""

import os
import signal
import sys
import textwrap

import pytest

from support.projects import FAST, eventually, processes_in

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the full guarantee is Linux's")

HEADER = "import ctypes, os, signal, subprocess, sys, time\n"
DAEMON = """
if os.fork() == 0:
    os.setsid()
    if os.fork() == 0:
        open("../daemon.tmp", "w").write(str(os.getpid()))
        os.rename("../daemon.tmp", "../daemon")
        time.sleep(600)
    os._exit(0)
while not os.path.exists("../daemon"):
    time.sleep(0.01)
"""
AFTERWARDS = """
import os

def build(ctx):
    if os.path.exists("../daemon"):
        assert not os.path.exists(f"/proc/{open('../daemon').read()}"), "the daemon lives"
    return int
"""

FAULTS = {
    "hangs": ("time.sleep(600)", "timeout", "limit of 2 s, at scenario.py:3 in build"),
    "hangs printing": ("while True: print('x' * 99)", "timeout", "limit of 2 s"),
    "hangs in C": ("sum(range(10**15))", "timeout", "scenario.py:3"),
    "ignores SIGTERM": ("signal.signal(15, signal.SIG_IGN); time.sleep(600)", "timeout", "limit"),
    "stops itself": ("os.kill(os.getpid(), signal.SIGSTOP)", "timeout", "limit"),
    "leaves a daemon": (DAEMON, "ok", None),
    "leaves a daemon and dies": (DAEMON + "os.abort()", "crashed", "SIGABRT"),
    "has a child that holds stdout": ("subprocess.Popen(['sleep', '600'])", "ok", None),
    "segfaults": ("ctypes.string_at(0)", "crashed", "SIGSEGV"),
    "prints bytes": (r"os.write(1, b'\xff\xfe\x1b[2J\x00')", "ok", None),
    "exits with 77": ("sys.exit(77)", "skipped", "77"),
    "leaves with 77": ("os._exit(77)", "skipped", "77"),
    "exits with 0": ("sys.exit(0)", "failed", "before it was measured"),
    "leaves with 0": ("os._exit(0)", "failed", "before it was measured"),
    "reads stdin": ("input()", "failed", "EOFError"),
    "kills its parent": ("os.kill(os.getppid(), 9); time.sleep(600)", "crashed", "SIGKILL"),
    "raises escapes": (r"raise ValueError('\x1b[31m[/x]\udcff')", "failed", "ValueError"),
}


def misbehave(project, code, toml="timeout = 2"):
    project.scenario("a")
    body = textwrap.indent(code.strip(), "    ")
    project.scenario("bad", f"{HEADER}def build(ctx):\n{body}\n    return int", toml)
    project.scenario("c", AFTERWARDS)


@pytest.mark.parametrize(("code", "status", "reason"), FAULTS.values(), ids=FAULTS)
def test_a_misbehaving_scenario_costs_only_itself(project, code, status, reason):
    misbehave(project, code)
    ran = project.run(expect=0 if status in ("ok", "skipped") else 1)
    assert ran.statuses() == {"a": "ok", "bad": status, "c": "ok"}
    assert reason is None or reason in ran.result("bad")["reason"]
    assert "\x1b" not in ran.output


def test_a_flood_of_output_keeps_its_head_and_tail(project):
    misbehave(
        project,
        "print('first')\nfor _ in range(300): os.write(1, b'x' * 10**6)\nprint('last')",
        "timeout = 60",
    )
    log = project.run().log("bad")
    assert log.startswith("=== round 1\nfirst\n")
    assert log.endswith("last\n")
    assert "bytes left out" in log
    assert len(log) < 10**6


@pytest.mark.parametrize("code", ["x = b'1' * 300_000_000; time.sleep(600)", "b'1' * 300_000_000"])
def test_passing_the_memory_limit_is_a_crash_with_that_reason(project, code):
    misbehave(project, code, 'memory = "200MB"')
    ran = project.run(expect=1)
    assert ran.statuses() == {"a": "ok", "bad": "crashed", "c": "ok"}
    assert "memory limit of 200 MB" in ran.result("bad")["reason"]


def start_stuck(project, *front_door):
    """A run in which one side is stopped, waiting for its turn, and the other hangs."""
    project.configure('toolchains = {x = {}, y = {}}\nsuites.s.toolchains = ["x", "y"]')
    second = (
        "if os.path.exists('first'):\n    open('stuck', 'w'); time.sleep(600)\nopen('first', 'w')"
    )
    misbehave(project, DAEMON + second, "timeout = 600")
    folder = project.new_folder()
    process = project.start(*front_door, *FAST, "--out", folder)
    eventually((project.root / "scenarios/bad/stuck").exists)
    return process, folder


def test_killing_the_runner_ends_every_worker_and_keeps_the_journal(project):
    process, folder = start_stuck(project, "benchenv", "run", "s")
    process.kill()
    project.finish(process)
    eventually(lambda: not processes_in(project.root), 10)
    table = project.benchenv("report", folder, "--format", "csv").stdout
    assert "cpu,c,x,pending" in table
    assert "cpu,a,x,pending" not in table


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("through_nox", [False, True])
def test_an_interruption_saves_what_was_finished_and_no_baseline(project, number, through_nox):
    project.write("noxfile.py", "from benchenv import sessions\nsessions.register()")
    front_door = ["nox", "-s", "baseline", "--"] if through_nox else ["benchenv", "baseline"]
    process, folder = start_stuck(project, *front_door, "s")
    os.killpg(process.pid, number)
    ran = project.finish(process, folder, expect=130)
    assert (ran.json["complete"], ran.json["exit"]) == (False, 130)
    assert ran.statuses() == {"a": "ok", "bad": "pending", "c": "pending"}
    assert not (project.root / ".benchenv/baselines").exists()
