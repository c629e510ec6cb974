"""Iterators and coroutines, in real workers."""

import pytest

from benchenv.reports.rows import own_figure, rows_of
from benchenv.store.runs import RunStore

KINDS = """
import asyncio, os, time

LAST = int(os.environ.get("LAST", 3))

def generator():
    time.sleep(0.02)
    yield 1
    for item in (2, LAST):
        time.sleep(0.002)
        yield item

async def async_generator():
    for item in generator():
        await asyncio.sleep(0)
        yield item

async def coroutine():
    return [item async for item in async_generator()]

async def coroutine_of_a_stream():
    return async_generator()

def iterator():
    return map(int, generator())

def build(ctx):
    ctx.work(items=3, unit="token")
    return globals()[ctx.params["kind"]]

def check(ctx, output):
    assert output == [1, 2, LAST]
"""
NAMES = ["generator", "async_generator", "coroutine", "coroutine_of_a_stream", "iterator"]


def test_each_kind_is_run_inside_the_timing_and_its_items_are_compared(project):
    project.configure('[toolchains.a]\n[toolchains.b]\nenv.LAST = "4"')
    project.scenario("s", KINDS, f"params.kind = {NAMES}")
    ran = project.run("-t", "a", "-t", "b", expect=3)
    assert [each["outputs"]["state"] for each in ran.json["comparisons"]] == ["changed"] * 5
    for name in NAMES:
        result = ran.result(f"s[kind={name}]", toolchain="a")
        found = {key: each["value"] for key, each in result["metrics"].items()}
        assert result["seconds"] >= 0.024, name
        assert found["throughput"] == pytest.approx(3 / result["seconds"])
        if name == "coroutine":
            assert "first_item" not in found
        else:
            assert found["first_item"] >= 0.02, name
            assert found["between_items"] >= 0.002, name
    assert "token/s" in ran.stdout
    assert "between items" in ran.stdout


STALLS = """
import itertools, time

def build(ctx):
    calls = itertools.count()
    return lambda: next(calls) % 20 or time.sleep(0.01)
"""


def test_a_gate_times_even_quick_calls_one_by_one(project):
    project.configure("gate.metrics.call_p99 = true")
    project.scenario("s", STALLS)
    found = project.run().result("s")["metrics"]
    assert found["call_median"]["value"] < 0.01 <= found["call_p99"]["value"]


def test_torch_compiles_the_modules_of_a_generator(bare_torch_project):
    code = """
        import torch

        def build(ctx):
            model = torch.nn.ModuleList([torch.nn.Sequential(torch.nn.Linear(4, 4))])
            def steps(x):
                for _ in range(3):
                    yield (x := model[0](x))
            return steps, (torch.randn(2, 4),)
        """
    bare_torch_project.scenario("s", code)
    ran = bare_torch_project.run("-b", "dynamo", "-b", "ts")
    compiled = ran.result("s", backend="dynamo")
    assert (compiled["status"], compiled["metrics"]["graphs"]["value"]) == ("ok", 1)
    assert "first_item" in compiled["metrics"]
    assert "cannot run an iterator" in ran.result("s", backend="ts")["reason"]


SERVED = """
import asyncio

async def build(ctx):
    ctx.served, queue = 0, asyncio.Queue()
    async def serve():
        while answer := await queue.get():
            ctx.served += 1
            answer.set_result(ctx.served)
    ctx.task = asyncio.create_task(serve())
    async def ask():
        await queue.put(answer := asyncio.Future())
        return await answer
    return ask

async def reset(ctx):
    ctx.served = 0

async def check(ctx, output):
    assert output == ctx.params["wanted"]
"""


def test_hooks_that_are_coroutines_are_run_and_a_lazy_check_does_not_pass(project):
    project.scenario("s", SERVED, "params.wanted = [1, 2]")
    project.scenario("lazy", "def build(ctx): return list\ndef check(ctx, output): yield False")
    found = project.run(expect=1).statuses()
    assert found == {"s[wanted=1]": "ok", "s[wanted=2]": "wrong", "lazy": "failed"}


def test_a_coroutine_inside_an_output_is_named_and_gets_no_verdict(project):
    project.scenario("s", "async def work(): pass\ndef build(ctx): return lambda: [1, work()]")
    project.commit()
    ran = project.run("--against", "git:HEAD", "--threshold", "500%", flags=(), expect=5)
    assert "the coroutine in output[1] is not run" in ran.result("s", source="working")["notes"][0]


def test_a_built_in_metric_stays_out_of_the_column_of_an_own_one_with_its_name(project):
    project.scenario(
        "own", "def build(ctx):\n    ctx.metric('first_item', 3, 'ms')\n    return list"
    )
    project.scenario("stream", "def build(ctx): return lambda: iter([1])")
    rows = rows_of(RunStore(project.run().folder).results().summary())
    assert [own_figure(row, "first_item").value for row in rows] == [3, None]
