"""Which backend gives what on the pinned torch and on PyPI's newest, as a table for the docs."""

import sys
from collections import defaultdict

from _bench import TORCH, scratch
from benchenv.worker.backends import BACKENDS

TOOLS = 'requires = ["numpy", "onnx", "onnxruntime", "onnxscript"]\n'
MODEL = """
import torch
from torch import nn

def build(ctx):
    model = nn.Sequential(nn.Linear(256, 512), nn.GELU(), nn.Linear(512, 256), nn.LayerNorm(256))
    return model, (torch.randn(ctx.batch, 256),)
"""

if __name__ == "__main__":
    with scratch() as project:
        newest = 'python = "3.11"\ntorch = "latest"\ntorch-index = "pypi"\n'
        project.write(
            "benchenv.toml",
            f"[toolchains.pinned]\n{TORCH}{TOOLS}[toolchains.newest]\n{newest}{TOOLS}",
        )
        project.write("scenarios/mlp/scenario.py", MODEL)
        chosen = [word for name in sys.argv[1:] or BACKENDS for word in ("-b", name)]
        rows: dict[str, list[str]] = defaultdict(list)
        for toolchain in ("pinned", "newest"):
            ran = project.run("-t", toolchain, *chosen, "--quick", codes=(0, 1))
            (environment,) = ran["environments"].values()
            rows["backend"].append(environment["packages"]["torch"])
            for result in ran["results"]:
                said = filter(None, [result["status"], result["reason"], *result["notes"]])
                rows[result["backend"]].append(": ".join(said))
        for name, cells in rows.items():
            print(f"| {name} | {' | '.join(cells)} |")
