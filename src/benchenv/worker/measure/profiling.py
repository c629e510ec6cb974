"""Where a call's time goes: by operator under torch's profiler, and by Python function."""

import bisect
import cProfile
import json
import os
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any

from .. import boot
from ..metrics.builtin import GRAPH_BREAKS
from ..protocol import Profiled
from ..ranks import agree
from ..spec import Spec
from . import compilations
from .timing import Clock, Timer

OUTSIDE = "(outside operators)"
_MARK = "benchenv call"
_MOST_EVENTS = 200_000
# What differs between two compilations of one graph.
_SERIAL = re.compile(r" [0-9a-z]{40,}|(?<=Region): [\d/_]+|^graph_\d+_| at 0x[0-9a-f]+")

Costs = dict[str, list[float]]  # by name: self time and calls, for one call of the workload


def without_serials(name: str) -> str:
    return _SERIAL.sub("", name)


def name_kernels() -> None:
    """Makes inductor compile its C++ kernels so that they show in a profile."""
    os.environ["TORCHINDUCTOR_CPP_ENABLE_KERNEL_PROFILE"] = "1"
    if config := sys.modules.get("torch._inductor.config"):
        config.cpp.enable_kernel_profile = True


def profile(spec: Spec, torch: Any, timer: Timer, calls: int, trace: str | None) -> Profiled:
    timer.time(1)  # refills the CPU's caches after the other arm's turn

    def call() -> None:
        timer.call()
        if timer.synchronize:
            timer.synchronize()

    operators = _operators(torch, timer, call, calls, trace) if hasattr(torch, "profiler") else {}
    if trace and not agree(bool(operators)):
        timer.prepare()
        _trace_python(call, trace, _Names(spec))
    functions = _functions(timer, call, calls, _Names(spec))
    return Profiled({"operators": operators, "functions": functions}, _graph_breaks(spec))


def profile_once(spec: Spec, timer: Timer, call: Callable[[], None]) -> Profiled:
    """Profiles a call that must not be repeated. One call can feed only one profiler."""
    functions = _functions(timer, call, 1, _Names(spec))
    return Profiled({"operators": {}, "functions": functions}, _graph_breaks(spec))


def _operators(
    torch: Any, timer: Timer, call: Callable[[], None], calls: int, trace: str | None
) -> Costs:
    kinds = torch.profiler.ProfilerActivity
    on_gpu = timer.synchronize and torch.cuda.is_initialized()
    activities = [kinds.CPU, kinds.CUDA] if on_gpu else [kinds.CPU]
    with torch.profiler.profile(activities=activities) as session:
        for _ in range(calls):
            timer.prepare()
            with torch.profiler.record_function(_MARK):
                call()
    events = [(event, event.device_type.name == "CPU") for event in session.events()]
    # Match events to calls by time, because a backward pass or a kernel has no parent event.
    spans = sorted(
        (e.time_range.start, e.time_range.end) for e, cpu in events if cpu and e.name == _MARK
    )
    costs: Costs = defaultdict(lambda: [0.0, 0.0])
    for event, on_cpu in events:
        place = bisect.bisect_right(spans, (event.time_range.start, float("inf")))
        is_in_a_call = place and event.time_range.start <= spans[place - 1][1]
        if is_in_a_call and (on_cpu or event.name != _MARK):
            name = OUTSIDE if event.name == _MARK else without_serials(event.name)
            cost = costs[name if on_cpu else f"GPU: {name}"]
            own = event.self_cpu_time_total if on_cpu else event.time_range.elapsed_us()
            cost[0] += own * 1e-6 / calls
            cost[1] += 1 / calls
    if costs.keys() <= {OUTSIDE}:
        return {}
    if trace:
        session.export_chrome_trace(trace)
    return costs


class _Names:
    """A function's name, without what differs between two sides: folders and line numbers."""

    def __init__(self, spec: Spec) -> None:
        loaded = [(name, vars(m)) for name, m in list(sys.modules.items()) if type(m) is type(os)]
        self._modules = {fields.get("__file__"): name for name, fields in loaded}
        self._modules[os.path.join(spec.folder, "scenario.py")] = "scenario"

    def of(self, code: CodeType | str) -> str | None:
        """Returns a function's name, or None if it is one of benchenv's."""
        if isinstance(code, str):
            return None if "_lsprof" in code else without_serials(code)
        if code.co_filename.startswith(boot.FOLDER + os.sep):
            return None
        module = self._modules.get(code.co_filename) or os.path.basename(code.co_filename)
        module = "compiled code" if re.search(r"[0-9a-z]{40,}", module) else module
        # Python 3.10 has no qualified name here, and the other side may run on 3.10.
        return f"{module}:{code.co_name}"


def _functions(timer: Timer, call: Callable[[], None], calls: int, names: _Names) -> Costs:
    profiler = cProfile.Profile()
    for _ in range(calls):
        timer.prepare()
        profiler.runcall(call)
    costs: Costs = defaultdict(lambda: [0.0, 0.0])
    for entry in profiler.getstats():
        name = names.of(entry.code)
        # A workload with no frame, such as a NumPy ufunc, is counted under our function `call`.
        if name or getattr(entry.code, "co_name", "") == "call":
            cost = costs[name or "(the call itself)"]
            cost[0] += entry.inlinetime / calls
            cost[1] += entry.callcount / calls
    return costs


def _trace_python(call: Callable[[], None], file: str, names: _Names) -> None:
    """Writes a trace of one call, in the Trace Event format."""
    started: list[float] = []
    spans: list[tuple[CodeType | str, float, float]] = []

    def see(frame: FrameType, event: str, function: Any) -> None:
        if event in ("call", "c_call"):
            started.append(Clock.now())
        elif started:
            begun = started.pop()
            if len(spans) < _MOST_EVENTS or len(started) < 3:
                what = frame.f_code if event == "return" else getattr(function, "__qualname__", "?")
                spans.append((what, begun, Clock.now()))

    origin = Clock.now()
    sys.setprofile(see)
    try:
        call()
    finally:
        sys.setprofile(None)
    events = [
        {"name": names.of(what) or _MARK, "ph": "X", "pid": 1, "tid": 1}
        | {"ts": (begun - origin) * 1e6, "dur": (ended - begun) * 1e6}
        for what, begun, ended in spans
    ]
    with open(file, "w", encoding="utf-8") as stream:
        json.dump({"traceEvents": events}, stream)


def _graph_breaks(spec: Spec) -> dict[str, int]:
    """Counts the graph breaks by their reasons, as their gate finds them."""
    sites = compilations.sites(spec).get(GRAPH_BREAKS.name, [])
    return Counter(site["reason"] for site in sites)
