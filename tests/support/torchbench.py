"""A tiny imitation of TorchBench: its layout, and the habits that an importer must cope with."""

PACKAGE = "from utils import SEED\n"
BASE = """
import torch
from torchbenchmark import SEED

class BenchmarkModel:
    def __init__(self, test, device, batch_size=None, extra_args=()):
        self.test, self.batch_size = test, batch_size or 3
        torch.manual_seed(SEED)
        torch.manual_seed = lambda _: torch.default_generator.manual_seed(SEED)

    def invoke(self):
        with torch.set_grad_enabled(self.test == "train"):
            return self.eval() if self.test == "eval" else self.train()
"""
LINEAR = """
import os, torch
from ...util.model import BenchmarkModel

class Model(BenchmarkModel):
    def __init__(self, **settings):
        super().__init__(**settings)
        self.model, self.inputs = torch.nn.Linear(4, 2), (torch.randn(self.batch_size, 4),)
        open("written", "w").close()

    def get_module(self):
        raise RuntimeError("the module's call is not the test")

    def eval(self):
        return (self.model(*self.inputs).relu() + 1,)

    def train(self):
        self.model.zero_grad()
        self.model(*self.inputs).square().mean().backward()
        self.model(*self.inputs).abs().mean().backward()
        with torch.no_grad():
            self.model.weight -= 0.1 * self.model.weight.grad
"""


def with_body(body, method="__init__(self, **settings)"):
    """The linear model, with one method replaced."""
    return f"{LINEAR}\nclass Model(Model):\n    def {method}:\n        {body}\n"


def make_checkout(project, models, folder="../checkout", requirements="numpy\n"):
    """`models` has the code of each model, or a dict of its files. Returns the folder."""
    files = {
        "requirements.txt": requirements,
        "utils/__init__.py": "SEED = 1337\n",
        "torchbenchmark/__init__.py": PACKAGE,
        "torchbenchmark/util/model.py": BASE,
    }
    for name, given in models.items():
        own = {"__init__.py": given} if isinstance(given, str) else given
        own = {"__init__.py": "", "install.py": "raise SystemExit('never run')", **own}
        files |= {f"torchbenchmark/models/{name}/{file}": text for file, text in own.items()}
    for name, text in files.items():
        project.write(f"{folder}/{name}", text)
    return (project.root / folder).resolve()
