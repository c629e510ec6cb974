"""Times a call that an imported benchmark has set up by itself."""

import contextlib
import dataclasses
import gc
import types
from collections.abc import Callable
from typing import Any

from .. import devices, protocol, streams
from ..backends import Compiled
from ..building import Built
from ..context import Context
from ..measure import code_use, memory
from ..measure.call_job import CallJob
from ..measure.timing import Clock, Timer
from ..spec import Spec
from ..verify import arguments, provenance
from ..workload import Workload

Serve = Callable[[CallJob], None]
_OF_PLAIN_ITERATORS = ("builtins", "itertools")  # the modules of their types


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
        self.compiled, self.compiling = Compiled(fn), 0.0
        self.timer = Timer(workload.bind(fn), reset, None, enqueue_only=False)

    def compile(self) -> protocol.Compiled:
        """Makes the first calls. The benchmark's own assertions judge the output."""
        self.begin_observing()
        self.timer.prepare()
        with arguments.noting_changes(self.workload, is_first=True):
            output, seconds = self.untimed_call()
        self._see_first(output, seconds)
        for _ in range(1, self.observation.calls_wanted if self.observation else 1):
            self.timer.prepare()
            self.observe(self.untimed_call()[0])
        return protocol.Compiled(peak=memory.peak())

    def _see_first(self, output: Any, seconds: float) -> None:
        self.first_output, self.first_calls = output, [seconds]
        self.follow_device()  # the benchmark picks its device, whatever the suite says
        provenance.check_imports(self.spec)
        self.was_finite = not self.not_finite(output)
        self.observe(output)

    def not_finite(self, output: Any) -> str | None:
        with contextlib.suppress(Exception):  # its output may be anything
            return super().not_finite(output)
        return None

    def start_last_call(self) -> None:
        self.timer.prepare()

    def on_divergence(self, words: str) -> None:
        """Only adds a note, because an imported benchmark cannot define a reset."""
        self.workload.note(words)

    def on_work_not_done(self, words: str) -> None:
        """Its own runner accepts such a benchmark, so it does not fail."""
        self.doubt = words
        self.workload.note(words)

    def call_for_the_test(self) -> Any:
        """The test gets what its function returns, and may consume that by itself."""
        return self.workload.with_inputs(self.workload.fn)()

    def _describe_inputs(self) -> list[str]:
        with contextlib.suppress(RecursionError):  # an argument that holds itself
            return super()._describe_inputs()
        return []

    def block(self, calls: int, lead: int, singly: bool = False) -> protocol.Block:
        collects = self.without_gc and gc.isenabled()
        if collects:
            gc.disable()
        try:
            return self._time_block(calls, lead, singly)
        finally:
            if collects:
                gc.enable()

    def _time_block(self, calls: int, lead: int, singly: bool) -> protocol.Block:
        return super().block(calls, lead, singly)


class SingleCallJob(ImportedJob):
    """Times the only call of a benchmark that its author runs once. A second might hit a cache."""

    runs_once = True

    def compile(self) -> protocol.Compiled:
        self.first_calls = []
        self.begin_observing()
        self.workload.note(
            "it asks for one call, so each round times a first call, with no warm-up"
        )
        return protocol.Compiled(peak=memory.peak())

    def warm_up(self) -> protocol.Ready:
        flush = self.device.start_measuring(self.spec.flush_l2)
        self.timer = dataclasses.replace(self.timer, flush=flush)
        code_use.freeze_heap()
        memory.forget_peak()
        return dataclasses.replace(self.ready(0.0, None, memory.peak()), runs_once=True)

    def _call(self) -> tuple[Any, float]:
        if wait := devices.in_use(self.torch).synchronizer():
            wait()
        call, now = self.workload.with_inputs(self.workload.fn), Clock.now
        started = now()
        output = self._returned = call()
        if wait:
            wait()
        ended = now()
        if streams.is_iterator(output) and type(output).__module__ not in _OF_PLAIN_ITERATORS:
            # The test gets this very object, such as a database's cursor, and may need its items.
            self._returned, kind = None, type(output).__name__
            self.on_work_not_done(f"the {kind} of its only call is not consumed; return a list")
        elif streams.kind_of(output):
            output = streams.consumed(output)
            if wait:
                wait()
            ended = now()
        if not wait and (wait := devices.in_use(self.torch).synchronizer()):
            wait()  # the call itself has started the device
            ended = now()
        return output, ended - started

    def call_for_the_test(self) -> Any:
        return streams.replayed(self._returned, self.first_output)

    def _time_block(self, calls: int, lead: int, singly: bool) -> protocol.Block:
        self.timer.prepare()
        output, seconds = self._call()
        self._see_first(output, seconds)
        return protocol.Block(seconds, seconds)

    def profile(self, calls: int, trace: str | None) -> protocol.Profiled:
        from ..measure import profiling

        made: list[tuple[Any, float]] = []
        found = profiling.profile_once(self.spec, self.timer, lambda: made.append(self._call()))
        self._see_first(*made[0])
        return found

    def end_turns(self) -> None:
        if not self.first_calls:  # a traced arm has no turn
            self.block(1, 0)
        super().end_turns()

    def _call_again(self) -> Any:
        return self.first_output

    def check_last_call(self) -> None:
        """Its first call was its last."""


class FigureJob(ImportedJob):
    """Runs a benchmark that reports a metric other than time."""

    runs_once = True

    def warm_up(self) -> protocol.Ready:
        return protocol.Ready(max(self.first_calls[0], 1e-9), None, peak=memory.peak())
