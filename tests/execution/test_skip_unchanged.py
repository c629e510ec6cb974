"""A case is `unchanged` only if nothing that it could run has changed."""

import json
import sys

import pytest

from support.packages import make_package, make_wheel

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")

SETTINGS = "time = 0.02\nmin-rounds = 1\nmax-rounds = 2\nskip-unchanged = true\n"
LIBRARY = """
import functools, time

def changed():
    return {value} > 0

def steady():
    time.sleep(0.002)

def caller():
    return changed()

def decorate(function):
    @functools.wraps(function)
    def wrapper():
        return function()
    return wrapper

class Model:
    def forward(self):
        steady()

    def seldom(self):
        return {value} > 0

class Holder:
    def run(self):
        steady()
"""
LAZY = """
def __getattr__(name):
    if name.startswith("_"):
        raise AttributeError(name)
    return __import__(f"lib.{name}")
"""
HIDDEN = "getattr(lib, 'chan' + 'ged'.lower())"


def late(expression, set_up="pass", top=""):
    """A scenario that evaluates the expression only after more calls than a trace makes."""
    return (
        f"import itertools, lib\n{top}\ndef build(ctx):\n    {set_up}\n"
        "    calls = itertools.count()\n"
        f"    return lambda: ({expression}) if next(calls) > 10**6 else lib.steady()\n"
    )


SKIPPED = {
    "plain": "import lib\nbuild = lambda ctx: lib.steady",
    "looked_up_once": late("f()", "f = getattr(lib, 'stea' + 'dy')"),
    "other_class": "from lib import *\ndef build(ctx): return Holder().run",
    "late_but_steady": late("lib.steady()"),
    "unused_cache": late("0", top="import functools\n@functools.cache\ndef g(): lib.changed()"),
    "late_import_of_the_same": late("g()", top="def g():\n    from lib import lazy_free, steady"),
    "main_block": late("0", top="if __name__ == '__main__': lib.changed()"),
}
KEPT = {
    "calls": ("import lib\nbuild = lambda ctx: lib.caller", "runs the changed changed"),
    "in_build": (late("0", "lib.changed()"), "runs the changed"),
    "at_import": (late("0", top="lib.changed()"), "runs the changed"),
    "branch_in_build": (late("0", "ctx.batch > 99 and lib.caller()"), "can call"),
    "branch_at_import": (late("0", top="if lib is None: lib.caller()"), "can call"),
    "late": (late("lib.caller()"), "can call the changed changed"),
    "late_alias": (late("other()", top="from lib import changed as other"), "can call"),
    "late_held": (late("f()", f"f = {HIDDEN}"), "can call"),
    "late_table": (late("TABLE[0]()", top=f"TABLE = [{HIDDEN}]"), "can call"),
    "late_default": (late("g()", top=f"def g(f={HIDDEN}): f()"), "can call"),
    "late_cached": (
        late("g()()", f"g.f = {HIDDEN}; g(); del g.f", "@lib.functools.cache\ndef g(): return g.f"),
        "can call",
    ),
    "late_attached": (late("lib.Holder.f()", f"lib.Holder.f = {HIDDEN}"), "can call"),
    "late_patched": (late("lib.Holder.run(0)", f"lib.Holder.run = {HIDDEN}"), "can call"),
    "late_wrapped": (late("f()", f"f = lib.decorate({HIDDEN})"), "can call"),
    "late_generator": (late("next(g)", f"g = (f() for f in [{HIDDEN}])"), "can call"),
    "late_lookup": (late(HIDDEN + "()"), "looks up names"),
    "late_method": ("import lib\nbuild = lambda ctx: lib.Model().forward", "changed seldom"),
    "late_text": (late("mock.patch('lib.changed')", top="mock = None"), "can call"),
    "late_import": (late("g()", top="def g():\n    import lib.extra"), "may import"),
    "late_conditional": (late("g()", top="if 1:\n    def g(): import lib.extra"), "may import"),
    "late_deleted": (late("g()", top="def g():\n    import deleted"), "may import"),
    "late_lazy": (late("lib.lazy.extra", top="import lib.lazy"), "uses __import__"),
    "late_chain": (late("g()", top="def g():\n    from lib import chain"), "may import lib/extra"),
    "late_caller": (late("g()", top="def g():\n    from lib import user"), "can call"),
    "late_file": (late("open('../../README.md')"), "uses open"),
    "late_process": (late("os.system('true')", top="import os"), "uses system"),
    "registered": (late("0", f"atexit.register({HIDDEN})", "import atexit"), "can call"),
    "thread": (late("0", "threading.Thread(target=int).start()", "import threading"), "a thread"),
    "process": (late("0", "os.system('true')", "import os"), "another process"),
    "forks": (late("0", "os.fork() or os._exit(0)", "import os"), "another process"),
    "profiles": (late("0", "sys.setprofile(None)", "import sys"), "a profiler"),
    "source": (late("0", "inspect.getsource(lib.steady)", "import inspect"), "__init__.py, which"),
    "reads_itself": (late("0", "open(lib.__file__).read()"), "__init__.py, which differs"),
    "prose": (late("0", "open('../../README.md').read()"), "README.md, which differs"),
    "constant": (late("0", top="import lib.constant"), "outside the bodies"),
    "default": (late("0", top="import lib.default"), "outside the bodies"),
    "optional": (late("0", top="try: import lib.added\nexcept ImportError: pass"), "added.py"),
    "removed": (late("0", top="try: import lib.removed\nexcept ImportError: pass"), "removed.py"),
}


