"""Small torch scenarios."""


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
