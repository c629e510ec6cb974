"""Image classification with timm's resnet18."""

from typing import Any

import timm
import torch

NAME = "timm/resnet18.a1_in1k"


def build(ctx: Any) -> tuple:
    model = timm.create_model(f"local-dir:{ctx.model_path(NAME)}", pretrained=True).eval()
    images = torch.randn(ctx.batch, 3, 224, 224).to(ctx.device, ctx.dtype)
    ctx.work(items=ctx.batch, unit="image")
    return model.to(ctx.device, ctx.dtype), (images,)
