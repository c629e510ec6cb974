"""Each misbehaving scenario runs between two good ones. The fixture checks that nothing is left."""

import contextlib
import os
import re
import signal
import subprocess
import sys
import textwrap

import psutil
import pytest

from benchenv.environments import caches
from benchenv.processes import interrupts
from benchenv.processes.event_loop import EventLoop
from support.projects import FAST, REPOSITORY, claiming, eventually, processes_in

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


TWO_SIDES = 'toolchains = {x = {}, y = {env.BAD = "1"}}\nsuites.s.toolchains = ["x", "y"]'
ONE_SIDE = 'toolchains.y.env.BAD = "1"\nsuites.s = {}'
MORE_FAULTS = {
    "floods": ("for _ in range(300): os.write(1, b'x' * 10**6)", "ok", None),
    "eats memory": ("x = b'1' * 300_000_000; time.sleep(600)", "crashed", "limit of 200 MB"),
    "kills its group": ("os.killpg(0, 9)", "crashed", "SIGKILL"),
}
# To a command, exit 0 is the end that was asked for.
FOR_COMMANDS = {"exits with 0": "ok", "leaves with 0": "ok"}


def program(code):
    return f"{HEADER}if 'BAD' in os.environ:\n{textwrap.indent(code.strip(), '    ')}\n"


def limits(status):
    return f'timeout = {2 if status == "timeout" else 60}\nmemory = "200MB"\n'


@pytest.mark.parametrize(
    ("kind", "sides"),
    [("python", ONE_SIDE), ("python", TWO_SIDES), ("command", ONE_SIDE), ("command", TWO_SIDES)],
    ids=["python alone", "python in turns", "command alone", "command in turns"],
)
def test_every_fault_in_a_call_costs_only_its_own_arm(project, kind, sides):
    project.configure(sides)
    expected = {}
    for name, (code, status, _) in (FAULTS | MORE_FAULTS).items():
        if kind == "python":
            body = textwrap.indent(program(code).removeprefix(HEADER), "    ")
            once = "    if calls: return\n    calls.append(1)\n"
            source = f"{HEADER}calls = []\ndef fn():\n{once}{body}def build(ctx): return fn"
            project.scenario(name, source, limits(status))
        else:
            project.write(f"scenarios/{name}/run.py", program(code))
            project.scenario(name, None, limits(status) + 'command = ["{python}", "-S", "run.py"]')
            status = FOR_COMMANDS.get(name, status)
        project.scenario(f"{name}, afterwards", AFTERWARDS)
        expected |= {name: status, f"{name}, afterwards": "ok"}
    ran = project.run("s", flags=["--quick", "--time", "0.001"], expect=1)
    found = {(r["toolchain"], r["case"]): r["status"] for r in ran.json["results"]}
    assert {case: status for (side, case), status in found.items() if side == "y"} == expected
    assert {status for (side, _), status in found.items() if side == "x"} <= {"ok"}


BUILD_FAULTS = {
    **{name: (code, 4, "limit of 2 s") for name, (code, s, _) in FAULTS.items() if s == "timeout"},
    **{name: (code, 0, "") for name, (code, s, _) in (FAULTS | MORE_FAULTS).items() if s == "ok"},
    "segfaults": (FAULTS["segfaults"][0], 4, "SIGSEGV"),
    "exits with 77": ("sys.exit(77)", 1, "exited with 77"),
    "exits with 0": ("os._exit(0)", 4, "did not make its artifact"),
    "reads stdin": ("input()", 4, "EOFError"),
    "eats memory": (MORE_FAULTS["eats memory"][0], 4, "limit of 200 MB"),
}


def with_dep(project, code, sides=TWO_SIDES, timeout=60):
    project.write("lib/build.py", program(code) + "open('made', 'w')")
    project.configure(
        f"""{sides}
[deps.lib]
path = "lib"
build = [["{{python}}", "build.py"]]
artifacts.made = "made"
timeout = {timeout}
memory = "200MB"
"""
    )
    project.scenario("a")


@pytest.mark.parametrize(("code", "exit_code", "reason"), BUILD_FAULTS.values(), ids=BUILD_FAULTS)
def test_a_misbehaving_build_costs_only_its_side(project, code, exit_code, reason):
    with_dep(project, code, timeout=2 if "2 s" in reason else 60)
    ran = project.run("s", expect=exit_code)
    assert ran.result("a", toolchain="x")["status"] == "ok"
    assert (
        ran.result("a", toolchain="y")["status"] == {0: "ok", 1: "skipped", 4: "pending"}[exit_code]
    )
    assert reason in ran.output
    assert "\x1b" not in ran.output
    assert max(log.stat().st_size for log in ran.folder.glob("logs/*.log")) < 10**6


def test_a_build_that_exits_with_77_is_a_skip_unless_it_is_the_pasts(project):
    with_dep(project, "sys.exit(77)", ONE_SIDE)
    assert project.run(expect=77).statuses() == {"a": "skipped"}
    project.benchenv("build-deps", expect=77)
    project.commit()
    with_dep(project, "pass", ONE_SIDE)
    project.run("--against", "git:HEAD", expect=4)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("kind", ["command", "build"])
