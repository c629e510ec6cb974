"""The manual's links lead somewhere, and the commands of the README and the tutorial work.

The commands run as a new user would run them: with benchenv installed elsewhere, real torch and
this machine's package index.
"""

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

PAGES = [
    REPOSITORY / "README.md",
    REPOSITORY / "CHANGELOG.md",
    *sorted(REPOSITORY.glob("docs/**/*.md")),
]
CODE_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)
SLOWED_CASE = "norms.Norm.time_normalize[width=256]"


def prose(page):
    return CODE_BLOCK.sub("", page.read_text(encoding="utf-8"))


def anchors(page):
    """The anchors that GitHub makes from a page's headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def relative_links(page):
    """The file and the anchor of each link that stays in the repository."""
    for link in re.findall(r"\]\(([^)]+)\)", prose(page)):
        if "://" not in link:
            path, _, anchor = link.partition("#")
            yield (page.parent / path).resolve() if path else page, anchor


@pytest.mark.fast
def test_every_relative_link_resolves():
    broken = [
        f"{page.relative_to(REPOSITORY)}: {target}#{anchor}"
        for page in PAGES
        for target, anchor in relative_links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert broken == []


@pytest.mark.fast
def test_the_index_lists_every_page():
    index = REPOSITORY / "docs/README.md"
    listed = {target for target, _ in relative_links(index)}
    assert {page.resolve() for page in index.parent.rglob("*.md") if page != index} <= listed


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


@pytest.mark.slow
@pytest.mark.torch
def test_from_a_wheel_in_an_empty_folder_and_under_a_nox_that_lacks_benchenv(user):
    shell(user, "uv build --wheel ../benchenv --out-dir ../dist && uv tool install ../dist/*.whl")
    assert shell(user, "benchenv --version").split() == ["benchenv", __version__]
    assert list(user.root.parent.glob("tools/benchenv/lib/*/site-packages/benchenv/py.typed"))
    shell(user, "benchenv init --torch 2.13.0")
    assert f"benchenv-{__version__}-py3-none-any.whl" in (user.root / "noxfile.py").read_text()
    assert "1 ok" in shell(user, "benchenv run --quick")
    shell(user, "uv tool uninstall benchenv")
    assert "1 ok" in shell(user, "uvx nox -s bench -- --quick --locked")


@pytest.fixture
def tinynet(user):
    """The user's folder, with the tutorial's project committed in it."""
    shutil.copytree(REPOSITORY / "examples/tinynet", user.root, dirs_exist_ok=True)
    user.commit()
    return user


def code_blocks(page, *kinds):
    blocks = CODE_BLOCK.findall((REPOSITORY / page).read_text(encoding="utf-8"))
    return [(kind, text) for kind, text in blocks if kind in kinds]


def commands_in(block):
    return [line.partition(" #")[0].strip() for line in block.splitlines()]


def readme_commands():
    return [line for _, text in code_blocks("README.md", "sh") for line in commands_in(text)]


def follow(user, command):
    """Runs a command of the manual. Only the comparison with a commit is expected to exit 3."""
    command = command.replace("/path/to", str(user.root.parent))
    if "nightly" in command:
        assert "[toolchains.nightly]" in (user.root / "benchenv.toml").read_text()
        command += " --quick"
    output = shell(user, command, expect=(3,) if "--against" in command else (0,))
    if command == "benchenv init":
        stand_in_for_the_nightly(user)
    return output


@pytest.mark.slow
@pytest.mark.torch
def test_the_tutorials_commands_do_what_it_says(tinynet):
    output = ""
    for kind, text in code_blocks("docs/tutorial.md", "sh", "diff"):
        if kind == "diff":
            make_slower(tinynet, text)
        else:
            output += "".join(follow(tinynet, command) for command in commands_in(text))
    noxfile = (tinynet.root / "noxfile.py").read_text()
    assert re.search(r"benchenv @ git\+file://.*@[0-9a-f]{40}", noxfile)
    assert "5 ok" in output
    run = json.loads((tinynet.root.parent / "change/results.json").read_text())
    verdicts = {found["case"]: found["verdict"] for found in run["comparisons"]}
    assert verdicts[SLOWED_CASE] == "slower"


@pytest.mark.slow
@pytest.mark.torch
def test_the_readmes_commands_catch_a_slowdown_in_a_users_project(tinynet):
    ((_, diff),) = code_blocks("docs/tutorial.md", "diff")
    output = ""
    for command in readme_commands():
        if "--against" in command:
            make_slower(tinynet, diff)
        if command.startswith("benchenv run"):
            effort = "" if "--against" in command else "--quick"
            output += follow(tinynet, f"{command} --only '{SLOWED_CASE}' {effort}")
        elif not command.startswith("./nox"):
            follow(tinynet, command)
    assert re.search(r"\d\N{MULTIPLICATION SIGN} slower", output)


@pytest.mark.slow
@pytest.mark.torch
def test_the_readmes_sessions_run_in_a_fresh_clone(user):
    clone = Project(user.root.parent / "benchenv", user.variables)
    one_test = f"{Path(__file__).relative_to(REPOSITORY)}::test_the_index_lists_every_page -n 0"
    # Each session gets flags that leave it a few seconds of work, and must then print this.
    shortened = {
        "./nox -s bench-cpu": ("--only recommender -b eager --quick --locked", "1 ok"),
        "./nox -s test-fast": (one_test, "1 passed"),
        "./nox -s test": (one_test, "1 passed"),
    }
    assert [line for line in readme_commands() if line.startswith("./nox")] == list(shortened)
    for command, (flags, expected) in shortened.items():
        assert expected in shell(clone, f"{command} -- {flags}")


def make_slower(user, diff):
    """Applies the tutorial's change, and adds a sleep that no noise on the machine can hide."""
    subprocess.run(["git", "apply"], input=diff.encode(), cwd=user.root, check=True)
    file = user.root / "tinynet/__init__.py"
    file.write_text(
        file.read_text().replace(".double()", '.double(); __import__("time").sleep(0.1)')
    )


def stand_in_for_the_nightly(user):
    """Tests keep away from PyTorch's nightlies, and from rounds that only settle near ties."""
    text = (user.root / "benchenv.toml").read_text()
    recipe = re.search(r"\[toolchains.pinned\](.*?\n)\n", text, re.S)[1]
    limits = "time = 0.03\nmin-rounds = 2\nmax-rounds = 6\n"
    # The file ends with its suite. Two threads would wait for each other on a busy machine.
    user.configure(f"{limits}{text}threads = 1\n\n[toolchains.nightly]{recipe}")
