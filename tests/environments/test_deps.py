import json
import re

import pytest

from benchenv.reports.exports import github
from support.packages import make_package, make_wheel
from support.projects import NOWHERE, Project

USES = """
import {0}

def build(ctx):
    ctx.metric("value", {0}.VALUE)
    return int
"""


def value(project, *arguments, **settings):
    return project.run(*arguments, **settings).result("s")["metrics"]["value"]["value"]


def built(ran):
    return re.findall(r": building (\S+), because", ran.stdout)


def torch_toolchains(project, *versions):
    for version in versions:
        make_wheel(project.root / "wheels", "torch", f"{version}+cpu")
    return "".join(
        f'toolchains.t{n} = {{torch = "{version}", find-links = "wheels", '
        f'torch-index = "{NOWHERE}"}}\n'
        for n, version in enumerate(versions)
    )


def test_a_package_is_rebuilt_when_its_source_changes_and_only_then(project):
    make_package(project, ".", "mine", "VALUE = 1")
    project.configure('deps.mine.path = "."')
    project.scenario("s", USES.format("mine"))
    project.commit()
    assert value(project) == 1
    project.scenario("other")
    assert built(project.run()) == []
    project.write("mine/__init__.py", "VALUE = 2")
    ran = project.run()
    assert "building mine, because its sources changed" in ran.stdout
    assert ran.result("s")["metrics"]["value"]["value"] == 2
    assert project.git("status", "--porcelain", "--ignored").split() == [
        *(
            "M",
            "mine/__init__.py",
            "??",
            "constraints/",
            "??",
            "scenarios/other/",
            "!!",
            ".benchenv/",
        )
    ]


def test_each_toolchain_builds_against_its_own_torch(project):
    make_package(project, "lib", "lib", requires=["torch"])
    project.configure(torch_toolchains(project, "2.12.0", "2.13.0") + 'deps.lib.path = "lib"')
    project.scenario(
        "s",
        """
        import lib.built, torch

        def build(ctx):
            assert lib.built.TORCH == torch.__version__
            return int
        """,
    )
    assert built(project.run("-t", "t0", "-t", "t1")) == ["lib", "lib"]


@pytest.mark.parametrize("static", [True, False])
def test_a_packages_own_requirements_enter_the_lock(project, index, static):
    for name in ("apple", "pear"):
        index.publish(name, "1.0")
    make_package(project, "lib", "lib", requires=["apple", "x; os_name == 'nt'"], static=static)
    project.configure('toolchains.t = {}\ndeps.lib.path = "lib"')
    project.benchenv("lock")
    assert "apple==1.0" in project.lock_of().read_text()
    assert project.installed("--locked") == {"apple": "1.0", "lib": "1.0"}
    make_package(project, "lib", "lib", requires=["pear"], static=static)
    assert "--locked forbids" in project.benchenv("provision", "--locked", expect=4).output
    assert project.installed() == {"pear": "1.0", "lib": "1.0"}
    assert built(project.run()) == []


def test_extras_are_locked_too(project, index):
    index.publish("apple", "1.0")
    extras = 'optional-dependencies = {all = ["lib[fruit]"], fruit = ["apple"], other = ["absent"]}'
    make_package(project, "lib", "lib", extra=extras)
    project.configure('deps.lib = {path = "lib", extras = ["all"]}')
    assert project.installed() == {"apple": "1.0", "lib": "1.0"}


def test_deps_are_built_in_dependency_order_and_only_dependents_follow_a_change(project, index):
    index.publish("plugin", "1.0", requires=["low"])
    make_package(project, "high", "high", requires=["low", "plugin"])
    make_package(project, "low", "low")
    make_package(project, "apart", "apart")
    project.configure('deps = {high.path = "high", low.path = "low", apart.path = "apart"}')
    assert built(project.benchenv("build-deps")) == ["low", "high", "apart"]
    project.write("low/low/more.py", "")
    assert built(project.benchenv("build-deps")) == ["low", "high"]
    make_package(project, "low", "low", requires=["high"])
    assert "deps require each other" in project.benchenv("build-deps", expect=4).output


