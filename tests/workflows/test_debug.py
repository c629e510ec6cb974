"""`debug` and `exec`, and the lines in a report that lead to them."""

import re
import shlex
import signal
import subprocess
import sys

import pytest

from support.packages import make_package
from support.projects import eventually, processes_in

LIBRARY = "def work(n):\n    print('working on', n)\n    return 1 / n\n"
CALLING = "import lib\ndef build(ctx):\n    return lib.work, (ctx.params['n'] + ctx.batch - 1,)\n"


def typing(project, text, *arguments):
    argv = [sys.executable, "-m", "benchenv", *arguments]
    settings = {"capture_output": True, "text": True, "timeout": 300}
    return subprocess.run(argv, cwd=project.root, env=project.variables, input=text, **settings)


def hints(ran):
    """The place and the arguments of the command, for each failure."""
    found = re.findall(r"  at: (.*)\n  debug: benchenv (.*)", ran.stdout)
    return [(place, shlex.split(command)) for place, command in found]


@pytest.fixture
def with_dep(project):
    make_package(project, "python", "lib", LIBRARY)
    project.configure('deps.lib.path = "python"')
    project.scenario("s", CALLING, "params.n = [0, 1]")
    return project


def test_a_failure_names_the_users_own_line_and_a_command_that_repeats_it(with_dep):
    project = with_dep
    commit = project.commit()
    project.write("python/lib/__init__.py", f"\n{LIBRARY}")
    ran = project.run("--against", "git:HEAD", "--batch", "1", expect=1)
    (then, old), (now, new) = hints(ran)
    assert then == f"python/lib/__init__.py:3, as of git:{commit[:10]}"
    assert now == ran.result("s[n=0]", source="working")["place"] == "python/lib/__init__.py:4"
    for command, line in ((old, 3), (new, 4)):
        again = typing(project, "", *command)
        assert again.returncode == 1
        assert "working on 0" in again.stdout
        assert f"division by zero\n  at: python/lib/__init__.py:{line}" in again.stderr
    for name in ("markdown", "junit", "html"):
        text = project.benchenv("report", ran.folder, "--format", name).stdout
        assert now in text
        assert "debug: benchenv debug " in text


def test_each_kind_of_failure_has_its_line(project):
    body = "import ctypes, time\ndef build(ctx):\n    return lambda: {}\n".format
    project.write("scenarios/_helper.py", "\n\n\n\ndef f(:")
    project.scenario("crash", body("ctypes.string_at(0)"))
    project.scenario("hang", body("time.sleep(99)"), "timeout = 1")
    project.scenario("library", body("__import__('json').loads('')"))
    project.scenario("nan", body("float('nan')"))
    project.scenario("syntax", "import _helper")
    project.scenario("wrong", body("1") + "def check(ctx, output):\n    assert output == 2")
    places = [place.removeprefix("scenarios/") for place, _ in hints(project.run(expect=1))]
    assert places == [
        *("crash/scenario.py:3", "hang/scenario.py:3", "library/scenario.py:3", "nan/scenario.py"),
        *("_helper.py:5", "wrong/scenario.py:5"),
    ]
    crashed = typing(project, "", "debug", "crash")
    assert (crashed.returncode, "killed by SIGSEGV" in crashed.stderr) == (1, True)


def test_an_arm_that_crashes_in_the_foreground_leaves_no_process(project):
    code = """
        import os, subprocess
        def build(ctx):
            subprocess.Popen(["sleep", "99"], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
            os.kill(os.getpid(), 9)
        """
    project.scenario("s", code)
    assert "SIGKILL" in typing(project, "", "debug", "s").stderr
    assert processes_in(project.root) == []


