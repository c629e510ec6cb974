"""One whole training step of a classifier: forward, backward and an optimiser update."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

FEATURES, CLASSES = 256, 10


def build(ctx: Any) -> tuple:
    width = 4096 if ctx.device == "cuda" else 512
    model = nn.Sequential(
        nn.Linear(FEATURES, width),
        nn.LayerNorm(width),
        nn.GELU(),
        nn.Linear(width, width),
        nn.GELU(),
        nn.Linear(width, CLASSES),
    ).to(ctx.device, ctx.dtype)
    optimiser = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)

    def step(examples: Tensor, labels: Tensor) -> Tensor:
        optimiser.zero_grad()
        # Smoothing keeps the loss off zero, where denormal gradients would change the timing.
        loss = functional.cross_entropy(model(examples), labels, label_smoothing=0.1)
        loss.backward()
        optimiser.step()
        return loss.detach()

    examples = torch.randn(ctx.batch, FEATURES).to(ctx.device, ctx.dtype)
    return step, (examples, torch.randint(CLASSES, (ctx.batch,)).to(ctx.device))
