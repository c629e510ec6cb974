import json
import os
import random
import shutil
import time
import venv
from collections import Counter

import pytest

from support.packages import make_package
from support.projects import FAST, claiming, eventually, processes_in, reporting, seen

ROUNDS = ("--rounds", "3", "--time", "0.005")


def entries(folder, kind):
    path = folder / "journal.jsonl"
    lines = path.read_bytes().split(b"\n")[:-1] if path.exists() else []
    return [entry for entry in map(json.loads, lines) if entry["record"] == kind]


def counting(tally, then="return int"):
    """Writes its case and round to a file each time that it is started."""
    return f"""
import os, time
def build(ctx):
    with open({str(tally)!r}, "a") as file:
        file.write(f"{{os.path.basename(os.getcwd())}} {{os.environ['PYTHONHASHSEED']}}\\n")
    {then}
"""


def kill(project, process):
    process.kill()
    project.finish(process)
    eventually(lambda: not processes_in(project.root), 10)


def await_lines(process, journal, more):
    def count():
        return journal.read_bytes().count(b"\n") if journal.exists() else 0

    wanted = count() + more
    eventually(lambda: process.poll() is not None or count() >= wanted)


def killed_run(project, *arguments, command="run", **settings):
    """A run that is killed in its last case, z. That case works from then on."""
    mark = project.root.parent / f"stuck{project._runs}"
    hang = f"if not os.path.exists({str(mark)!r}): open({str(mark)!r}, 'w'); time.sleep(600)"
    project.scenario("z", f"import os, time\n{hang}\ndef build(ctx): return int")
    folder = project.new_folder()
    process = project.start("benchenv", command, *FAST, *arguments, "--out", folder, **settings)
    eventually(mark.exists)
    kill(project, process)
    return folder


@pytest.mark.parametrize("seed", range(4))
def test_a_run_is_finished_however_often_it_is_killed_and_repeats_nothing(project, tmp_path, seed):
    rng, tally = random.Random(seed), tmp_path / "starts"
    tally.touch()
    make_package(project, "lib", "lib", "VALUE = 1")
    project.configure('deps.lib.path = "lib"')
    for name in "abcd":
        project.scenario(name, counting(tally))
    project.scenario("bad", counting(tally, "raise ValueError('remembered')"))
    project.scenario("cmd", None, claiming(1.0) + 'prepare = ["mkdir", "{workdir}/once"]')
    project.commit()
    folder = project.new_folder()
    flags = [*ROUNDS, "--against", "git:HEAD", "--threshold", "900%", "--out", folder]
    process = project.start("benchenv", "baseline" if seed % 2 else "run", *flags)
    eventually((folder / "resume.json").exists)
    journal, kills, settled = folder / "journal.jsonl", 0, {}
    while True:
        # At a random time after a random number of further lines, so that every stage is hit.
        await_lines(process, journal, rng.randint(0, 5))
        time.sleep(rng.uniform(0, 0.1))
        if process.poll() is not None:
            break
        kill(project, process)
        kills += 1
        finished = {f"{e['case']} {e['round']}" for e in entries(folder, "timed")}
        starts = Counter(tally.read_text().splitlines())
        assert {key: starts[key] for key in settled} == settled
        settled = {key: starts[key] for key in finished}
        if rng.random() < 0.5 and journal.exists():
            with journal.open("ab") as file:
                file.write(b'{"record":"timed","case":"a","rou'[: rng.randint(1, 30)])
        process = project.start("benchenv", "run", "--resume", folder)
    ran = project.finish(process, folder, expect=1)
    assert kills >= 3
    assert ran.json["complete"]
    assert Counter((r["status"], r["rounds"]) for r in ran.json["results"]) == {
        ("ok", 3): 10,
        ("failed", 0): 2,
    }
    assert set(Counter((e["case"], e["round"]) for e in entries(folder, "timed")).values()) == {1}
    assert len(entries(folder, "stopped")) == 2
    assert list(project.root.glob(".benchenv/cache/*.run")) == []