def test_artifacts_reach_scenarios_commands_and_later_builds(project):
    project.write("c/main.c", '#include "value.h"\nint main(void) { return VALUE; }')
    project.write("c/value.h", "#define VALUE 0")
    project.configure(
        """
        toolchains = {t = {}, bare = {deps = []}}
        [deps.copy]
        path = "c"
        after = "tool"
        build = [["cp", "{runner}", "twin"]]
        artifacts.twin = "twin"
        [deps.tool]
        path = "c"
        build = [["mkdir", "out"], ["cc", "main.c", "-o", "out/runner"]]
        artifacts.runner = "out/runner"
        """
    )
    project.scenario("command", None, 'command = ["{twin}"]')
    project.scenario("s", "def build(ctx):\n    return ctx.artifacts['runner'].stat")
    assert project.run().statuses() == {"command": "ok", "s": "ok"}
    project.write("c/value.h", "#define VALUE 3")
    assert "exited with 3" in project.run(expect=1).result("command")["reason"]
    bare = project.run("-t", "bare", "--only", "command", expect=77)
    assert "needs the artifact 'twin'" in bare.result("command")["reason"]
    assert not (project.root / "c/out").exists()


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ('build = [["cc", "bad.c"], ["touch", "made"]]', "cc exited with 1: bad.c:1:"),
        ('build = [["sh", "-c", "setsid sleep 600 & sleep 600"]], timeout = 1', "limit of 1 s"),
        ('build = [["true"]], artifacts.old = "bad.c"', "did not make its artifact old"),
        ('build = [["no-such-tool"]]', "cannot start no-such-tool"),
    ],
)
def test_a_failed_build_exits_4_with_its_cause_and_its_log(project, keys, expected):
    project.write("c/bad.c", "not C")
    project.configure(f'deps.tool = {{path = "c", {keys}}}')
    project.scenario("s")
    for _ in range(2):
        ran = project.run(expect=4)
        (failure,) = ran.json["environment_failures"]
        assert expected in failure["reason"]
        assert (ran.folder / failure["log"]).exists()
    assert not list(project.root.rglob("made"))


def test_a_dep_named_torch_replaces_the_wheel(project, index):
    index.publish("models", "1.0", requires=["torch>=2"])
    make_package(project, "pytorch", "torch", "__version__ = '1.0'; VALUE = 7")
    project.configure(
        f'toolchains.t = {{torch = "2.13.0", torch-index = "{NOWHERE}", requires = "models"}}\n'
        'deps.torch.path = "pytorch"'
    )
    project.scenario("s", USES.format("torch"))
    assert value(project) == 7
    assert "torch==" not in project.lock_of().read_text()


def test_a_build_that_replaces_torch_fails_and_names_both_builds(project):
    make_package(project, "lib", "lib")
    project.write("lib/torch/__init__.py", "__version__ = '2.13.0+cu130'")
    project.write("lib/about.py", "import sys; sys.path.remove(sys.path[0]); NAME = 'lib'")
    project.configure(torch_toolchains(project, "2.13.0") + 'deps.lib.path = "lib"')
    said = project.benchenv("provision", expect=4).output
    assert "replaced torch 2.13.0+cpu with torch 2.13.0+cu130" in said


def test_a_copy_of_a_dep_elsewhere_on_the_path_is_caught(project):
    make_package(project, "lib", "lib", "VALUE = 1")
    project.configure('deps.lib.path = "lib"')
    project.scenario("s", "import sys; sys.path.insert(0, '../../lib')\n" + USES.format("lib"))
    assert "not from this side's build" in project.run(expect=1).result("s")["reason"]


