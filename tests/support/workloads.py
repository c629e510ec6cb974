"""Small torch scenarios, and this repository's own."""

import csv
import shutil

import tomli

from support.projects import REPOSITORY


def with_backends(*names):
    return [word for name in names for word in ("-b", name)]


def workload(body, setup="pass", inputs="torch.randn(4, 8)"):
    return f"""
import torch
compiling = torch.compiler.is_compiling

def build(ctx):
    layer = torch.nn.Linear(8, 8)
    {setup}
    def fn(x):
        {body}
    return fn, ({inputs},)
"""


def statuses(ran, backend):
    return {r["case"]: r["status"] for r in ran.json["results"] if r["backend"] == backend}


def ship(project, *names):
    """This repository's own configuration, with some of its scenarios."""
    for name in names:
        source, copy = REPOSITORY / "scenarios" / name, project.root / "scenarios" / name
        copy.parent.mkdir(exist_ok=True)
        (shutil.copytree if source.is_dir() else shutil.copy)(source, copy)
    text = (REPOSITORY / "pyproject.toml").read_text().partition("[tool.benchenv]")[2]
    text = text.replace("[tool.benchenv.", "[").replace('"examples/', f'"{REPOSITORY}/examples/')
    project.configure(text)


def table(ran, name):
    return list(csv.DictReader((ran.folder / name).read_text().splitlines()))


def reason(ran, case, backend):
    return ran.result(case, backend=backend)["reason"]


def gpu_suites():
    settings = tomli.loads((REPOSITORY / "pyproject.toml").read_text())["tool"]["benchenv"]
    return {name: s for name, s in settings["suites"].items() if s.get("device") == "cuda"}
