"""ResNet-18, whole."""

from typing import Any

from _architectures import images, workload
from transformers import ResNetConfig, ResNetForImageClassification


def build(ctx: Any) -> tuple:
    config = ResNetConfig(
        layer_type="basic", depths=[2, 2, 2, 2], hidden_sizes=[64, 128, 256, 512], num_labels=1000
    )
    return workload(ctx, ResNetForImageClassification(config), pixel_values=images(ctx))
