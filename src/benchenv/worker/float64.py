"""The first calls of a low-precision workload once more, in float64, as the truth to judge by."""

from __future__ import annotations

import contextlib
import os
import traceback

from . import checks, errands
from .building import Built
from .outcomes import Stop
from .spec import Spec


def record(spec: Spec, changed: list[int]) -> None:
    """Once for a run, and in another process, since widening the weights would alter the arm's."""
    if not os.path.exists(file := f"{spec.reference}{checks.FLOAT64}"):
        with contextlib.suppress(Stop):
            errands.run(spec, widened, file=file, changed=changed)


def widened(built: Built, file: str, changed: list[int]) -> None:
    """An errand. It is built in its own type first, so that it has the very same weights."""
    workload, torch, calls = built.workload, built.workload.torch, []
    try:
        for tensor in workload.dense:
            if tensor.is_floating_point():
                tensor.data = tensor.data.double()
        built.ctx.dtype = torch.float64
        for _ in range(checks.CALLS):
            built.start_call()
            calls.append(checks.observe(workload, workload.bind(workload.fn)(), changed))
    except Exception:
        traceback.print_exc()
        calls = []
    torch.save(calls, f"{file}.draft")
    os.replace(f"{file}.draft", file)
