"""pytest suites as people write them. Each run has many inputs, since a run is costly."""

import json
import shlex
import sys

# This Python has pytest-benchmark and xdist, and lacks pytest-codspeed and pytest-cov.
CONFIGURATION = f"""
toolchains.t.interpreter = {json.dumps(sys.executable)}
toolchains.t.env.PYTEST_DISABLE_PLUGIN_AUTOLOAD = "1"
import.pytest = "tests"
"""

SETTINGS = """
[pytest]
addopts = -p pytest_cov -p xdist -p absent_plugin -p no:benchmark --cov src -n auto --timeout=5
    --asyncio-mode=auto --strict-markers --strict-config -m "not benchmark" --benchmark-skip
    --benchmark-disable --codspeed --benchmark-min-rounds 7 --benchmark-timer=time.process_time
    -W ignore::absent.Warning
required_plugins = pytest-cov
asyncio_mode = auto
filterwarnings =
    error
    ignore::absent.errors.OldWarning
"""

CONFTEST = """
import os, signal, pytest

os.register_at_fork(after_in_child=lambda: signal.set_wakeup_fd(-1))  # as asyncio does from 3.12

def pytest_addoption(parser):
    parser.addoption("--benchmark-json", default="its own")

def pytest_configure(config):
    assert config.getoption("benchmark_min_rounds") == 7
    assert config.getoption("--benchmark-max-time") == "1.0"
    assert config.getoption("benchmark_json") == "its own"
    assert config.getoption("--codspeed") and config.pluginmanager.hasplugin("codspeed")

@pytest.fixture
def timer(request):
    return request.getfixturevalue("benchmark")
"""

MARKED = """
import time, unittest, pytest
pytestmark = pytest.mark.benchmark

@pytest.fixture
def slow():
    time.sleep(0.1)

def test_whole(slow, request, worker_id): time.sleep(0.002)

class TestUnit(unittest.TestCase):
    def test_unit(self): time.sleep(0.002)

def test_marked_and_asking(request):
    time.sleep(0.1)
    request.getfixturevalue("benchmark")(time.sleep, 0.002)
"""

OTHERS = """
import sys, time, pytest
from pytest_codspeed import BenchmarkFixture

def ask(request): return request.getfixturevalue("codspeed_benchmark")

def test_codspeed(codspeed_benchmark: BenchmarkFixture): codspeed_benchmark(time.sleep, 0.002)
def test_by_helper(request): ask(request)(time.sleep, 0.002)
def test_by_fixture(timer): timer(time.sleep, 0.002)
def test_ordinary(request): raise SystemExit(request.getfixturevalue("tmp_path"))

def test_stats(benchmark):
    benchmark(time.sleep, 0.002)
    found = benchmark.stats.as_dict()
    assert found["name"] == "test_stats" and found["stats"]["min"] >= 0.002
    assert benchmark.stats["mean"] == benchmark.stats.stats.as_dict()["mean"]
    assert benchmark.stats.as_dict(include_data=False, flat=True)["outliers"].count(";") == 1

def test_frozen(benchmark, monkeypatch):
    real = time.perf_counter
    for module in list(sys.modules.values()):  # as freezegun does
        for name, value in list(getattr(module, "__dict__", {}).items()):
            if value is real:
                monkeypatch.setattr(module, name, lambda: 0.0)
    benchmark(time.sleep, 0.002)

def test_once(benchmark):
    keys = []
    def insert(key):
        assert key not in keys
        keys.append(key)
        time.sleep(0.002)
        return key
    assert benchmark.pedantic(insert, setup=lambda: ((5,), {}), teardown=keys.remove) == 5
    assert keys == []

def test_sort(benchmark): benchmark(list.sort, [3, 1, 2])
def test_sorted(benchmark): benchmark(sorted, [3, 1, 2])

def test_async_generator(benchmark):
    async def stream(): yield time.sleep(0.002)
    assert hasattr(benchmark(stream), "__anext__")

def test_generator_once(benchmark):
    def stream(): yield time.sleep(0.002)
    assert list(benchmark.pedantic(stream)) == [None]

def test_cursor(benchmark):
    import sqlite3
    assert benchmark.pedantic(sqlite3.connect("").execute, ["select 1"]).fetchall() == [(1,)]

def test_in_a_loop(benchmark):
    import asyncio
    async def test(): assert await benchmark(asyncio.sleep, 0.002, "done") == "done"
    asyncio.run(test())
"""


def by_function(ran):
    return {result["case"].rpartition("::")[2]: result for result in ran.json["results"]}


