"""Real uv against an index on loopback that is laid out as PyTorch's is."""

import json
import os
import shutil
import site
import sys
import venv

import pytest

from benchenv.config.loading import load_project
from benchenv.environments.locks import lock_files
from benchenv.environments.locks.locking import lock_path
from benchenv.environments.locks.recipes import recipe_of
from benchenv.environments.locks.targets import Target
from benchenv.environments.packages.settings import read_sources
from benchenv.environments.packages.torch_builds import index_for
from support.packages import make_wheel
from support.projects import NOWHERE, REPOSITORY
from support.torch_indexes import CPU, NIGHTLY, configure, day, dev


def failure(project, *arguments, **settings):
    return project.benchenv("provision", *arguments, expect=4, **settings).output


def test_the_family_comes_only_from_the_torch_index_and_the_rest_never(project, index):
    index.publish("torch", "2.13.0+cpu", CPU, requires=["apple", "pear"])
    index.publish("torchvision", "0.28.0+cpu", CPU, requires=["torch==2.13.0"])
    index.publish("apple", "0.1", CPU)
    index.publish("pear", "9.0", CPU)
    for name, version in [("apple", "2.0"), ("pear", "2.0"), ("torchvision", "0.28.0")]:
        index.publish(name, version)
    index.publish("models", "1.0", requires=["torchvision"])
    configure(project, index.url(CPU), requires=["models"])
    assert project.installed() == {
        "apple": "2.0",
        "models": "1.0",
        "pear": "2.0",
        "torch": "2.13.0+cpu",
        "torchvision": "0.28.0+cpu",
    }


@pytest.mark.parametrize("torch", ["2.13.0", "latest", "nightly", "nightly:2026-12-20"])
@pytest.mark.parametrize("trouble", ["403", "404", "cannot be reached"])
def test_a_broken_torch_index_is_named_and_pypi_never_stands_in(project, index, trouble, torch):
    make_wheel(project.root / "pypi/torch", "torch", "2.13.0")
    project.write("pypi/torch/index.html", '<a href="torch-2.13.0-py3-none-any.whl">torch</a>')
    index.refusal = int(trouble) if trouble.isdecimal() else None
    url = index.url(CPU) if index.refusal else f"{NOWHERE}/{CPU}"
    configure(project, url, torch)
    said = failure(project, env={"PIP_INDEX_URL": (project.root / "pypi").as_uri()})
    assert f"the torch index {url} " in said
    assert trouble in said
    assert not list(project.root.rglob("t.*.txt"))


def test_a_version_that_the_index_lacks_is_told_with_those_it_has(project, index):
    index.publish("torch", "2.12.0+cpu", CPU)
    configure(project, index.url(CPU))
    assert "that index has 2.12.0+cpu" in failure(project)


def test_a_stale_nightly_shows_its_age_with_a_warning(project, index):
    index.publish("torch", dev(21), NIGHTLY)
    configure(project, index.url(NIGHTLY), "nightly")
    project.scenario("s")
    (note,) = project.run().json["notes"]
    assert note.startswith(f"warning: t: the nightly of {day(21)} is 21 days old")


def test_one_joint_resolution_finds_a_nightly_set_and_no_other_pre_release(project, index):
    path, variant = "whl/nightly/cu130", "cu130"
    for ago in (0, 1, 2):
        needs = [f"triton==3.8.0+git{ago}", "apple"]
        index.publish("torch", dev(ago, variant=variant), path, requires=needs)
        index.publish("triton", f"3.8.0+git{ago}", path)
    for ago in (0, 1):
        pinned = f"torch=={dev(ago + 1).partition('+')[0]}"
        index.publish("torchvision", dev(ago, "0.32.0", variant), path, requires=[pinned])
    index.publish("torchvision", "0.1.6", path, requires=["torch"])
    for name, version in [("apple", "1.0"), ("apple", "2.0rc1"), ("triton", "3.7.0")]:
        index.publish(name, version)
    configure(project, index.url(path), "nightly", accelerator=variant, requires=["torchvision"])
    assert project.installed() == {
        "apple": "1.0",
        "torch": dev(1, variant=variant),
        "torchvision": dev(0, "0.32.0", variant),
        "triton": "3.8.0+git1",
    }


@pytest.mark.parametrize(("torch", "version"), [("2.13.0", "2.13.0+cpu"), ("nightly", dev(0))])
def test_an_index_without_hashes_still_gives_a_hashed_lock(project, index, torch, version):
    index.lists_hashes = False
    index.publish("torch", version, CPU)
    configure(project, index.url(CPU), torch)
    project.benchenv("lock")
    assert "--hash=sha256:" in project.lock_of().read_text()
    index.publish("torch", version, CPU, code="tampered = True")
    shutil.rmtree(project.variables["UV_CACHE_DIR"])
    assert "hash" in failure(project).lower()


