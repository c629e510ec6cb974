"""TorchScript with one of its fusers, which must really fuse."""

from __future__ import annotations

import torch

from ...outcomes import Skip
from ...workload import Workload
from .. import Compiled
from .torchscript import require, trace

_PROFILING_CALLS = 3


def nnc(workload: Workload) -> Compiled:
    require(torch.jit, "trace")
    if not workload.device.is_accelerator and not torch._C._llvm_enabled():
        raise Skip(f"torch {torch.__version__} is built without LLVM, which nnc needs on the CPU")
    return _fused(workload, "fuser1", "TensorExprGroup")


def nvfuser(workload: Workload) -> Compiled:
    require(torch.jit, "trace")
    torch._C._jit_set_nvfuser_enabled(True)
    if not torch._C._jit_nvfuser_enabled():
        raise Skip(
            f"torch {torch.__version__} has no nvfuser in TorchScript; its switch does nothing"
        )
    return _fused(workload, "fuser2", "CudaFusionGroup")


def _fused(workload: Workload, fuser: str, group: str) -> Compiled:
    flat, module = trace(workload)
    with torch.jit.fuser(fuser), workload.preserved():
        for _ in range(_PROFILING_CALLS):
            module(*flat.inputs)
        if group not in str(torch.jit.last_executed_optimized_graph()):
            raise Skip(f"{workload.spec.backend} fused nothing, so this would be ts's time")
    return Compiled(flat.unflatten(module))