def test_an_interpreter_gets_its_deps_in_an_overlay(project):
    make_wheel(project.root / "wheels", "apple", "1.0", code="VALUE = 5")
    project.configure('toolchains.t = {requires = "apple", find-links = "wheels"}')
    project.benchenv("provision")
    environment = project.root / ".benchenv/envs/t"
    before = sorted(environment.rglob("*"))
    make_package(project, "lib", "lib", "from apple import VALUE", requires=["apple"])
    project.configure('deps.lib.path = "lib"')
    project.scenario("s", USES.format("lib"))
    assert value(project, "--interpreter", environment / "bin/python") == 5
    assert sorted(environment.rglob("*")) == before
    make_package(project, "lib", "lib", requires=["apple>=2"])
    said = project.run("--interpreter", environment / "bin/python", expect=4).stdout
    assert "requires apple>=2, but the toolchain has 1.0" in said


@pytest.fixture
def upstream(project):
    """A repository with a submodule, which is the project's one dep."""
    inner, outer = (Project(project.root.parent / n, project.variables) for n in ("inner", "outer"))
    inner.write("part.py", "VALUE = 1")
    inner.commit()
    make_package(outer, ".", "lib", "from vendor.part import VALUE")
    outer.commit()
    outer.git("submodule", "add", inner.root, "vendor")
    outer.commit()
    outer.inner = inner
    project.write("noxfile.py", "from benchenv import sessions\nsessions.register()")
    project.configure('toolchains.t = {}\ndeps.lib = {git = "../outer", rev = "main"}')
    project.scenario("s", USES.format("lib"))
    return outer


def advance(upstream):
    upstream.inner.write("part.py", "VALUE = 2")
    upstream.inner.commit()
    upstream.git("pull", "-q", cwd="vendor")
    return upstream.commit()


def test_git_deps_stay_at_their_locked_commit_until_they_are_pulled(project, upstream, index):
    first, lock = upstream.git("rev-parse", "HEAD"), project.root / "constraints/deps.json"
    assert "--locked forbids" in project.benchenv("clone-deps", "--locked", expect=4).output
    project.nox("-s", "clone-deps", "build-deps")
    assert json.loads(lock.read_text())["deps"]["lib"]["commit"] == first
    assert "outer" not in lock.read_text()
    index.publish("apple", "1.0")
    make_package(upstream, ".", "lib", "from vendor.part import VALUE", requires=["apple"])
    second = advance(upstream)
    (project.root / ".benchenv").rename(project.root.parent / "as-on-another-machine")
    assert value(project, "--locked") == 1
    assert f"{first[:12]} -> {second[:12]}" in project.nox("-s", "pull-deps").stdout
    assert "apple==1.0" in project.lock_of().read_text()
    ran = project.run("--locked")
    assert ran.result("s")["metrics"]["value"]["value"] == 2
    (environment,) = ran.json["environments"].values()
    assert environment["deps"]["lib"]["commit"] == second
    assert (ran.folder / "locks/deps.json").read_text() == lock.read_text()


@pytest.mark.parametrize("kind", ["edit", "edit in a submodule", "commit"])
def test_local_edits_to_a_clone_are_measured_noted_and_never_discarded(project, upstream, kind):
    project.benchenv("clone-deps")
    clone = Project(project.root / ".benchenv/deps/lib", project.variables)
    edited = clone.write(
        "vendor/part.py" if "submodule" in kind else "lib/__init__.py", "VALUE = 9"
    )
    if kind == "commit":
        clone.commit()
    lock = (project.root / "constraints/deps.json").read_text()
    advance(upstream)
    assert "was not moved" in project.nox("-s", "pull-deps", expect=1).output
    project.nox("-s", "clone-deps", "clean")
    assert edited.read_text() == "VALUE = 9"
    assert (project.root / "constraints/deps.json").read_text() == lock
    ran = project.run()
    assert ran.result("s")["metrics"]["value"]["value"] == 9
    assert "the dep lib is" in ran.json["notes"][0]