def write_library(project, value):
    make_package(project, "package", "lib", LIBRARY.format(value=value))
    project.write("package/lib/constant.py", f"SIZE = {value}")
    project.write("package/lib/default.py", f"def f(size={value}): pass")
    project.write("package/lib/extra.py", f"{value}")
    project.write("README.md", f"Version {value}")


def screenings(project, *flags, expect=None):
    ran = project.run("--against", "git:HEAD", *flags, flags=(), expect=expect)
    assert set(ran.statuses().values()) == {"ok"}, ran.output
    return ran, {found["case"]: found for found in ran.json["comparisons"]}


def is_skipped(found):
    # Noise in its one round is a doubt too.
    is_unchanged = (found["verdict"], found["rounds"]) == ("unchanged", 1)
    return is_unchanged or "times differed" in found["screening"]


def test_a_case_is_skipped_only_if_it_cannot_reach_a_change(project):
    project.configure(f'{SETTINGS}deps.lib.path = "package"')
    for name, code in (SKIPPED | {name: code for name, (code, _) in KEPT.items()}).items():
        project.scenario(name, code)
    project.scenario("command", None, 'command = "true"')
    project.write("package/lib/removed.py", "")
    project.write("package/lib/lazy.py", LAZY)
    project.write("package/lib/lazy_free.py", "import json")
    project.write("package/lib/chain.py", "from . import extra")
    project.write("package/lib/user.py", "import lib\nlib.caller()")
    deleted = project.write("scenarios/deleted.py", "")
    write_library(project, 1)
    project.commit()
    write_library(project, 2)
    project.write("package/lib/added.py", "")
    deleted.unlink()
    (project.root / "package/lib/removed.py").unlink()
    ran, found = screenings(project)
    assert {name: found[name]["screening"] for name in SKIPPED if not is_skipped(found[name])} == {}
    reasons = {name: reason for name, (_, reason) in KEPT.items()} | {"command": "a command"}
    wrong = {
        name: found[name]["screening"]
        for name, reason in reasons.items()
        if reason not in found[name]["screening"] or found[name]["verdict"] == "unchanged"
    }
    assert wrong == {}
    assert "unchanged: nothing that it ran" in ran.stdout
    assert "not skipped: it runs the changed changed in lib/__init__.py" in ran.stdout


