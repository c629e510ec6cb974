"""A BERT-style transformer encoder that classifies sentences."""

from typing import Any

import torch
from _transformer import Block, Embedding
from torch import Tensor, nn

VOCABULARY, LENGTH, WIDTH, HEADS, LAYERS = 4096, 64, 128, 4, 2


class Encoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embedding = Embedding(VOCABULARY, LENGTH, WIDTH)
        self.blocks = nn.Sequential(*(Block(WIDTH, HEADS, causal=False) for _ in range(LAYERS)))
        self.classifier = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 4))

    def forward(self, tokens: Tensor) -> Tensor:
        return self.classifier(self.blocks(self.embedding(tokens)).mean(dim=1))


def build(ctx: Any) -> tuple:
    tokens = torch.randint(VOCABULARY, (ctx.batch, LENGTH)).to(ctx.device)
    return Encoder().to(ctx.device, ctx.dtype).train(ctx.mode == "train"), (tokens,)
