"""Backends that replay the whole workload as one CUDA graph."""

from __future__ import annotations

from ..workload import Function, Workload
from . import Compiled, replays
from .flat import Flat, held
from .scripted import torchscript


def eager(workload: Workload) -> Compiled:
    flat = Flat(workload, lifts=False)
    return _replayed(workload, flat, flat)


def traced(workload: Workload) -> Compiled:
    return _replayed(workload, *torchscript.trace(workload))


def _replayed(workload: Workload, flat: Flat, function: Function) -> Compiled:
    replays.require_on_device(workload, [*flat.inputs, *held(workload)])
    with workload.preserved():
        return Compiled(flat.unflatten(replays.record(workload, function, flat.inputs)))
