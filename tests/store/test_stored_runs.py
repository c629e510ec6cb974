import json
import shutil
import tarfile

import pytest

from support.packages import make_package
from support.projects import Project, claiming, reporting, seen

ROUNDS = ("--rounds", "2", "--time", "0.005")


def again(project, folder, *flags, expect=0):
    return project.run(folder, *flags, command="reproduce", flags=(), expect=expect)


def test_a_run_is_reproduced_from_its_folder_alone(project, index, tmp_path):
    index.publish("lib", "1.0", code="VALUE = 10")
    make_package(project, ".", "mine", "VALUE = 1")
    project.configure('toolchains.t.requires = "lib"\ndeps.mine.path = "."')
    project.scenario("s", reporting("lib.VALUE + mine.VALUE", "import lib, mine"))
    project.scenario("unselected")
    project.benchenv("lock")
    project.commit()
    index.publish("lib", "2.0", code="VALUE = 20")
    project.benchenv("lock", "--upgrade")
    project.write("mine/__init__.py", "VALUE = 2")
    first = project.run("--against", "git:HEAD", "--only", "s")
    index.publish("lib", "3.0", code="VALUE = 30")
    shutil.rmtree(project.root)
    elsewhere = Project(tmp_path / "elsewhere", project.variables)
    second = again(elsewhere, first.folder, "--locked")
    third = again(elsewhere, second.folder)
    assert seen(first) == seen(second) == seen(third) == {"git": 11, "working": 22}
    assert second.json["reproduces"] == first.json["id"]
    for key in ("sides", "settings", "git", "notes"):
        assert second.json[key] == first.json[key]


def test_reproducing_in_the_project_leaves_its_locks_and_environment(project, index):
    index.publish("lib", "1.0", code="VALUE = 1")
    project.configure('toolchains.t.requires = "lib"')
    project.scenario("s", reporting("lib.VALUE", "import lib"))
    first = project.run(command="baseline")
    index.publish("lib", "2.0", code="VALUE = 2")
    project.benchenv("lock", "--upgrade")
    against_baseline, lock = project.run(), project.lock_of().read_text()
    shutil.rmtree(project.root / ".benchenv/baselines")
    assert seen(again(project, first.folder)) == {"working": 1}
    assert seen(again(project, against_baseline.folder)) == {"baseline": 1, "working": 2}
    assert project.lock_of().read_text() == lock
    assert "building" not in project.run().stdout


def test_kept_sources_hold_no_login_and_no_env_file(project):
    project.configure('toolchains.t.torch-index = "https://me:hunter22@127.0.0.1:9/whl"')
    project.write(".env", "TOKEN=1")
    project.scenario("s")
    project.commit()
    with tarfile.open(project.run().folder / "sources/working.tar.gz") as archive:
        assert "./.env" not in archive.getnames()
        assert b'"https://127.0.0.1:9/whl"' in archive.extractfile("./benchenv.toml").read()


def test_a_run_without_its_sources_says_why_it_cannot_be_reproduced(project):
    project.scenario("s")
    damaged = project.run().folder
    (damaged / "sources/working.tar.gz").write_bytes(b"cut")
    assert "copy the run's whole folder" in again(project, damaged, expect=2).stderr
    project.configure('sources-limit = "1kB"')
    project.write("weights.bin", "x" * 2000)
    project.commit()
    ran = project.run()
    assert "raise sources-limit" in ran.stdout
    assert "did not keep the sources" in again(project, ran.folder, expect=2).stderr


def timed(project, seconds):
    project.scenario("s", None, claiming(seconds))
    return project.run(flags=ROUNDS).folder


def test_stored_runs_gate_at_30_percent_and_say_that_they_were_apart(project):
    first, little, much = (timed(project, seconds) for seconds in (1.0, 1.2, 1.4))
    assert "not measured together" in project.benchenv("compare", first, little).stdout
    project.benchenv("compare", first, little, "--threshold", "10%", expect=3)
    ran = project.benchenv("compare", first, much, "--format", "json", expect=3)
    (found,) = json.loads(ran.stdout)["comparisons"]
    assert (found["axis"], found["verdict"]) == ("run", "slower")
    assert found["ratio"] == pytest.approx(1.4)


def test_comparing_names_another_machine_a_break_and_a_missing_case(project):
    project.scenario("gone")
    first = timed(project, 1.0)
    journal = first / "journal.jsonl"
    header, *rest = journal.read_text().splitlines(keepends=True)
    started = json.loads(header)
    started["machine"]["cpu"] = "Other CPU"
    journal.write_text("".join([json.dumps(started) + "\n", *rest]))
    shutil.rmtree(project.root / "scenarios/gone")
    project.scenario("s", None, 'command = "false"')
    output = project.benchenv("compare", first, project.run(expect=1).folder, expect=1).stdout
    assert output.splitlines()[-5].startswith("broken: s eager")
    assert "the machines differ" in output
    assert "Other CPU" in output
    assert "gone, so not measured: gone" in output


def test_an_iterator_that_was_used_up_is_not_the_same_in_two_stored_runs(project):
    project.configure('import.asv = "bench"')
    project.write("bench/b.py", "ITEMS = iter([1])\ndef time_s():\n    return ITEMS")
    first, second = (project.run(flags=ROUNDS).folder for _ in range(2))
    ran = project.benchenv("compare", first, second, "--threshold", "100%", expect=5)
    assert "is empty in later calls" in ran.stdout.splitlines()[-1]
