"""Stands in for torch on a GPU: `cuda.launch` returns at once, and the work finishes later."""

import fcntl
import os
import time
from types import SimpleNamespace

FLUSH_SECONDS = 0.3

_busy_until = 0.0
_is_cached = False
_reserved = _peak = 0
_owner = None  # the process that initialised the device


def _initialise():
    global _owner
    if _owner not in (None, os.getpid()):
        raise RuntimeError("Cannot re-initialize CUDA in forked subprocess")
    _owner = os.getpid()


def _occupy(seconds):
    global _busy_until
    _initialise()
    _busy_until = max(_busy_until, time.perf_counter()) + seconds


def _launch(seconds, more_if_cold=0):
    global _is_cached
    _occupy(seconds + more_if_cold * (not _is_cached))
    _is_cached = True


def _reserve(size):
    global _reserved, _peak
    _reserved += size
    _peak = max(_peak, _reserved)


def _forget_peak():
    global _peak
    _peak = _reserved


def _fill_the_card(complaint="CUDA out of memory. Tried to allocate 20.00 GiB"):
    """Until this process ends."""
    try:
        fcntl.flock(os.open(os.environ["HF_CARD"], os.O_CREAT), fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise RuntimeError(complaint) from None


def empty(size, dtype, device):
    def overwrite():
        global _is_cached
        _occupy(FLUSH_SECONDS)
        _is_cached = False

    _reserve(size)
    return SimpleNamespace(zero_=overwrite)


class _Event:
    def __init__(self, enable_timing):
        assert enable_timing

    def record(self):
        self.reached = max(_busy_until, time.perf_counter())

    def elapsed_time(self, end):
        assert end.reached <= time.perf_counter(), "the event has not been reached yet"
        return (end.reached - self.reached) * 1e3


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
float32, uint8 = "float32", "uint8"
set_num_threads = set_float32_matmul_precision = set_grad_enabled = manual_seed = _nothing
version = SimpleNamespace(cuda="13.0")
backends = SimpleNamespace(
    cudnn=SimpleNamespace(allow_tf32=False), mps=SimpleNamespace(is_available=_nothing)
)
nn = SimpleNamespace(Module=type("Module", (), {}))
cuda = SimpleNamespace(
    is_available=lambda: not _initialise(),
    is_initialized=lambda: _owner == os.getpid(),
    get_device_name=lambda: "Simulated",
    max_memory_allocated=lambda: 0,
    max_memory_reserved=lambda: _peak,
    reset_peak_memory_stats=_forget_peak,
    empty_cache=_nothing,
    current_device=lambda: 0,
    get_device_properties=lambda _: SimpleNamespace(uuid="bbbb-2"),
    Event=_Event,
    reserve=_reserve,
    fill_the_card=_fill_the_card,
    _sleep=lambda cycles: _occupy(cycles / 2e9),
    launch=_launch,
    synchronize=_synchronize,
)


def get_float32_matmul_precision():
    return "highest"


def get_num_threads():
    return 1


default_generator = SimpleNamespace(manual_seed=_nothing)
