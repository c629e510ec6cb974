"""A new user's path, with benchenv installed elsewhere, real torch and this machine's index."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

from benchenv import __version__
from benchenv.environments.packages.settings import read_sources
from benchenv.sources import git
from support.projects import REPOSITORY, Project, ordinary_variables

pytestmark = pytest.mark.torch


@pytest.fixture
def user(tmp_path):
    """An empty folder, with uv and without benchenv. Beside it lies a clone of this checkout."""
    mirrors = read_sources(REPOSITORY)
    variables = (
        ordinary_variables()
        | mirrors.variables
        | {
            "PATH": os.pathsep.join([str(tmp_path / "bin"), os.defpath, "/usr/local/bin"]),
            "UV_DEFAULT_INDEX": mirrors.index,
            "UV_PYTHON": sys._base_executable,
            "UV_TOOL_DIR": str(tmp_path / "tools"),
            "UV_TOOL_BIN_DIR": str(tmp_path / "bin"),
            **{
                f"GIT_{who}_{what}": "test"
                for who in ("AUTHOR", "COMMITTER")
                for what in ("NAME", "EMAIL")
            },
        }
    )
    (tmp_path / "bin").mkdir()
    for name in ("uv", "uvx"):
        (tmp_path / "bin" / name).symlink_to(Path(find_uv_bin()).with_name(name))
    clone = Project(tmp_path / "benchenv", variables)
    for path in filter(Path.exists, git.files(REPOSITORY)):
        shutil.copy2(path, clone.write(path.relative_to(REPOSITORY), ""))
    clone.commit()
    return Project(tmp_path / "mine", variables)


def shell(user, command, expect=(0,)):
    done = subprocess.run(
        command, shell=True, cwd=user.root, env=user.variables, capture_output=True, text=True
    )
    assert done.returncode in expect, f"{command}\n{done.stdout}{done.stderr}"
    return done.stdout + done.stderr


def test_from_a_wheel_in_an_empty_folder_and_under_a_nox_that_lacks_benchenv(user):
    shell(user, "uv build --wheel ../benchenv --out-dir ../dist && uv tool install ../dist/*.whl")
    assert shell(user, "benchenv --version").split() == ["benchenv", __version__]
    assert list(user.root.parent.glob("tools/benchenv/lib/*/site-packages/benchenv/py.typed"))
    shell(user, "benchenv init --torch 2.13.0")
    assert f"benchenv-{__version__}-py3-none-any.whl" in (user.root / "noxfile.py").read_text()
    assert "1 ok" in shell(user, "benchenv run --quick")
    shell(user, "uv tool uninstall benchenv")
    assert "1 ok" in shell(user, "uvx nox -s bench -- --quick --locked")


def test_the_tutorials_commands_do_what_it_says(user):
    shutil.copytree(REPOSITORY / "examples/tinynet", user.root, dirs_exist_ok=True)
    user.commit()
    blocks = re.findall(
        r"```(sh|diff)\n(.*?)```", (REPOSITORY / "docs/tutorial.md").read_text(), re.S
    )
    said = ""
    for kind, text in blocks:
        if kind == "diff":
            subprocess.run(["git", "apply"], input=text.encode(), cwd=user.root, check=True)
            beyond_all_noise(user.root / "tinynet/__init__.py")
            continue
        for line in text.replace("/path/to", str(user.root.parent)).splitlines():
            said += shell(
                user, line + " --quick" * ("nightly" in line), (3 * ("--against" in line),)
            )
            if line == "benchenv init":
                stand_in_for_the_nightly(user)
    assert re.search(
        r"benchenv @ git\+file://.*@[0-9a-f]{40}", (user.root / "noxfile.py").read_text()
    )
    assert "5 ok" in said
    run = json.loads((user.root.parent / "change/results.json").read_text())
    verdicts = {found["case"]: found["verdict"] for found in run["comparisons"]}
    assert verdicts["norms.Norm.time_normalize[width=256]"] == "slower"


def beyond_all_noise(file):
    file.write_text(
        file.read_text().replace(".double()", '.double(); __import__("time").sleep(0.1)')
    )


def stand_in_for_the_nightly(user):
    """Tests keep away from PyTorch's nightlies, and from rounds that only settle near ties."""
    text = (user.root / "benchenv.toml").read_text()
    recipe = re.search(r"\[toolchains.pinned\](.*?\n)\n", text, re.S)[1]
    limits = "time = 0.03\nmin-rounds = 2\nmax-rounds = 6\n"
    user.configure(f"{limits}{text}\n[toolchains.nightly]{recipe}")
