import json
import sys

import pytest

from support.packages import make_package, repack

# This Python has pytest, with pytest-benchmark.
CONFIGURATION = f"""
toolchains.t.interpreter = {json.dumps(sys.executable)}
import.pytest = "tests"
"""

SUITE = """
import time
import pytest
from pytest_benchmark.fixture import BenchmarkFixture

def test_arguments(benchmark: BenchmarkFixture):
    assert benchmark(sorted, [3, 1, 2], reverse=True) == [3, 2, 1]

def test_decorator(benchmark):
    @benchmark
    def result():
        time.sleep(0.002)
        return 7
    assert result == 7

def test_pedantic(benchmark):
    def setup():
        time.sleep(0.1)
        return ([1],), {}
    assert benchmark.pedantic(list.pop, setup=setup, rounds=3) == 1

@pytest.mark.benchmark(group="sums", min_rounds=5)
@pytest.mark.parametrize("n", [1, pytest.param(2, marks=pytest.mark.skip(reason="too big"))])
def test_sum(benchmark, n, numbers):
    benchmark.extra_info.update(size=len(numbers), kind="range")
    benchmark(sum, numbers * n)

class TestClass:
    def test_method(self, benchmark):
        benchmark(int)

@pytest.mark.xfail(reason="known")
def test_xfail(benchmark):
    assert benchmark(int)

def test_ordinary():
    raise SystemExit("not a benchmark")
"""

CONFTEST = """
import pytest

def pytest_addoption(parser):
    parser.addoption("--size", type=int, default=10)

@pytest.fixture
def numbers(request):
    return list(range(request.config.getoption("size")))

def pytest_benchmark_update_json(config, benchmarks, output_json):
    pass
"""


def named(ran):
    return {case.rpartition("::")[2]: status for case, status in ran.statuses().items()}


@pytest.mark.parametrize("has_plugin", [True, False])
def test_a_suite_runs_unchanged(project, index, has_plugin):
    repack("pytest", index.root / "simple")
    toolchain = CONFIGURATION if has_plugin else 'toolchains.t = {}\nimport.pytest = "tests"\n'
    project.configure(toolchain + 'import.pytest-args = ["--size=4"]')
    project.write("pytest.ini", "[pytest]\naddopts = --benchmark-skip --cov=x -m 'not benchmark'")
    project.write("tests/conftest.py", CONFTEST)
    project.write("tests/test_a.py", SUITE)
    ran = project.run()
    assert named(ran) == {
        **dict.fromkeys(["test_arguments", "test_decorator", "test_pedantic"], "ok"),
        "test_sum[1]": "ok",
        "test_sum[2]": "skipped",
        "test_method": "ok",
        "test_xfail": "skipped",
    }
    assert ran.result("tests/test_a.py::test_decorator")["seconds"] >= 0.002
    assert ran.result("tests/test_a.py::test_pedantic")["seconds"] < 0.1
    found = ran.result("tests/test_a.py::test_sum[1]")
    assert (found["group"], found["params"]) == ("sums", {"n": 1})
    assert found["extra_info"] == {"size": 4, "kind": "range"}
    assert "too big" in ran.result("tests/test_a.py::test_sum[2]")["reason"]
    assert not [*project.root.glob("tests/__pycache__"), *project.root.glob(".pytest_cache")]
    if not has_plugin:
        lock = project.lock_of().read_text()
        assert "pytest==" in lock
        assert "pytest-benchmark" not in lock


def test_each_fault_costs_only_its_own_test(project):
    project.configure(CONFIGURATION)
    project.write("tests/test_broken.py", "import missing_module\ndef test(benchmark): pass")
    project.write(
        "tests/test_a.py",
        """
        import os, time, pytest
        def test_wrong(benchmark): assert benchmark(int) == 1
        def test_raises(benchmark): benchmark(int, "x")
        def test_hangs(benchmark): benchmark(time.sleep, 600)
        def test_dies(benchmark): benchmark(os.abort)
        def test_unused(benchmark): pass
        @pytest.fixture
        def leaky():
            yield
            raise OSError("leaked")
        def test_teardown(benchmark, leaky): benchmark(int)
        def test_fine(benchmark): benchmark(int)
        """,
    )
    ran = project.run("--timeout", "4", expect=1)
    assert named(ran) == {
        "test_wrong": "wrong",
        "test_raises": "failed",
        "test_hangs": "timeout",
        "test_dies": "crashed",
        "test_unused": "skipped",
        "test_teardown": "failed",
        "test_fine": "ok",
        "tests/test_broken.py": "failed",
    }
    assert ran.result("tests/test_a.py::test_wrong")["seconds"] is None
    assert "missing_module" in ran.result("tests/test_broken.py")["reason"]
    assert named(project.run("--only", "test_fine", expect=1)) == {
        "test_fine": "ok",
        "tests/test_broken.py": "failed",
    }


