"""A broken model fails, and a model that only varies by itself does not."""

import textwrap

TWO = 'toolchains.a.env.SIDE = "a"\ntoolchains.b.env.SIDE = "b"\n'
BOTH = ("-t", "a", "-t", "b")
HEAD = ("--against", "git:HEAD")
FROM_ROOT = "import pathlib, sys; sys.path.append(str(pathlib.Path(__file__).parents[2]))\n"
PREAMBLE = """
import array, dataclasses, io, itertools, os, random, threading, time, uuid
B = os.environ["SIDE"] == "b"
calls = itertools.count(1)

class Holder:
    def __init__(self, **parts):
        vars(self).update(parts, me=self)

class Slotted:
    __slots__ = ("value",)
    def __init__(self, value):
        self.value = value

class Hidden:
    def __init__(self, value):
        self._value = value

class Table(dict):
    def __init__(self, extra):
        self.extra = extra

@dataclasses.dataclass
class Node:
    children: list
    parent: object = None
    def __post_init__(self):
        for child in self.children:
            child.parent = self
"""
TORCH_PREAMBLE = """
import os, time
import numpy, torch
from torch import nn
from _side import B

class Holder:
    def __init__(self, **parts):
        vars(self).update(parts)

def with_one(tensor, index, value):
    if B:
        tensor[index] = value
    return tensor
"""

# What a call returns, with the state and a part of the words that it must get.
PLAIN = {
    "none": ("None if B else 42", "changed", "output is gone"),
    "integer": ("50000 + B", "changed", "was 50000 and is 50001"),
    "integers": ("[50000 + B] * 8", "changed", "8 of 8 integers differ"),
    "infinite": ("[1.0, float('inf') if B else 2.0]", "changed", "was 2 and is inf"),
    "nested": ("Holder(inner={'k': Slotted(1.0 + B)})", "changed", "output.inner['k'].value"),
    "last-of-many": ("[0.5] * 99_999 + [0.5 + B]", "changed", "at [99999]"),
    "beside-a-clock": ("{'took': time.time_ns(), 'answer': B}", "changed", "output['answer']"),
    "shape-of-noise": ("list(os.urandom(8 + B))", "changed", "was int[8] and is int[9]"),
    "second-call": ("B and next(calls) > 1", "changed", "in call 2"),
    "last-call": ("B and next(calls) > 9", "changed", "in the last call"),
    "list-with-a-clock": ("[0.9 * B, time.time()]", "changed", "output[0] was 0 and is 0.9"),
    "only-private": ("Hidden(42 * B)", "changed", "output._value was 0 and is 42"),
    "object-to-none": ("None if B else Hidden(1)", "changed", "output is gone"),
    "subclass": ("Table(B)", "changed", "output.extra"),
    "array": ("array.array('i', [1] * (1 + B))", "changed", "was int[1] and is int[2]"),
    "cycle": ("Node([Node([]), Node([])])", "identical", None),
    "state-in-c": ("io.StringIO('x' * B)", "not compared", "output is a StringIO"),
    "rounding": ("[1.0, 2.0 + B * 2e-4]", "drifted", "output"),
    "seeded": ("random.random()", "identical", None),
    "counter": ("next(calls)", "identical", None),
    "set": ("{str(n) for n in range(50)}", "identical", None),
    "own-path": ("str(ctx.workdir)", "identical", None),
    "clock": ("time.time_ns()", "not compared", "varies from round to round"),
    "address": ("repr(ctx)", "not compared", "varies from round to round"),
    "unseeded": ("random.SystemRandom().random()", "not compared", "varies from round to round"),
    "opaque": ("[1, threading.Lock()]", "not compared", "output[1] is a lock"),
    "private": ("Holder(value=1, _hits=B)", "not compared", "output._hits is private"),
}


def outputs(ran):
    return {c["case"]: c["outputs"] for c in ran.json["comparisons"] if c["gates"]}


def assert_outputs(ran, expected):
    found = outputs(ran)
    assert {name: found[name]["state"] for name in expected} == {
        name: state for name, (_, state, _) in expected.items()
    }, ran.stdout
    for name, (_, state, words) in expected.items():
        assert found[name]["gates"] == (state == "changed")
        assert not words or words in found[name]["where"], found[name]