def test_a_tag_or_a_commit_can_be_the_rev_and_an_unknown_one_is_named(project, upstream):
    first = upstream.git("rev-parse", "HEAD")
    upstream.git("tag", "-a", "v1", "-m", "One")
    advance(upstream)
    for rev in ("v1", first[:10], first):
        project.configure(f'deps.lib = {{git = "../outer", rev = "{rev}"}}')
        assert f"at {first[:12]}" in project.benchenv("clone-deps").stdout
    project.configure('deps.lib = {git = "../outer", rev = "mian"}')
    assert "mian" in project.benchenv("clone-deps", expect=4).output


HARDWARE = """
[deps.tool]
path = "c"
build = [["sh", "-c", "test $FLAVOUR != broken"], ["sh", "-c", "echo $FLAVOUR > made"]]
artifacts.runner = "made"
[hardware]
CPU_X86.env.FLAVOUR = "plain"
GPU_L4 = {device = "cuda", env.FLAVOUR = "sm_89"}
BROKEN.env.FLAVOUR = "broken"
"""


@pytest.fixture
def build_binaries(project):
    project.write("c/source", "")
    project.write("noxfile.py", "from benchenv import sessions\nsessions.register()")
    project.configure(HARDWARE)

    def build(category, expect=0):
        output = project.write("../github-output", "earlier=1\n")
        env = {"HARDWARE_CATEGORY": category, "GITHUB_OUTPUT": str(output), "OUTPUT_DIR": "out"}
        ran = project.nox("-s", "build-binaries", env=env, expect=expect)
        return ran, dict(line.split("=", 1) for line in output.read_text().splitlines())

    return build


def test_a_category_selects_its_settings_and_appends_its_outputs(project, build_binaries):
    (_, cpu), (_, gpu) = build_binaries("CPU_X86"), build_binaries("GPU_L4")
    assert (cpu["earlier"], cpu["device_type_flag"], gpu["device_type_flag"]) == (
        "1",
        "host",
        "gpu",
    )
    assert [(project.root / found["runner"]).read_text() for found in (cpu, gpu)] == [
        "plain\n",
        "sm_89\n",
    ]
    assert "echo $FLAVOUR" in (project.root / "out/gpu_l4/build.log").read_text()


def test_a_failed_configure_step_or_an_unknown_category_is_an_annotated_error(build_binaries):
    ran, outputs = build_binaries("BROKEN", expect=1)
    assert "\n::error::cannot build tool" in ran.stdout
    assert outputs == {"earlier": "1"}
    ran, _ = build_binaries("TPU\n::warning::forged", expect=1)
    assert "the known ones are: CPU_X86, GPU_L4, BROKEN" in ran.stdout
    assert [line[:9] for line in ran.output.splitlines() if line.lstrip().startswith("::")] == [
        "::error::"
    ]


def test_no_value_can_forge_an_output_or_a_workflow_command(tmp_path, monkeypatch):
    monkeypatch.setenv("GITHUB_OUTPUT", str(tmp_path / "output"))
    value = "a\nEOF\nforged=1\r\nother<<EOF"
    github.append_outputs({"path": value, "next": "b"})
    text = (tmp_path / "output").read_bytes().decode()
    delimiter = text.partition("\n")[0].removeprefix("path<<")
    assert text == f"path<<{delimiter}\n{value}\n{delimiter}\nnext=b\n"
    assert github.annotation("error", "5%0A\n::stop") == "::error::5%250A%0A::stop"


def test_a_package_that_pins_torch_is_still_tried_on_the_next(project, index):
    for version in ("2.13.0", "2.14.0"):
        index.publish("torch", f"{version}+cpu", "whl/cpu")
    make_package(project, "lib", "lib", requires=["torch==2.13.0"])
    project.configure(
        f'toolchains.t = {{torch = "2.13.0", torch-index = "{index.url("whl/cpu")}"}}\n'
        'deps.lib.path = "lib"'
    )
    project.scenario("s")
    ran = project.run("-t", "t", "-t", "latest")
    assert ran.json["differences"][0]["packages"]["torch"] == ["2.13.0+cpu", "2.14.0+cpu"]
    assert "lib requires torch==2.13.0, but the toolchain has 2.14.0+cpu" in ran.json["notes"][0]
