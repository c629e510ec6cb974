import hashlib
import shutil
import sys
import venv
from pathlib import Path

import pytest

from support.packages import make_wheel
from support.projects import FAST, NOWHERE


def site_packages(project):
    return next(project.root.glob(".benchenv/envs/t/lib/*/site-packages"))


def test_an_environment_comes_from_a_hashed_lock_and_a_second_run_needs_nothing(project, index):
    wheel = index.publish("apple", "1.0", requires=["seed"])
    index.publish("seed", "2.0")
    project.configure('toolchains.t.requires = ["apple"]')
    assert project.installed() == {"apple": "1.0", "seed": "2.0"}
    text = project.lock_of().read_text()
    assert hashlib.sha256(wheel.read_bytes()).hexdigest() in text
    assert "127.0.0.1" not in text
    index.publish("apple", "1.1")
    index.requests.clear()
    ran = project.run("--locked")
    assert index.requests == []
    assert "building" not in ran.stdout
    assert not list(ran.folder.glob("logs/*provision*"))


def test_a_changed_recipe_is_relocked_and_rebuilt_with_the_reason(project, index):
    for name in ("apple", "pear", "plum"):
        index.publish(name, "1.0")
    project.configure('toolchains.t.requires = ["apple", "plum"]')
    project.benchenv("provision")
    index.publish("apple", "1.1")
    project.configure('toolchains.t.requires = ["apple", "pear"]')
    before = project.lock_of().read_text()
    assert "--locked forbids" in project.benchenv("provision", "--locked", expect=4).output
    assert project.lock_of().read_text() == before
    said = project.benchenv("provision").stdout
    assert "its recipe changed: requires lost plum, requires gained pear" in said
    assert "its lock changed: pear 1.0 added, plum 1.0 removed" in said
    assert project.installed() == {"apple": "1.0", "pear": "1.0"}
    assert "apple 1.0 -> 1.1" in project.benchenv("lock", "--upgrade").stdout


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (lambda site: shutil.rmtree(site / "apple"), "changed by hand: it lost apple"),
        (lambda site: (site / "extra.py").touch(), "changed by hand: it gained extra.py"),
        (lambda site: (site.parents[2] / "benchenv-stamp.json").unlink(), "did not finish"),
        (lambda site: (site.parents[2] / "bin/python").unlink(), "changed or gone"),
    ],
)
def test_a_damaged_environment_is_repaired_with_the_reason(project, damage, reason):
    make_wheel(project.root / "wheels", "apple", "1.0")
    project.configure('toolchains.t = {requires = "apple", find-links = "wheels"}')
    project.benchenv("provision")
    damage(site_packages(project))
    assert reason in project.benchenv("provision").stdout
    assert (site_packages(project) / "apple").exists()
    assert not (site_packages(project) / "extra.py").exists()


@pytest.mark.parametrize(
    "setting", ["toolchain", "pip variable", "pip file", "uv variable", "uv file"]
)
def test_wheel_folders_are_tried_before_any_index(project, index, setting):
    folder = project.root / "my wheels"
    if setting == "pip file":
        folder = project.root / "wheels"  # pip splits this setting at spaces
    make_wheel(folder, "torch", "2.13.0+cpu", requires=["apple"])
    make_wheel(folder, "apple", "1.0")
    index.publish("apple", "2.0")
    recipe = f'[toolchains.t]\ntorch = "2.13.0"\ntorch-index = "{index.url("whl/cpu")}"\n'
    project.configure(recipe + 'find-links = "my wheels"' * (setting == "toolchain"))
    if setting == "uv file":
        project.write("uv.toml", 'find-links = ["my wheels"]')
    project.variables |= {
        "pip variable": {"PIP_FIND_LINKS": str(folder)},
        "pip file": {
            "PIP_CONFIG_FILE": str(project.write("pip.conf", f"[global]\nfind-links = {folder}"))
        },
        "uv variable": {"UV_FIND_LINKS": str(folder)},
    }.get(setting, {})
    assert project.installed() == {"torch": "2.13.0+cpu", "apple": "1.0"}
    assert index.requests == []


def test_indexes_supply_only_what_the_folders_lack(project, index):
    make_wheel(project.root / "wheels", "torch", "2.13.0+cpu", requires=["apple", "pear"])
    make_wheel(project.root / "wheels", "apple", "1.0")
    index.publish("apple", "2.0")
    index.publish("pear", "2.0")
    project.configure(
        f"""
        [toolchains.t]
        torch = "2.13.0"
        torch-index = "{index.url("whl/cpu")}"
        find-links = ["wheels", "absent"]
        """
    )
    assert project.installed() == {"torch": "2.13.0+cpu", "apple": "1.0", "pear": "2.0"}
    assert not [path for path in index.requests if path.startswith("/whl")]


