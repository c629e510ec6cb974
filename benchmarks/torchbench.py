"""benchenv's eager time over that of TorchBench's own runner, for ten models that download nothing.

The two take turns, since a machine's speed drifts. Each of benchenv's times is divided by the mean
of the runner's times before and after it. Usage: torchbench CHECKOUT [eval|train] [MODEL...].
The variable THREADS replaces the two threads.
"""

import json
import os
import re
import statistics
import subprocess
import sys
import time
from pathlib import Path

from _bench import BENCHENV, TORCH, Scratch, report, scratch

MODELS = (
    *("BERT_pytorch", "dcgan", "lennard_jones", "nanogpt", "nvidia_deeprecommender"),
    *("phlippe_resnet", "pyhpc_equation_of_state", "pyhpc_isoneutral_mixing"),
    *("pyhpc_turbulent_kinetic_energy", "pytorch_unet"),
)
LEAST_TURNS = 2
SECONDS_FOR_MORE_TURNS = 25  # of each model
THREADS = os.environ.get("THREADS", "2")

# TorchBench's run.py builds the model and times it. It does so once for each line of input, and
# for about a second, since its 13 calls would take minutes for the largest model.
RUNNER = """
import sys, time
sys.path.insert(0, sys.argv.pop(1))
import run

def in_turns(call, once=run.run_one_step, **settings):
    call()
    started = time.perf_counter()
    call()
    calls = max(1, round(1 / (time.perf_counter() - started)))
    for _ in sys.stdin:
        once(call, nwarmup=min(3, calls - 1), num_iter=calls, **settings)

run.run_one_step = in_turns
run.main()
"""


def runners_turn(runner: subprocess.Popen[str]) -> float:
    print(file=runner.stdin, flush=True)
    for line in runner.stdout or ():
        if found := re.match(r"CPU Wall Time: +([\d.]+) milliseconds", line):
            return float(found[1]) / 1000
    sys.exit("TorchBench's runner printed no time")


def compare(project: Scratch, checkout: Path, model: str, test: str) -> None:
    started, ratios = time.monotonic(), list[float]()
    flags = ["--only", f"torchbench.{model}[test={test}]", "--threads", THREADS]

    def own_turn() -> dict:
        ran = project.run(*flags, "--rounds", "1", "--time", "1", "--tracked-only", codes=(0, 77))
        return ran["results"][0]

    if (first := own_turn())["status"] != "ok":
        report(f"{model}, {test}", first["status"])
        return
    batch, ours = int(first["metrics"]["batch_size"]["value"]), [first["seconds"]]
    argv = [project.program("default", "python"), "-B", "-u", "-c", RUNNER, checkout, model]
    argv += ["-d", "cpu", "-t", test, "--bs", str(batch), "--metrics", "none"]
    names = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
    env = os.environ | dict.fromkeys(names, str(first["threads"]))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(argv, cwd=project.root.parent, env=env, text=True, **pipes) as runner:
        theirs = [runners_turn(runner)]
        while len(ours) < LEAST_TURNS or time.monotonic() - started < SECONDS_FOR_MORE_TURNS:
            ours.append(own_turn()["seconds"])
            theirs.append(runners_turn(runner))
        runner.communicate()
    for turn, seconds in enumerate(ours):
        ratios.append(seconds / statistics.mean(theirs[max(0, turn - 1) : turn + 1]))
    ratio = statistics.median(ratios)
    report(
        f"{model}, {test}, batch {batch}",
        f"{ratio:.3f} ({min(ratios):.2f}-{max(ratios):.2f} in {len(ratios)}), "
        f"{statistics.median(theirs) * 1000:.4g} ms",
        "0.9 to 1.1",
        abs(ratio - 1) <= 0.1,
    )


if __name__ == "__main__":
    checkout, test, models = Path(sys.argv[1]).resolve(), "".join(sys.argv[2:3]), sys.argv[3:]
    with scratch() as project:
        imports = f"torchbench = {json.dumps(str(checkout))}\ntorchbench-models = {list(MODELS)}"
        toolchain = f'[toolchains.default]\n{TORCH}torch-index = "pypi"'
        project.write("benchenv.toml", f"{toolchain}\n[import]\n{imports}")
        project.output(*BENCHENV, "provision")
        for model in models or MODELS:
            compare(project, checkout, model, test or "eval")
