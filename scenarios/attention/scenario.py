"""Causal attention, written by hand or by `scaled_dot_product_attention`."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

HEADS, WIDTH = 4, 64


def by_hand(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    scores = query @ key.transpose(-2, -1) / WIDTH**0.5
    later = torch.ones(scores.shape[-2:], dtype=torch.bool, device=scores.device).triu(1)
    return scores.masked_fill(later, float("-inf")).softmax(dim=-1) @ value


def fused(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    return functional.scaled_dot_product_attention(query, key, value, is_causal=True)


def build(ctx: Any) -> tuple:
    shape = (ctx.batch, HEADS, ctx.params["seq"], WIDTH)
    inputs = tuple(torch.randn(shape).to(ctx.device, ctx.dtype) for _ in range(3))
    return {"manual": by_hand, "sdpa": fused}[ctx.params["attention"]], inputs
