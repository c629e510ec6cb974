"""Stands in for torch on a GPU: `cuda.launch` returns at once, and the work finishes later."""

import os
import time
from types import SimpleNamespace

_busy_until = 0.0
_owner = None  # the process that initialised the device


def _initialise():
    global _owner
    if _owner not in (None, os.getpid()):
        raise RuntimeError("Cannot re-initialize CUDA in forked subprocess")
    _owner = os.getpid()


def _launch(seconds):
    global _busy_until
    _initialise()
    _busy_until = max(_busy_until, time.perf_counter()) + seconds


def _synchronize():
    _initialise()
    time.sleep(max(0, _busy_until - time.perf_counter()))


class Tensor:
    is_nested = is_meta = requires_grad = False
    dtype, shape = "float32", (1,)

    def __init__(self, total=0, device="cpu"):
        if device == "cuda":
            _initialise()
            if "NO_KERNEL_IMAGE" in os.environ:
                raise RuntimeError("no kernel image is available for execution on the device")
        self.device, self.is_cuda = SimpleNamespace(type=device), device == "cuda"
        self.sum, self.item = lambda: self, lambda: total


def _nothing(*_):
    return None


ones = Tensor
float32 = "float32"
set_num_threads = set_float32_matmul_precision = set_grad_enabled = manual_seed = _nothing
version = SimpleNamespace(cuda="13.0")
backends = SimpleNamespace(cudnn=SimpleNamespace())
nn = SimpleNamespace(Module=type("Module", (), {}))
cuda = SimpleNamespace(
    is_available=lambda: not _initialise(),
    get_device_name=lambda: "Simulated",
    max_memory_allocated=lambda: 0,
    launch=_launch,
    synchronize=_synchronize,
)


def get_num_threads():
    return 1
