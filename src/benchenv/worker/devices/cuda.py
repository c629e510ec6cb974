"""NVIDIA's GPUs."""

import importlib.util
import os
import shutil
import statistics
from collections.abc import Callable
from typing import Any

from ..measure.timing import Timer
from ..outcomes import Skip
from ..ranks import barrier
from . import Device
from .cpu import missing_cpp_compiler

_FLUSH_BYTES = 256 * 2**20  # more than any L2 cache
_LONGEST_HEAD_START = 0.02
_HIGHEST_CLOCK = 3e9
_BLOCKS_FOR_A_READING = 4


class Cuda(Device):
    has_cuda_graphs = True
    _is_measuring = False

    def is_in_use(self) -> bool:
        return bool(self.torch.cuda.is_initialized())

    def was_used_by(self, tensors: list[Any]) -> bool:
        has_allocated = self.is_in_use() and self.torch.cuda.max_memory_allocated() > 0
        return has_allocated or super().was_used_by(tensors)

    def model(self) -> str:
        return str(self.torch.cuda.get_device_name())

    def missing_compiler(self, ahead_of_time: bool = False) -> str | None:
        if importlib.util.find_spec("triton") is None:
            return "inductor needs triton on cuda; add it to the toolchain's requires"
        if not (os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")):
            return "Triton takes a C compiler, and gcc is missing; install it or set CC"
        if not ahead_of_time:
            return None
        if not importlib.import_module("torch.utils.cpp_extension").CUDA_HOME:
            return "aoti takes the CUDA toolkit's headers; install the toolkit or set CUDA_HOME"
        return missing_cpp_compiler(os.environ)

    def take_for_rank(self, place: int, count: int) -> str:
        if (cards := self.torch.cuda.device_count()) < count:
            raise Skip(f"{count} ranks need a card each, and this machine has {cards}")
        # NCCL's monitor would take a paused arm for a hung one, and its service has a fixed port.
        os.environ.setdefault("TORCH_NCCL_ENABLE_MONITORING", "0")
        os.environ.setdefault("NCCL_RAS_ENABLE", "0")
        self.torch.cuda.set_device(place)
        return "nccl"

    def start_measuring(self, flush_cache: bool) -> Callable[[], object] | None:
        torch = self.torch
        torch.cuda.empty_cache()  # what compiling took is not the workload's, and others need it
        torch.cuda.reset_peak_memory_stats()
        self._start, self._end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        self._readings: list[float] = []
        self._blocks = 0
        self._flush_bytes = _FLUSH_BYTES if flush_cache else 0
        self._is_measuring = True
        if not flush_cache:
            return None
        return torch.empty(_FLUSH_BYTES, dtype=torch.uint8, device=self.name).zero_  # type: ignore[no-any-return]

    def after_block(self, timer: Timer, calls: int, seconds: float) -> None:
        """Events would add to the wall time, so they are recorded around extra calls."""
        if self._blocks % _BLOCKS_FOR_A_READING == 0:
            together = 1 if timer.reset or timer.flush else calls
            spans = [self._time(timer, together, seconds) for _ in range(calls // together)]
            self._readings.append(sum(spans) / calls)
        self._blocks += 1

    def _time(self, timer: Timer, calls: int, seconds: float) -> float:
        timer.prepare()
        barrier()
        # The GPU sleeps while the host queues the kernels, so that there are no gaps between them.
        if sleep := getattr(self.torch.cuda, "_sleep", None):
            sleep(int(min(calls * seconds, _LONGEST_HEAD_START) * _HIGHEST_CLOCK))
        self._start.record()
        for _ in range(calls):
            timer.call()
        self._end.record()
        self.torch.cuda.synchronize()
        return float(self._start.elapsed_time(self._end)) / 1e3

    def card(self) -> str:
        """Its UUID, since CUDA and nvidia-smi may number the cards differently."""
        cuda = self.torch.cuda
        return str(getattr(cuda.get_device_properties(cuda.current_device()), "uuid", ""))

    def busy_seconds(self) -> float | None:
        return statistics.median(self._readings) if self._is_measuring and self._readings else None

    def peak_memory(self) -> int | None:
        """Reserved memory, since the replay of a graph allocates nothing and yet holds its pool."""
        if not self._is_measuring:
            return None
        return max(0, int(self.torch.cuda.max_memory_reserved()) - self._flush_bytes)

    def allocated(self) -> int:
        return int(self.torch.cuda.memory_allocated())

    def most_allocated(self) -> int:
        return int(self.torch.cuda.max_memory_allocated())

    def forget_most_allocated(self) -> None:
        self.torch.cuda.reset_peak_memory_stats()


DEVICE = Cuda