def test_values_are_compared_whatever_holds_them(project):
    project.configure(TWO)
    for name, (output, _, _) in PLAIN.items():
        project.scenario(name, f"{PREAMBLE}\ndef build(ctx):\n    return lambda: {output}")
    ran = project.run(*BOTH, expect=3)
    assert_outputs(ran, PLAIN)
    unchanged = [name for name, (_, state, _) in PLAIN.items() if state != "changed"]
    assert ran.json["means"][0]["cases"] == len(unchanged)
    assert {result["rounds"] for result in ran.json["results"]} == {1}
    project.run(*BOTH, *(f"--only={name}" for name in unchanged))


def test_an_output_that_starts_to_vary_or_an_argument_that_shrinks_leaves_no_verdict(project):
    project.configure(TWO)
    project.scenario(
        "varies", f"{PREAMBLE}\ndef build(ctx):\n    return lambda: B * time.time_ns()"
    )
    project.scenario("shrinks", f"{PREAMBLE}\ndef build(ctx):\n    return sum, ([1] * (8 - B),)")
    outcome = project.run(*BOTH, expect=5).json["outcome"]
    assert "output is steady on the reference side, and now varies" in outcome
    assert "argument 0 was int[8] and is int[7]" in outcome


def test_a_model_that_does_less_is_not_faster_and_a_waiver_accepts_it(project):
    library = "import time\ndef work():\n    time.sleep({0} / 1000)\n    return [1.0] * {0}"
    scenario = FROM_ROOT + "import lib\ndef build(ctx):\n    return lib.work\n"
    project.write("lib.py", library.format(8))
    project.scenario("s", scenario)
    project.commit()
    project.write("lib.py", library.format(2))
    ran = project.run(*HEAD, flags=("--rounds", "4", "--time", "0.02"), expect=3)
    assert ran.json["comparisons"][0]["verdict"] != "faster"
    assert ran.json["means"][0]["ratio"] is None
    assert "the outputs of s changed" in ran.stdout.splitlines()[-1]
    markdown = project.benchenv("report", ran.folder, "--format", "markdown").stdout
    assert "outputs changed" in markdown.splitlines()[0].lower()
    assert "<failure" in project.benchenv("report", ran.folder, "--format", "junit").stdout
    waiver = '[[waivers]]\ncase = "s*"\nmetric = "outputs"\nreason = "Half is enough"\nuntil = {}'
    project.configure(waiver.format("2999-01-01"))
    assert "waived: Half is enough" in project.run(*HEAD).stdout
    project.configure(waiver.format("2020-01-01"))
    assert "expired on 2020-01-01" in project.run(*HEAD, expect=3).stdout
    project.configure("gate.outputs = false")
    project.run(*HEAD)
    project.configure("")
    project.scenario("s", scenario + "# edited")
    assert "changed outputs accepted in s" in project.run(*HEAD).stdout.splitlines()[-1]
    project.configure("gate.outputs = true")
    project.run(*HEAD, expect=3)


def test_an_imported_benchmark_and_two_stored_runs_fail_on_changed_outputs(project):
    project.configure('import.asv = ["bench"]')
    project.write("bench/b.py", "import lib\ndef time_s():\n    return lib.VALUE")
    project.write("lib.py", "VALUE = 1")
    project.commit()
    flags = ("--rounds", "2", "--time", "0.002")
    before = project.run(flags=flags)
    project.write("lib.py", "VALUE = 2")
    assert "was 1 and is 2" in project.run(*HEAD, expect=3).stdout
    after = project.run(flags=flags)
    assert (
        "outputs changed"
        in project.benchenv("compare", before.folder, after.folder, expect=3).stdout
    )


