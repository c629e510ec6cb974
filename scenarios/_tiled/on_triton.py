"""A backend that replaces `torch.matmul` with a tiled Triton kernel."""

from collections.abc import Callable
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from _tiled import matrices


@triton.jit
def product_kernel(
    left: tl.tensor,
    right: tl.tensor,
    product: tl.tensor,
    m: tl.constexpr,
    n: tl.constexpr,
    k: tl.constexpr,
    tile_m: tl.constexpr,
    tile_n: tl.constexpr,
    tile_k: tl.constexpr,
) -> None:
    rows = (tl.program_id(0) * tile_m + tl.arange(0, tile_m))[:, None]
    columns = (tl.program_id(1) * tile_n + tl.arange(0, tile_n))[None, :]
    total = tl.zeros((tile_m, tile_n), tl.float32)
    for start in range(0, k, tile_k):
        depths = start + tl.arange(0, tile_k)
        across, down = depths[None, :], depths[:, None]
        band = tl.load(left + rows * k + across, (rows < m) & (across < k), 0.0)
        strip = tl.load(right + down * n + columns, (down < k) & (columns < n), 0.0)
        # Triton's default is TF32, which `torch.matmul` is denied here.
        total = tl.dot(band, strip, total, input_precision="ieee")
    inside = (rows < m) & (columns < n)
    tl.store(product + rows * n + columns, total.to(product.dtype.element_ty), inside)


def tiled(workload: Any) -> Callable[[Tensor, Tensor], Tensor]:
    left, right = matrices(workload, (torch.float16, torch.bfloat16, torch.float32))
    (m, k), n, tile = left.shape, right.shape[1], workload.options["tile"]
    if max(m * k, k * n, m * n) >= 2**31:
        workload.skip("the Triton kernel's offsets have 32 bits")
    launch = product_kernel[triton.cdiv(m, tile[0]), triton.cdiv(n, tile[1])]
    settings = {"num_warps": workload.options["warps"], "num_stages": workload.options["stages"]}

    def matmul(left: Tensor, right: Tensor) -> Tensor:
        product = left.new_empty(m, n)
        launch(left, right, product, m, n, k, *tile, **settings)
        return product

    return matmul
