"""Real torch, from the committed lock."""

import contextlib
import csv
import datetime
import os
import shutil

import pytest

from support.packages import Index, relabel
from support.projects import REPOSITORY, Project
from support.workloads import statuses, with_backends, workload

TRACERS = ("ts", "ofi", "sr", "onnx")


@pytest.fixture
def project(bare_torch_project):
    return bare_torch_project


@pytest.mark.slow
def test_the_shipped_scenarios_work_in_their_modes(project):
    native = shutil.ignore_patterns("native_matmul")
    shutil.copytree(REPOSITORY / "scenarios", project.root / "scenarios", ignore=native)
    project.configure(
        project.toolchain
        + '[suites.infer]\ntags = ["model", "training", "startup"]\n'
        + '[suites.train]\ntags = ["model"]\nmode = "train"'
    )
    inference = project.run("infer", "-b", "ts", flags=["--quick"])
    assert set(statuses(inference, "eager").values()) == {"ok"}
    assert [case for case, status in statuses(inference, "ts").items() if status != "ok"] == [
        "cold_start",
        "train_step",
    ]
    assert inference.result("train_step")["mode"] == "step"
    training = project.run("train", "-b", "ts")
    assert {(r["status"], r["mode"]) for r in training.json["results"]} == {("ok", "train")}


@pytest.mark.slow
def test_every_backend_runs_a_nested_workload_and_fills_the_table(project):
    project.scenario(
        "nested",
        """
        import torch

        def build(ctx):
            layer = torch.nn.Linear(8, 8)
            def fn(pair, scale, *, shift):
                y = layer(pair[0] + pair[1]).relu() * scale
                return {"y": y + shift, "more": [y.sum(), None, 3]}
            return fn, ([torch.randn(4, 8), torch.randn(4, 8)], 2.0), {"shift": torch.ones(8)}

        def check(ctx, output):
            assert output["y"].shape == (4, 8) and output["more"][2] == 3
            assert not torch.is_grad_enabled()
        """,
    )
    backends = ["dynamo", "inductor", *TRACERS]
    ran = project.run(*with_backends(*backends), "--rounds", "2")
    assert [r["status"] for r in ran.json["results"]] == ["ok"] * 7
    (environment,) = ran.json["environments"].values()
    assert environment["packages"]["torch"].startswith("2.13.0")
    assert len({result["threads"] for result in ran.json["results"]}) == 1
    (row,) = csv.DictReader((ran.folder / "speedups.csv").read_text().splitlines())
    for comparison in ran.json["comparisons"]:
        assert (comparison["axis"], comparison["gates"]) == ("backend", False)
        assert comparison["low"] <= comparison["ratio"] <= comparison["high"]
        speed_up = float(row.pop(comparison["candidate"]["backend"]))
        assert speed_up == pytest.approx(1 / comparison["ratio"], rel=1e-4)
    assert row == {"dev": "cpu", "name": "nested"}
    assert ran.result("nested", backend="inductor")["compile_cache"] == "cold"
    again = project.run("-b", "inductor").result("nested", backend="inductor")
    assert again["compile_cache"] == "warm"
    assert again["metrics"]["compile_time"]["value"] > 0


def test_a_wrong_output_is_never_timed_and_only_eager_blocks_a_baseline(project):
    off = "y = layer(x); return {} if compiling() else {}".format
    scenarios = {
        "doubled": off("2 * y", "y"),
        "doubled_tiny": off("2e-9 * y", "1e-9 * y"),
        "slightly_off": off("1.01 * y", "y"),
        "behind_a_mask": off("torch.cat([2 * y, y[:1] - 1e9])", "torch.cat([y, y[:1] - 1e9])"),
        "nan": off("y * float('nan')", "y"),
        "shape": off("y[None]", "y"),
        "dtype": off("y.double()", "y"),
        "structure": off("(y, y)", "(y,)"),
        "integers": off("y.argmax(1) + 1", "y.argmax(1)"),
        "skipped_write": "x.add_(0 if compiling() else 1); return layer.weight * 2",
    }
    for name, body in scenarios.items():
        project.scenario(name, workload(body))
    project.scenario(
        "float64", workload(off("y * (1 + 1e-6)", "y"), "layer.double()", "torch.ones(8).double()")
    )
    gradient = off("y.detach() + 2 * (y - y.detach())", "y")
    project.scenario("gradient", workload(gradient), 'mode = "train"')
    project.scenario("allowed", workload(scenarios["slightly_off"]), "rtol = 0.05")
    ran = project.run("-b", "dynamo", command="baseline", expect=1)
    wrong = dict.fromkeys([*scenarios, "float64", "gradient"], "wrong")
    assert statuses(ran, "dynamo") == wrong | {"allowed": "ok"}
    assert set(statuses(ran, "eager").values()) == {"ok"}
    assert "gradient 0 differs" in ran.result("gradient", backend="dynamo")["reason"]
    assert "cpu,doubled,wrong" in (ran.folder / "speedups.csv").read_text()
    assert "baseline 'default' of pinned-cpu saved" in ran.stdout
    shutil.rmtree(project.root / ".benchenv/baselines")