def test_an_unfinished_run_is_reported_then_resumed_with_its_own_flags(project, tmp_path):
    tally = tmp_path / "starts"
    project.scenario("a", counting(tally, "raise ValueError('remembered')"))
    project.scenario("b", counting(tally))
    project.scenario("unselected")
    folder = killed_run(project, "--only", "?", "--rounds", "2", "--timeout", "99")
    with (folder / "journal.jsonl").open("a") as journal:
        journal.write('{"record":"ti')
    report = json.loads(project.benchenv("report", folder, "--format", "json").stdout)
    assert not report["complete"]
    assert [r["status"] for r in report["results"]] == ["failed", "ok", "pending"]
    ran = project.resume(folder, cwd="scenarios/b", expect=1)
    assert ran.statuses() == {"a": "failed", "b": "ok", "z": "ok"}
    assert tally.read_text().splitlines() == ["a 1", "b 1", "b 2"]
    stored = (folder / "journal.jsonl").read_bytes()
    (folder / "results.json").unlink()
    again = project.resume(folder, expect=1)
    assert "nothing is measured again" in again.stdout
    assert again.statuses() == ran.statuses()
    assert (folder / "journal.jsonl").read_bytes() == stored


CHANGES = {
    "scenario": ("scenarios/a/scenario.py", "def build(ctx): return str"),
    "helper": ("scenarios/_helper.py", "X = 2"),
    "ignored helper": ("scenarios/_local.py", "X = 2"),
    "data": ("scenarios/a/data.json", "[2]"),
    "dep": ("lib/lib/__init__.py", "VALUE = 2"),
    "new code": ("lib/lib/more.py", ""),
    "configuration": ("benchenv.toml", 'time = 0.5\ndeps.lib.path = "lib"'),
}


def test_a_change_of_sources_locks_or_settings_is_refused_and_loses_nothing(project, index):
    index.publish("tiny", "1.0")
    make_package(project, "lib", "lib", "VALUE = 1")
    project.configure('pass-env = "KNOB"\ntoolchains.t.requires = "tiny"\ndeps.lib.path = "lib"')
    project.scenario("a")
    project.write(".gitignore", "_local.py")
    for name in ("_helper.py", "_local.py", "a/data.json"):
        project.write(f"scenarios/{name}", "1")
    project.write("nohup.out", "")
    project.commit()
    folder = killed_run(project)
    stored = (folder / "journal.jsonl").read_bytes()
    for name, text in CHANGES.values():
        path = project.root / name
        before = path.read_text() if path.exists() else None
        path.write_text(text)
        assert f"its sources changed ({name})" in project.resume(folder, expect=2).stderr
        path.unlink() if before is None else path.write_text(before)
    lock = project.lock_of().read_text()
    index.publish("tiny", "2.0")
    project.benchenv("lock", "--upgrade")
    assert "its locks changed (constraints/t." in project.resume(folder, expect=2).stderr
    project.lock_of().write_text(lock)
    assert "variables changed (KNOB)" in project.resume(folder, env={"KNOB": "1"}, expect=2).stderr
    assert "leave out --rounds" in project.resume(folder, "--rounds", "5", expect=2).stderr
    assert "leave out baseline" in project.resume(folder, command="baseline", expect=2).stderr
    (folder / "journal.jsonl").write_bytes(stored.replace(b'"cpu":"', b'"cpu":"Other ', 1))
    assert "its machine changed (cpu Other" in project.resume(folder, expect=2).stderr
    (folder / "journal.jsonl").write_bytes(stored)
    # What a run and its shell write is no change of sources.
    project.write("nohup.out", "round 1")
    project.write("scenarios/a/output.txt", "1")
    assert project.resume(folder, *FAST).statuses() == {"a": "ok", "z": "ok"}
    assert (folder / "journal.jsonl").read_bytes().startswith(stored)


def test_an_interpreter_whose_packages_changed_is_refused(project, tmp_path):
    venv.create(project.root / "venv", symlinks=True)
    folder = killed_run(project, "--interpreter", "venv/bin/python")
    info = next(project.root.glob("venv/lib/*/site-packages")) / "new-1.0.dist-info"
    project.write(info / "METADATA", "Name: new\nVersion: 1.0\n")
    assert "new 1.0 added" in project.resume(folder, expect=2).stderr
    shutil.rmtree(info)
    assert project.resume(folder, cwd="scenarios").statuses() == {"z": "ok"}


@pytest.mark.parametrize("against", ["git:main", "baseline"])
def test_the_reference_stays_what_it_was_when_the_run_began(project, against):
    project.scenario("s", reporting(1))
    project.commit()
    project.run(command="baseline")
    project.scenario("s", reporting(2))
    project.scenario("zz", reporting(0))
    folder = killed_run(project, "--against", against, "--rounds", "2", "--threshold", "900%")
    project.commit()
    project.run(command="baseline")
    assert seen(project.resume(folder)) == {against.partition(":")[0]: 1, "working": 2}


