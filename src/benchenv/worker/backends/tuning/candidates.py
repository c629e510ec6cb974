"""The ways to run one captured graph."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch

from ... import runtime
from ...outcomes import Skip, Stop
from ...verify import checks
from ...workload import Function, Workload
from .. import find, replays, require_compiler
from ..scripted.torchscript import require, trace_module
from ..torch_compile import inductor_options

Candidate = Callable[[Any, list[Any]], Function]


def copies(inputs: list[Any], wide: bool = False) -> list[Any]:
    """Inputs that a trial may change, with their strides."""
    from torch._dynamo.utils import clone_input

    def clone(tensor: Any) -> Any:
        values = (
            tensor.detach().double() if wide and tensor.is_floating_point() else tensor.detach()
        )
        duplicate = clone_input(values).requires_grad_(tensor.requires_grad)
        return duplicate if tensor.is_leaf else duplicate.clone()

    return [clone(value) if isinstance(value, torch.Tensor) else value for value in inputs]


@contextlib.contextmanager
def trial(workload: Workload) -> Iterator[None]:
    """Starts from a known seed, and leaves the workload's random numbers and modes as they were."""
    from torch._dynamo.utils import preserve_rng_state

    with preserve_rng_state(), torch.set_grad_enabled(torch.is_grad_enabled()):
        workload.device.seed(runtime.SEED)
        yield


def eager(_workload: Workload, graph: Any, _inputs: list[Any]) -> Function:
    return graph.forward  # type: ignore[no-any-return]


def traced(workload: Workload, graph: Any, inputs: list[Any]) -> Any:
    require(torch.jit, "trace")
    with trial(workload):
        return trace_module(graph, tuple(copies(inputs)))


def optimized(workload: Workload, graph: Any, inputs: list[Any]) -> Any:
    if workload.spec.mode != "inference":
        raise Skip("it is for inference only")
    require(torch.jit, "optimize_for_inference")
    return torch.jit.optimize_for_inference(traced(workload, graph, inputs).eval())


def replayed(workload: Workload, graph: Any, inputs: list[Any]) -> Function:
    """The trace, as a CUDA graph."""
    if workload.spec.mode != "inference":
        raise Skip("it is for inference only")
    replays.require_on_device(workload, inputs)
    tried = copies(inputs)
    before = list(map(checks.version, tried))
    with trial(workload):
        graph(*tried)
    changed = {n for n, tensor in enumerate(tried) if checks.version(tensor) != before[n]}
    return replays.for_captured_graph(workload, traced(workload, graph, inputs), inputs, changed)


def inductor(workload: Workload, graph: Any, inputs: list[Any]) -> Any:
    from torch._functorch import config
    from torch._inductor.compile_fx import compile_fx

    require_compiler(workload.device)
    # The backward pass is tried while dynamo is still at work, when it could not be compiled.
    at_once = "force_non_lazy_backward_lowering"
    with config.patch({at_once: True} if hasattr(config, at_once) else {}):
        return compile_fx(graph, inputs, config_patches=inductor_options(workload, {}))


_OWN = {"eager": eager, "ts": traced, "ofi": optimized, "inductor": inductor}
_ON_CUDA = {"cudagraphs-ts": replayed}


def chosen(workload: Workload) -> dict[str, Candidate]:
    """Eager always takes part, so that every graph has a winner."""
    own = _OWN | (_ON_CUDA if workload.device.has_cuda_graphs else {})
    names = workload.options.get("candidates", list(own))
    found: dict[str, Candidate] = {}
    for name in ["eager", *names]:
        if name in own:
            found[name] = functools.partial(own[name], workload)
        elif ":" in str(name):
            found[name] = find(name, workload.spec)
        else:
            raise Stop(
                "failed", f"unknown candidate {name!r}; give {', '.join(own)} or module:function"
            )
    return found


def conditions(workload: Workload) -> list[object]:
    """What a verdict on the candidates rests on, beside the graph and the environment."""
    own = [function for name, function in chosen(workload).items() if ":" in name]
    files = [getattr(sys.modules.get(function.__module__), "__file__", None) for function in own]
    code = [Path(file).read_bytes() for file in files if file]
    return [workload.options, code, workload.device.missing_compiler()]
