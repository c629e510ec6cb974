"""Backends that use a TorchScript trace, alone or with one of its fusers."""

from typing import Any

import torch

from ..outcomes import Skip
from ..workload import Workload
from . import Compiled
from .flat import Flat, refuse_reset_state

_PROFILING_CALLS = 3


def traced(workload: Workload) -> Compiled:
    flat, module = trace(workload)
    return Compiled(flat.unflatten(module))


def optimized(workload: Workload) -> Compiled:
    require(torch.jit, "optimize_for_inference")
    flat, module = trace(workload)
    refuse_reset_state(workload, flat)
    return Compiled(flat.unflatten(torch.jit.optimize_for_inference(module.eval())))


def static_runtime(workload: Workload) -> Compiled:
    require(torch._C, "_jit_to_static_module")
    flat, module = trace(workload)
    refuse_reset_state(workload, flat)
    return Compiled(flat.unflatten(torch._C._jit_to_static_module(module.eval()._c)))


def require(module: Any, name: str) -> None:
    if not hasattr(module, name):
        raise Skip(f"torch {torch.__version__} has no {module.__name__}.{name}")


def trace(workload: Workload) -> tuple[Flat, Any]:
    require(torch.jit, "trace")
    flat = Flat(workload)
    with workload.preserved():
        return flat, trace_module(flat, flat.inputs)


def trace_module(module: Any, inputs: tuple[Any, ...]) -> Any:
    # The tracer's own check would take random numbers and changed inputs for mistakes.
    traced = torch.jit.trace(module, inputs, check_trace=False)
    if not isinstance(traced, torch.jit.ScriptModule) or traced is module:
        raise Skip("TorchScript is switched off, so this would be eager's time")
    return traced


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
