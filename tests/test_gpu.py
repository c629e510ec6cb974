"""Needs a real GPU, and a Python that has torch: this one, or BENCHENV_TEST_PYTHON. No network."""

import os
import shutil
import subprocess
import sys

import pytest

from benchenv import gpu
from support.projects import REPOSITORY

pytestmark = pytest.mark.gpu


@pytest.fixture(scope="module")
def python():
    if absence := gpu.detect().absence:
        pytest.skip(absence)
    chosen = os.environ.get("BENCHENV_TEST_PYTHON", sys.executable)
    if subprocess.run([chosen, "-c", "import torch"], capture_output=True).returncode:
        pytest.skip(f"{chosen} has no torch; set BENCHENV_TEST_PYTHON")
    return chosen


@pytest.fixture
def project(project):
    project.configure('suites.gpu = {device = "cuda", backends = "eager"}')
    return project


def test_the_gpu_suite_runs_eager_and_inductor(project, python):
    shutil.copytree(REPOSITORY / "scenarios", project.root / "scenarios")
    for name in ("examples", "constraints"):
        shutil.copytree(REPOSITORY / name, project.root / name)
    shutil.copy(REPOSITORY / "pyproject.toml", project.root)
    (project.root / "benchenv.toml").unlink()
    ran = project.run("bench-gpu", "--interpreter", python, flags=["--quick"])
    assert {(r["backend"], r["device"], r["status"]) for r in ran.json["results"]} == {
        ("eager", "cuda", "ok"),
        ("inductor", "cuda", "ok"),
    }


def test_a_sample_lasts_as_long_as_cuda_events_say_that_its_kernel_does(project, python):
    code = """
        import torch

        def build(ctx):
            def sleep(x):
                torch.cuda._sleep(50_000_000)

            start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            sleep(None), start.record(), sleep(None), end.record(), end.synchronize()
            ctx.metric("by_events", start.elapsed_time(end) / 1e3)
            return sleep, (torch.ones(1, device=ctx.device),)
        """
    project.scenario("complete", code)
    project.scenario("enqueue", code, 'timing = "enqueue"')
    ran = project.run("gpu", "--interpreter", python)
    kernel = ran.result("complete")["metrics"]["by_events"]["value"]
    assert ran.result("enqueue")["seconds"] < kernel / 2 < ran.result("complete")["seconds"]


def test_a_workload_that_stays_on_the_cpu_fails(project, python):
    project.scenario("s", "import torch\ndef build(ctx):\n    return torch.relu, (torch.ones(8),)")
    ran = project.run("gpu", "--interpreter", python, expect=1)
    assert "never used cuda" in ran.result("s")["reason"]
