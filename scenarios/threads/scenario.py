"""A matrix product. benchenv itself applies the parameter `threads`."""

from typing import Any

import torch

SIZE = 512


def build(ctx: Any) -> tuple:
    return torch.matmul, tuple(torch.randn(SIZE, SIZE).to(ctx.dtype) for _ in range(2))