def test_a_resumed_baseline_is_saved_once_and_remembers_what_was_imported(project, tmp_path):
    project.write("noxfile.py", "from benchenv import sessions\nsessions.register()")
    (tmp_path / "outside.py").write_text("")
    project.scenario(
        "a", reporting(1, f"import sys; sys.path += [{str(tmp_path)!r}]; import outside")
    )
    folder = killed_run(project, "--name", "mine", command="baseline")
    assert "outside.py" in project.nox("-s", "baseline", "--", "--resume", folder).stdout
    assert "was saved already" in project.resume(folder).stdout
    assert len(list(project.root.glob(".benchenv/baselines/mine/default/*/baseline.json"))) == 1


def test_preparation_is_not_repeated_and_the_code_that_it_made_is_no_change(project, tmp_path):
    append = ["sh", "-c", f"echo >> {tmp_path}/prepared; touch generated.py"]
    project.configure(f"suites.s.prepare = {append}\nsuites.other = {{}}")
    folder = killed_run(project, "s")
    assert "leave out the suite other" in project.resume(folder, "other", expect=2).stderr
    project.resume(folder, "s")
    assert (tmp_path / "prepared").read_text() == "\n"


def test_an_environment_that_could_not_be_made_is_tried_again(project, index):
    index.publish("tiny", "1.0")
    project.configure('toolchains.t.requires = "tiny"')
    project.scenario("s")
    index.refusal = 503
    folder = project.run(expect=4).folder
    index.refusal = None
    assert project.resume(folder).statuses() == {"s": "ok"}


def test_a_reproduction_is_resumed_too(project):
    project.scenario("a")
    project.resume(first := killed_run(project))
    next(project.root.parent.glob("stuck*")).unlink()
    folder = project.new_folder()
    process = project.start(
        "benchenv", "reproduce", os.path.relpath(first, project.root), "--out", folder
    )
    eventually(lambda: list(project.root.parent.glob("stuck*")))
    assert "is still going" in project.resume(folder, expect=2).stderr
    assert "a run is using" in project.benchenv("clean", expect=2).stderr
    kill(project, process)
    assert project.resume(folder, cwd="scenarios").json["reproduces"] == first.name


def test_one_command_starts_a_run_or_resumes_it(project):
    project.scenario("s")
    folder = project.new_folder()
    assert "there is no run" in project.resume(folder, expect=2).stderr
    folder.mkdir()
    assert "nothing to resume" in project.resume(folder, expect=2).stderr
    assert "round 1" in project.resume(folder, *FAST, "--out", folder).stdout
    assert "round 1" not in project.resume(folder, *FAST, "--out", folder).stdout


def test_an_edit_during_a_run_is_named(project):
    project.write("scenarios/_helper.py", "")
    project.scenario("s", "open('../_helper.py', 'a').write('#')\ndef build(ctx): return int")
    assert "scenarios/_helper.py changed during the run" in project.run().json["notes"][0]


@pytest.mark.parametrize("level", ["suite", "scenario"])
def test_a_reference_that_cannot_be_prepared_again_does_not_void_its_rounds(
    project, tmp_path, level
):
    prepare = f'prepare = ["test", "!", "-e", "{tmp_path}/down"]\n'
    project.configure("[suites.s]\n" + prepare * (level == "suite"))
    project.scenario("a", None, claiming(1.0) + prepare * (level == "scenario"))
    project.commit()
    project.scenario("a", None, claiming(2.0) + prepare * (level == "scenario"))
    folder = killed_run(project, "s", "--against", "git:HEAD", "--rounds", "2")
    (tmp_path / "down").touch()
    assert "cannot be prepared again" in project.resume(folder, expect=4).stderr
    (tmp_path / "down").unlink()
    project.resume(folder, expect=3)


def test_code_that_git_ignores_counts_once_it_is_imported_or_run(project):
    project.configure('pass-env = "MAX_TOKENS"')
    project.write(".gitignore", "gen.py\na.out")
    project.scenario("a", reporting(1, "import sys; sys.path += ['../..']; import gen"))
    project.scenario("b", None, 'command = "./a.out"')
    project.scenario("c", toml='prepare = ["touch", "made.py"]')
    files = [project.write(name, "#!/bin/sh\n") for name in ("gen.py", "scenarios/b/a.out")]
    files[1].chmod(0o755)
    project.commit()
    folder = killed_run(project, env={"MAX_TOKENS": "100000"})
    for file in files:
        file.write_text("#!/bin/sh\n#")
    refusal = project.resume(folder, env={"MAX_TOKENS": "10"}, expect=2).stderr
    assert "changed (scenarios/b/a.out, gen.py); its variables changed (MAX_TOKENS)" in refusal