def test_a_moving_toolchain_moves_once_a_day_or_on_request_and_stays_out_of_git(project, index):
    index.publish("torch", "2.13.0", requires=["apple"])
    index.publish("apple", "1.0")
    make_wheel(project.root / "wheels", "torch", "2.12.0")
    make_wheel(project.root / "wheels", "torch", "2.99.0+cpu")
    configure(project, "pypi", "latest", find_links="wheels")
    assert project.installed() == {"apple": "1.0", "torch": "2.13.0"}
    for name, version in [("torch", "2.14.0"), ("torch", "2.15.0rc1"), ("apple", "2.0")]:
        index.publish(name, version, requires=["apple"] * (name == "torch"))
    assert project.installed()["torch"] == "2.13.0"
    yesterday = project.lock_of().stat().st_mtime - 86400
    os.utime(project.lock_of(), (yesterday, yesterday))
    assert project.installed("--locked")["torch"] == "2.13.0"
    assert project.installed("--offline")["torch"] == "2.13.0"
    assert project.installed() == {"apple": "1.0", "torch": "2.14.0"}
    assert "apple 1.0 -> 2.0" in project.benchenv("lock", "--upgrade").stdout
    project.commit()
    assert ".txt" not in project.git("ls-files")
    assert "torch===2.14.0" in next(project.run().folder.glob("locks/t.*")).read_text()


def test_a_dated_nightly_never_moves_and_says_when_it_has_expired(project, index):
    wheel = index.publish("torch", dev(5), NIGHTLY)
    index.publish("torch", dev(0), NIGHTLY)
    configure(project, index.url(NIGHTLY), f"nightly:{day(5)}")
    assert project.installed() == {"torch": dev(5)}
    project.benchenv("lock", "--upgrade")
    assert project.lock_of().parent.name == "constraints"
    assert project.installed() == {"torch": dev(5)}
    wheel.unlink()
    project.benchenv("clean")
    assert f"torch {dev(5)} has expired" in failure(project)
    project.lock_of().unlink()
    assert f"torch nightly:{day(5)} has expired" in failure(project)


def test_a_baseline_keeps_the_nightly_wheels_that_rebuild_it(project, index):
    wheel = index.publish("torch", dev(5), NIGHTLY)
    configure(project, index.url(NIGHTLY), f"nightly:{day(5)}")
    project.scenario("s")
    project.run(command="baseline")
    wheel.unlink()
    project.benchenv("clean")
    shutil.rmtree(project.variables["UV_CACHE_DIR"])
    assert project.installed("--against", "none") == {"torch": dev(5)}
    index.publish("torch", dev(0), NIGHTLY)
    configure(project, index.url(NIGHTLY), "nightly")
    assert project.run().json["differences"][0]["packages"] == {"torch": [dev(5), dev(0)]}


def test_a_cuda_torchvision_beside_a_cpu_torch_is_refused_by_name(project, index):
    index.publish("torch", "2.13.0+cpu", CPU)
    index.publish("torchvision", "0.28.0+cu130", CPU)
    configure(project, index.url(CPU), requires=["torchvision"])
    assert "torchvision 0.28.0+cu130 does not go with torch 2.13.0+cpu" in failure(project)


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("__version__ = '2.12.0'", "torch 2.13.0 is locked, but torch 2.12.0 is imported"),
        ("class version: cuda = '12.6'", "cu130 was asked for, but this torch 2.13.0 is built for"),
        ("raise OSError('libcudart.so')", "cannot import torch: OSError: libcudart.so"),
    ],
)
def test_what_is_really_imported_is_verified(project, index, code, expected):
    index.publish("torch", "2.13.0", code=code)
    configure(project, "pypi", accelerator="cu130")
    assert expected in failure(project)
    assert expected in failure(project)


def test_pypis_build_is_not_satisfied_by_a_variant_in_a_folder_and_is_reported(project, index):
    index.publish("torch", "2.13.0", code="class version: cuda = '13.0'")
    make_wheel(project.root / "wheels", "torch", "2.13.0+cpu", code="class version: cuda = None")
    project.configure(
        f"""
        toolchains.cpu = {{torch = "2.13.0", torch-index = "{NOWHERE}", find-links = "wheels"}}
        toolchains.pypi = {{torch = "2.13.0", torch-index = "pypi", find-links = "wheels"}}
        """
    )
    project.scenario("s")
    data = project.run("-t", "cpu", "-t", "pypi").json
    assert [e["packages"]["torch"] for e in data["environments"].values()] == [
        "2.13.0+cpu",
        "2.13.0",
    ]
    assert "pypi has torch's cu130 build and cpu its cpu build" in data["notes"][0]


