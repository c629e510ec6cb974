"""A BERT-style transformer encoder that classifies sentences."""

from typing import Any

import torch
from _transformer import Block, Embedding
from torch import Tensor, nn

VOCABULARY = 4096
# Length, width, heads and layers.
SMALL, LARGE = (64, 128, 4, 2), (128, 768, 12, 4)


class Encoder(nn.Module):
    def __init__(self, length: int, width: int, heads: int, layers: int) -> None:
        super().__init__()
        self.embedding = Embedding(VOCABULARY, length, width)
        self.blocks = nn.Sequential(*(Block(width, heads, causal=False) for _ in range(layers)))
        self.classifier = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 4))

    def forward(self, tokens: Tensor) -> Tensor:
        return self.classifier(self.blocks(self.embedding(tokens)).mean(dim=1))


def build(ctx: Any) -> tuple:
    length, *sizes = LARGE if ctx.device == "cuda" else SMALL
    tokens = torch.randint(VOCABULARY, (ctx.batch, length)).to(ctx.device)
    return Encoder(length, *sizes).to(ctx.device, ctx.dtype).train(ctx.mode == "train"), (tokens,)