def test_check_judges_the_last_call_too_unless_the_workload_keeps_state(project):
    code = (
        PREAMBLE
        + "def build(ctx):\n    return lambda: {}\ndef check(ctx, out):\n    return out == 1"
    )
    project.configure(TWO)
    project.scenario("stale", code.format("int(next(calls) < 9)"))
    project.scenario("counter", code.format("next(calls)"))
    ran = project.run(expect=1)
    assert ran.statuses() == {"stale": "wrong", "counter": "ok"}
    assert ran.result("stale")["reason"].startswith("in the last call, check returned False")


def torch_scenarios(project, bodies):
    project.write("scenarios/_side.py", "B = False")
    for name, body in bodies.items():
        body = textwrap.indent(textwrap.dedent(body).strip(), "    ")
        mode = next((mode for mode in ("train", "step") if name.startswith(mode)), "inference")
        project.scenario(name, f"{TORCH_PREAMBLE}\ndef build(ctx):\n{body}", f'mode = "{mode}"')


STEP = """
    model, x = nn.Sequential(nn.Linear(8, 8), nn.Dropout(), nn.Linear(8, 1)), torch.randn(16, 8)
    optimizer = torch.optim.{}
    def step():
        optimizer.zero_grad()
        (loss := model(x).square().mean()).backward()
        optimizer.step()
        return {}
    return step
"""
MODELS = {
    "half-batch": (
        "m = nn.Linear(4, 4)\nreturn lambda x: m(x[:32] if B else x), (torch.randn(64, 4),)",
        "changed",
        "was float32[64, 4] and is float32[32, 4]",
    ),
    "train-detached": (
        "m = nn.Linear(4, 4)\nw = lambda: m.weight.detach() if B else m.weight\n"
        "return lambda x: x @ w() + m.bias, (torch.randn(2, 4),)",
        "changed",
        "the gradient of weight weight is gone",
    ),
    "step-frozen": (
        STEP.format("Adam(list(model.parameters())[B:])", "None"),
        "changed",
        "the update of weight 0.weight is gone",
    ),
    "mask-dropped": (
        "x, mask = torch.randn(4, 9, 8), torch.rand(4, 9, 1) > 0.3\n"
        "return lambda: x.mean(1) if B else (x * mask).sum(1) / mask.sum(1)",
        "changed",
        "32 of 32 differ",
    ),
    "object": (
        "x = torch.randn(4)\nreturn lambda: (x, Holder(_cache=[x * (not B)]))",
        "changed",
        "output[1]._cache[0]",
    ),
    "tokens": ("return lambda: torch.full((8,), 50000 + B)", "changed", "8 of 8 integers differ"),
    "one-logit": (
        "x = torch.ones(32, 50257)\nreturn lambda: with_one(x.clone(), (7, 1234), 30)",
        "changed",
        "the largest error, 29 at [7, 1234]",
    ),
    "one-array-value": (
        "return lambda: with_one(numpy.ones(9, 'float16'), 3, 2)",
        "changed",
        "at [3]",
    ),
    "sparse": (
        "return lambda: torch.eye(3).roll(int(B), 1).to_sparse()",
        "changed",
        "sparse at",
    ),
    "in-place": (
        "out = torch.zeros(4)\nreturn lambda: out.fill_(1 + B) is None or None",
        "changed",
        "the change to held float32[4] tensor 1",
    ),
    "new-buffer": (
        "m = nn.Linear(4, 4)\nif B:\n    m.register_buffer('extra', torch.ones(1))\n"
        "return lambda x: m(x) * (not B), (torch.randn(2, 4),)",
        "changed",
        "output has other values",
    ),
    "other-weight": (
        "m = nn.Linear(4, 4)\nm.bias.data += B\nreturn m, (torch.randn(2, 4),)",
        "other inputs",
        "weight bias differs",
    ),
    "reordered-sum": (
        "x = torch.randn(64, 4096)\nreturn lambda: (x.flip(1) if B else x).sum(1)",
        "drifted",
        "output",
    ),
    "dropout": ("return nn.Dropout(), (torch.randn(64),)", "identical", None),
    "sampling": ("return torch.multinomial, (torch.rand(8, 99), 1)", "identical", None),
    "threads": ("x = torch.randn(256, 256)\nreturn lambda: (x @ x).sum()", "identical", None),
    "bfloat16": ("return torch.exp, (torch.randn(9).bfloat16(),)", "identical", None),
    "complex": ("return torch.fft.fft, (torch.randn(9),)", "identical", None),
    "train-norm": ("return nn.BatchNorm1d(4), (torch.randn(8, 4),)", "identical", None),
    "step-adam": (STEP.format("Adam(model.parameters())", "loss"), "identical", None),
    "unseeded-generator": (
        "return numpy.random.default_rng().random, (9,)",
        "not compared",
        "varies",
    ),
}