def test_outside_settings_change_neither_what_is_installed_nor_where(project, index):
    index.publish("torch", "2.13.0+cpu", CPU, requires=["apple"])
    for version in ("1.0", "2.0", "3.0rc1"):
        index.publish("apple", version)
    configure(project, index.url(CPU))
    venv.create(other := project.root / "other", symlinks=True)
    before = sorted(other.rglob("*"))
    project.write("uv.toml", 'resolution = "lowest"\nconstraint-dependencies = ["apple<2"]')
    outside = {
        "UV_TORCH_BACKEND": "cu126",
        "UV_PYTHON": str(other / "bin/python"),
        "VIRTUAL_ENV": str(other),
        "UV_PROJECT_ENVIRONMENT": str(other),
        "UV_PRERELEASE": "allow",
        "UV_SYSTEM_PYTHON": "1",
    }
    assert project.installed(env=outside) == {"apple": "2.0", "torch": "2.13.0+cpu"}
    assert sorted(other.rglob("*")) == before


def test_decoys_are_not_importable_and_only_the_listed_variables_pass(project):
    home = project.root.parent / "home"
    user_site = site.getusersitepackages().replace(os.path.expanduser("~"), str(home))
    project.write(f"{user_site}/user_decoy.py", "")
    project.write("decoys/path_decoy.py", "")
    project.configure('pass-env = "MY_*"')
    project.scenario(
        "s",
        """
        import importlib.util, json, os

        def build(ctx):
            assert not any(map(importlib.util.find_spec, ["user_decoy", "path_decoy"]))
            json.dump(sorted(os.environ), open("seen", "w"))
            return int
        """,
    )
    passed = ["CUDA_HOME", "LD_LIBRARY_PATH", "CC", "CXX", "SLURM_JOB_ID", "HF_HOME", "MY_OWN"]
    passed += ["http_proxy", "REQUESTS_CA_BUNDLE"]
    held = ["AWS_SECRET_ACCESS_KEY", "TORCHDYNAMO_DISABLE", "PYTHONOPTIMIZE"]
    outside = dict.fromkeys(passed + held, "") | {"HOME": str(home)}
    project.run(env=outside | {"PYTHONPATH": str(project.root / "decoys")})
    seen = set(json.loads((project.root / "scenarios/s/seen").read_text()))
    assert seen & {*passed, *held} == set(passed)


@pytest.mark.parametrize("works", [True, False])
def test_a_mirror_in_pips_settings_is_used_and_its_password_is_stored_nowhere(
    project, index, works
):
    index.login = "me:hunter2"
    index.publish("torch", dev(0), NIGHTLY, requires=["apple" if works else "absent"])
    index.publish("apple", "1.0")
    settings = project.write("../pip.conf", f"[global]\nindex-url = {index.url()}")
    project.variables |= {"PIP_CONFIG_FILE": str(settings), "PIP_INDEX_URL": ""}
    configure(project, index.url(NIGHTLY), "nightly")
    project.scenario("s")
    ran = project.run(expect=0 if works else 4)
    stored = [*ran.folder.rglob("*"), *project.root.glob(".benchenv/locks/*")]
    assert not [path for path in stored if path.is_file() and b"hunter2" in path.read_bytes()]
    assert "hunter2" not in ran.output


def test_a_pin_changed_or_removed_by_hand_is_followed_or_refused(project, index):
    index.publish("apple", "1.0", requires=["seed"])
    index.publish("seed", "1.0")
    project.configure('toolchains.t.requires = "apple"')
    project.benchenv("lock")
    old = project.lock_of().read_text()
    index.publish("seed", "2.0")
    project.benchenv("lock", "--upgrade")
    project.benchenv("provision")
    project.lock_of().write_text(old)
    assert "its lock changed: seed 2.0 -> 1.0" in project.benchenv("provision").stdout
    project.lock_of().write_text(old.partition("seed==")[0])
    assert "requires `seed`" in failure(project)