def test_a_run_that_is_ended_in_a_command_or_a_build_leaves_nothing_and_resumes(
    project, tmp_path, kind, number
):
    mark = str(tmp_path / "stuck")
    hang = f"if not os.path.exists({mark!r}):\n{textwrap.indent(DAEMON, '    ')}"
    hang += f"    open({mark!r}, 'w'); time.sleep(600)"
    with_dep(project, hang if kind == "build" else "pass")
    project.write("scenarios/b/run.py", program(hang))
    project.scenario("b", None, 'command = ["{python}", "run.py"]')
    folder = project.new_folder()
    process = project.start("benchenv", "run", "s", *FAST, "--out", folder)
    eventually(lambda: os.path.exists(mark))
    process.send_signal(number)
    project.finish(process, expect=-number if number == signal.SIGKILL else 130)
    eventually(lambda: not processes_in(project.root), 10)
    assert {r["status"] for r in project.resume(folder).json["results"]} == {"ok"}


def test_a_scheduler_that_signals_the_workers_first_leaves_no_failure_behind(project):
    process, folder = start_stuck(project, "benchenv", "run", "s")
    # As Slurm does, though it may take its time between them.
    for worker in reversed(psutil.Process(process.pid).children(recursive=True)):
        with contextlib.suppress(psutil.NoSuchProcess):
            worker.terminate()
    process.terminate()
    assert project.finish(process, folder, expect=130).statuses()["bad"] == "pending"


def test_a_waiting_arms_daemon_is_stopped_too_and_a_bystander_is_left_alone(project):
    project.configure(TWO_SIDES)
    watch = """
    import glob, os
    def look():
        for path in glob.glob("../daemon"):
            seen.add(open(f"/proc/{open(path).read()}/stat").read().split()[2])
            open("../seen", "w").write("".join(seen))
    seen = set()
    def build(ctx):
        return (lambda: None) if "BAD" in os.environ else look
    """
    project.scenario("s", program(DAEMON) + textwrap.dedent(watch))
    with subprocess.Popen(["sleep", "600"], cwd=project.root) as bystander:
        try:
            project.run("s")
            assert psutil.Process(bystander.pid).status() == psutil.STATUS_SLEEPING
        finally:
            bystander.kill()
    assert "T" in (project.root / "scenarios/seen").read_text()


def test_garbage_on_the_runners_own_channel_fails_only_that_arm(project):
    flood = "for fd in range(3, 50):\n    try: os.write(fd, b'[1]\\n')\n    except OSError: pass"
    misbehave(project, flood + "\nos._exit(0)")
    assert project.run(expect=1).statuses() == {"a": "ok", "bad": "failed", "c": "ok"}


IMPORT_FAULTS = {
    "hangs": ("time.sleep(600)", "timeout", "did not import torch within 3 s"),
    "segfaults": ("ctypes.string_at(0)", "crashed", "SIGSEGV"),
    "exits": ("os._exit(0)", "failed", "the parent interpreter exited"),
    "raises": ("raise OSError('no library')", "failed", "cannot import torch: OSError"),
}


def with_faulty_torch(project, index, code):
    """It passes the inspection at provisioning, and misbehaves only in a parent."""
    torch = (REPOSITORY / "tests/support/simulated_torch.py").read_text()
    extras = "version = None\n"
    fault = program(code).replace("'BAD' in", "'PYTHONHASHSEED' in os.environ and 'BAD' in")
    index.publish("torch", "2.13.0+cpu", "whl", code=torch + extras + fault)
    recipe = f'torch = "2.13.0", torch-index = "{index.url("whl")}"'
    project.configure(
        f"import-timeout = 3\ntoolchains = {{x = {{{recipe}}}, y = {{{recipe}, env.BAD = 1}}}}"
    )
    project.scenario("a", "def build(ctx): return lambda: 'text'")


@pytest.mark.parametrize(("code", "status", "reason"), IMPORT_FAULTS.values(), ids=IMPORT_FAULTS)
def test_a_parent_that_cannot_import_is_reported_and_the_other_side_goes_on(
    project, index, code, status, reason
):
    with_faulty_torch(project, index, code)
    ran = project.run("-t", "y", "-t", "x", expect=1)
    assert ran.result("a", toolchain="y")["status"] == status
    assert reason in ran.result("a", toolchain="y")["reason"]
    assert ran.result("a", toolchain="x")["status"] == "ok"


def test_a_module_that_is_only_preloaded_cannot_take_a_side_down(project, index):
    hook = "type('Hook', (), {'find_spec': lambda n, *_: os.abort() if n == 'numpy' else None})"
    with_faulty_torch(project, index, f"sys.meta_path.insert(0, {hook})")
    assert project.run("-t", "y").statuses() == {"a": "ok"}


