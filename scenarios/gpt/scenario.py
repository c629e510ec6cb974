"""A GPT-style decoder that predicts the next token at every position of a prompt."""

from typing import Any

import torch
from _transformer import Block, Embedding
from torch import Tensor, nn
from torch.nn import functional

VOCABULARY, LENGTH, WIDTH, HEADS, LAYERS = 1024, 128, 128, 4, 2


def build(ctx: Any) -> tuple:
    model = nn.Sequential(
        Embedding(VOCABULARY, LENGTH, WIDTH),
        *(Block(WIDTH, HEADS, causal=True) for _ in range(LAYERS)),
        nn.LayerNorm(WIDTH),
        nn.Linear(WIDTH, VOCABULARY, bias=False),
    )
    text = torch.randint(VOCABULARY, (ctx.batch, LENGTH + 1)).to(ctx.device)
    ctx.next_tokens = text[:, 1:].flatten()
    return model.to(ctx.device, ctx.dtype).train(ctx.mode == "train"), (text[:, :-1].contiguous(),)


def loss(ctx: Any, logits: Tensor) -> Tensor:
    return functional.cross_entropy(logits.flatten(0, 1).float(), ctx.next_tokens)
