"""One fixed choice for every graph that `torch.compile` captures."""

from __future__ import annotations

import functools

from ..workload import Workload
from . import Compiled, candidates
from .capture import capture
from .rewrites import self_contained
from .torchscript import require


def fixed1(workload: Workload) -> Compiled:
    require(workload.torch.jit, "trace")
    backend = self_contained(functools.partial(candidates.traced, workload))
    return capture(workload, backend=backend, dynamic=False)
