"""The GPU paths without a GPU: a stand-in nvidia-smi, and a simulated asynchronous device."""

import os
from pathlib import Path

import pytest

from benchenv import gpu

CARDS = "0, GPU-aaaa-1, NVIDIA L4, {0}\n1, GPU-bbbb-2, NVIDIA B200, {0}"
LAUNCHES = """
import torch

def build(ctx):
    torch.cuda.launch(0.5)  # left over from building, and none of the calls' business
    return (lambda x: torch.cuda.launch(0.05)), (torch.ones(1, device=ctx.device),)
"""


def stand_in(project, output, code=0):
    script = project.write("bin/nvidia-smi", f"#!/bin/sh\necho '{output}'\nexit {code}\n")
    script.chmod(0o755)
    project.variables["PATH"] = f"{script.parent}{os.pathsep}{os.environ['PATH']}"
    project.variables.pop("CUDA_VISIBLE_DEVICES", None)


@pytest.fixture
def project(project, index):
    code = Path(__file__).with_name("support").joinpath("simulated_torch.py").read_text()
    index.publish("torch", "2.13.0+cu130", "whl/cu130", code=code)
    project.configure(
        f"""
        pass-env = "NO_KERNEL_IMAGE"
        suites.gpu.device = "cuda"
        [toolchains.t]
        torch = "2.13.0"
        accelerator = "cu130"
        torch-index = "{index.url("whl/cu130")}"
        [toolchains.cpu]
        torch = "2.13.0"
        torch-index = "{index.url("whl/cpu")}"
        """
    )
    project.scenario("s", LAUNCHES)
    stand_in(project, CARDS.format("580.65.06"))
    return project


@pytest.mark.parametrize(
    ("setting", "names"),
    [
        (None, ["NVIDIA L4", "NVIDIA B200"]),
        ("1", ["NVIDIA B200"]),
        ("GPU-bb, 0", ["NVIDIA B200", "NVIDIA L4"]),
        ("0,7,1", ["NVIDIA L4"]),
        ("", []),
        ("-1", []),
        ("GPU-", []),
    ],
)
def test_detection_honours_cuda_visible_devices(project, monkeypatch, setting, names):
    monkeypatch.setenv("PATH", project.variables["PATH"])
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if setting is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", setting)
    found = gpu.detect()
    assert [card.name for card in found.visible] == names
    assert bool(found.absence) == (not names)


def test_with_no_gpu_a_run_is_skipped_before_any_download_but_provisioning_works(project, index):
    stand_in(project, "No devices were found", code=6)
    ran = project.run("gpu", expect=77)
    assert "no GPU: nvidia-smi lists none (No devices were found)" in ran.stdout
    assert ran.statuses() == {"s": "skipped"}
    assert index.requests == []
    project.benchenv("provision", "t")


@pytest.mark.parametrize(
    ("driver", "toolchain", "expected"),
    [
        ("550.54.15", "t", 'is 550.54.15; upgrade it, or use accelerator = "cu126"'),
        ("525.60.11", "t", 'accelerator = "cu118"'),
        ("580.65.06", "cpu", "built for cpu, and cannot run on cuda"),
    ],
)
def test_what_cannot_run_on_this_gpu_stops_before_any_download(
    project, index, driver, toolchain, expected
):
    stand_in(project, CARDS.format(driver))
    assert expected in project.run("gpu", "-t", toolchain, expect=4).stdout
    assert index.requests == []


def test_a_kernel_must_really_run_before_anything_is_measured(project):
    said = project.run("gpu", expect=4, env={"NO_KERNEL_IMAGE": "1"}).stdout
    assert "cannot run a CUDA kernel: RuntimeError: no kernel image" in said


def test_a_sample_lasts_until_the_device_is_done_and_no_parent_initialises_it(project):
    project.scenario("again", LAUNCHES)
    project.scenario("enqueue", LAUNCHES, 'timing = "enqueue"')
    ran = project.run("gpu")
    for case in ("s", "again"):
        assert ran.result(case)["device"] == "cuda"
        assert 0.05 <= ran.result(case)["seconds"] < 0.5
    assert ran.result("enqueue")["seconds"] < 0.05
    assert ran.json["machine"]["gpus"][0] == {"name": "NVIDIA L4", "driver": "580.65.06"}


def test_a_cpu_time_is_never_recorded_as_a_gpu_time(project):
    project.scenario("s", LAUNCHES.replace("ctx.device", "'cpu'"))
    project.scenario("python")
    ran = project.run("gpu", expect=1)
    assert ran.statuses() == {"s": "failed", "python": "failed"}
    assert "never used cuda" in ran.result("s")["reason"]
