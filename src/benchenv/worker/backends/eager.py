"""The callable as it is: the reference for every other backend."""

from __future__ import annotations

from ..workload import Workload
from . import Compiled


def eager(workload: Workload) -> Compiled:
    return Compiled(workload.fn)
