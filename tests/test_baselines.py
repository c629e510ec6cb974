import json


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
        *(".gitignore", "benchenv.toml", "constraints", "model.py", "new.py", "scenarios")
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
