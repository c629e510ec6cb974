import pytest

from support.packages import make_package, make_wheel
from support.projects import Project, claiming, files_in, reporting, seen

HEAD = ("--against", "git:HEAD")
FROM_ROOT = "import pathlib, sys; sys.path.append(str(pathlib.Path(__file__).parents[2]))\n"


def test_a_slowdown_in_the_working_tree_exits_3_and_a_speed_up_does_not(project):
    project.scenario("s", None, claiming(1.0))
    project.scenario("t", None, claiming(1.0))
    commit = project.commit()
    project.scenario("s", None, claiming(1.21))
    ran = project.run(*HEAD, flags=(), expect=3)
    slower, same = ran.json["comparisons"]
    assert (slower["verdict"], slower["axis"], same["verdict"]) == ("slower", "git", "same")
    assert slower["reference"]["source"] == f"git:{commit}"
    assert slower["ratio"] == pytest.approx(1.21)
    assert "geometric mean, eager on working: 10.0% slower over 2 cases, 0 left out" in ran.stdout
    quick = project.run(*HEAD, flags=["--quick"]).stdout.splitlines()[-1]
    assert "2 without a verdict under --quick" in quick
    project.scenario("s", None, claiming(0.5))
    assert "1 faster" in project.run(*HEAD, "--only", "s", flags=()).stdout


def test_each_side_builds_its_own_package_and_nothing_of_the_users_is_touched(project):
    make_package(project, ".", "mine", "VALUE = 1")
    project.configure('deps.mine.path = "."')
    project.scenario("s", reporting("mine.VALUE", "import mine"))
    project.benchenv("lock")
    project.commit()
    project.git("tag", "-a", "v1", "-m", "One")
    project.write("mine/__init__.py", "VALUE = 2")
    project.git("add", "-A")
    project.write("mine/__init__.py", "VALUE = 3")
    project.write(".git/hooks/post-checkout", "#!/bin/sh\nexit 1").chmod(0o755)
    before = files_in(project.root)
    ran = project.run("--against", "git:v1")
    assert seen(ran) == {"git": 1, "working": 3}
    assert "dep mine" in ran.json["differences"][0]["packages"]
    assert files_in(project.root) == before
    assert "building" not in project.run("--against", "git:v1").stdout


def test_an_unchanged_dep_is_not_built_twice(project):
    make_package(project, "lib", "lib", "VALUE = 1")
    project.configure('deps.lib.path = "lib"')
    project.scenario("s", reporting("lib.VALUE", "import lib"))
    project.commit()
    ran = project.run(*HEAD)
    assert seen(ran) == {"git": 1, "working": 1}
    assert ran.stdout.count("building lib") == ran.stdout.count("building the environment") == 1


def test_scenarios_are_marked_as_differing_new_or_gone(project):
    project.write("model.py", "VALUE = 1")
    project.write("scenarios/_shared.py", "VALUE = 1")
    for name in ("edited", "gone", "kept"):
        project.scenario(name, reporting(1))
    project.scenario("helped", reporting("_shared.VALUE", "import _shared"))
    project.scenario("grown", reporting(1), "params.n = [1]")
    project.commit()
    project.git("rm", "-r", "scenarios/gone")
    project.write("model.py", "VALUE = 2")
    project.write("scenarios/_shared.py", "VALUE = 2")
    project.write("scenarios/_fresh.py", "VALUE = 10")
    project.scenario("edited", reporting(2))
    project.scenario("grown", reporting(2), "params.n = [1, 2]")
    project.scenario(
        "new", reporting("model.VALUE + _fresh.VALUE", FROM_ROOT + "import model, _fresh")
    )
    ran = project.run(*HEAD)
    assert ran.json["scenario_changes"] == {
        **dict.fromkeys(["edited", "helped", "grown[n=1]"], "differs"),
        **dict.fromkeys(["new", "grown[n=2]"], "new"),
    }
    assert seen(ran, "edited") == seen(ran, "helped") == {"git": 1, "working": 2}
    assert seen(ran, "grown[n=2]") == {"git": 1, "working": 2}
    assert seen(ran, "new") == {"git": 11, "working": 12}
    assert "gone, so not measured: gone" in ran.stdout
    assert "edited (differs)" in ran.stdout
    assert "6 cases, 1 left out" in ran.stdout
    assert project.run(*HEAD, "--only", "kept").json["gone"] == []


def test_a_break_is_the_first_failure_and_a_failure_in_the_past_leaves_no_verdict(project):
    project.scenario("mended", "raise ValueError('old')")
    project.scenario("s")
    project.commit()
    project.scenario("mended")
    ran = project.run(*HEAD, expect=5)
    assert "ValueError: old" in ran.stdout
    assert "1 not compared" in ran.json["outcome"]
    project.scenario("s", "raise ValueError('new')")
    report = project.benchenv("report", project.run(*HEAD, expect=1).folder).stdout
    assert report.index("broken: s eager on default, which works on git:") < report.index(
        "failed: mended"
    )


def test_other_settings_make_a_case_incomparable(project):
    project.scenario("s", toml="batch = 4")
    project.commit()
    project.scenario("s", toml="batch = 8")
    (found,) = project.run(*HEAD, "--strict", expect=3).json["comparisons"]
    assert (found["verdict"], found["reason"]) == (
        "incomparable",
        "the settings differ: batch 4 against 8; if that is intended, give --allow-undecided",
    )


