"""One whole training step of a classifier: forward, backward and an optimiser update."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

FEATURES, WIDTH, CLASSES = 256, 512, 10


def build(ctx: Any) -> tuple:
    model = nn.Sequential(
        nn.Linear(FEATURES, WIDTH),
        nn.LayerNorm(WIDTH),
        nn.GELU(),
        nn.Linear(WIDTH, WIDTH),
        nn.GELU(),
        nn.Linear(WIDTH, CLASSES),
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