def test_every_kind_of_benchmark_is_measured_under_settings_for_other_plugins(project):
    project.configure(CONFIGURATION)
    project.write("pytest.ini", SETTINGS)
    project.write("tests/conftest.py", CONFTEST)
    project.write("tests/test_marked.py", MARKED)
    project.write("tests/test_others.py", OTHERS)
    ran = project.run()
    found = by_function(ran)
    assert {result["status"] for result in found.values()} == {"ok"}
    notes = {name: " ".join(result["notes"]) for name, result in found.items()}
    assert "changes its arguments (argument 0)" in notes["test_sort"]
    assert "setup" in notes["test_sort"]
    assert "changes its arguments" not in notes["test_sorted"]
    assert found["test_async_generator"]["metrics"]["first_item"]["value"] >= 0.002
    assert "its own timer is not used" in notes["test_stats"]
    assert "one call" in notes["test_once"]
    assert "is not consumed" in notes["test_cursor"]
    sleeping = "whole unit marked_and_asking codspeed by_helper by_fixture stats frozen once"
    for name in [*sleeping.split(), "async_generator", "generator_once", "in_a_loop"]:
        assert 0.002 <= found.pop(f"test_{name}")["seconds"] < 0.1, name
    assert set(found) == {"test_sort", "test_sorted", "test_cursor"}
    assert "addopts: -p pytest_cov -p xdist -p absent_plugin --cov -n --timeout=5" in ran.stdout


TWO_SIDES = """
import functools, pathlib, lib, pytest
DATA = pathlib.Path(__file__).parent / "data.txt"
SIZES = {("small", 1), ("medium", 2), ("large", 3)}

def test_memoized(benchmark):
    benchmark.pedantic(functools.cache(lib.work), rounds=1, iterations=1)

def test_rounds(benchmark): benchmark.pedantic(int, rounds=5 if lib.IS_NEW else 1)

@pytest.mark.parametrize("path", [str(DATA), DATA])
def test_file(benchmark, path): benchmark(int)

@pytest.mark.parametrize("size", sorted(SIZES, reverse=lib.IS_NEW) if lib.IS_NEW else SIZES)
def test_size(benchmark, size):
    benchmark(int)
    benchmark.extra_info["size"] = size[1]
"""


def test_a_name_keeps_its_input_on_both_sides_and_in_every_round(project):
    project.configure(CONFIGURATION)
    library = "import time\nIS_NEW = {}\ndef work(): time.sleep({})"
    project.write("lib.py", library.format(False, 0.002))
    project.write("tests/data.txt", "")
    project.write("tests/conftest.py", "N = 100")
    project.write("tests/test_a.py", TWO_SIDES)
    project.commit()
    project.write("lib.py", library.format(True, 0.2))
    project.write("tests/conftest.py", "N = 10")
    ran = project.run("--against", "git:main", "--rounds", "3", expect=3)
    verdicts = {c["case"].partition("::")[2]: c["verdict"] for c in ran.json["comparisons"]}
    assert verdicts.pop("test_memoized") == "slower"
    assert verdicts.pop("test_rounds") == "incomparable"
    assert "one side calls it once" in ran.stdout
    assert set(verdicts) == {
        *("test_file[tests/data.txt]", "test_file[path1]"),
        *(f"test_size[size{number}]" for number in range(3)),
    }
    assert "incomparable" not in verdicts.values()
    assert (ran.json["gone"], set(ran.json["scenario_changes"].values())) == ([], {"differs"})
    sizes = {
        (entry["case"][-6:-1], timing["extra_info"]["size"])
        for entry in ran.journal
        for timing in entry.get("timings", ())
        if "test_size" in entry["case"]
    }
    assert sizes == {("size0", 1), ("size1", 2), ("size2", 3)}


MISTAKES = [
    ("pytest.ini", "[pytest]\nminversion = 99", ["requires pytest-99", "correct pytest.ini"]),
    ("pytest.ini", "[pytest]\naddopts = --tb=odd", ["invalid choice: 'odd'", "pytest.ini"]),
    ("tests/conftest.py", "\n1 / 0", ["ZeroDivisionError", "tests/conftest.py:2"]),
    (
        "tests/conftest.py",
        "import pytest\ndef pytest_sessionstart(): pytest.exit('no database')",
        ["no database", "tests/conftest.py:2"],
    ),
]


def test_pytests_own_error_is_in_the_message(project):
    project.configure(CONFIGURATION)
    project.write("tests/test_a.py", "def test(benchmark): benchmark(int)")
    for name, text, words in MISTAKES:  # in one project, which compiles pytest only once
        file = project.write(name, text)
        said = project.benchenv("list", "--imported", expect=1).stderr
        assert [word for word in words if word not in said] == []
        file.unlink()


def test_a_listed_name_can_be_pasted_and_selects_only_its_case(project):
    project.configure(CONFIGURATION)
    ids = ["a*", "ab", "it's [1, 2]?", "long " * 19]
    test = f"@pytest.mark.parametrize('x', {ids})\ndef test(benchmark, x): benchmark(int)"
    project.write("tests/test_a.py", f"import pytest\n{test}")
    assert "--imported" in project.benchenv("list").stdout
    lines = project.benchenv("list", "--imported").stdout.splitlines()
    names = [shlex.split(line)[0] for line in lines if "::" in line]
    assert names == [f"tests/test_a.py::test[{each}]" for each in ids]
    del names[1]
    ran = project.run(*(word for name in names for word in ("--only", name)))
    assert list(ran.statuses()) == names
    assert names[-1] in ran.stdout[ran.stdout.index("\ncase ") :]
