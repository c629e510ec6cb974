"""One matrix product. Eager is `torch.matmul`, and each tile configuration is a backend."""

from typing import Any

import torch


def build(ctx: Any) -> tuple:
    m, n, k = (ctx.params[size] for size in "mnk")
    # With these, every partial sum is an integer that even float16 holds, up to a k of 2048.
    ctx.operands = torch.randint(-1, 2, (m, k)), torch.randint(-1, 2, (k, n))
    ctx.work(flops=2 * m * n * k, bytes=(m * k + k * n + m * n) * ctx.dtype.itemsize)
    return torch.matmul, tuple(operand.to(ctx.device, ctx.dtype) for operand in ctx.operands)


def check(ctx: Any, output: torch.Tensor) -> None:
    left, right = (operand.double() for operand in ctx.operands)
    if wrong := int((output.double().cpu() != left @ right).sum()):
        raise ValueError(f"{wrong} of {output.numel()} values are not exact")
