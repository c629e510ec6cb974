"""Convolutions whose images and weights have their channels first or last in memory."""

from typing import Any

import torch
from torch import nn

CHANNELS, PIXELS = 32, 32
FORMATS = {"contiguous": torch.contiguous_format, "channels_last": torch.channels_last}


def build(ctx: Any) -> tuple:
    model = nn.Sequential()
    for _ in range(2):
        model.extend([nn.Conv2d(CHANNELS, CHANNELS, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)])
    images = torch.randn(ctx.batch, CHANNELS, PIXELS, PIXELS)
    layout = FORMATS[ctx.params["layout"]]
    model, images = (x.to(ctx.device, ctx.dtype, memory_format=layout) for x in (model, images))
    return model.eval(), (images,)
