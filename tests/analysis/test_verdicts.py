"""Exit 0 means that the sides were compared, and that all was fine."""

import json
import os
import signal
import time

import pytest
from junitparser import JUnitXml

from support.packages import make_package
from support.projects import claiming, eventually, reporting

HEAD = ("--against", "git:HEAD")
TWO = 'toolchains.a.env.SIDE = "a"\ntoolchains.b.env.SIDE = "b"\n'
BOTH = ("-t", "a", "-t", "b")
ON_B = "(os.environ['SIDE'] == 'b')"
ROUND = "int(os.environ['PYTHONHASHSEED'])"


def last_line(ran):
    return ran.stdout.splitlines()[-1]


def test_every_output_says_no_verdict_when_the_reference_side_fails(project, tmp_path):
    project.configure("[suites.b]")
    project.write("noxfile.py", "import benchenv.sessions\nbenchenv.sessions.register()")
    project.scenario("fine", None, claiming(1))
    project.scenario("s", "raise ValueError('old')")
    project.commit()
    project.scenario("s")
    files = {f"GITHUB_{name}": str(tmp_path / name) for name in ("OUTPUT", "STEP_SUMMARY")}
    ran = project.run(*HEAD, env={"GITHUB_ACTIONS": "true", **files}, expect=5)
    assert last_line(ran).startswith("no verdict for s: not compared: its reference arm is failed")
    assert "::error file=scenarios/s/scenario.py" in ran.stdout
    assert "no verdict" in (tmp_path / "STEP_SUMMARY").read_text().strip().splitlines()[0].lower()
    assert "no verdict" in (tmp_path / "OUTPUT").read_text()
    heading = (ran.folder / "report.html").read_text().partition("<h1")[2].partition("</h1>")[0]
    assert "no verdict" in heading.lower()
    junit = project.benchenv("report", ran.folder, "--format", "junit").stdout
    cases = (case for suite in JUnitXml.fromstring(junit.encode()) for case in suite)
    assert len([case for case in cases if not case.is_passed and not case.is_skipped]) == 1
    assert "[exit 5]" in project.nox("-s", "b", "--", *HEAD, "--quick", expect=1).stderr
    assert project.run(*HEAD, "--allow-undecided").json["exit"] == 0
    project.run(*HEAD, "--allow-undecided", "--strict", expect=3)


def test_a_budget_that_ends_the_run_gives_no_verdict(project):
    project.configure(TWO + "budget = 0.001\ntime = 0.001")
    project.scenario("s", None, claiming(f"1 + 2 * {ON_B}"))
    assert "raise budget" in last_line(project.run(*BOTH, flags=(), expect=5))
    project.run(*BOTH, flags=["--quick"])
    project.run(*BOTH, flags=["--rounds", "1"])


@pytest.mark.parametrize(("spread", "code"), [(4, 5), (0.04, 0)])
def test_an_inconclusive_case_passes_only_if_it_cannot_be_much_slower(project, spread, code):
    project.configure(TWO + "max-rounds = 6\ntime = 0.001")
    project.scenario("s", None, claiming(f"(1 + {spread}) ** ({ON_B} * ({ROUND} % 2 - 0.5))"))
    ran = project.run(*BOTH, flags=(), expect=code)
    (found,) = ran.json["comparisons"]
    assert found["verdict"] == "inconclusive"
    assert "--threshold" not in ran.stdout
    assert "too near the threshold" not in found["advice"]


def counting(seconds):
    """A command whose time may depend on `n`, the number of its call in this round."""
    count = f"p = '{{workdir}}/' + str({ROUND}); open(p, 'a').write('.'); n = os.path.getsize(p)"
    report = f"json.dump(dict(seconds={seconds}), open(os.environ['BENCHENV_METRICS'], 'w'))"
    code = f"import json, os; {count}; {report}"
    return f"command = {json.dumps(['{python}', '-S', '-c', code])}"


def test_one_stall_does_not_outvote_ten_rounds_and_a_regular_one_is_caught(project):
    project.configure(TWO + "[suites.b]\nsamples = 100\ntime = 0.001")
    once = f"4000 if not {ON_B} and {ROUND} == 3 and n == 5 else 15 + 4 * {ON_B}"
    project.scenario("once", None, counting(once))
    project.scenario("regular", None, counting(f"4000 if {ON_B} and n == 5 else 15"))
    ran = project.run("b", *BOTH, flags=("--rounds", "10"), expect=3)
    assert [found["verdict"] for found in ran.json["comparisons"]] == ["slower"] * 2


