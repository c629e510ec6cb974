"""A fused operator from the C++ extension in examples/fused_ops, beside the same in plain torch."""

from typing import Any

import fused_ops
import torch
from torch import Tensor


def plain(x: Tensor, bias: Tensor) -> Tensor:
    return torch.relu(x + bias)


def build(ctx: Any) -> tuple:
    ctx.inputs = torch.randn(ctx.batch, 1024), torch.randn(1024)
    ctx.work(bytes=2 * ctx.inputs[0].nbytes)
    return fused_ops.bias_relu if ctx.params["fused"] else plain, ctx.inputs


def check(ctx: Any, output: Tensor) -> None:
    torch.testing.assert_close(output, plain(*ctx.inputs))