@pytest.fixture
def steady(project):
    make_wheel(project.root.parent / "wheels", "other", "1")
    make_wheel(project.root.parent / "wheels", "other", "2")
    recipe = 'toolchains.t = {find-links = "../wheels", requires = "other==1"}'
    project.configure(
        f'{SETTINGS}deps.lib.path = "package"\n{recipe}'.replace("..", str(project.root.parent))
    )
    project.scenario("s", SKIPPED["plain"])
    project.write("data.bin", "1")
    project.write("package/lib/kernel.c", "1")
    write_library(project, 1)
    project.benchenv("lock", "--offline")
    project.commit()
    return project


@pytest.mark.parametrize(
    ("file", "old", "new", "reason"),
    [
        ("data.bin", "1", "2", "data.bin differs"),
        ("package/lib/kernel.c", "1", "2", "kernel.c differs"),
        ("benchenv.toml", "other==1", "other==2", "locks differ"),
        ("benchenv.toml", "requires =", "env.A = 1, requires =", "variables differ"),
        ("scenarios/s/scenario.py", "lib.steady", "(0, lib.steady)[1]", "scenario.py"),
    ],
)
def test_a_change_that_no_trace_can_rule_out_keeps_the_case(steady, file, old, new, reason):
    steady.write(file, (steady.root / file).read_text().replace(old, new))
    found = screenings(steady, "--offline")[1]["s"]
    assert reason in found["screening"]
    assert found["verdict"] != "unchanged"


def test_a_link_to_another_module_keeps_the_case(steady):
    for name in ("one", "two"):
        steady.write(f"scenarios/s/{name}.py", f"NAME = {name!r}")
    (link := steady.root / "scenarios/s/chosen.py").symlink_to("one.py")
    steady.commit()
    link.unlink()
    link.symlink_to("two.py")
    assert "chosen.py differs" in screenings(steady, "--offline")[1]["s"]["screening"]


def test_merged_shards_keep_the_verdict_and_its_reason(steady):
    flags = ("--against", "git:HEAD", "--offline", "--shard", "1/1")
    shard, merged = steady.run(*flags, flags=(), expect=None), steady.new_folder()
    ran = steady.benchenv("merge", shard.folder, "--out", merged, folder=merged, expect=None)
    assert is_skipped(shard.json["comparisons"][0])
    assert ran.json["comparisons"] == shard.json["comparisons"]


def test_comments_do_not_count_and_fixed_rounds_skip_nothing(steady):
    steady.write("package/lib/__init__.py", "# A comment.\n" + LIBRARY.format(value=1))
    assert is_skipped(screenings(steady, "--offline")[1]["s"])
    found = screenings(steady, "--offline", "--rounds", "2")[1]["s"]
    assert (found["rounds"], found["screening"]) == (2, None)


def test_a_first_round_with_other_times_keeps_a_case_whose_code_is_the_same(project):
    project.configure(SETTINGS)
    pause = f"0.002 if os.getcwd() == '{project.root}/scenarios/s' else 0.02"
    project.scenario("s", f"import os, time\nbuild = lambda ctx: (time.sleep, ({pause},))")
    project.commit()
    assert "times differed" in screenings(project)[1]["s"]["screening"]


def test_imported_benchmarks_are_skipped_one_by_one(project):
    python = f"toolchains.t.interpreter = {json.dumps(sys.executable)}"
    project.configure(f'{SETTINGS}import.pytest = "tests"\n{python}')
    project.write(
        "tests/test_all.py",
        """
        import pytest, lib

        @pytest.fixture
        def prepared():
            return lib.changed()

        def test_steady(benchmark):
            benchmark(lib.steady)

        def test_changed(benchmark):
            benchmark(lib.caller)

        def test_fixture(benchmark, prepared):
            benchmark(lib.steady)
        """,
    )
    project.write("lib.py", LIBRARY.format(value=1))
    project.commit()
    project.write("lib.py", LIBRARY.format(value=2))
    found = {name.rpartition("_")[2]: each for name, each in screenings(project)[1].items()}
    assert is_skipped(found["steady"]), found["steady"]["screening"]
    assert "runs the changed" in found["changed"]["screening"]
    assert "runs the changed" in found["fixture"]["screening"]