def test_changed_inputs_state_and_random_numbers_are_not_wrong(project):
    project.scenario("mutates", workload("return layer(x.add_(1))"))
    project.scenario("random", workload("return layer(x) + torch.rand_like(x)"))
    counter = "layer.register_buffer('calls', torch.zeros(1))"
    project.scenario("counts", workload("return layer(x) + layer.calls.add_(1)", counter))
    half = workload(
        "return layer(x).softmax(1)", "layer.bfloat16()", "torch.randn(4, 8).bfloat16()"
    )
    project.scenario("bfloat16", half)
    ran = project.run(*with_backends("dynamo", "inductor", "ts", "ofi", "onnx"))
    for backend in ("eager", "dynamo", "inductor", "ts", "ofi"):
        assert (backend, set(statuses(ran, backend).values())) == (backend, {"ok"})
    assert set(statuses(ran, "onnx").values()) == {"skipped"}
    assert "fallback_random" in ran.result("random", backend="inductor")["notes"][0]


def test_a_fallback_or_a_recompile_is_not_reported_as_the_backends_time(project):
    changing = """
import torch

def build(ctx):
    ctx.state = state = {{"name": "", "calls": 0}}
    return (lambda x: x + len(state["name"])), (torch.ones(4),)

def reset(ctx):
    ctx.state["calls"] += 1
    ctx.state["name"] = {}
"""
    project.scenario("always", changing.format("'x' * ctx.state['calls']"))
    # The harness pins the main thread once the warm-up is over.
    timed = "'x' * (len(__import__('os').sched_getaffinity(0)) == 1)"
    project.scenario("while_timed", changing.format(timed))
    project.scenario("no_graph", workload("return 1"))
    project.scenario("no_output", workload("layer(x)"))
    unseeded = "generator = torch.Generator(); generator.seed()"
    project.scenario(
        "unseeded", workload("return x * 2", unseeded, "torch.rand(4, generator=generator)")
    )
    ran = project.run("-b", "dynamo", "--time", "0.1", expect=1)
    expected = {
        "always": ("failed", "ecompil"),
        "no_graph": ("skipped", "captured no graph"),
        "no_output": ("skipped", "nothing that can be checked"),
        "unseeded": ("failed", "seed any random generator"),
    }
    if len(ran.json["settings"]["cpus"]) > 1:
        expected["while_timed"] = ("failed", "recompiled while it was being timed")
    for case, (status, reason) in expected.items():
        result = ran.result(case, backend="dynamo")
        assert (case, result["status"], result["seconds"]) == (case, status, None)
        assert reason in result["reason"]


def test_a_backend_that_cannot_exist_here_is_skipped_with_its_reason(project):
    project.scenario("s", workload("return layer(x)", "del torch.jit.trace"))
    project.scenario("trains", workload("return layer(x)"), 'mode = "train"')
    ran = project.run(*with_backends("inductor", "ofi"), env={"CXX": "no-such-compiler"})
    assert "no-such-compiler is missing" in ran.result("s", backend="inductor")["reason"]
    assert "has no torch.jit.trace" in ran.result("s", backend="ofi")["reason"]
    assert "cannot run in train mode" in ran.result("trains", backend="ofi")["reason"]


@pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="needs affinity")
def test_each_compute_thread_is_pinned_to_a_cpu_of_its_own(project):
    project.scenario(
        "s",
        """
        import os, torch

        def build(ctx):
            a = torch.randn(512, 512)
            def fn():
                masks = [os.sched_getaffinity(int(t)) for t in os.listdir("/proc/self/task")]
                ctx.metric("own_cpus", len({min(mask) for mask in masks if len(mask) == 1}))
                return a @ a
            return fn
        """,
    )
    result = project.run("--time", "0.1").result("s")
    assert result["pinned"]
    assert result["metrics"]["own_cpus"]["value"] >= min(2, result["threads"])


