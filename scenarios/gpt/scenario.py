"""A GPT-style decoder that predicts the next token at every position of a prompt."""

from typing import Any

import torch
from _transformer import Block, Embedding
from torch import Tensor, nn
from torch.nn import functional

SMALL, LARGE = (1024, 128, 128, 4, 2), (4096, 256, 768, 12, 4)


def build(ctx: Any) -> tuple:
    vocabulary, length, width, heads, layers = LARGE if ctx.device == "cuda" else SMALL
    model = nn.Sequential(
        Embedding(vocabulary, length, width),
        *(Block(width, heads, causal=True) for _ in range(layers)),
        nn.LayerNorm(width),
        nn.Linear(width, vocabulary, bias=False),
    )
    text = torch.randint(vocabulary, (ctx.batch, length + 1)).to(ctx.device)
    ctx.next_tokens = text[:, 1:].flatten()
    return model.to(ctx.device, ctx.dtype).train(ctx.mode == "train"), (text[:, :-1].contiguous(),)


def loss(ctx: Any, logits: Tensor) -> Tensor:
    return functional.cross_entropy(logits.flatten(0, 1).float(), ctx.next_tokens)
