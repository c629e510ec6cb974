"""Times a call that an imported benchmark has set up by itself."""

from __future__ import annotations

import contextlib
import dataclasses
import gc
import inspect
import types
from collections.abc import Callable
from time import perf_counter
from typing import Any

from .. import memory, provenance, runtime, sketches
from ..backends import Compiled
from ..building import Built
from ..call_job import CallJob
from ..channel import Message
from ..context import Context
from ..spec import Spec
from ..timing import Timer
from ..workload import Workload

Serve = Callable[[CallJob], None]


@dataclasses.dataclass
class Stage:
    """What an adapter is given to run a benchmark with."""

    spec: Spec
    torch: Any
    serve: Serve  # takes the turns
    since: int


class _Adopted(Built):
    """Leaves seeds, threads and gradients as the benchmark's own code has set them."""

    def __init__(self, workload: Workload) -> None:
        self.metrics = {}
        self.ctx = Context(workload.spec, None, self.metrics)
        self.scenario = types.ModuleType("scenario")
        self.workload = workload


class ImportedJob(CallJob):
    def __init__(
        self,
        stage: Stage,
        fn: Callable[..., Any],
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
        reset: Callable[[], object] | None = None,
        without_gc: bool = False,
    ) -> None:
        workload = Workload(fn, args, kwargs or {}, stage.spec, stage.torch, None, reset=reset)
        super().__init__(stage.spec, _Adopted(workload))
        self.inherited = min(self.inherited, stage.since)
        self.without_gc = without_gc
        self.samples: list[float] = []
        self.figures = {}

    def compile(self) -> Message:
        """Makes the first call. Judging its output is for the benchmark's own assertions."""
        workload = self.workload
        self.compiled, self.compiling = Compiled(workload.fn), 0.0
        self.timer = Timer(workload.bind(workload.fn), workload.reset, None, enqueue_only=False)
        self.sketch = None
        if self.spec.sketch:
            with self._sketching():
                self.sketch = {"inputs": sketches.of_inputs(workload)}
        self.timer.prepare()
        started = perf_counter()
        self.first_output = self.timer.call()
        if wait := self._synchronizer():
            wait()
        self.first_calls = [perf_counter() - started]
        self.timer = dataclasses.replace(self.timer, synchronize=wait)
        provenance.check_imports(self.spec)
        if inspect.isgenerator(self.first_output) or inspect.iscoroutine(self.first_output):
            workload.notes.append("the call makes a generator or coroutine, and does not run it")
        if self.sketch:
            with self._sketching():
                self.sketch["parts"] = sketches.of_output(workload, self.first_output)
        return {"peak": memory.peak()}

    def _synchronizer(self) -> Callable[[], object] | None:
        """Such a benchmark picks its device by itself, whatever the suite's is."""
        torch, device = self.torch, self.spec.device
        if device == "cpu" and torch and torch.cuda.is_initialized():
            device = "cuda"
        elif device == "cpu" and torch and torch.backends.mps.is_available():
            device = "mps" if torch.mps.current_allocated_memory() else device
        if device != self.spec.device:
            self.workload.notes.append(f"it uses {device}, and its time includes the wait for that")
        return runtime.synchronizer(torch, device)

    def _describe_inputs(self) -> list[str]:
        with contextlib.suppress(RecursionError):  # an argument that holds itself
            return super()._describe_inputs()
        return []

    def block(self, calls: int, lead: int) -> Message:
        collects = self.without_gc and gc.isenabled()
        if collects:
            gc.disable()
        try:
            answer = super().block(calls, lead)
        finally:
            if collects:
                gc.enable()
        self.samples.append(answer["seconds"])
        return answer


class OneCallJob(ImportedJob):
    """For a benchmark that yields a figure other than time."""

    def warm_up(self) -> Message:
        return {
            "estimate": max(self.first_calls[0], 1e-9),
            "step": None,
            "peak": memory.peak(),
            "notes": self.workload.notes,
        }