def test_tensors_and_gradients_are_compared_in_full(bare_torch_project):
    project = bare_torch_project
    torch_scenarios(project, {name: body for name, (body, _, _) in MODELS.items()})
    project.run("--only", "tokens", "--name", "outputs", command="baseline")
    project.write("scenarios/_side.py", "B = True")
    ran = project.run("--against", "baseline:outputs", expect=3)
    assert_outputs(ran, MODELS)
    assert "call eval()" in ran.result("dropout", source="working")["notes"][0]


def test_a_row_is_true_to_its_type_device_and_precision(bare_torch_project):
    project = bare_torch_project
    bodies = {
        "step-diverging": STEP.format("SGD(model.parameters(), lr=300)", "loss"),
        "step-diverging-silently": STEP.format("SGD(model.parameters(), lr=300)", "None"),
        "forgets": "return nn.Linear(4, 4), (torch.randn(2, 4),)",
        "converts": "x = torch.randn(4)\nreturn lambda: x.to(ctx.dtype).exp().float()",
        "stays": "return torch.exp, (torch.randn(4),)",
        "precision": "torch.set_float32_matmul_precision('high' if B else 'highest')\nreturn int",
    }
    torch_scenarios(project, bodies)
    for name in ("forgets", "converts"):
        project.scenario(name, None, 'params.dtype = ["float32", "bfloat16"]')
    project.scenario("stays", None, 'params.device = ["cpu", "cuda"]')
    ran = project.run(expect=1)
    reasons = {r["case"]: r["reason"] for r in ran.json["results"] if r["status"] != "ok"}
    assert reasons.pop("forgets[dtype=bfloat16]").endswith("its model ctx.dtype")
    assert reasons.pop("stays[device=cuda]").startswith("the workload never used cuda")
    assert reasons.keys() == {"step-diverging", "step-diverging-silently"}
    assert all("diverged" in words and "reset" in words for words in reasons.values())
    project.run("--only", "precision", "--name", "precision", command="baseline")
    project.write("scenarios/_side.py", "B = True")
    ran = project.run("--only", "precision", "--against", "baseline:precision", expect=5)
    assert "float32_matmul_precision highest against high" in ran.json["outcome"]
    assert (
        ran.result("precision", source="working")["precision"]["float32_matmul_precision"] == "high"
    )


def test_a_backend_is_held_to_tensors_inside_objects_and_keeps_its_figures(bare_torch_project):
    project = bare_torch_project
    project.configure('backends.forgetful = "_backend:forgetful"\n' + project.toolchain)
    project.write(
        "scenarios/_backend.py",
        """
        def forgetful(workload):
            def call(*args):
                logits, cache = workload.fn(*args)
                if hasattr(cache, "keys"):
                    cache.keys = cache.keys * 0
                return logits, cache
            return workload.compiled(call, metrics=lambda: {"size": (2, "")})
        """,
    )
    bodies = {
        "cache": "return lambda x: (x + 1, Holder(keys=x * 2)), (torch.randn(4),)",
        "opaque": "ctx.metric('size', 1)\nreturn lambda x: (x + 1, iter([])), (torch.randn(4),)",
    }
    torch_scenarios(project, bodies)
    ran = project.run("-b", "forgetful", expect=1)
    assert ran.result("cache", backend="forgetful")["reason"].startswith("output[1].keys differs")
    opaque = ran.result("opaque", backend="forgetful")
    assert "output[1] is a list_iterator, so it was not compared" in opaque["notes"][0]
    assert [opaque["metrics"][name]["value"] for name in ("size", "forgetful.size")] == [1, 2]