@pytest.mark.slow
def test_an_export_never_folds_the_workload_into_a_constant(project):
    code = """
import random, torch

def build(ctx):
    layer, x = torch.nn.Linear(512, 512), torch.randn(256, 512)
    batches = iter([x + n for n in range(3)] * 10**5)
    return {}
"""
    inexpressible = {
        "no_inputs": "lambda: layer(torch.ones(256, 512))",
        "numpy": "(lambda a: layer(torch.from_numpy(a))), (x.numpy(),)",
        "number": "(lambda a: (a + 1, layer(a).sum().item())), (x + 0,)",
        "python_random": "(lambda a: a * random.random()), (x + 0,)",
        "iterator": "(lambda a: layer(a + next(batches))), (x + 0,)",
    }
    for name, built in inexpressible.items():
        project.scenario(name, code.format(built))
    # Were x a constant of the graph, the later calls would not see what reset does to it.
    changing = "\ndef reset(ctx):\n    ctx.x.add_(1)"
    project.scenario(
        "closure", code.format("setattr(ctx, 'x', x) or (lambda: layer(x))") + changing
    )
    ran = project.run(*with_backends(*TRACERS))
    for backend in TRACERS:
        closure = "skipped" if backend == "onnx" else "ok"
        assert statuses(ran, backend) == dict.fromkeys(inexpressible, "skipped") | {
            "closure": closure
        }


def test_less_usual_workloads_are_neither_failed_nor_wrong(project):
    autocast = "with torch.autocast('cpu'): return (layer(x).tanh() * 1.7 + 0.3).float()"
    project.scenario("autocast", workload(autocast))
    project.scenario("lazy", workload("return layer(x)", "layer = torch.nn.LazyLinear(8)"))
    frozen = "torch.inference_mode()(torch.randn)(4, 8)"
    project.scenario("inference_tensor", workload("return layer(x)", inputs=frozen))
    huge = "torch.sparse_coo_tensor([[0], [1]], [1.0], (10**6, 10**6))"
    project.scenario("sparse", workload("return x * 2", inputs=huge), 'backends = "eager"')
    loader = "loader = torch.utils.data.DataLoader(torch.ones(8), 4, num_workers=1)"
    project.scenario(
        "loader", workload("return sum(loader)", loader), "backends = []\ntimeout = 60"
    )
    ran = project.run("-b", "inductor")
    assert set(statuses(ran, "eager").values()) == {"ok"}
    assert statuses(ran, "inductor")["autocast"] == "ok"


@pytest.mark.slow
def test_the_native_examples_build_against_real_torch_and_run(project):
    clone = Project(project.root.parent / "native", project.variables)
    for name in ("examples", "scenarios", "constraints"):
        shutil.copytree(REPOSITORY / name, clone.root / name)
    shutil.copy(REPOSITORY / "pyproject.toml", clone.root)
    ran = clone.run("bench-native", flags=["--quick"])
    assert list(ran.statuses().values()) == ["ok"] * 3


@pytest.mark.slow
def test_a_nightly_runs_from_end_to_end_beside_the_pinned_torch(project, tmp_path):
    release = next(project.root.glob(".benchenv/envs/pinned-cpu/lib/*/site-packages/torch-*-info"))
    version = f"2.14.0.dev{datetime.date.today():%Y%m%d}+cpu"
    with contextlib.closing(Index(tmp_path)) as index:
        relabel(release, version, tmp_path / "whl/nightly/cpu")
        url = index.url("whl/nightly/cpu")
        nightly = f'[toolchains.nightly]\npython = "3.11"\ntorch = "nightly"\ntorch-index = "{url}"'
        project.configure(project.toolchain + nightly)
        project.scenario("s", workload("return layer(x)"))
        ran = project.run("-t", "pinned-cpu", "-t", "nightly", "--rounds", "2", expect=None)
    versions = [
        environment["torch"]["version"] for environment in ran.json["environments"].values()
    ]
    assert versions == ["2.13.0+cpu", version]
    assert [(c["axis"], c["rounds"]) for c in ran.json["comparisons"]] == [("toolchain", 2)]


def test_an_arm_that_takes_the_parent_down_does_not_cost_its_siblings(project):
    setup = "import os; 'dynamo' in str(ctx.workdir) and (os.kill(os.getppid(), 9), os.abort())"
    project.scenario("s", workload("return layer(x)", setup))
    ran = project.run(*with_backends("ts", "dynamo"), expect=1)
    found = {result["backend"]: result["status"] for result in ran.json["results"]}
    assert found == {"eager": "ok", "ts": "ok", "dynamo": "crashed"}


CUSTOM_OPERATOR = """
import torch

@torch.library.custom_op("mine::scale", mutates_args=())
def scale(x: torch.Tensor) -> torch.Tensor:
    return x * {0}

scale.register_fake(torch.empty_like)
scale.register_autograd(lambda _, gradient: gradient * {0})
"""


def test_the_compile_cache_does_not_outlive_an_edit_to_a_helper(project):
    code = workload("return scale(layer(x))", "from _operator_of_mine import scale")
    project.scenario("s", code, 'mode = "train"')
    for factor, cache in ((2, "cold"), (2, "warm"), (3, "cold")):
        project.write("scenarios/_operator_of_mine.py", CUSTOM_OPERATOR.format(factor))
        assert (
            project.run("-b", "inductor").result("s", backend="inductor")["compile_cache"] == cache
        )
