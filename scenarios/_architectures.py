"""Real architectures from `transformers`, built from a configuration with random weights.

Nothing is downloaded. They keep their layers' structure, with fewer layers and a smaller
vocabulary than the published models, so that a laptop compiles them in seconds.
"""

from typing import Any

import torch
from torch import Tensor, nn

LAYERS, VOCABULARY, LENGTH = 2, 4096, 64
TOKENS = {"vocab_size": VOCABULARY, "bos_token_id": 1, "eos_token_id": 2}


def tokens(ctx: Any) -> Tensor:
    return torch.randint(3, VOCABULARY, (ctx.batch, LENGTH)).to(ctx.device)


def images(ctx: Any) -> Tensor:
    return torch.randn(ctx.batch, 3, 224, 224).to(ctx.device, ctx.dtype)


def workload(ctx: Any, model: nn.Module, **inputs: Tensor) -> tuple:
    return model.to(ctx.device, ctx.dtype).train(ctx.mode == "train"), (), inputs
