"""What a build backend asks for, and which edits need a new build."""

import os
import re
import shutil

import pytest

from benchenv.environments.deps.build_records import BuildRecord
from support.packages import BACKEND, make_package, repack
from support.projects import reporting, seen

# As setuptools does, it ignores a header when it decides what is out of date.
SETUP = """
import os, pathlib, runpy, setuptools

try:
    os.listdir("mine/code.py")  # as plug-ins do, to tell a file from a folder
except OSError:
    pass

pathlib.Path("made.h").write_text(f"#define MADE {runpy.run_path('mine/tools/table.py')['SIZE']}")
extension = setuptools.Extension("mine._c", ["c.c"])
setuptools.setup(packages=setuptools.find_packages(), ext_modules=[extension])
"""
CONFIGURATION = """
[metadata]
name = mine
version = 1
long_description = file: README.md
[options]
install_requires = apple
"""
VALUE = "mine.PYTHON + ctypes.CDLL(importlib.util.find_spec('mine._c').origin).value()"


def builds(ran):
    return re.findall(r"^(\S+): built mine in [\d.]+ s$", ran.stdout, re.MULTILINE)


def test_only_edits_that_reach_an_extension_compile_it_again(project, index):
    repack("setuptools", index.root / "simple")
    index.publish("apple", "1.0")
    for name, text in {
        "setup.py": SETUP,
        "setup.cfg": CONFIGURATION,
        "c.c": '#include "c.h"\n#include "made.h"\nint value(void) { return C + MADE; }',
        "c.h": "#define C 10",
        "mine/__init__.py": "from .code import PYTHON",
        "mine/code.py": "PYTHON = 1",
        "mine/tools/__init__.py": "",
        "mine/tools/table.py": "SIZE = 100",
        "benchmarks/a.py": "",
        "README.md": "One",
    }.items():
        project.write(name, text)
    project.configure('toolchains.t = {}\ndeps.mine.path = "."')
    project.scenario("s", reporting(VALUE, "import ctypes, importlib.util, mine"))
    project.commit()
    said = project.benchenv("provision").stdout
    steps = re.findall(r"t: (locking|building the environment|building mine)", said)
    assert steps == ["locking", "building the environment", "building mine"]
    project.commit()

    project.write("README.md", "Two")
    project.write("benchmarks/a.py", "# edited")
    project.write("benchmarks/b.py", "# new")
    assert "building" not in project.run("--against", "git:HEAD").stdout

    project.write("mine/code.py", "from .new import PYTHON")
    project.write("mine/new.py", "PYTHON = 2")
    ran = project.run("--against", "git:HEAD", "--threshold", "1000%")
    assert (builds(ran), seen(ran)) == ([], {"git": 111, "working": 112})

    (project.root / "mine/new.py").unlink()
    assert "No module named" in project.run(expect=1).result("s")["reason"]

    project.write("mine/code.py", "PYTHON = 3")
    project.write("mine/tools/table.py", "SIZE = 200")
    ran = project.run("--against", "git:HEAD", "--threshold", "1000%")
    assert (len(builds(ran)), seen(ran)) == (2, {"git": 111, "working": 213})

    project.write("c.h", "#define C 20")
    assert seen(project.run()) == {"working": 223}


ASKS = """
def get_requires_for_build_wheel(config_settings=None):
    {first}
    return ["apple"]

inner = build_wheel

def build_wheel(*arguments, **keys):
    import apple
    return inner(*arguments, **keys)
"""


@pytest.mark.parametrize("first", ["pass", "import pear"])
def test_what_a_build_backend_asks_for_is_locked(project, index, first):
    for name in ("apple", "pear"):
        index.publish(name, "1.0")
    make_package(project, "lib", "lib")
    project.write("lib/backend.py", BACKEND + ASKS.format(first=first))
    project.configure('toolchains.t.requires = "pear"\ndeps.lib.path = "lib"')
    # A backend that needs the toolchain's packages can be asked only once they are installed.
    locks = project.benchenv("provision").stdout.count("t: locking")
    assert locks == (1 if first == "pass" else 2)
    assert "apple==1.0" in project.lock_of().read_text()
    project.benchenv("lock")
    project.benchenv("clean")
    project.benchenv("provision", "--locked")


