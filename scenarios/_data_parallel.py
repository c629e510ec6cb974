"""The model and the training step that the DDP and FSDP2 scenarios share."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

FEATURES, CLASSES, BLOCKS = 256, 10, 3


def classifier(ctx: Any) -> nn.Sequential:
    """Every rank has the same seed, and so the same weights."""
    width = 4096 if ctx.device == "cuda" else 256
    blocks = (
        nn.Sequential(nn.Linear(width, width), nn.LayerNorm(width), nn.GELU())
        for _ in range(BLOCKS)
    )
    model = nn.Sequential(nn.Linear(FEATURES, width), *blocks, nn.Linear(width, CLASSES))
    return model.to(ctx.device, ctx.dtype)


def training_step(ctx: Any, model: nn.Module) -> tuple:
    optimiser = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)

    def step(examples: Tensor, labels: Tensor) -> Tensor:
        optimiser.zero_grad()
        # Smoothing keeps the loss off zero, where denormal gradients would change the timing.
        loss = functional.cross_entropy(model(examples), labels, label_smoothing=0.1)
        loss.backward()
        optimiser.step()
        return loss.detach()

    own = torch.Generator().manual_seed(ctx.rank)
    examples = torch.randn(ctx.batch, FEATURES, generator=own).to(ctx.device, ctx.dtype)
    return step, (examples, torch.randint(CLASSES, (ctx.batch,), generator=own).to(ctx.device))
