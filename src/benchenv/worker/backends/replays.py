"""Records a function's kernels as a CUDA graph, and replays them."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import torch

from ..outcomes import Skip
from ..verify import checks
from ..workload import Function, Workload

_WARM_UPS = 4  # TorchScript must have profiled and optimised before it is recorded


def require_on_device(workload: Workload, values: Sequence[Any]) -> None:
    device = workload.spec.device
    if not all(torch.is_tensor(value) and value.device.type == device for value in values):
        raise Skip("a CUDA graph would leave out the work on tensors that are not on the GPU")


@contextlib.contextmanager
def _refusing_to_wait() -> Iterator[None]:
    """A wait would break the capture, and that leaves torch's allocator unfit for further use."""
    mode = torch.cuda.get_sync_debug_mode()
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(mode)


def record(
    workload: Workload, function: Function, inputs: Sequence[Any], fixed: Collection[int] = ()
) -> Function:
    """Each call copies its inputs in, and the next call overwrites its outputs.

    The inputs at the places `fixed` are read where they are, and must not be changed.
    """
    from torch._dynamo.utils import clone_input, preserve_rng_state

    own = [t if place in fixed else clone_input(t.detach()) for place, t in enumerate(inputs)]
    before = list(map(checks.version, own))
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with preserve_rng_state(), torch.cuda.stream(stream):
        for _ in range(_WARM_UPS):
            function(*own)
        with _refusing_to_wait():
            function(*own)
        with torch.cuda.graph(graph, stream=stream):
            outputs = function(*own)
    torch.cuda.current_stream().wait_stream(stream)
    require_on_device(workload, workload.tensors_in(outputs))
    copied = [place for place in range(len(own)) if place not in fixed]
    changed = [place for place in copied if checks.version(own[place]) != before[place]]

    def replay(*given: Any) -> Any:
        for place in copied:
            own[place].copy_(given[place])
        graph.replay()
        for place in changed:
            given[place].copy_(own[place])
        return outputs

    # The graph holds only the addresses of a traced module's constants.
    replay.keeps = function  # type: ignore[attr-defined]
    return replay


def for_captured_graph(
    workload: Workload, function: Function, inputs: list[Any], changed: Collection[int]
) -> Function:
    """Weights are among a captured graph's inputs, and copying them would be no fair cost."""
    held = set(map(id, workload.dense)) - set(map(id, workload.inputs))
    fixed = [place for place, t in enumerate(inputs) if id(t) in held and place not in changed]
    recordings: dict[tuple[int, ...], Function] = {}

    def call(*given: Any) -> Any:
        # Equal layers share a captured graph, and each has other weights.
        if not (replay := recordings.get(key := tuple(id(given[place]) for place in fixed))):
            for tried in [old for old in recordings if not held.issuperset(old)]:
                del recordings[tried]  # a tuner's, on copies of the weights
            replay = recordings[key] = record(workload, function, given, set(fixed))
        # It may be called again while these are still in use, as in a loop over layers.
        return tuple(output.clone() for output in replay(*given))

    return call
