"""Ways to lay out a project. Each writes one whose case `s` sleeps for a given number of ms.

A layout is called with 2, committed, and called again with 6. It may return flags for the run.
"""

import json
import shutil
import subprocess
import sys
import sysconfig
import venv

from support.packages import make_package, make_wheel, repack
from support.projects import Project

ROOT = "import pathlib, sys\nROOT = pathlib.Path(__file__).parents[2]\nsys.path.append(str(ROOT))\n"
C_EXTENSION = """
#include <Python.h>
static PyObject *work(PyObject *self, PyObject *none) {{ usleep({ms} * 1000); Py_RETURN_NONE; }}
static PyMethodDef methods[] = {{{{"work", work, METH_NOARGS, ""}}, {{0}}}};
static PyModuleDef module = {{PyModuleDef_HEAD_INIT, "lib", "", -1, methods}};
PyMODINIT_FUNC PyInit_lib(void) {{ return PyModule_Create(&module); }}
"""
COMPILE = ["gcc", "-shared", "-fPIC", "-I", sysconfig.get_path("include"), "lib.c", "-o", "lib.so"]
LAYOUTS = {}


def layout(stops_with=None):
    """`stops_with` is a part of the reason for exit 5. Without it, the case must be slower."""

    def add(function):
        LAYOUTS[function.__name__] = function, stops_with
        return function

    return add


def library(ms, extra=""):
    return f"import time\n{extra}\ndef work():\n    time.sleep({ms} / 1000)\n"


def calling(preamble):
    return f"{preamble}\ndef build(ctx):\n    return lib.work\n"


def own_code(ms):
    return library(ms) + "def build(ctx):\n    return work\n"


def interpreter(project):
    """The site-packages of an environment inside the project, and the flags that use it."""
    folder = project.root / ".venv"
    if not folder.exists():
        venv.create(folder, symlinks=True)
    project.write(".gitignore", ".venv")
    return next(folder.glob("lib/*/site-packages")), ["--interpreter", folder / "bin/python"]


def importing(project, kind):
    settings = f'import.{kind} = ["bench"]\n'
    if kind == "pytest":
        repack("pytest", project.root.parent / "wheels")
        settings += f'toolchains.t.find-links = "{project.root.parent}/wheels"'
    project.configure(settings)


@layout()
def relative_import(project, ms):
    project.write("lib.py", library(ms))
    project.scenario("s", calling(ROOT + "import lib"))


@layout()
def namespace_package(project, ms):
    make_package(project, "a", "a")
    project.write("a/space/lib.py", library(ms))
    project.configure('deps.a.path = "a"')
    project.scenario("s", calling("from space import lib"))


@layout()
def ignored_data(project, ms):
    project.write(".gitignore", "data/\n*.bin")
    for name in ("data/set/1.txt", "data/set/2.txt", "weights.bin"):
        project.write(name, "1")
    read = "[path.read_text() for path in (*ROOT.glob('data/*/*'), ROOT / 'weights.bin')]"
    project.write("lib.py", library(ms))
    project.scenario("s", calling(ROOT + f"import lib\nassert {read} == ['1'] * 3"))


@layout()
def ignored_data_that_is_optional(project, ms):
    project.write(".gitignore", "scale.txt")
    project.write("scale.txt", "1")
    scale = "(1 if (ROOT / 'scale.txt').exists() and (ROOT / 'scale.txt').read_text() else 3)"
    project.scenario("s", ROOT + own_code(f"{ms} * {scale}"))


@layout()
def ignored_link_to_a_data_set(project, ms):
    project.write(".gitignore", "data")
    project.write("../disk/1.txt", "1")
    if not (project.root / "data").exists():
        (project.root / "data").symlink_to(project.root.parent / "disk")
    project.scenario("s", "open('../../data/1.txt').close()\n" + own_code(ms))


@layout()
def ignored_module(project, ms):
    project.write(".gitignore", "local.py")
    project.write("local.py", "")
    project.write("lib.py", library(ms, "import local"))
    project.scenario("s", calling(ROOT + "import lib"))


@layout()
def ignored_data_for_a_prepare_command(project, ms):
    project.write(".gitignore", "*.txt")
    project.write("raw.txt", "1")
    project.configure('suites.b.prepare = [["cp", "raw.txt", "cooked.txt"]]')
    project.scenario("s", "open('../../cooked.txt').close()\n" + own_code(ms))
    return ["b"]


@layout()
def cache_that_each_side_generates(project, ms):
    project.write(".gitignore", "cache.txt")
    project.write("cache.txt", str(ms))
    generate = f"file = ROOT / 'cache.txt'\nif not file.exists():\n    file.write_text('{ms}')\n"
    project.scenario("s", ROOT + generate + "MS = int(file.read_text())\n" + own_code("MS"))


@layout()
def cache_that_each_side_generates_from_ignored_data(project, ms):
    project.write(".gitignore", "data/")
    project.write("data/in.txt", "1")
    project.write("data/cache.txt", str(ms))
    generate = f"""
try:
    MS = int(open("../../data/cache.txt").read())
except FileNotFoundError:
    MS = {ms} * int(open("../../data/in.txt").read())
    open("../../data/cache.txt", "w").write(str(MS))
"""
    project.scenario("s", generate + own_code("MS"))


