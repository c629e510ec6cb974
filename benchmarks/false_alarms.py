"""How often a comparison of identical code exits with anything but 0, under default settings.

Usage: false_alarms [COUNT]. Each comparison has one case, against a commit that differs in its
README. The kinds of case take turns.
"""

import sys
from collections import Counter
from statistics import median

from _bench import TORCH, report, scratch

WITH_TORCH = {
    "dropout": "torch.nn.Sequential(torch.nn.Linear(128, 128), torch.nn.Dropout()), (x,)",
    "sampling": "lambda: torch.multinomial(x.softmax(-1), 4)",
    "threads": "lambda: (big @ big).sum()",
}
WITHOUT = {
    "python": "lambda: sorted(str(n) for n in range(2000))",
    "hash": "lambda: hashlib.sha256(data).hexdigest()",
    "clock": "lambda: (zlib.crc32(data), time.time(), object())",
    "unseeded": "lambda: os.urandom(100_000)",
}
TORCH_SCENARIO = """
import torch

def build(ctx):
    x, big = torch.randn(64, 128), torch.randn(256, 256)
    return {}
"""
PLAIN_SCENARIO = """
import hashlib, os, time, zlib

def build(ctx):
    data = bytes(1_000_000)
    return {}
"""
# Starting torch takes most of a comparison's time, so one in five has it.
ORDER = [*WITHOUT, "dropout", *WITHOUT, "sampling", *WITHOUT, "threads"]
GIT = ("git", "-c", "user.name=benchenv", "-c", "user.email=benchenv@example.invalid")

if __name__ == "__main__":
    count = int(sys.argv[1]) if sys.argv[1:] else 100
    with scratch() as project:
        project.write("benchenv.toml", f"[toolchains.plain]\n[toolchains.torch]\n{TORCH}")
        for scenario, kinds in ((TORCH_SCENARIO, WITH_TORCH), (PLAIN_SCENARIO, WITHOUT)):
            for name, workload in kinds.items():
                project.write(f"scenarios/{name}/scenario.py", scenario.format(workload))
        project.output(sys.executable, "-m", "benchenv", "lock")
        project.write("README.md", "Before")
        for command in (("init",), ("add", "."), ("commit", "-m", "Start")):
            project.output(*GIT, *command)
        project.write("README.md", "After")
        verdicts, alarms, walls = Counter[str](), 0, []
        for number in range(count):
            name = ORDER[number % len(ORDER)]
            flags = ("-t", "torch" if name in WITH_TORCH else "plain", "--only", name)
            ran = project.run(*flags, "--against", "git:HEAD", codes=range(256))
            verdicts.update(found["verdict"] for found in ran["comparisons"])
            walls.append(ran["wall"])
            if ran["exit"]:
                alarms += 1
                print(f"{name}: exit {ran['exit']}: {ran['outcome']}", flush=True)
        report("exits other than 0", f"{alarms} of {count}", "1 in 100", alarms <= count / 100)
        report("verdicts", ", ".join(f"{n} {verdict}" for verdict, n in verdicts.most_common()))
        report("a comparison, median and longest", f"{median(walls):.0f} s, {max(walls):.0f} s")
