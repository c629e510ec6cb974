import pytest

SUITE = """
import os, time
from .common import SIZES
from . import common

def time_function():
    time.sleep(0.002)

class Sorting:
    params = [SIZES, ["list", "tuple"]]
    param_names = ["n", "kind"]

    def setup(self, n, kind):
        if (n, kind) == (20, "tuple"):
            raise NotImplementedError("no long tuples")
        self.items = list(range(n))

    def teardown(self, n, kind):
        common.note("teardown")

    def time_sort(self, n, kind):
        assert len(self.items) == n

class Consuming:
    number = 1

    def setup(self):
        time.sleep(0.1)
        self.items = [1]

    def time_pop(self):
        self.items.pop()

class Cached:
    params = [1, 2]

    def setup_cache(self):
        common.note("cache")
        open("data.txt", "w").write("40")
        return {"extra": 1}

    def track_total(self, cache, n):
        return int(open("data.txt").read()) + cache["extra"] * n

    track_total.unit = "items"

def peakmem_large():
    b"x" * 200_000_000

def peakmem_small():
    pass

def mem_list():
    return [0]

def timeraw_import():
    return "import json"

def helper():
    raise SystemExit
"""


@pytest.fixture
def suite(project):
    project.configure('import.asv = "benchmarks"')
    project.write("benchmarks/__init__.py", "")
    project.write(
        "benchmarks/common.py",
        f"""
        SIZES = [10, 20]
        def note(what):
            open({str(project.root.parent / "notes")!r}, "a").write(what + " ")
        note("import")
        """,
    )
    return project


def test_a_suite_runs_unchanged(suite):
    suite.write("benchmarks/bench.py", SUITE)
    ran = suite.run("--rounds", "2")
    skipped = {case for case, status in ran.statuses().items() if status != "ok"}
    long_tuple = "bench.Sorting.time_sort[kind=tuple,n=20]"
    assert skipped == {"bench.timeraw_import", long_tuple}
    assert len(ran.statuses()) == 12
    assert "no long tuples" in ran.result(long_tuple)["reason"]
    assert "timeraw_ benchmarks are not supported" in ran.stdout
    assert ran.result("bench.time_function")["seconds"] >= 0.002
    assert ran.result("bench.Consuming.time_pop")["seconds"] < 0.1
    total = ran.result("bench.Cached.track_total[param1=2]")["metrics"]["value"]
    assert (total["value"], total["unit"]) == (42, "items")
    assert "42 items" in ran.stdout
    large, small = (
        ran.result(f"bench.peakmem_{size}")["metrics"]["peak_memory"]["value"]
        for size in ("large", "small")
    )
    assert 180e6 < large - small < 220e6
    notes = (suite.root.parent / "notes").read_text().split()
    assert (notes.count("import"), notes.count("cache")) == (2, 1)
    assert "teardown" in notes
    assert not list(suite.root.rglob("data.txt"))


def test_faults_cost_only_their_own_benchmarks(suite):
    suite.write("benchmarks/broken.py", "def time_x(:")
    suite.write("benchmarks/deep/__init__.py", "")
    suite.write(
        "benchmarks/deep/faults.py",
        """
        import time
        from ..common import SIZES
        def time_hangs(): time.sleep(600)
        time_hangs.timeout = 1
        def time_raises(): 1 / 0
        def track_text(): return "many"
        def lacking(): raise NotImplementedError("no such operator")
        def time_lacks(): lacking()
        def time_fine(): pass
        """,
    )
    ran = suite.run(expect=1)
    assert {case.rpartition(".")[2]: status for case, status in ran.statuses().items()} == {
        "time_hangs": "timeout",
        "time_raises": "failed",
        "track_text": "failed",
        "time_lacks": "failed",
        "time_fine": "ok",
        "broken": "failed",
    }
    assert "SyntaxError" in ran.result("broken")["reason"]


def test_toolchains_are_compared_by_time_and_figures_are_only_shown(suite):
    suite.configure("""
        import.asv = "benchmarks"
        toolchains.old.env.COST = "0.002"
        toolchains.new.env.COST = "0.02"
    """)
    suite.write(
        "benchmarks/bench.py",
        """
        import os, time
        def time_work(): time.sleep(float(os.environ["COST"]))
        def track_cost(): return float(os.environ["COST"])
        """,
    )
    ran = suite.run("-t", "old", "-t", "new", flags=("--time", "0.05"), expect=3)
    assert [(c["case"], c["verdict"]) for c in ran.json["comparisons"]] == [
        ("bench.time_work", "slower")
    ]
    assert "gets no verdict until [gate.metrics] names it (bench.track_cost)" in ran.stdout


