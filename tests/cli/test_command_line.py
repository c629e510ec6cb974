import importlib
import inspect
import json
import shlex
import subprocess
import sys

import pytest

from benchenv.cli.parser import COMMANDS, parse
from support.projects import REPOSITORY, claiming

pytestmark = pytest.mark.fast


def test_verbose_logs_each_step_to_stderr_without_secrets(project):
    project.scenario("s")
    project.configure('suites.only.prepare = [["{python}", "-c", "", "opensesame123"]]')
    env = {"MY_PASSWORD": "opensesame123"}
    ran = project.run("-v", env=env)
    assert "round 1: starting s eager on default" in ran.stderr
    assert "-c '' ****" in ran.stderr
    assert "starting s eager" not in ran.stdout
    assert project.run(env=env).stderr == ""


@pytest.mark.parametrize("command", COMMANDS)
def test_each_workflow_takes_what_its_command_gives(command):
    needed = dict.fromkeys(("report", "reproduce", "merge", "comment"), "a")
    needed |= {"compare": "a b", "explain": "a b", "debug": "a", "exec": "-- a"}
    parsed = parse([command, *needed.get(command, "").split()])
    module, _, name = parsed.workflow.partition(":")
    workflow = getattr(importlib.import_module(f"benchenv.workflows.{module}"), name)
    bound = inspect.signature(workflow).bind(parsed.request, **parsed.others)
    assert bound.args[0].command == command


def test_a_bare_command_uses_the_only_suite_and_says_so(project):
    project.scenario("s")
    project.configure("suites.one.threads = 1")
    ran = project.run()
    assert "using one, the only suite of this project" in ran.stdout
    assert ran.json["suite"] == "one"
    project.configure("suites.one.threads = 1\nsuites.two.threads = 1")
    assert project.run().json["suite"] is None


def test_the_only_suite_does_not_hide_the_cases_that_it_leaves_out(project):
    project.scenario("inside")
    project.scenario("broken", "raise ValueError")
    project.configure('suites.one.only = "inside"')
    assert "the suite one leaves out broken" in project.run().stdout.splitlines()[-1]
    assert project.run("--only", "broken", expect=1).json["suite"] is None
    assert project.run("--no-suite", expect=1).statuses() == {"broken": "failed", "inside": "ok"}


def test_a_run_of_format_1_without_a_suite_is_not_resumed_with_the_only_one(project):
    project.scenario("s")
    ran = project.run()
    state = json.loads((ran.folder / "resume.json").read_text())
    del state["request"]
    (ran.folder / "resume.json").write_text(json.dumps(state | {"files": {}}))
    (ran.folder / "journal.jsonl").write_text("")
    project.configure("suites.one.threads = 1")
    assert project.resume(ran.folder).json["suite"] is None


def test_the_last_lines_say_what_failed_and_give_a_command_that_works(project):
    project.scenario("good")
    project.scenario("bad", "raise ValueError('no')")
    *_, failure, place, debug, log, command, outcome = project.run(expect=1).stdout.splitlines()
    assert (place, debug) == ("  at: scenarios/bad/scenario.py:1", "  debug: benchenv debug bad")
    assert failure == "failed: bad eager: ValueError: no"
    assert log.startswith("  log: ")
    assert outcome.startswith("1 arm did not work")
    project.scenario("bad")
    words = shlex.split(command.removeprefix("next: benchenv"), comments=True)
    assert project.benchenv(*words).stdout.splitlines()[-1] == "1 ok"


def test_every_report_says_a_slowdown_in_the_same_words(project):
    project.scenario("s", None, claiming(0.001))
    project.commit()
    project.scenario("s", None, claiming(0.0031))
    ran = project.run("--against", "git:main", flags=("--rounds", "2", "--time", "0.001"), expect=3)
    *_, failure, explain, bisect, _ = ran.stdout.splitlines()
    assert failure.startswith("s eager is 3.1× slower [3.1, 3.1] against git:")
    assert (explain.split()[2], bisect.split()[2]) == ("explain", "bisect")
    for kind in ("markdown", "junit", "html"):
        assert "3.1× slower" in project.benchenv("report", ran.folder, "--format", kind).stdout
    assert ran.json["comparisons"][0]["ratio"] == pytest.approx(3.1)


@pytest.mark.parametrize(
    "start",
    [
        "runpy.run_module('benchenv', run_name='__main__')",
        "import benchenv.sessions",
        f"runpy.run_path({str(REPOSITORY / 'nox')!r})",
    ],
    ids=["command", "noxfile", "launcher"],
)
def test_windows_gets_one_line_that_names_wsl(start):
    windows = "sys.platform = 'win32'; sys.modules['fcntl'] = None; del signal.SIGKILL"
    code = f"import runpy, signal, subprocess, sys, venv; {windows}; {start}"
    done = subprocess.run([sys.executable, "-c", code, "--help"], capture_output=True, text=True)
    assert done.returncode in (1, 4)
    (line,) = done.stderr.splitlines()
    assert "WSL" in line