@layout("may be made from the changed template.j2")
def module_generated_by_hand_from_a_template(project, ms):
    project.write(".gitignore", "lib.py")
    project.write("generate.sh", "cp template.j2 lib.py")
    for name in ("template.j2", "lib.py"):
        project.write(name, library(ms))
    project.scenario("s", calling(ROOT + "import lib"))


@layout()
def module_generated_by_a_prepare_command(project, ms):
    project.write(".gitignore", "lib.py")
    project.write("generate.py", f"open('lib.py', 'w').write({library(ms)!r})")
    project.configure('suites.b.prepare = [["{python}", "generate.py"]]')
    project.scenario("s", calling(ROOT + "import lib"))
    return ["b"]


@layout("lib.py, which git does not track, and which may be made from the changed generate.py")
def module_generated_by_hand(project, ms):
    project.write(".gitignore", "lib.py")
    project.write("generate.py", f"open('lib.py', 'w').write({library(ms)!r})")
    project.write("lib.py", library(ms))
    project.scenario("s", calling(ROOT + "import lib"))


@layout("table.txt, which git does not track")
def data_generated_by_hand(project, ms):
    project.write(".gitignore", "table.txt")
    project.write("generate.py", f"open('table.txt', 'w').write('{ms}')")
    project.write("table.txt", str(ms))
    project.scenario("s", "MS = int(open('../../table.txt').read())\n" + own_code("MS"))


@layout("lib.so, which git does not track, and which may be made from the changed lib.c")
def extension_built_in_place(project, ms):
    project.write(".gitignore", "*.so")
    project.write("lib.c", C_EXTENSION.format(ms=ms))
    subprocess.run(COMPILE, cwd=project.root, check=True)
    project.scenario("s", calling(ROOT + "import lib"))


@layout()
def extension_built_as_a_dep(project, ms):
    project.write("ext/lib.c", C_EXTENSION.format(ms=ms))
    project.configure(
        f'deps.ext = {{path = "ext", build = [{json.dumps(COMPILE)}], artifacts.so = "lib.so"}}'
    )
    load = "import sys\ndef build(ctx):\n    sys.path.append(str(ctx.artifacts['so'].parent))\n"
    project.scenario("s", load + "    import lib\n    return lib.work\n")


@layout()
def renamed_scenario(project, ms):
    shutil.rmtree(project.root / "scenarios", ignore_errors=True)
    project.scenario("old" if ms == 2 else "s", own_code(ms))


@layout()
def new_parameter_axis(project, ms):
    if ms == 2:
        project.scenario("s", own_code("2 * 10 / 10"))
    else:
        code = own_code("6 * SIZE[0] / 10").replace(
            "return work", "SIZE[0] = ctx.params['size']\n    return work"
        )
        project.scenario("s", "SIZE = [0]\n" + code, "params.size = [1, 10]")


@layout()
def other_parameter_value(project, ms):
    project.scenario("s", own_code(ms), f"params.size = [{ms}]")


@layout("nothing could be compared")
def scenario_replaced_by_another(project, ms):
    shutil.rmtree(project.root / "scenarios", ignore_errors=True)
    other = "from time import sleep as rest\nbuild = lambda _: lambda: rest(0.006)"
    project.scenario(*(("old", own_code(ms)) if ms == 2 else ("s", other)))


@layout()
def renamed_pytest_benchmark(project, ms):
    importing(project, "pytest")
    project.write("lib.py", library(ms))
    project.write(
        "bench/test_s.py", f"import lib\ndef test_{ms}(benchmark):\n    benchmark(lib.work)"
    )


@layout()
def asv_benchmark_moved_to_a_new_file(project, ms):
    shutil.rmtree(project.root / "bench", ignore_errors=True)
    importing(project, "asv")
    project.write("lib.py", library(ms))
    project.write(f"bench/file{ms}.py", "import lib\ndef time_s():\n    lib.work()")


@layout()
def pytest_benchmark_with_an_ignored_module_and_relative_data(project, ms):
    importing(project, "pytest")
    project.write(".gitignore", "local.py")
    project.write("local.py", "")
    project.write("ms.txt", str(ms))
    test = "def test_s(benchmark):\n    benchmark(time.sleep, int(open('ms.txt').read()) / 1000)"
    project.write("bench/test_s.py", f"import local, time\n{test}")


@layout()
def imported_coroutine(project, ms):
    importing(project, "asv")
    project.write("lib.py", library(ms))
    project.write("bench/b.py", "import lib\nasync def time_s():\n    lib.work()")


@layout()
def dep_that_is_a_checkout_outside(project, ms):
    outside = Project(project.root.parent / "lib", project.variables)
    make_package(outside, ".", "lib", library(ms))
    if ms == 2:
        outside.commit()
    project.configure('deps.lib.path = "../lib"')
    project.scenario("s", calling("import lib"))


