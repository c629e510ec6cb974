"""Sums one tensor over all ranks, as data parallelism does with the gradients."""

from typing import Any

import torch
from torch import Tensor, distributed


def build(ctx: Any) -> tuple:
    ctx.buffer = torch.empty(ctx.params["elements"], device=ctx.device, dtype=ctx.dtype)
    ctx.work(bytes=ctx.buffer.nbytes)

    def all_reduce(buffer: Tensor) -> Tensor:
        distributed.all_reduce(buffer)
        return buffer

    return all_reduce, (ctx.buffer,)


def reset(ctx: Any) -> None:
    ctx.buffer.fill_(ctx.rank + 1)


def check(ctx: Any, output: Tensor) -> bool:
    return bool((output == ctx.ranks * (ctx.ranks + 1) / 2).all())
