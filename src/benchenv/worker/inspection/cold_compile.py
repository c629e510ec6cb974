"""The time to compile with empty caches."""

import contextlib
import dataclasses
import hashlib
import importlib
import os
import time
from collections.abc import Iterator
from typing import Any

from ..backends import captured_graphs
from ..measure import compilations
from ..metrics.builtin import COMPILE_TIME
from ..protocol import Inspected
from ..ranks import agree
from . import Calls, Inspection

_CACHES = ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR")
_MOST_CALLS = 20


class ColdCompile(Inspection):
    def before_build(self, torch: Any) -> None:
        self._graphs: list[str] = []
        if hasattr(torch, "compile"):
            self._graphs = captured_graphs.record()
            self._probe_the_processor()
        for name in _CACHES:
            os.environ[name] = os.path.join(self.spec.empty_cache, name.lower())
        self._in_dynamo = 0.0
        compilations.around_each(self._timing)

    @contextlib.contextmanager
    def _timing(self) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self._in_dynamo += time.perf_counter() - started

    def _probe_the_processor(self) -> None:
        """Inductor builds test programs once for each cache. That says nothing about a model."""
        if self.spec.backend not in ("dynamo", "ts", "onnx"):
            with contextlib.suppress(Exception):  # it needs a compiler, and its module has moved
                importlib.import_module("torch._inductor.cpu_vec_isa").pick_vec_isa()

    def of_calls(self, calls: Calls) -> Inspected:
        building = self._in_dynamo
        # These hold what other backends have compiled in the rounds.
        folder = self.spec.empty_cache
        calls.workload.spec = dataclasses.replace(self.spec, cache=folder, workdir=folder)
        started = time.perf_counter()
        calls.compile()
        compiling, durations = time.perf_counter() - started, []
        for number in range(1 if calls.runs_once else _MOST_CALLS):
            calls.prepare()
            before, started = compilations.count(), time.perf_counter()
            calls.call()
            durations.append(time.perf_counter() - started)
            if number >= calls.to_settle and not agree(compilations.count() != before):
                break
        usual = 0 if calls.runs_once else durations[-1]
        seconds = building + compiling + sum(max(0, each - usual) for each in durations)
        if self.spec.backend == "eager":  # its first call may do much else for the first time
            seconds = self._in_dynamo or seconds
        graphs = hashlib.sha256(repr(self._graphs).encode()).hexdigest()[:16]
        return Inspected({COMPILE_TIME.name: seconds}, graphs if self._graphs else None)


INSPECTION = ColdCompile