def test_a_baseline_is_measured_after_an_ignored_file_has_changed(project):
    project.write(".gitignore", "*.txt")
    data = project.write("data.txt", "1")
    project.scenario("s", reporting("int(open('../../data.txt').read())"))
    project.commit()
    project.run(command="baseline")
    assert "neither lock nor source has changed" in last_line(project.run())
    project.run("--against", "baseline")
    before = data.stat()
    data.write_text("3")
    os.utime(data, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert "data.txt has changed since baseline:default" in last_line(project.run(expect=5))


def test_a_baseline_is_measured_after_a_change_to_the_data_of_a_case_that_it_did_not_run(project):
    project.write(".gitignore", "data/")
    project.scenario("other")
    project.scenario("s", reporting("int(open('../../data/1').read())"))
    project.commit()
    project.run("--only", "other", command="baseline")
    os.utime(project.write("data/1", "3"), (time.time() + 5,) * 2)
    assert "data/1 has changed since baseline:default" in last_line(project.run(expect=5))


def test_the_last_line_says_why_a_saved_baseline_was_not_used(project):
    project.configure("[toolchains.old]")
    project.scenario("s")
    project.run(command="baseline")
    project.configure("[toolchains.new]")
    assert "a saved baseline was not used, as it is of another" in last_line(project.run())


def test_the_last_line_says_what_limits_a_pass(project):
    make_package(project, "../lib", "lib")
    project.write("../elsewhere/helper.py", "")
    project.configure('deps.lib.path = "../lib"')
    path = f"import sys; sys.path.append({str(project.root.parent / 'elsewhere')!r}); import helper"
    project.scenario("s", reporting(1, path))
    project.commit()
    line = last_line(project.run(*HEAD))
    assert "both sides have the same sources" in line
    assert "both sides share the dep lib" in line
    assert "helper.py from outside the repository" in line
    project.configure('threshold = "500%"\ngate.outputs = false\ndeps.lib.path = "../lib"')
    line = last_line(project.run(*HEAD))
    assert "the gate's settings differ from the reference's: threshold 3% -> 500%" in line
    assert "gate.outputs unset -> false" in line
    assert "same sources" not in line


def test_strict_fails_on_a_removed_scenario(project):
    project.scenario("s", None, claiming(1))
    project.scenario("removed")
    project.commit()
    project.git("rm", "-r", "scenarios/removed")
    flags = ("--rounds", "2", "--time", "0.001")
    assert "1 gone" in last_line(project.run(*HEAD, flags=flags))
    assert "removed" in last_line(project.run(*HEAD, "--strict", flags=flags, expect=3))


def test_an_interrupted_run_still_says_that_a_case_was_slower(project, tmp_path):
    project.configure(TWO + "time = 0.001")
    project.scenario("a", None, claiming(f"1 + 2 * {ON_B}"))
    hang = f"if {ROUND} == 3:\n    open({str(tmp_path / 'waits')!r}, 'w'); time.sleep(600)"
    project.scenario("z", f"import os, time\n{hang}\ndef build(ctx):\n    return int")
    process = project.start("benchenv", "run", *BOTH)
    eventually((tmp_path / "waits").exists)
    process.send_signal(signal.SIGINT)
    assert "1 slower" in last_line(project.finish(process, expect=130))


def test_code_that_is_edited_during_a_comparison_leaves_no_verdict(project):
    project.configure(TWO)
    project.scenario("s", "open(__file__, 'a').write('#')\ndef build(ctx):\n    return int\n")
    assert "changed during the run" in last_line(project.run(*BOTH, expect=5))


def test_locked_names_what_the_projects_own_lock_has_moved(project, index):
    for version in ("1.0", "2.0", "3.0"):
        index.publish("lib", version)
        index.publish("held", version)
    project.configure('toolchains.t.requires = ["lib", "held<2"]')
    project.write("requirements.txt", "lib==1.0\nheld==1.0")
    assert project.installed() == {"lib": "1.0", "held": "1.0"}
    project.commit()
    project.write("requirements.txt", "\ufefflib==2.0\r\nheld==2.0\r\n")
    refused = project.run("--locked", expect=4)
    assert "requirements.txt has lib 2.0, not 1.0" in refused.output
    ran = project.run(*HEAD)
    assert ran.json["differences"][0]["packages"] == {"lib": ["1.0", "2.0"]}
    assert "both sides still share (held 1.0)" in last_line(ran)
    project.configure('toolchains.t = {requires = ["lib", "held<2"], project-lock = false}')
    project.write("requirements.txt", "lib==3.0")
    assert project.installed("--locked")["lib"] == "2.0"


def test_a_version_that_the_toolchain_cannot_take_is_declined_once(project, index):
    index.publish("lib", "1.0")
    index.publish("lib", "2.0")
    index.publish("app", "1.0", requires=["lib<2"])
    project.configure('toolchains.t.requires = "app"')
    project.write("poetry.lock", '[[package]]\nname = "lib"\nversion = "2.0"')
    assert "cannot follow the project's own lock to lib 2.0" in project.benchenv("lock").output
    assert project.installed("--locked")["lib"] == "1.0"
    project.write("poetry.lock", "<<<<<<< HEAD")
    assert "poetry.lock cannot be read" in project.run(expect=4).output
