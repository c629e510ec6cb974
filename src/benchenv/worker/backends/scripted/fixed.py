"""One fixed choice for every graph that `torch.compile` captures."""

from __future__ import annotations

import functools

from ...workload import Function, Workload
from .. import Compiled
from ..capture import capture
from ..tuning import candidates
from ..tuning.rewrites import self_contained
from .torchscript import require


def fixed1(workload: Workload) -> Compiled:
    return _always(workload, candidates.traced)


def fixed2(workload: Workload) -> Compiled:
    return _always(workload, candidates.replayed)


def _always(workload: Workload, candidate: Function) -> Compiled:
    require(workload.torch.jit, "trace")
    backend = self_contained(functools.partial(candidate, workload))
    return capture(workload, backend=backend, dynamic=False)