def test_another_platform_or_python_is_held_to_the_committed_versions(project, index):
    for version, tag in [
        ("2.13.0", "py3-none-macosx_14_0_arm64"),
        ("2.13.0+cpu", "py3-none-manylinux_2_28_aarch64"),
        ("2.13.0+cpu", "py3-none-manylinux_2_28_x86_64"),
    ]:
        index.publish("torch", version, CPU, requires=["apple"], tag=tag)
    index.publish("apple", "1.0")
    recipe = (
        f'toolchains.t = {{torch = "2.13.0", torch-index = "{index.url(CPU)}", python = "3.13"}}'
    )
    project.configure(f'platforms = "linux-x86_64"\n{recipe}')
    project.benchenv("lock")
    index.publish("apple", "2.0")
    project.configure(f'platforms = ["macos-arm64", "linux-aarch64"]\n{recipe}')
    assert "--locked forbids" in project.benchenv("lock", "--locked", expect=4).output
    project.benchenv("lock")
    project.configure(recipe.replace(', python = "3.13"', ""))
    assert "--locked forbids" in failure(project, "--locked") or sys.version_info[:2] == (3, 13)
    project.scenario("s")
    assert "held to the versions of" in project.run().stdout or sys.version_info[:2] == (3, 13)
    found = {
        path.name: lock_files.read_lock(path).versions
        for path in project.root.glob("constraints/*")
    }
    assert found["t.macos-arm64.py313.txt"] == {"apple": "1.0", "torch": "2.13.0"}
    assert found["t.linux-aarch64.py313.txt"] == {"apple": "1.0", "torch": "2.13.0+cpu"}
    assert {versions["apple"] for versions in found.values()} == {"1.0"}


def test_a_python_that_pyenv_hides_is_found_or_the_message_says_how_to_point_at_one(project):
    project.configure('toolchains.t.python = "3.77"')
    assert "put python3.77 on PATH" in failure(project, env={"PYENV_ROOT": "/absent"})
    hidden = project.root / "pyenv/versions/3.77.1/bin/python"
    hidden.parent.mkdir(parents=True)
    hidden.symlink_to(os.path.realpath(sys.executable))
    # It is found, and then caught lying about its version.
    assert "Python 3.77 was asked for" in failure(
        project, env={"PYENV_ROOT": str(project.root / "pyenv")}
    )


def test_similar_names_never_share_a_folder(project):
    project.configure('toolchains = {"a.b" = {}, a-b = {}, A-B = {}}')
    project.benchenv("provision")
    assert len({path.name.lower() for path in project.root.glob(".benchenv/envs/*")}) == 3


def test_offline_rebuilds_from_the_cache_and_says_what_is_missing(project, index):
    index.publish("torch", "2.13.0+cpu", CPU, requires=["apple"])
    index.publish("apple", "1.0")
    configure(project, index.url(CPU))
    project.benchenv("provision")
    project.benchenv("clean")
    index.requests.clear()
    assert project.installed("--offline")["apple"] == "1.0"
    project.benchenv("clean")
    shutil.rmtree(project.variables["UV_CACHE_DIR"])
    assert "cache" in failure(project, "--offline")
    assert index.requests == []


def test_doctor_says_what_can_run_and_what_is_missing_and_downloads_nothing(project, index):
    index.publish("torch", "2.13.0+cpu", CPU)
    project.configure(
        f"""
        toolchains.built = {{torch = "2.13.0", torch-index = "{index.url(CPU)}"}}
        toolchains.cuda = {{torch = "2.13.0", torch-index = "pypi", accelerator = "cu130"}}
        toolchains.gone.interpreter = "no/python"
        """
    )
    project.benchenv("provision", "built")
    index.requests.clear()
    said = project.benchenv("doctor", env={"CXX": "absent++", "CUDA_VISIBLE_DEVICES": ""}).stdout
    for expected in (
        "toolchain built: ready",
        "not ts, ofi, sr, nnc, nvfuser, fixed1: this torch has no torch.jit.trace",
        "max-autotune, aoti: it takes a C++ compiler, and absent++ is missing",
        "not onnx: add onnx, onnxscript, onnxruntime",
        "toolchain cuda: not built",
        "there is no GPU",
        "toolchain gone: cannot run",
        "noise:",
    ):
        assert expected in said
    assert index.requests == []


def test_the_shipped_matrix_has_current_locks_and_the_right_indexes():
    shipped = load_project(REPOSITORY)
    sources = read_sources(REPOSITORY)
    for name in ("pinned-cpu", "pinned-cuda"):
        toolchain = shipped.toolchains[name]
        target = Target.of(toolchain, "linux-x86_64")
        lock = lock_files.read_lock(lock_path(shipped, toolchain, target))
        assert lock.recipe == recipe_of(toolchain, target, [])
        assert all(pin.hashes for pin in lock.pins.values())
    assert index_for(shipped.toolchains["nightly-cuda"], sources).endswith("/whl/nightly/cu130")
    assert index_for(shipped.toolchains["pinned-cpu"], sources).endswith("/whl/cpu")
    assert not [path for path in REPOSITORY.glob("constraints/*") if "://" in path.read_text()]
