"""The ways to execute a workload.

A backend is a function from a `Workload` to a `Compiled`. It raises `Skip` where it cannot run,
and where the time would really be another backend's.
"""

from __future__ import annotations

import dataclasses
import functools
import importlib.util
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ..devices import NAMES as DEVICE_NAMES
from ..devices import Device
from ..devices import load as load_device
from ..outcomes import Skip, Stop

if TYPE_CHECKING:
    from ..spec import Spec
    from ..workload import Workload

MODES = ("inference", "train", "step")


@dataclasses.dataclass(frozen=True)
class Compiled:
    """What a backend returns. Only `fn` is needed; the rest prove or describe its work."""

    fn: Callable[..., Any]
    """Takes and returns what the scenario's own callable does."""
    verify: Callable[[], None] = lambda: None
    """Raises unless the calls so far really went through this backend."""
    compilations: Callable[[], int] = lambda: 0
    """A count that rises with each compilation; it must not change while calls are timed."""
    cache_state: Callable[[], str | None] = lambda: None
    """`cold` or `warm`, for a backend with a compile cache."""
    notes: Sequence[str] = ()
    """What a reader of the time should know. A list may grow until the warm-up ends."""
    metrics: Callable[[], Mapping[str, tuple[float, str]]] = dict
    """Values and units by name, asked for once the first calls are checked."""
    hint: str = ""
    """Added to the reason if the output is wrong."""


@dataclasses.dataclass(frozen=True)
class Backend:
    entry: str  # module:function, imported only inside a toolchain
    modes: tuple[str, ...] = MODES
    devices: tuple[str, ...] = DEVICE_NAMES
    # Slow imports that the parent makes once for all its arms. It also calls a `module:function`.
    preloads: tuple[str, ...] = ()
    takes_options: bool = False
    option_names: tuple[str, ...] = ()  # if empty, any option may be given
    packages: tuple[str, ...] = ()
    needs_compiler: bool = False
    needs_torchscript: bool = False
    needs_whole_call: bool = False  # it records one call, so a result must not come in steps
    parallel: bool = False  # slow to compile, and times nothing while it does
    tunes: bool = False  # times things as it compiles, so the machine must be quiet
    has_own_allocator: bool = False  # so torch cannot tell how much GPU memory it takes
    takes_ranks: bool = True  # False if it exports the workload, or runs parts of it by the clock
    options: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # a suite's override them


_DYNAMO = ("torch._dynamo",)
_INDUCTOR = (
    *(*_DYNAMO, "torch._inductor.compile_fx", "torch.export._trace", "torch.utils.cpp_extension"),
    "torch._inductor.codecache:torch_key",  # hashes torch's sources, once for each process
)
_INFERENCE = ("inference",)
_CUDA = ("cuda",)
_inductor = functools.partial(Backend, preloads=_INDUCTOR, takes_options=True, needs_compiler=True)
_traced = functools.partial(
    Backend, modes=("inference", "train"), needs_torchscript=True, needs_whole_call=True
)
_tuner = functools.partial(
    Backend,
    preloads=_INDUCTOR,
    takes_options=True,
    tunes=True,
    takes_ranks=False,
    option_names=("candidates", "candidate-timeout"),
)

