"""A DLRM-style recommender: pooled embeddings and dense features, crossed pairwise."""

from typing import Any

import torch
from torch import Tensor, nn

TABLES, IDS_IN_A_BAG, DENSE = 4, 16, 13


def pool(bag: nn.EmbeddingBag, ids: Tensor) -> Tensor:
    # ONNX spells a bag as a loop over the batch, which takes seconds at a GPU's sizes.
    return nn.functional.embedding(ids, bag.weight).mean(1) if ids.is_cuda else bag(ids)


class Recommender(nn.Module):
    def __init__(self, rows: int, width: int) -> None:
        super().__init__()
        self.bags = nn.ModuleList(nn.EmbeddingBag(rows, width, mode="mean") for _ in range(TABLES))
        self.bottom = nn.Sequential(nn.Linear(DENSE, 128), nn.ReLU(), nn.Linear(128, width))
        crossed = (TABLES + 1) ** 2
        self.top = nn.Sequential(nn.Linear(width + crossed, 256), nn.ReLU(), nn.Linear(256, 1))

    def forward(self, dense: Tensor, ids: Tensor) -> Tensor:
        summary = self.bottom(dense)
        pooled = [pool(bag, ids[table]) for table, bag in enumerate(self.bags)]
        features = torch.stack([summary, *pooled], dim=1)
        crosses = features @ features.transpose(1, 2)
        return self.top(torch.cat([summary, crosses.flatten(1)], dim=1)).sigmoid()


def build(ctx: Any) -> tuple:
    rows, width = (200_000, 128) if ctx.device == "cuda" else (20_000, 32)
    dense = torch.randn(ctx.batch, DENSE).to(ctx.device, ctx.dtype)
    ids = torch.randint(rows, (TABLES, ctx.batch, IDS_IN_A_BAG)).to(ctx.device)
    model = Recommender(rows, width).to(ctx.device, ctx.dtype)
    return model.train(ctx.mode == "train"), (dense, ids)


def check(ctx: Any, clicks: Tensor) -> None:
    assert clicks.shape == (ctx.batch, 1), "one prediction for each user"
    assert ((clicks >= 0) & (clicks <= 1)).all(), "predictions are probabilities"
