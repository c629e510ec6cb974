"""Builds, compiles, checks and times a Python scenario."""

from __future__ import annotations

import contextlib
import dataclasses
import gc
import sys
import traceback
from collections.abc import Iterator
from time import perf_counter
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import Any

from . import backends, checks, cuda, float64, memory, provenance, runtime, sketches
from .building import Built
from .channel import Message
from .outcomes import Stop, describe
from .placement import Pinning
from .spec import Spec
from .timing import SHORT_CALL, Timer

_MOST_WARM_UPS = 20


class CallJob:
    def __init__(self, spec: Spec, built: Built | None = None) -> None:
        self.spec = spec
        # Looking through all of torch's would be a tenth of a trivial case's cost.
        self.inherited = 0 if spec.lists_all_modules else len(sys.modules)
        backends.require(spec)
        self.built = built or Built(spec)
        self.workload = self.built.workload
        self.torch = self.workload.torch
        self.gauge: cuda.Gauge | None = None
        self.is_foreign = False  # whether something other than torch drives the device

    def get_ready(self) -> Message:
        self.compile()
        return self.warm_up()

    def compile(self) -> Message:
        """Compiles, and checks the first calls. None of this needs a quiet machine."""
        spec, workload = self.spec, self.workload
        self.sketch: Message | None = None
        if spec.sketch:
            with self._sketching():
                self.sketch = {"inputs": sketches.of_inputs(workload)}
        witness: checks.Recorder | checks.Checker | None = None
        if spec.reference and self.torch:
            witness = (
                checks.Recorder(workload, spec.reference)
                if spec.backend == "eager"
                else checks.Checker(workload, spec.reference, float64.calls)
            )
        imported = set(sys.modules) if spec.device != "cpu" else None
        started = perf_counter()
        self.compiled = backends.compile_with(workload)
        self.compiling = perf_counter() - started
        self.backends_own = sys.modules.keys() - imported if imported else set()
        self.timer = Timer(
            workload.bind(self.compiled.fn),
            self.built.hook("reset"),
            runtime.synchronizer(self.torch, spec.device),
            enqueue_only=spec.timing == "enqueue",
        )
        try:
            self.first_calls = self._check(witness)
        except Stop as stop:
            raise Stop(
                stop.status, stop.reason + self.compiled.hint * (stop.status == "wrong")
            ) from None
        self.compiled.verify()
        return {"peak": memory.peak()}

    def warm_up(self) -> Message:
        spec = self.spec
        self.figures = self.compiled.metrics()
        if spec.device == "cuda":
            # Only now, or its buffer would pass for the workload's use of the device.
            self.gauge = cuda.Gauge(self.torch, spec.flush_l2)
            self.timer = dataclasses.replace(self.timer, flush=self.gauge.flush)
        peak_before_timing = memory.peak()
        estimate = self._warm_up()
        # Most backends compile inside their first calls.
        compiling = self.compiling + sum(max(0, took - estimate) for took in self.first_calls)
        return {
            "estimate": estimate,
            "step": self.step,
            "compile_seconds": None if spec.backend == "eager" else compiling,
            "compile_cache": self.compiled.cache_state(),
            "peak": peak_before_timing,
            "threads": self.torch.get_num_threads() if self.torch else spec.threads,
            "notes": [*map(str, self.compiled.notes), *self.workload.notes],
            "inputs": self._describe_inputs(),
            "sketch": self.sketch,
            "gpu": self.gauge.uuid() if self.gauge else None,
        }

    @contextlib.contextmanager
    def _sketching(self) -> Iterator[None]:
        """An exotic value costs the comparison of outputs, not the measurement."""
        try:
            yield
        except Exception:
            traceback.print_exc()
            self.sketch = None

    def _check(self, witness: checks.Recorder | checks.Checker | None) -> list[float]:
        """Makes the first calls and judges their outputs. Returns how long each took."""
        durations = []
        for number in range(checks.CALLS if witness else 1):
            self.built.start_call()
            started = perf_counter()
            output = witness.call(self.timer.call) if witness else self.timer.call()
            if self.timer.synchronize:
                self.timer.synchronize()
            durations.append(perf_counter() - started)
            if witness:
                witness.see(output)
            if number == 0:
                provenance.check_imports(self.spec)
                self.is_foreign = provenance.bypasses_torch(self.spec, self.backends_own)
                if not self.is_foreign:
                    provenance.check_device(self.workload, output)
                self._check_alone(output)
                if self.sketch:
                    with self._sketching():
                        self.sketch["parts"] = sketches.of_output(self.workload, output)
        return durations

    def _check_alone(self, output: Any) -> None:
        if isinstance(output, GeneratorType | CoroutineType | AsyncGeneratorType):
            kind = type(output).__name__
            raise Stop("failed", f"fn returns a {kind} without running it; have fn consume it")
        if not (check := self.built.hook("check")):
            checks.refuse_nan(self.workload, output)
            return
        try:
            verdict = check(output)
        except Exception as error:
            traceback.print_exc()
            if (
                isinstance(error, TypeError)
                and error.__traceback__
                and not error.__traceback__.tb_next
            ):
                raise Stop("failed", f"check must take (ctx, output): {error}") from None
            raise Stop("wrong", f"check raised {describe(error)}") from None
        # `return torch.allclose(...)` is an easy slip, and must not pass for approval.
        if verdict is not None and not verdict:
            raise Stop("wrong", f"check returned {verdict!r}")

    def _warm_up(self) -> float:
        gc.freeze()
        memory.forget_peak()
        for _ in range(_MOST_WARM_UPS):
            self.compilations = self.compiled.compilations()
            self.pinning = Pinning(self.spec.cpus)
            estimate, self.step = self.timer.warm_up(self.spec.warm_up)
            if self.compiled.compilations() == self.compilations:
                self.pinning.pin()
                return estimate
        raise Stop("failed", f"{self.spec.backend} keeps recompiling, so it cannot be timed")

    def _describe_inputs(self) -> list[str]:
        return [
            f"{str(tensor.dtype).removeprefix('torch.')}{list(tensor.shape)}"
            for tensor in (self.workload.inputs[:100] if self.torch else ())
            if not tensor.is_nested
        ]

    def block(self, calls: int, lead: int) -> Message:
        if self.step < SHORT_CALL:
            self.timer.time(lead)
        started = perf_counter()
        seconds = self.timer.time(calls)
        spent = perf_counter() - started
        if self.gauge and not self.is_foreign:  # torch's events do not see another's streams
            self.gauge.after_block(self.timer, calls, seconds)
        if self.compiled.compilations() != self.compilations:
            raise Stop("failed", f"{self.spec.backend} recompiled while it was being timed")
        if self.pinning.undo_if_threads_appeared():
            return self.block(calls, lead)
        return {"seconds": seconds, "spent": spent, "pinned": bool(self.pinning.pinned)}

    def profile(self, calls: int, trace: str | None) -> Message:
        from . import profiling

        return profiling.profile(self.spec, self.torch, self.timer, calls, trace)

    def finish(self) -> Message:
        self.compiled.verify()
        peak = memory.peak()
        for name, (value, unit) in self.figures.items():
            self.built.ctx.metric(name, value, unit)
        sees_memory = not (self.is_foreign or backends.backend_of(self.spec).has_own_allocator)
        gauged = self.gauge.metrics(sees_memory) if self.gauge else {}
        return {
            "peak": peak,
            "metrics": {"peak_memory": memory.metric(peak), **gauged, **self.built.metrics},
            "modules": provenance.loose_modules(self.spec, self.inherited),
        }