@layout("the working tree's settings.txt")
def settings_by_an_absolute_path(project, ms):
    file = project.write("settings.txt", str(ms))
    project.scenario("s", f"MS = int(open({str(file)!r}).read())\n" + own_code("MS"))


@layout("the working tree's settings.txt")
def settings_that_c_code_opens_by_an_absolute_path(project, ms):
    file = project.write("settings.txt", str(ms))
    read = f"MS = int(os.read(ctypes.CDLL(None).open({bytes(file)!r}, 0), 9))\n"
    project.scenario("s", "import ctypes, os\n" + read + own_code("MS"))


@layout("the working tree's work.sh")
def command_by_an_absolute_path(project, ms):
    file = project.write("work.sh", f"sleep 0.0{ms}")
    project.scenario("s", None, f'command = ["sh", "{file}"]')


@layout("the working tree's work.sh")
def command_by_an_absolute_path_without_the_kernels_trace(project, ms):
    project.variables["BENCHENV_TRACE"] = "python"
    command_by_an_absolute_path(project, ms)


@layout("the working tree's work.sh")
def script_that_a_command_starts_by_an_absolute_path(project, ms):
    file = project.write("work.sh", f"sleep 0.0{ms}")
    project.write("scenarios/s/run.sh", f"sh {file}")
    project.scenario("s", None, 'command = ["sh", "run.sh"]')


@layout("the working tree's generate.py")
def prepare_command_by_an_absolute_path(project, ms):
    project.write(".gitignore", "lib.py")
    file = project.write("generate.py", f"open('lib.py', 'w').write({library(ms)!r})")
    project.configure(f'suites.b.prepare = [["{{python}}", "{file}"]]')
    project.scenario("s", calling(ROOT + "import lib"))
    return ["b"]


@layout("the working tree's lib.py")
def absolute_import(project, ms):
    project.write("lib.py", library(ms))
    project.scenario(
        "s", calling(f"import sys; sys.path.insert(0, {str(project.root)!r})\nimport lib")
    )


@layout("the working tree's src/lib.py")
def editable_install(project, ms):
    site, flags = interpreter(project)
    (site / "lib.pth").write_text(f"{project.root}/src")
    project.write("src/lib.py", library(ms))
    project.scenario("s", calling("import lib"))
    return flags


@layout("the editable install lib.pth")
def editable_install_of_a_command_without_the_kernels_trace(project, ms):
    project.variables["BENCHENV_TRACE"] = "python"
    flags = editable_install(project, ms)
    (project.root / "scenarios/s/scenario.py").unlink()
    project.scenario("s", None, 'command = ["{python}", "-c", "import lib; lib.work()"]')
    return flags


@layout("the one installed copy of lib")
def plain_install(project, ms):
    _, flags = interpreter(project)
    make_package(project, ".", "lib", library(ms))
    install = ["-m", "uv", "pip", "install", "-q", "--reinstall", "--no-index", "-p", flags[1], "."]
    subprocess.run([sys.executable, *install], cwd=project.root, env=project.variables, check=True)
    project.scenario("s", calling("import lib"))
    return flags


@layout("the settings differ: batch 2 against 6")
def other_batch(project, ms):
    project.scenario("s", own_code(ms), f"batch = {ms}")


def _with_two_releases(project):
    for release in (2, 6):
        make_wheel(project.root.parent / "wheels", "lib", f"{release}.0", code=library(release))
    project.configure(
        f'toolchains.t = {{requires = "lib", find-links = "{project.root.parent}/wheels"}}'
    )
    project.scenario("s", calling("import lib"))


@layout()
def update_in_uv_lock(project, ms):
    _with_two_releases(project)
    source = 'source = { registry = "https://example.invalid/simple" }'
    project.write(
        "uv.lock", f'version = 1\n[[package]]\nname = "lib"\nversion = "{ms}.0"\n{source}'
    )


@layout()
def update_in_requirements(project, ms):
    _with_two_releases(project)
    project.write("requirements.txt", "-r base.txt  # shared\nunrelated==1.0")
    pin = f"Lib=={ms}.0 ; python_version > '3' \\\n    --hash=sha256:00"
    project.write("base.txt", f"lib==6.0 ; python_version < '3'\n{pin}")


@layout()
def on_request_scenario_beside_an_import(project, ms):
    importing(project, "asv")
    project.write("bench/b.py", "def time_other():\n    pass")
    project.scenario("big", own_code(ms), 'on-request = ["*"]')
    return ["--only", "big*"]


@layout()
def sparse_checkout(project, ms):
    project.scenario("s", own_code(ms))
    if ms == 2:
        project.scenario("omitted")
        project.commit()
        project.git("sparse-checkout", "set", "scenarios/s", "constraints")
    return ["--strict"] * (ms == 6)


@layout()
def large_file_storage(project, ms):
    if ms == 2:
        project.commit()
        project.git("lfs", "install", "--local")
        project.git("lfs", "track", "*.bin")
    project.write("ms.bin", str(ms))
    project.scenario("s", "MS = int(open('../../ms.bin').read())\n" + own_code("MS"))
