"""Image classification with timm's resnet18."""

from typing import Any

from _pretrained import images
from timm import create_model

NAME = "timm/resnet18.a1_in1k"


def build(ctx: Any) -> tuple:
    model = create_model(f"local-dir:{ctx.model_path(NAME)}", pretrained=True).eval()
    ctx.work(items=ctx.batch, unit="image")
    return model.to(ctx.device, ctx.dtype), (images(ctx),)