def test_selection_and_other_backends(suite):
    suite.write("benchmarks/bench.py", "def time_a(): pass\ndef time_b(): pass")
    assert suite.run("--only", "time_b").statuses() == {"bench.time_b": "ok"}
    assert "time_c" in suite.run("--only", "time_c", expect=2).stderr
    ran = suite.run("--only", "time_a", "-b", "inductor")
    assert ran.result("bench.time_a", backend="inductor")["status"] == "skipped"


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ('asv = "missing"', "missing is not a subfolder"),
        ('pytest = "../tests"', "inside the project's folder"),
        ('pytests = "tests"', "did you mean 'pytest'"),
    ],
)
def test_a_mistake_under_import_is_named(project, setting, message):
    project.configure(f"import.{setting}")
    assert message in project.benchenv("run", expect=2).stderr


AS_PEOPLE_WRITE_THEM = """
import os, sys, time

class Memory:
    kept = []
    def setup_cache(self):
        self.kept.append(b"x" * 100_000_000)
        return 1
    def peakmem_first(self, cache): pass
    def peakmem_second(self, cache): pass

def make(value, name="Made"):
    class Made:
        def setup_cache(self): return value
        def track_value(self, cache): return cache
    Made.__name__ = name
    return Made

One, Two, Three = make(1), make(2), make(3, "Named")

class Empty:
    params = [[], [1]]
    def time_never(self, a, b): pass

class Once:
    number, repeat, warmup_time = 1, 1, 0
    items = [1]
    def time_pop(self): self.items.pop()

assert os.path.isfile(os.path.join(os.environ["ASV_CONF_DIR"], "asv.conf.json"))
assert (os.environ["ASV_PROJECT"], os.environ["ASV_ENV_DIR"]) == ("mine", sys.prefix)
def track_commit(): return int(os.environ["ASV_COMMIT"][:8], 16)
"""


def test_caches_factories_and_variables_work_as_under_asv(project):
    project.configure('import.asv = "speed/benchmarks"')
    project.write("speed/asv.conf.json", '{\n// "project": "other",\n"project": "mine"}')
    project.write("speed/benchmarks/b.py", AS_PEOPLE_WRITE_THEM)
    commits = {"git": project.commit(), "working": project.commit()}
    ran = project.run("--against", "git:HEAD~", "--allow-undecided", expect=None)
    for source, commit in commits.items():
        found = {r["case"]: r for r in ran.json["results"] if r["source"].startswith(source)}
        assert "no values" in found.pop("b.Empty.time_never")["reason"]
        assert found.pop("b.Once.time_pop")["status"] == "ok"
        first, second = (
            found.pop(f"b.Memory.peakmem_{name}")["metrics"]["peak_memory"]["value"]
            for name in ("first", "second")
        )
        assert abs(first - second) < 20e6
        assert {case: result["metrics"]["value"]["value"] for case, result in found.items()} == {
            "b.One.track_value": 1,
            "b.Two.track_value": 2,
            "b.Named.track_value": 3,
            "b.track_commit": int(commit[:8], 16),
        }


def test_a_package_that_does_not_load_is_named_with_its_line(suite):
    suite.write("benchmarks/__init__.py", "\nimport absent")
    reason = suite.run(expect=1).result("asv")["reason"]
    assert "No module named 'absent' (benchmarks/__init__.py:2); add its package" in reason


def test_only_the_modules_that_every_pattern_names_are_imported(project):
    project.configure('import.asv = "benchmarks"')
    project.write("benchmarks/light/inner.py", "def time_it(): pass")
    project.write("benchmarks/light/__init__.py", "")
    project.write("benchmarks/heavy.py", "raise MemoryError")
    assert project.run("--only", "light.*").statuses() == {"light.inner.time_it": "ok"}
    wider = project.run("--only", "light.*", "--only", "time_it", expect=1)
    assert wider.statuses() == {"light.inner.time_it": "ok", "heavy": "failed"}