BACKENDS = {
    "eager": Backend(".:eager"),
    "dynamo": Backend(
        ".torch_compile:dynamo",
        preloads=_DYNAMO,
        takes_options=True,
        option_names=("coverage",),
        parallel=True,
    ),
    "inductor": _inductor(".torch_compile:inductor", parallel=True),
    "inductor-dynamic": _inductor(".torch_compile:inductor_dynamic", parallel=True),
    "inductor-cudagraphs": _inductor(".torch_compile:inductor_cudagraphs", devices=_CUDA),
    "max-autotune": _inductor(".torch_compile:max_autotune", tunes=True),
    "aoti": _inductor(
        ".aoti:aoti",
        modes=_INFERENCE,
        preloads=(),
        parallel=True,
        needs_whole_call=True,
        has_own_allocator=True,
        takes_ranks=False,
    ),
    "ts": _traced(".torchscript:traced"),
    "ofi": _traced(".torchscript:optimized", modes=_INFERENCE),
    "sr": _traced(".torchscript:static_runtime", modes=_INFERENCE, devices=("cpu",)),
    "nnc": _traced(".torchscript:nnc"),
    "nvfuser": _traced(".torchscript:nvfuser"),
    "onnx": Backend(
        ".onnx:onnx",
        modes=_INFERENCE,
        devices=("cpu", "cuda"),
        preloads=(*_DYNAMO, "onnxscript"),
        has_own_allocator=True,
        needs_whole_call=True,
        takes_ranks=False,
        packages=("onnx", "onnxscript", "onnxruntime"),
        parallel=True,
    ),
    "trt": Backend(
        ".tensorrt:trt",
        modes=_INFERENCE,
        devices=_CUDA,
        packages=("torch_tensorrt",),
        needs_whole_call=True,
        takes_options=True,
        tunes=True,
        has_own_allocator=True,
    ),
    "cudagraphs": Backend(
        ".cuda_graphs:eager", modes=_INFERENCE, devices=_CUDA, needs_whole_call=True
    ),
    "cudagraphs-ts": _traced(".cuda_graphs:traced", modes=_INFERENCE, devices=_CUDA),
    "fixed1": _traced(".tuning.candidates:fixed1", preloads=_DYNAMO, parallel=True),
    "fixed2": _traced(".tuning.candidates:fixed2", modes=_INFERENCE, devices=_CUDA),
    "online-autotune": _tuner(".tuning.autotune:online"),
    "offline-autotune": _tuner(".tuning.autotune:offline"),
}


def eager(workload: Workload) -> Compiled:
    """The callable as it is. Every other backend is checked against this one."""
    return Compiled(workload.fn)


def backend_of(spec: Spec) -> Backend:
    return Backend(**spec.recipe) if spec.recipe else BACKENDS[spec.backend]


def require(spec: Spec) -> None:
    """Skips what is known to be impossible, before the scenario is built."""
    backend = backend_of(spec)
    if spec.backend != "eager" and not spec.has_torch:
        raise Skip(f"{spec.backend} needs torch, which this toolchain lacks")
    if spec.mode not in backend.modes:
        raise Skip(f"{spec.backend} cannot run in {spec.mode} mode")
    if spec.device not in backend.devices:
        raise Skip(f"{spec.backend} cannot run on {spec.device}")
    if spec.ranks and not backend.takes_ranks:
        raise Skip(f"{spec.backend} cannot run a scenario with ranks")
    for package in backend.packages:
        if importlib.util.find_spec(package) is None:
            raise Skip(f"{spec.backend} needs {package}; add it to the toolchain's requires")
    if backend.needs_compiler:
        require_compiler(load_device(spec.device, None))


def require_compiler(device: Device, ahead_of_time: bool = False) -> None:
    if reason := device.missing_compiler(ahead_of_time):
        raise Skip(reason)


def find(entry: str, spec: Spec) -> Callable[..., Any]:
    """Imports `module:function` from benchenv's backends, a helper, a dep or the project."""
    module, _, function = entry.partition(":")
    if not module.startswith(".") and spec.root not in sys.path:
        sys.path.append(spec.root)
    found: Callable[..., Any] = getattr(importlib.import_module(module, __name__), function)
    return found


def compile_with(workload: Workload) -> Compiled:
    spec = workload.spec
    if workload.lazy and backend_of(spec).needs_whole_call:
        raise Skip(f"{spec.backend} cannot run an iterator or a coroutine")
    made = find(backend_of(spec).entry, spec)(workload)
    compiled = made if isinstance(made, Compiled) else Compiled(made)
    if not callable(compiled.fn):
        got = type(compiled.fn).__name__
        raise Stop("failed", f"the backend {spec.backend} must return a callable, not {got}")
    if compiled.fn is workload.fn and spec.backend != "eager":
        raise Skip(f"{spec.backend} left the callable as it was, so this would be eager's time")
    return compiled