# What torch does for each extension that it builds.
BATON = """
lock = os.path.join(os.environ["TORCH_EXTENSIONS_DIR"], "ext", "lock")
os.makedirs(os.path.dirname(lock), exist_ok=True)
while os.path.exists(lock):
    time.sleep(0.01)
held = os.open(lock, os.O_CREAT | os.O_EXCL)
if os.environ.get("HF_DIE"):
    os.kill(os.getpid(), 9)
os.remove(lock)
"""


@pytest.mark.parametrize("kind", ["python", "command", "build"])
def test_the_lock_file_of_a_killed_compiler_does_not_hang_the_next_run(project, kind):
    with_dep(project, BATON if kind == "build" else "pass", ONE_SIDE)
    if kind == "command":
        project.write("scenarios/b/run.py", program(BATON))
        project.scenario("b", None, 'command = ["{python}", "run.py"]')
    elif kind == "python":
        project.scenario("b", program(BATON) + "def build(ctx): return int")
    project.run(env={"HF_DIE": "1"}, expect=4 if kind == "build" else 1)
    assert list(project.root.glob(".benchenv/**/ext/lock"))
    assert set(project.run("--timeout", "30").statuses().values()) == {"ok"}


def test_only_abandoned_files_are_dropped_from_a_cache(tmp_path):
    names = ["held/lock", "stale/lock", "ab/whole.so", "ab/half.so"]
    for path in (paths := [tmp_path / name for name in names]):
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(b"\x7fELF")
    paths[2].chmod(0o755)
    variables = dict.fromkeys(
        ["TORCH_EXTENSIONS_DIR", "TORCHINDUCTOR_CACHE_DIR", "TMPDIR"], tmp_path
    )
    with paths[0].open():
        caches.drop_stale_locks(variables)
        caches.drop_unfinished(variables)
    assert [path.exists() for path in paths] == [True, False, True, False]


def test_two_runs_that_start_together_share_one_environment(project):
    with_dep(project, "time.sleep(1)", ONE_SIDE)
    folders = [project.new_folder() for _ in range(2)]
    started = [project.start("benchenv", "run", *FAST, "--out", folder) for folder in folders]
    runs = [project.finish(p, folder, 0) for p, folder in zip(started, folders, strict=True)]
    assert [ran.statuses() for ran in runs] == [{"a": "ok"}] * 2
    output = "".join(ran.stdout for ran in runs)
    assert output.count("building the environment") == output.count("building lib") == 1
    assert output.count("note: another run of this project") == 2  # at once, and in its report


@pytest.mark.parametrize("kind", ["python", "command", "build"])
def test_a_full_disk_is_a_clear_error_and_the_run_can_be_finished_later(project, tmp_path, kind):
    if subprocess.run(["sh", "-c", "unshare -rm mount -t tmpfs none /mnt"]).returncode:
        pytest.skip("a small disk takes a user namespace")
    (disk := tmp_path / "disk").mkdir()
    fill = f"""
    if not os.path.exists("{tmp_path}/filled"):
        open("{tmp_path}/filled", "w")
        subprocess.run("cat /dev/zero > {disk}/ballast", shell=True)
        print("x" * 20000)
    """
    fill = textwrap.dedent(fill)
    with_dep(project, fill if kind == "build" else "pass", ONE_SIDE)
    if kind == "command":
        project.write("scenarios/b/run.py", program(fill))
        project.scenario("b", None, 'command = ["{python}", "run.py"]')
    else:
        project.scenario("b", program(fill) + "def build(ctx): return int")
    run = f"{sys.executable} -m benchenv run"
    script = f"""
        mount -t tmpfs -o size=16m none {disk}
        {run} {" ".join(FAST)} --out {disk}/run; echo "exit $?"
        rm {disk}/ballast; {run} --resume {disk}/run; echo "exit $?"
    """
    done = subprocess.run(
        ["unshare", "-rm", "sh", "-c", script],
        cwd=project.root,
        env=project.variables,
        capture_output=True,
        text=True,
    )
    assert re.findall(r"exit \d+", done.stdout) == ["exit 4", "exit 0"], done.stderr
    assert re.fullmatch(
        rf"benchenv: error: {disk}/run/\S+: No space left on device; free .* --resume \S+\n",
        done.stderr,
    )
    assert "2 ok" in done.stdout


def test_a_signal_that_lands_in_a_finaliser_still_interrupts():
    with interrupts.interruptible():
        with contextlib.suppress(KeyboardInterrupt):  # as Python does there
            signal.raise_signal(signal.SIGTERM)
        with pytest.raises(KeyboardInterrupt):
            EventLoop().wait(lambda: False, 5)


def test_stopping_the_parent_removing_tmpdir_or_an_absurd_time_harms_no_other(project):
    project.scenario("a", "import os\nos.kill(os.getppid(), 19)\ndef build(ctx): return int")
    project.scenario("b", None, 'command = ["sh", "-c", "rm -rf $TMPDIR/ $TMPDIR"]')
    project.scenario("c", None, 'command = "mktemp"')
    project.scenario("d", None, claiming(1e308))
    ran = project.run(expect=1)
    assert ran.statuses() == {"a": "ok", "b": "ok", "c": "ok", "d": "failed"}
