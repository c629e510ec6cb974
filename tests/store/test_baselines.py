import json
import shutil
import venv

import pytest

from support.packages import make_package
from support.projects import Project, claiming, reporting, seen


def current(project, name="default"):
    shelf = project.root / ".benchenv/baselines" / name / "default"
    return shelf / (shelf / "current").read_text().strip()


def test_a_baseline_holds_its_lock_and_the_sources_as_they_were(project):
    project.scenario("s")
    project.write(".gitignore", ".env")
    project.write("model.py", "committed")
    project.write("gone.py", "")
    project.commit()
    project.write("model.py", "edited")
    project.write("new.py", "untracked")
    project.write(".env", "TOKEN=1")
    (project.root / "gone.py").unlink()
    project.benchenv("lock")
    status = project.git("status", "--porcelain")
    project.run("--name", "main", command="baseline")
    saved = current(project, "main")
    manifest = json.loads((saved / "baseline.json").read_text())
    assert (saved / manifest["lock"]).read_text().startswith("# benchenv lock")
    assert (saved / "sources/model.py").read_text() == "edited"
    assert {path.name for path in (saved / "sources").iterdir()} == {
        *(".gitignore", "benchenv.toml", "model.py", "scenarios")
    }
    assert manifest["git"]["dirty"]
    assert project.git("status", "--porcelain") == status


def test_a_failure_of_eager_blocks_saving_and_the_last_baseline_stands(project):
    project.scenario("s")
    project.run(command="baseline")
    first = current(project)
    project.scenario("t", "raise ValueError")
    assert "not saved: eager did not work for t" in project.run(command="baseline", expect=1).stdout
    assert current(project) == first
    project.scenario("t")
    project.run(command="baseline")
    assert current(project) != first
    assert (first / "sources/scenarios/s/scenario.py").exists()


def test_a_run_that_measured_nothing_is_not_saved(project):
    project.scenario("s", toml='needs = "absent"')
    assert "not saved: nothing was measured" in project.run(command="baseline", expect=77).stdout


def sources(ran):
    return [side["source"] for side in ran.json["sides"]]


def test_a_run_compares_with_the_baseline_by_itself_once_something_has_changed(project):
    project.scenario("s", None, claiming(1.0))
    project.run(command="baseline")
    unchanged = project.run()
    assert sources(unchanged) == ["working"]
    assert "neither lock nor source has changed since baseline:default" in unchanged.stdout
    assert sources(project.run("--against", "baseline")) == ["baseline:default", "working"]
    project.scenario("s", None, claiming(1.1))
    (found,) = project.run(flags=(), expect=3).json["comparisons"]
    assert (found["axis"], found["verdict"]) == ("baseline", "slower")
    assert sources(project.run("--against", "none")) == ["working"]
    assert sources(project.run(command="baseline")) == ["working"]


def test_several_toolchains_and_named_baselines_are_compared_only_when_asked(project):
    project.configure("toolchains.a = {}\ntoolchains.b = {}")
    project.scenario("s", reporting(1))
    project.run("--name", "v1", command="baseline")
    project.scenario("s", reporting(2))
    assert sources(project.run()) == ["working"]
    assert "(saved: v1 of a)" in project.run("--against", "baseline", expect=2).stderr
    project.run(command="baseline")
    project.scenario("s", reporting(3))
    assert sources(project.run("-t", "a", "-t", "b")) == ["working", "working"]
    ran = project.run("-t", "a", "-t", "b", "--against", "baseline:v1")
    assert [c["candidate"]["toolchain"] for c in ran.json["comparisons"]] == ["a", "b"]
    assert seen(ran) == {"baseline": 1, "working": 3}


def test_a_baseline_is_rebuilt_from_its_own_lock_and_uncommitted_sources(project, index, tmp_path):
    index.publish("lib", "1.0", code="VALUE = 10")
    make_package(project, "../outside", "mine", "VALUE = 1")
    project.configure('toolchains.t.requires = "lib"\ndeps.mine.path = "../outside"')
    project.commit()
    project.scenario("s", reporting("lib.VALUE + mine.VALUE", "import lib, mine"))
    assert "warning" not in project.run(command="baseline").stdout
    index.publish("lib", "2.0", code="VALUE = 20")
    project.benchenv("lock", "--upgrade")
    assert seen(project.run()) == {"baseline": 11, "working": 21}
    project.write("../outside/mine/__init__.py", "VALUE = 2")
    project.benchenv("clean")
    moved = Project(shutil.move(project.root, tmp_path / "moved"), project.variables)
    assert seen(moved.run()) == {"baseline": 11, "working": 22}


@pytest.mark.usefixtures("git_dep")
def test_a_baseline_holds_the_edits_in_a_git_deps_clone(project):
    project.write(".benchenv/deps/lib/lib/__init__.py", "VALUE = 2")
    project.run(command="baseline")
    project.git("checkout", ".", cwd=".benchenv/deps/lib")
    assert seen(project.run()) == {"baseline": 2, "working": 1}


def test_a_baseline_whose_interpreter_has_changed_is_refused(project, tmp_path):
    venv.create(tmp_path / "venv", symlinks=True)
    project.configure(f'toolchains.default.interpreter = "{tmp_path}/venv/bin/python"')
    project.scenario("s")
    project.run(command="baseline")
    site = next(tmp_path.glob("venv/lib/*/site-packages"))
    project.write(site / "lib-1.0.dist-info/METADATA", "Name: lib\nVersion: 1.0\n")
    assert "interpreter has changed since it was saved" in project.run(expect=4).stdout


def test_a_damaged_baseline_is_an_error_not_a_pass(project):
    project.scenario("s")
    project.run(command="baseline")
    (current(project) / "baseline.json").write_text("{")
    assert "is damaged" in project.run(expect=2).stderr
    project.run(command="baseline")
    project.run()


def test_a_project_in_a_subfolder_keeps_the_code_beside_it(project):
    (project.root / "benchenv.toml").unlink()
    project.write("src/lib.py", "VALUE = 1")
    preamble = "import sys; sys.path.append('../../../src'); import lib"
    project.write("bench/scenarios/s/scenario.py", reporting("lib.VALUE", preamble))
    project.commit()
    assert "warning" not in project.run(command="baseline", cwd="bench").stdout
    project.write("src/lib.py", "VALUE = 22")
    assert seen(project.run(cwd="bench")) == {"baseline": 1, "working": 22}


def test_code_behind_a_link_is_saved_and_other_outside_code_is_named(project):
    project.write("../common/lib/__init__.py", "VALUE = 1")
    project.scenario("s", reporting("lib.VALUE", "import lib"))
    (project.root / "scenarios/lib").symlink_to("../../common/lib")
    project.run(command="baseline")
    project.write("../common/lib/__init__.py", "VALUE = 2")
    assert seen(project.run()) == {"baseline": 1, "working": 2}
    project.write("build/made.py", "")
    project.scenario("s", reporting(1, "import sys; sys.path.append('../../build'); import made"))
    assert "it lacks imported code (build/made.py)" in project.run(command="baseline").stdout
    assert "nothing to compare" not in project.run().stdout
