"""How many operators a call dispatches, and how many kernels it has."""

import sys
from typing import Any

from ..measure import compilations, operators
from ..metrics.builtin import KERNELS, OPERATORS
from ..protocol import Inspected
from . import Calls, Inspection


class Counts(Inspection):
    def of_calls(self, calls: Calls) -> Inspected:
        if not (torch := calls.workload.torch):
            return Inspected({})
        calls.compile()
        calls.repeat(0 if calls.runs_once else calls.to_settle + 1)
        calls.prepare()
        with torch.profiler.profile() as profile:
            calls.call()
        events = profile.events()
        found: dict[str, float] = {OPERATORS.name: len(operators.outermost(events))}
        kernels = _launched(torch, events) or _generated()
        if kernels or compilations.count():  # inductor generates none for a plain matmul
            found[KERNELS.name] = kernels
        return Inspected(found)


def _launched(torch: Any, events: Any) -> int:
    on_device = (each for each in events if each.device_type != torch.autograd.DeviceType.CPU)
    return sum(not getattr(each, "is_user_annotation", False) for each in on_device)


def _generated() -> int:
    """Inductor restores this count when it finds a graph in its cache."""
    return getattr(sys.modules.get("torch._inductor.metrics"), "generated_kernel_count", 0)


INSPECTION = Counts
