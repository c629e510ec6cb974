"""The ways to execute a workload.

A backend is a function from a `Workload` to a `Compiled`. It raises `Skip` where it cannot exist,
and never lets another backend's time pass under its name.
"""

from __future__ import annotations

import dataclasses
import importlib.util
import os
import shutil
import sys
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from ..outcomes import Skip

if TYPE_CHECKING:
    from ..spec import Spec
    from ..workload import Workload


@dataclasses.dataclass(frozen=True)
class Compiled:
    fn: Callable[..., Any]
    """Takes and returns what the scenario's own callable does."""
    verify: Callable[[], None] = lambda: None
    """Raises unless the calls so far really went through this backend."""
    compilations: Callable[[], int] = lambda: 0
    """A count that rises with each compilation; it must stand still while calls are timed."""
    cache_state: Callable[[], str | None] = lambda: None
    """`cold` or `warm`, for a backend with a compile cache."""
    notes: tuple[str, ...] = ()
    """What a reader of the time should know."""


@dataclasses.dataclass(frozen=True)
class Backend:
    entry: str  # module:function, imported only inside a toolchain
    modes: tuple[str, ...] = ("inference", "train", "step")
    devices: tuple[str, ...] = ("cpu", "cuda", "mps")
    preloads: tuple[str, ...] = ()  # slow imports that the parent makes once for all its arms
    takes_options: bool = False
    packages: tuple[str, ...] = ()
    needs_compiler: bool = False
    needs_torchscript: bool = False


_DYNAMO = ("torch._dynamo",)
_INDUCTOR = (*_DYNAMO, "torch._inductor.compile_fx", "torch.export._trace")
_INFERENCE = ("inference",)

BACKENDS = {
    "eager": Backend(".eager:eager"),
    "dynamo": Backend(".torch_compile:dynamo", preloads=_DYNAMO),
    "inductor": Backend(
        ".torch_compile:inductor", preloads=_INDUCTOR, takes_options=True, needs_compiler=True
    ),
    "ts": Backend(".torchscript:traced", modes=("inference", "train"), needs_torchscript=True),
    "ofi": Backend(".torchscript:optimized", modes=_INFERENCE, needs_torchscript=True),
    "sr": Backend(
        ".torchscript:static_runtime", modes=_INFERENCE, needs_torchscript=True, devices=("cpu",)
    ),
    "onnx": Backend(
        ".onnx:onnx",
        modes=_INFERENCE,
        devices=("cpu",),
        preloads=(*_DYNAMO, "onnxscript"),
        packages=("onnx", "onnxscript", "onnxruntime"),
    ),
}


def require(spec: Spec) -> None:
    """Skips what is known to be impossible, before the scenario is built."""
    backend = BACKENDS[spec.backend]
    if spec.backend != "eager" and not spec.has_torch:
        raise Skip(f"{spec.backend} needs torch, which this toolchain lacks")
    if spec.mode not in backend.modes:
        raise Skip(f"{spec.backend} cannot run in {spec.mode} mode")
    if spec.device not in backend.devices:
        raise Skip(f"{spec.backend} cannot run on {spec.device}")
    for package in backend.packages:
        if importlib.util.find_spec(package) is None:
            raise Skip(f"{spec.backend} needs {package}; add it to the toolchain's requires")
    if backend.needs_compiler and spec.device == "cpu" and (lack := missing_compiler(os.environ)):
        raise Skip(lack)


def missing_compiler(variables: Mapping[str, str]) -> str | None:
    compiler = variables.get("CXX") or ("clang++" if sys.platform == "darwin" else "g++")
    if shutil.which(compiler) or shutil.which(compiler.partition(" ")[0]):
        return None
    return f"it takes a C++ compiler, and {compiler} is missing; install it or set CXX"


def compile_with(workload: Workload) -> Compiled:
    module, _, function = BACKENDS[workload.spec.backend].entry.partition(":")
    compiled: Compiled = getattr(importlib.import_module(module, __name__), function)(workload)
    return compiled