def test_collection_happens_once_for_a_round(project):
    project.configure(CONFIGURATION)
    project.write(
        "tests/test_a.py",
        f"""
        import pytest
        open({str(project.root.parent / "imports")!r}, "a").write("x")
        @pytest.mark.parametrize("n", range(6))
        def test(benchmark, n): benchmark(int)
        """,
    )
    assert len(project.run("--rounds", "2").statuses()) == 6
    assert (project.root.parent / "imports").read_text() == "xx"


def test_a_collection_that_hangs_is_ended_and_placed(project):
    project.configure("import-timeout = 4\n" + CONFIGURATION)
    project.scenario("own")
    project.write("tests/test_slow.py", "import time\ntime.sleep(600)")
    ran = project.run(expect=1)
    assert ran.statuses() == {"own": "ok", "pytest": "timeout"}
    assert "tests/test_slow.py" in ran.result("pytest")["reason"]


def test_a_path_without_benchmarks_is_no_pass(project):
    project.configure(CONFIGURATION)
    project.write("tests/test_a.py", "def test(): pass")
    assert "no benchmark was found in tests" in project.run(expect=1).stdout


def test_a_module_that_starts_threads_still_works(project):
    project.configure(CONFIGURATION)
    project.write(
        "tests/test_a.py",
        """
        from concurrent.futures import ThreadPoolExecutor
        pool = ThreadPoolExecutor(1)
        pool.submit(int).result()
        def test(benchmark): benchmark(lambda: pool.submit(int).result())
        """,
    )
    assert "starts threads" in project.run("--timeout", "60").stdout


@pytest.mark.parametrize("is_package", [True, False])
def test_each_side_runs_its_own_code_and_a_slower_one_fails(project, index, is_package):
    repack("pytest", index.root / "simple")
    project.configure('import.pytest = "tests"\n' + 'deps.lib.path = "."' * is_package)
    work = "import time\ndef work(): time.sleep({})\n"
    make_package(project, ".", "lib", work.format(0.002))
    test = "import lib\ndef test_work(benchmark): benchmark(lib.work)\n"
    project.write("tests/test_a.py", test + "def test_old(benchmark): benchmark(int)")
    project.commit()
    project.write("lib/__init__.py", work.format(0.02))
    project.write("tests/test_a.py", test + "def test_new(benchmark): benchmark(lib.work)")
    ran = project.run("--against", "git:main", flags=("--time", "0.05"), expect=3)
    verdicts = {c["case"]: c["verdict"] for c in ran.json["comparisons"]}
    assert verdicts["tests/test_a.py::test_work"] == "slower"
    assert "tests/test_a.py::test_new" in verdicts
    assert ran.json["gone"] == ["tests/test_a.py::test_old"]
    assert ran.json["scenario_changes"]["tests/test_a.py::test_new"] == "new"


def test_a_baseline_and_a_reproduction_keep_the_tests_that_they_ran(project, index):
    repack("pytest", index.root / "simple")
    project.configure('import.pytest = "tests"')
    test = "from helper import V\ndef test(benchmark): benchmark(int); benchmark.extra_info['v']=V"
    project.write("tests/test_a.py", test)
    project.write("helper.py", "V = 1")
    first = project.run(command="baseline")
    project.write("helper.py", "V = 2")
    values = {r["source"]: r["extra_info"]["v"] for r in project.run().json["results"]}
    assert values.pop("baseline:default") == 1
    assert list(values.values()) == [2]
    again = project.run(first.folder, command="reproduce", flags=())
    assert [r["extra_info"] for r in again.json["results"]] == [{"v": 1}]


def test_an_interrupted_run_is_resumed(project):
    project.configure(CONFIGURATION)
    project.write(
        "tests/test_a.py", "def test_a(benchmark): benchmark(int)\ntest_b = test_c = test_a"
    )
    ran = project.run("--rounds", "2")
    lines = (ran.folder / "journal.jsonl").read_text().splitlines(keepends=True)
    (ran.folder / "journal.jsonl").write_text("".join(lines[: len(lines) * 2 // 3]))
    resumed = project.resume(ran.folder)
    assert [r["rounds"] for r in resumed.json["results"]] == [2, 2, 2]


def test_real_torch_keeps_the_threads_and_gradients_that_the_suite_sets(
    bare_torch_project, tmp_path
):
    project = bare_torch_project
    repack("pytest", tmp_path / "wheels")
    tools = [path.name for path in (tmp_path / "wheels").iterdir()]
    (python,) = project.root.glob(".benchenv/envs/pinned-cpu*/**/bin/python")
    paths = ":".join(str(tmp_path / "wheels" / name) for name in tools)
    project.configure(f"""
        toolchains.t = {{interpreter = "{python}", env.PYTHONPATH = "{paths}"}}
        import.pytest = "checks"
    """)
    project.write(
        "checks/test_a.py",
        """
        import torch
        torch.set_num_threads(1)
        WEIGHT = (torch.randn(256, 256) @ torch.randn(256, 256)).requires_grad_()
        def test(benchmark):
            assert benchmark(torch.mm, WEIGHT, WEIGHT).requires_grad
            assert torch.get_num_threads() == 1
        """,
    )
    ran = project.run()
    assert ran.statuses() == {"checks/test_a.py::test": "ok"}
    assert "starts threads" not in ran.stdout