@pytest.mark.parametrize("has_lock", [True, False])
def test_a_ref_uses_its_own_lock_or_else_todays(project, index, has_lock):
    index.publish("lib", "1.0")
    project.configure('toolchains.t.requires = "lib"')
    project.scenario("s")
    project.benchenv("lock")
    project.write(".gitignore", "" if has_lock else "constraints")
    project.commit()
    index.publish("lib", "2.0")
    project.benchenv("lock", "--upgrade")
    index.publish("lib", "3.0")
    ran = project.run(*HEAD, "--locked")
    assert ran.json["differences"][0]["packages"] == ({"lib": ["1.0", "2.0"]} if has_lock else {})
    assert ("lib 1.0 -> 2.0" in ran.stdout) == has_lock


def test_a_ref_from_before_benchenv_runs_todays_scenarios_on_its_own_code(project):
    (project.root / "benchenv.toml").unlink()
    make_package(project, "lib", "lib", "VALUE = 1")
    project.commit()
    make_wheel(project.root / "wheels", "extra", "1.0")
    project.configure(
        'toolchains.t = {requires = "extra", find-links = "wheels"}\ndeps.lib.path = "lib"'
    )
    project.write("lib/lib/__init__.py", "VALUE = 2")
    project.scenario("s", reporting("lib.VALUE", "import lib, extra"))
    assert seen(project.run(*HEAD, "--offline")) == {"git": 1, "working": 2}


def test_a_ref_has_its_own_submodules_folder_and_prepare_commands(project, tmp_path):
    library = Project(tmp_path / "library", project.variables)
    library.write("value", "1")
    library.commit()
    project.write("bench/benchenv.toml", 'suites.b.prepare = [["cp", "../sub/value", "made"]]')
    project.write("bench/scenarios/s/scenario.py", reporting("int(open('../../made').read())"))
    project.commit()
    project.git("submodule", "add", library.root, "sub")
    project.commit()
    project.write("sub/value", "2")
    assert seen(project.run("b", *HEAD, cwd="bench")) == {"git": 1, "working": 2}


def test_a_ref_gets_its_own_commit_of_a_git_dep_and_the_clone_stays(project, git_dep):
    project.commit()
    git_dep.write("lib/__init__.py", "VALUE = 2")
    newest = git_dep.commit()
    project.benchenv("pull-deps")
    assert seen(project.run(*HEAD)) == {"git": 1, "working": 2}
    assert project.git("rev-parse", "HEAD", cwd=".benchenv/deps/lib") == newest


def test_shallow_and_partial_clones_and_worktrees_serve(project, tmp_path):
    project.scenario("s", reporting(1))
    project.commit()
    project.scenario("s", reporting(2))
    project.commit()
    project.git("config", "uploadpack.allowFilter", "true")
    project.git("clone", "--depth=1", project.root.as_uri(), tmp_path / "shallow")
    project.git("clone", "--filter=blob:none", project.root.as_uri(), tmp_path / "partial")
    project.git("worktree", "add", "--detach", tmp_path / "linked")
    shallow = Project(tmp_path / "shallow", project.variables)
    assert "shallow, so fetch" in shallow.run("--against", "git:HEAD~1", expect=2).stderr
    assert seen(shallow.run(*HEAD)) == {"git": 2, "working": 2}
    for name in ("partial", "linked"):
        ran = Project(tmp_path / name, project.variables).run("--against", "git:HEAD~1")
        assert seen(ran) == {"git": 1, "working": 2}


def test_a_refs_unreadable_scenario_gets_todays_settings_and_its_configuration_does_not(project):
    project.scenario("s", toml="bach = 1")
    project.commit()
    project.configure("timeuot = 1")
    project.commit()
    project.configure("")
    project.scenario("s", toml="batch = 1")
    ran = project.run("--against", "git:HEAD~1")
    assert "cannot be read: scenarios/s/scenario.toml: bach" in ran.stdout
    assert ran.json["scenario_changes"] == {"s": "differs"}
    assert "is unusable: benchenv.toml: timeuot" in project.run(*HEAD, expect=4).stderr


def test_strict_fails_where_the_reference_could_not_run_unless_the_case_is_new(project):
    project.scenario("s", reporting(1, FROM_ROOT + "import added"))
    project.commit()
    project.write("added.py", "")
    project.run(*HEAD, "--strict", expect=3)
    project.scenario("new", reporting(1, FROM_ROOT + "import added"))
    assert "nothing could be compared" in project.run(*HEAD, "--only", "new", expect=5).stdout
    project.run(*HEAD, "--strict", "--only", "new", "--allow-undecided")


@pytest.mark.parametrize("absolute", [False, True])
def test_a_dep_that_links_to_its_code_follows_that_code_on_each_side(project, absolute):
    make_package(project, "py", "lib", "VALUE = 1")
    (project.root / "py/lib").rename(project.root / "core")
    (project.root / "py/lib").symlink_to(project.root / "core" if absolute else "../core")
    project.configure('deps.lib.path = "py"')
    project.scenario("s", reporting("lib.VALUE", "import lib"))
    project.commit()
    project.run()
    project.write("core/__init__.py", "VALUE = 2")
    assert seen(project.run(*HEAD)) == {"git": 1, "working": 2}


def test_linked_scenarios_are_marked_and_a_dangling_link_stops_nothing(project):
    project.write("elsewhere/scenario.py", reporting(1))
    project.write("data/file", "")
    project.write(".gitignore", "/data")
    project.scenario("kept")
    (project.root / "scenarios/s").symlink_to("../elsewhere")
    (project.root / "scenarios/_data").symlink_to("../data")
    project.commit()
    project.write("elsewhere/scenario.py", reporting(2))
    project.scenario("new")
    assert project.run(*HEAD).json["scenario_changes"] == {"s": "differs", "new": "new"}
