"""The calibration's ten cases. A call does 100 equal units of work, and some extra if asked."""

from collections.abc import Callable

import torch

Call = Callable[[], object]


def python(units: int) -> Call:
    words = [f"word{number % 37}" for number in range(150)]

    def count() -> None:
        for _ in range(units):
            seen: dict[str, int] = {}
            for word in words:
                seen[word] = seen.get(word, 0) + len(word)

    return count


def tiny(units: int) -> Call:
    layers = [(torch.nn.Linear(16, 16), torch.nn.ReLU()) for _ in range(units)]
    model, batch = (
        torch.nn.Sequential(*(part for pair in layers for part in pair)),
        torch.randn(4, 16),
    )
    return lambda: model(batch)


def _products(units: int, size: int) -> Call:
    left, right, out = (torch.randn(size, size) for _ in range(3))

    def multiply() -> None:
        for _ in range(units):
            torch.mm(left, right, out=out)

    return multiply


def compute(units: int) -> Call:
    return _products(units, 80)


def threaded(units: int) -> Call:
    return _products(units, 96)


def make(case: str, extra: int) -> Call:
    kind = case.rstrip("0123456789")
    torch.set_num_threads(2 if kind == "threaded" else 1)
    torch.set_grad_enabled(False)
    return {f.__name__: f for f in (python, tiny, compute, threaded)}[kind](100 + extra)
