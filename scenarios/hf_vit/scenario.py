"""A vision transformer with the width and patches of ViT-B/16."""

from typing import Any

from _architectures import LAYERS, images, workload
from transformers import ViTConfig, ViTForImageClassification


def build(ctx: Any) -> tuple:
    config = ViTConfig(num_hidden_layers=LAYERS, num_labels=1000)
    return workload(ctx, ViTForImageClassification(config), pixel_values=images(ctx))