def test_a_renamed_package_leaves_nothing_behind(project):
    make_package(project, "lib", "old")
    project.configure('deps.lib.path = "lib"')
    project.benchenv("provision")
    shutil.rmtree(project.root / "lib")
    make_package(project, "lib", "new")
    assert project.installed() == {"new": "1.0"}


def test_a_new_build_backend_is_used_and_its_error_is_named(project):
    make_package(project, "lib", "lib")
    project.write("lib/other.py", "import absent")
    project.configure('deps.lib.path = "lib"')
    project.benchenv("provision")
    settings = project.root / "lib/pyproject.toml"
    settings.write_text(settings.read_text().replace('"backend"', '"other"'))
    assert "No module named 'absent'" in project.benchenv("provision", expect=4).output


def test_a_wheel_that_points_at_its_sources_is_never_stale(project):
    make_package(project, "lib", "lib", "VALUE = 1")
    linking = 'files = {"link.pth": os.getcwd()}'
    backend = re.sub(r"files = .*\n.*built.py.*", lambda _: linking, BACKEND)
    project.write("lib/backend.py", backend)
    project.configure('deps.lib.path = "lib"')
    project.scenario("s", reporting("lib.VALUE", "import lib"))
    project.benchenv("provision")
    project.write("lib/lib/__init__.py", "VALUE = 22")
    assert seen(project.run()) == {"working": 22}


def test_commands_use_a_compiler_cache_and_their_artifacts_see_todays_files(project):
    calls = project.root.parent / "calls"
    cache = project.write("../bin/ccache", f'#!/bin/sh\necho "$@" >> {calls}\nexec "$@"')
    cache.chmod(0o755)
    project.variables["PATH"] = f"{cache.parent}{os.pathsep}{os.environ['PATH']}"
    project.write("c/main.c", "int main(void) { return 0; }")
    project.write("c/data.txt", "1")
    project.configure(
        'deps.c = {path = "c", build = [["cc", "main.c", "-o", "made"]], artifacts.made = "made"}'
    )
    project.scenario("s", reporting("int(ctx.artifacts['made'].with_name('data.txt').read_text())"))
    project.benchenv("provision")
    project.write("c/data.txt", "2")
    assert seen(project.run()) == {"working": 2}
    assert calls.read_text().count("main.c") == 1


FILES = ["setup.py", "README.md", "pkg/__init__.py", "pkg/a.py", "pkg/x.json", "tests/t.py"]


@pytest.mark.fast
@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"pkg/a.py": "new", "tests/t.py": "new"}, {"lib/a.py": "pkg/a.py"}),
        ({"pkg/a.py": None}, {"lib/a.py": None}),
        ({"pkg/b.py": "new"}, {"lib/b.py": "pkg/b.py"}),
        ({"pkg/sub/b.py": "new"}, None),
        ({"tests/data/d.csv": "new", "NEWS.md": "new", ".github/w.yml": "new"}, {}),
        ({"setup.py": "new"}, None),
        ({"setup.cfg": "new"}, None),
        ({"USE_SIMD": "new"}, None),
        ({"pkg/__init__.py": None}, None),
        ({"pkg/x.json": None}, None),
        ({"pkg/fast.pyx": "new"}, None),
        ({"tests/shadow.h": "new"}, None),
        ({"tests/__init__.py": "new"}, None),
        ({"other/b.py": "new"}, None),
    ],
)
def test_a_change_that_a_build_could_notice_needs_a_new_one(change, expected):
    files = dict.fromkeys(FILES, "old")
    packed = {name: name.replace("pkg/", "lib/") for name in FILES if name.startswith("pkg/")}
    record = BuildRecord({}, files, FILES, frozenset(["setup.py"]), packed, "w.whl")
    today = {name: content for name, content in (files | change).items() if content}
    assert record.replacements_for(today) == expected


@pytest.mark.fast
def test_a_new_module_beside_a_compiled_one_needs_a_build():
    files = dict.fromkeys(["pkg/a.py", "pkg/fast.py"], "old")
    record = BuildRecord({}, files, [], frozenset(["pkg/fast.py"]), {"pkg/a.py": "pkg/a.py"}, "w")
    assert record.replacements_for(files | {"pkg/b.py": "new"}) is None
