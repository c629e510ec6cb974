"""Times a call that an imported benchmark has set up by itself."""

import contextlib
import dataclasses
import gc
import inspect
import types
from collections.abc import Callable
from typing import Any

from .. import protocol
from ..backends import Compiled
from ..building import Built
from ..context import Context
from ..measure import memory
from ..measure.call_job import CallJob
from ..measure.timing import Timer
from ..spec import Spec
from ..verify import provenance
from ..workload import Workload

Serve = Callable[[CallJob], None]


@dataclasses.dataclass
class ArmContext:
    """What an adapter needs from the arm to run one benchmark."""

    spec: Spec
    torch: Any
    serve: Serve  # times the job's blocks, and returns when the turns are over
    modules_before: int  # how many modules were imported before the suite


class _AlreadyBuilt(Built):
    """Leaves seeds, threads and gradients as the benchmark's own code has set them."""

    def __init__(self, workload: Workload) -> None:
        self.metrics = {}
        self.ctx = Context(workload.spec, None, self.metrics)
        self.scenario = types.ModuleType("scenario")
        self.workload = workload


class ImportedJob(CallJob):
    def __init__(
        self,
        arm: ArmContext,
        fn: Callable[..., Any],
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
        reset: Callable[[], object] | None = None,
        without_gc: bool = False,
    ) -> None:
        workload = Workload(fn, args, kwargs or {}, arm.spec, arm.torch, None, reset=reset)
        super().__init__(arm.spec, _AlreadyBuilt(workload))
        self.inherited = min(self.inherited, arm.modules_before)
        self.without_gc = without_gc
        self.figures = {}

    def compile(self) -> protocol.Compiled:
        """Makes the first calls. The benchmark's own assertions judge the output."""
        workload = self.workload
        self.compiled, self.compiling = Compiled(workload.fn), 0.0
        self.timer = Timer(workload.bind(workload.fn), workload.reset, None, enqueue_only=False)
        self.begin_observing()
        self.timer.prepare()
        self.first_output, seconds = self.untimed_call()
        self.first_calls = [seconds]
        self.follow_device()  # the benchmark picks its device, whatever the suite says
        provenance.check_imports(self.spec)
        if inspect.isgenerator(self.first_output) or inspect.iscoroutine(self.first_output):
            self.doubt = "the call makes a generator or coroutine, and does not run it"
            workload.notes.append(self.doubt)
        self.was_finite = not self.not_finite(self.first_output)
        self.observe(self.first_output)
        for _ in range(1, self.observation.calls_wanted if self.observation else 1):
            self.timer.prepare()
            self.observe(self.untimed_call()[0])
        return protocol.Compiled(peak=memory.peak())

    def not_finite(self, output: Any) -> str | None:
        with contextlib.suppress(Exception):  # its output may be anything
            return super().not_finite(output)
        return None

    def start_last_call(self) -> None:
        self.timer.prepare()

    def on_divergence(self, words: str) -> None:
        """Only adds a note, because an imported benchmark cannot define a reset."""
        self.workload.note(words)

    def _describe_inputs(self) -> list[str]:
        with contextlib.suppress(RecursionError):  # an argument that holds itself
            return super()._describe_inputs()
        return []

    def block(self, calls: int, lead: int) -> protocol.Block:
        collects = self.without_gc and gc.isenabled()
        if collects:
            gc.disable()
        try:
            return super().block(calls, lead)
        finally:
            if collects:
                gc.enable()


class OneCallJob(ImportedJob):
    """Runs a benchmark that reports a metric other than time."""

    def warm_up(self) -> protocol.Ready:
        return protocol.Ready(max(self.first_calls[0], 1e-9), None, peak=memory.peak())
