"""Calibrates the gates on real torch: false alarms, what they catch, and what they cost.

Give the parts to run, as in `-- identical memory cost`. The default is all of them.
"""

import statistics
import sys
from collections import Counter
from typing import Any

from _bench import TORCH, Scratch, report, scratch

BOTH = ("-t", "a", "-t", "b")
# Time has a calibration of its own, so these runs spend little on it, and it cannot fail them.
BRIEFLY = ("--rounds", "2", "--time", "0.005", "--threshold", "10000%")
OF_INIT = 'memory = "5%"\ngraph-breaks = true\nrecompiles = true\ngone = true\n'
EVERY_GATE = f"""{OF_INIT}compile-time = "15%"
outputs = true
metrics.operators = true
metrics.score = {{ better = "higher", threshold = "1%" }}
"""
MODELS = """
import os, torch
from torch import nn

CHANGE = os.environ["CHANGE"].split()

class Stack(nn.Module):
    def __init__(self, layers):
        super().__init__()
        self.layers = nn.ModuleList(layers)

    def forward(self, x):
        for layer in self.layers:
            x = layer(x).relu()
        if "break" in CHANGE and x.sum() < 0:
            x = -x
        return x

def make(kind):
    if kind == "mlp":
        return Stack([nn.Linear(512, 512) for _ in range(8)]), torch.randn(32, 512)
    if kind == "conv":
        layers = [nn.Conv2d(16, 16, 3, padding=1) for _ in range(4)]
        return Stack(layers), torch.randn(16, 16, 48, 48)
    if kind == "attention":
        layer = nn.TransformerEncoderLayer(128, 4, 512, 0.0, batch_first=True)
        return Stack([layer]), torch.randn(8, 64, 128)
    depth = int(os.environ["DEPTH"])
    return Stack([nn.LayerNorm(64) for _ in range(depth)]), torch.randn(8, 64)
"""
SCENARIO = """
import os, torch, models

def build(ctx):
    kind = os.path.basename(os.path.dirname(__file__))
    ctx.kept = torch.ones(int(os.environ.get(f"BYTES_{kind}", 0)), dtype=torch.uint8)
    model, x = models.make(kind)
    model.kept = ctx.kept
    ctx.metric("score", float(x.abs().mean()))
    return model.eval(), (x,)
"""
KINDS = ("mlp", "conv", "attention")
DEPTH = 100


def configure(project: Scratch, gates: str, **candidate: object) -> None:
    text = f"[gate]\n{gates}"
    for name, own in (("a", {}), ("b", candidate)):
        variables = {"CHANGE": "none", "DEPTH": DEPTH} | own
        text += f'[toolchains.{name}]\n{TORCH}requires = "numpy"\n'
        text += "".join(f'env.{key} = "{value}"\n' for key, value in variables.items())
    project.write("benchenv.toml", text)


def only(*cases: str) -> list[str]:
    return [f"--only={case}" for case in cases]


def gating(project: Scratch, *flags: str) -> list[dict[str, Any]]:
    found = project.run(*BOTH, *BRIEFLY, *flags, codes=(0, 3, 5))["comparisons"]
    return [each for each in found if each["gates"]]


def identical(project: Scratch) -> None:
    configure(project, EVERY_GATE)
    comparisons = [c for _ in range(30) for c in gating(project, "-b", "dynamo", *only(*KINDS))]
    configure(project, EVERY_GATE + "metrics.kernels = true\n")
    for kind in ("mlp", "conv") * 5:
        comparisons += gating(project, "-b", "inductor", *only(kind))
    verdicts = [
        {key: each["verdict"] for key, each in found["metrics"].items() if each["gates"]}
        for found in comparisons
    ]
    worse = sum("worse" in each.values() for each in verdicts)
    found = f"{worse} of {len(verdicts)}"
    report("comparisons of identical code that are worse", found, "1 of 200", worse <= 1)
    others = Counter(f"{k} {v}" for each in verdicts for k, v in each.items() if v != "same")
    report("gated metrics that are not the same", str(dict(others)))
    compiled = (each["metrics"].get("compile-time") for each in comparisons)
    samples = Counter(each["samples"] for each in compiled if each)
    report("cold compilations of each side: how often", str(dict(sorted(samples.items()))))


def _catch(project: Scratch, what: str, key: str, times: int, *flags: str) -> None:
    runs = (gating(project, *flags) for _ in range(times))
    found = [c["metrics"][key] for run in runs for c in run if key in c["metrics"]]
    caught = sum(each["verdict"] == "worse" for each in found)
    ratios = [each["ratio"] for each in found if each["ratio"]]
    size = f", median {statistics.median(ratios):.3f}" if ratios else ""
    report(what, f"{caught} of {len(found)}{size}", "19 of 20", caught >= 0.95 * len(found))


def memory(project: Scratch) -> None:
    configure(project, 'memory = "5%"\n')
    own = {c["case"]: c["metrics"]["memory"]["reference"] for c in gating(project, *only(*KINDS))}
    report("own memory", ", ".join(f"{size / 1e6:.1f} MB" for size in own.values()))
    configure(project, 'memory = "5%"\n', **{f"BYTES_{k}": size // 10 for k, size in own.items()})
    _catch(project, "10% more memory is caught", "memory", 7, *only(*KINDS))


def graph_breaks(project: Scratch) -> None:
    configure(project, "graph-breaks = true\n", CHANGE="break")
    _catch(
        project, "one more graph break is caught", "graph-breaks", 7, "-b", "dynamo", *only(*KINDS)
    )


def compile_time(project: Scratch) -> None:
    # A part of the time does not grow with the depth. The report gives the ratio that this makes.
    configure(project, 'compile-time = "15%"\n', DEPTH=round(DEPTH * 1.40))
    _catch(
        project,
        "30% more compile time is caught",
        "compile-time",
        20,
        "-b",
        "dynamo",
        *only("deep"),
    )


def cost(project: Scratch) -> None:
    for title, flags in (("3 rounds", (*BOTH, "--rounds", "3")), ("one side", ("-t", "a"))):
        ratios = []
        for number in range(6):
            walls = {}
            for gates in ("", OF_INIT)[:: 1 if number % 2 else -1]:
                configure(project, gates)
                walls[gates] = project.run(*flags, *only(*KINDS), codes=(0, 3))["wall"]
            ratios.append(walls[OF_INIT] / walls[""])
        ratio = statistics.median(ratios)
        found = f"{ratio:.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
        report(f"wall time with the gates of init, {title}", found, "1.20", ratio <= 1.2)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (identical, memory, graph_breaks, compile_time, cost)}
    with scratch() as project:
        project.write("scenarios/models.py", MODELS)
        for kind in (*KINDS, "deep"):
            project.write(f"scenarios/{kind}/scenario.py", SCENARIO)
        configure(project, "")
        project.commit()
        project.run(*BOTH, "--quick")
        for name in sys.argv[1:] or parts:
            parts[name](project)
