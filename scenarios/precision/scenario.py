"""A perceptron in float32, in bfloat16, and with dynamically quantised int8 weights."""

from typing import Any

import torch
from torch import nn

WIDTH = 512


def build(ctx: Any) -> tuple:
    # Weights and inputs are made in float32 and then converted, so every type has the same ones.
    model = nn.Sequential(
        nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH)
    ).eval()
    x = torch.randn(ctx.batch, WIDTH)
    if ctx.dtype != torch.int8:
        return model.to(ctx.device, ctx.dtype), (x.to(ctx.device, ctx.dtype),)
    if ctx.device != "cpu":
        ctx.skip("torch quantises dynamically only on the CPU")
    return torch.ao.quantization.quantize_dynamic(model, {nn.Linear}, torch.qint8), (x,)
