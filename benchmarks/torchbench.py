"""benchenv's eager time over that of TorchBench's own runner, for ten models that download nothing.

The two take turns, since a machine's speed drifts. Each turn has new processes, since their page
faults differ. Usage: torchbench CHECKOUT [eval|train] [MODEL...]. Both tools get the variables
MALLOC_*, with which glibc can be kept from returning memory.
"""

import json
import re
import statistics
import sys
import time
from pathlib import Path

from _bench import BENCHENV, TORCH, Scratch, report, scratch

MODELS = (
    *("BERT_pytorch", "dcgan", "lennard_jones", "nanogpt", "nvidia_deeprecommender"),
    *("phlippe_resnet", "pyhpc_equation_of_state", "pyhpc_isoneutral_mixing"),
    *("pyhpc_turbulent_kinetic_energy", "pytorch_unet"),
)
LEAST_TURNS = 3
SECONDS_FOR_MORE_TURNS = 30  # of each model
THREADS = "2"

# TorchBench's run.py builds the model and times it. It does so for about a second, since its usual
# 13 calls would take a minute for the largest model.
RUNNER = """
import sys, time
sys.path.insert(0, sys.argv.pop(1))
import run

def briefly(call, usual=run.run_one_step, **settings):
    started = time.perf_counter()
    call()
    calls = max(1, round(1 / (time.perf_counter() - started)))
    usual(call, nwarmup=min(3, calls), num_iter=calls, **settings)

run.run_one_step = briefly
run.main()
"""


def runners_time(project: Scratch, checkout: Path, model: str, test: str, batch: int) -> float:
    names = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
    argv = ["env", *(f"{name}={THREADS}" for name in names), project.program("default", "python")]
    argv += ["-B", "-c", RUNNER, checkout, model, "-d", "cpu", "-t", test, "--bs", str(batch)]
    said = project.output(*argv, "--metrics", "none")
    return float(re.findall(r"CPU Wall Time: +([\d.]+) milliseconds", said)[0]) / 1000


def compare(project: Scratch, checkout: Path, model: str, test: str) -> None:
    started, ratios = time.monotonic(), list[float]()
    flags = ["--only", f"torchbench.{model}[test={test}]", "--threads", THREADS, "--tracked-only"]
    while len(ratios) < LEAST_TURNS or time.monotonic() - started < SECONDS_FOR_MORE_TURNS:
        (ours,) = project.run(*flags, "--rounds", "1", "--time", "1", codes=(0, 77))["results"]
        if ours["status"] != "ok":
            report(f"{model}, {test}", ours["status"])
            return
        batch = int(ours["metrics"]["batch_size"]["value"])
        ratios.append(ours["seconds"] / runners_time(project, checkout, model, test, batch))
    ratio = statistics.median(ratios)
    found = f"{ratio:.3f} ({min(ratios):.2f} to {max(ratios):.2f} in {len(ratios)})"
    report(f"{model}, {test}, batch {batch}", found, "0.9 to 1.1", abs(ratio - 1) <= 0.1)


if __name__ == "__main__":
    checkout, test, models = Path(sys.argv[1]).resolve(), "".join(sys.argv[2:3]), sys.argv[3:]
    with scratch() as project:
        imports = f"torchbench = {json.dumps(str(checkout))}\ntorchbench-models = {list(MODELS)}"
        toolchain = f'[toolchains.default]\n{TORCH}torch-index = "pypi"'
        project.write("benchenv.toml", f'pass-env = "MALLOC_*"\n{toolchain}\n[import]\n{imports}')
        project.output(*BENCHENV, "provision")
        for model in models or MODELS:
            compare(project, checkout, model, test or "eval")