def test_the_debugger_has_the_terminal_at_a_breakpoint_and_after_an_exception(project):
    code = "def build(ctx):\n    mine = 41\n    breakpoint()\n    return lambda n=0: 1 / n"
    project.scenario("s", code)
    done = typing(project, "p mine + 1\ncontinue\np n - 7\nquit\n", "debug", "s", "--pdb")
    assert re.search(r"\(Pdb\) 42\n.*\(Pdb\) -7\n", done.stdout, re.DOTALL)
    assert done.returncode == 1


def test_a_wrapper_starts_the_very_process_of_the_calls_which_then_exits_normally(project):
    code = """
        import atexit, os
        atexit.register(print, "at the exit")
        def build(ctx):
            return lambda: print("call", os.getpid())
        """
    project.scenario("s", code)
    wrap = """sh -c 'echo wrapper $$; exec "$@"' sh"""
    few, many = (typing(project, "", "debug", "s", "--wrap", wrap, "--calls", n) for n in "19")
    assert many.returncode == 0
    pid = re.search(r"wrapper (\d+)", many.stdout)[1]
    assert many.stdout.count(f"call {pid}\n") == few.stdout.count("call ") + 8
    assert many.stdout.endswith("at the exit\n")
    never = project.benchenv("debug", "s", "--wrap", "true", expect=1)
    assert "true exited with 0 before the arm had finished" in never.stderr
    assert (
        "cannot start absent" in project.benchenv("debug", "s", "--wrap", "absent", expect=2).stderr
    )


def test_commands_imported_benchmarks_and_ranks_can_be_debugged(project):
    project.configure('import.asv = "bench"')
    code = "def setup_cache():\n    return 0\ndef time_it(n):\n    print('asv')\n    1 / n"
    project.write("bench/b.py", code)
    project.scenario("echo", None, 'command = ["echo", "hello"]')
    project.scenario(
        "pair", "def build(ctx):\n    return lambda: print('I am', ctx.rank)", "ranks = 2"
    )
    project.scenario("cards", toml='devices = "cuda"\ncases = [{ name = "echo" }]')
    imported = typing(project, "", "debug", "b.time_it")
    assert ("asv" in imported.stdout, imported.returncode) == (True, 1)
    assert "at: bench/b.py:5" in imported.stderr
    assert typing(project, "", "debug", "echo", "--calls", "2").stdout == "hello\n" * 3
    pair = typing(project, "", "debug", "pair")
    assert ("[rank 1] I am 1" in pair.stderr, pair.returncode) == (True, 0)
    assert "several ranks" in project.benchenv("debug", "pair", "--pdb", expect=2).stderr
    assert "runs only on cuda" in project.benchenv("debug", "cards", expect=77).stderr
    assert "matches 4 cases" in project.benchenv("debug", "*", expect=2).stderr


def test_a_backend_is_checked_against_eager_as_in_a_run(bare_torch_project):
    project = bare_torch_project
    project.configure(project.toolchain + '[backends.off]\nentry = "_off:off"')
    project.write("scenarios/_off.py", "def off(w):\n    return lambda x: w.fn(x) + 1")
    project.scenario("s", "import torch\ndef build(ctx):\n    return torch.sin, (torch.ones(3),)")
    assert "wrong: s off on " in project.benchenv("debug", "s", "-b", "off", expect=1).stderr


def test_exec_runs_anything_with_the_deps_and_passes_on_its_output_code_and_signals(with_dep):
    code = "import lib, sys; lib.work(input() and 1); print(sys.argv[1:]); sys.exit(9)"
    done = typing(with_dep, "yes\n", "exec", "--", "python", "-c", code, "--", "-t")
    assert (done.returncode, done.stdout) == (9, "working on 1\n['--', '-t']\n")
    assert "after --" in with_dep.benchenv("exec", "python", expect=2).stderr
    process = with_dep.start("benchenv", "exec", "--", "sh", "-c", "touch up; exec sleep 99")
    eventually((with_dep.root / "up").exists)
    process.send_signal(signal.SIGTERM)
    with_dep.finish(process, expect=128 + signal.SIGTERM)