def test_a_folder_supplies_torch_only_if_its_variant_version_and_platform_match(project, index):
    make_wheel(project.root / "wheels", "torch", "2.13.0+cu126")
    make_wheel(project.root / "wheels", "torch", "2.13.0")
    make_wheel(project.root / "wheels", "torch", "2.12.0+cpu")
    make_wheel(project.root / "wheels", "torch", "2.13.0+cpu", tag="cp311-cp311-win_amd64")
    index.publish("torch", "2.13.0+cpu", "whl/cpu")
    project.configure(
        f'toolchains.t = {{torch = "2.13.0", torch-index = "{index.url("whl/cpu")}", '
        'find-links = "wheels"}'
    )
    assert project.installed() == {"torch": "2.13.0+cpu"}


def test_a_wheel_whose_bytes_changed_is_refused(project):
    make_wheel(project.root / "wheels", "apple", "1.0")
    project.configure('toolchains.t = {requires = "apple", find-links = "wheels"}')
    project.benchenv("lock")
    make_wheel(project.root / "wheels", "apple", "1.0", code="tampered = True")
    assert "Hash mismatch" in project.benchenv("provision", expect=4).output


def test_a_toolchain_that_cannot_be_made_does_not_lose_the_others_results(project):
    project.configure('toolchains = {good = {}, bad = {requires = "apple"}}')
    project.scenario("s")
    ran = project.run("-t", "good", "-t", "bad", expect=4, env={"PIP_INDEX_URL": NOWHERE})
    assert ran.result("s", toolchain="good")["status"] == "ok"
    assert ran.result("s", toolchain="bad")["status"] == "pending"
    (failure,) = ran.json["environment_failures"]
    assert "127.0.0.1:9" in failure["reason"]
    assert f"log: {ran.folder / failure['log']}" in ran.stdout


def test_an_interpreter_is_recorded_and_never_changed(project):
    venv.create(project.root / "own", symlinks=True)
    site = next(project.root.glob("own/lib/*/site-packages"))
    shutil.unpack_archive(make_wheel(project.root / "wheels", "apple", "1.0"), site, "zip")
    before = sorted((project.root / "own").rglob("*"))
    project.configure(
        'toolchains.t.interpreter = "own/bin/python"\ntoolchains.u.interpreter = "x/y"'
    )
    project.scenario("uses", "import apple\ndef build(ctx):\n    return int")
    (environment,) = project.run().json["environments"].values()
    assert environment["packages"] == {"apple": "1.0"}
    assert sorted((project.root / "own").rglob("*")) == before
    assert "toolchains.u.interpreter" in project.run("-t", "u", expect=4).stdout


def test_bytecode_is_kept_and_caches_belong_to_one_environment(project):
    make_wheel(project.root / "wheels", "apple", "1.0")
    recipe = '{requires = "apple", find-links = "wheels"}'
    project.configure(f"toolchains = {{t = {recipe}, u = {recipe}}}")
    project.scenario(
        "s",
        """
        import apple, os

        def build(ctx):
            for name in ("TORCHINDUCTOR_CACHE_", "TRITON_CACHE_", "TORCH_EXTENSIONS_", "TMP"):
                print(os.environ[name + "DIR"], file=open("seen", "a"), flush=True)
            return int
        """,
    )
    users = {"PYTHONDONTWRITEBYTECODE": "1", "TORCHINDUCTOR_CACHE_DIR": "/users/own"}
    project.run("-t", "t", "-t", "u", env=users)
    seen = set((project.root / "scenarios/s/seen").read_text().splitlines())
    assert len(seen) == 8
    assert all(Path(path).resolve().is_relative_to(project.root / ".benchenv") for path in seen)
    assert list(site_packages(project).glob("apple/__pycache__/*.pyc"))


def test_two_runs_at_once_share_one_environment(project):
    make_wheel(project.root / "wheels", "apple", "1.0")
    project.configure('toolchains.t = {requires = "apple", find-links = "wheels"}')
    project.scenario("s", "import apple\ndef build(ctx):\n    return int")
    started = [project.start("benchenv", "run", *FAST) for _ in range(2)]
    said = "".join(project.finish(process, expect=0).stdout for process in started)
    assert said.count("building the environment") == 1
    assert len(list(project.root.glob(".benchenv/runs/*/results.json"))) == 2


def test_clean_removes_environments_wherever_they_are_and_keeps_runs_and_baselines(project):
    home = project.root.parent / "home"
    project.variables["BENCHENV_HOME"] = str(home)
    project.scenario("s")
    project.benchenv("baseline", *FAST)
    assert len(list(home.glob("*/envs/default/pyvenv.cfg"))) == 1
    kept = sorted(project.root.rglob("*"))
    project.benchenv("clean")
    assert not list(home.glob("*/envs"))
    assert sorted(project.root.rglob("*")) == kept


def test_the_default_python_is_the_one_that_runs_benchenv(project):
    project.benchenv("lock")
    assert project.lock_of("default").name.endswith(f".py3{sys.version_info.minor}.txt")


def test_an_interpreter_that_is_too_old_is_named(project):
    old = sorted(Path.home().glob(".pyenv/versions/3.[89].*/bin/python"))
    if not old:
        pytest.skip("this machine has no Python 3.8 or 3.9 from pyenv")
    project.scenario("s")
    ran = project.run("--interpreter", old[0], expect=4)
    assert "toolchains need 3.10 or newer" in ran.output
