"""The share of a call's operators that runs inside captured graphs."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import torch

from ..workload import Workload
from . import Compiled
from .capture import capture

_GRAPH = "captured graph"


def measured(workload: Workload) -> Compiled:
    def marked(graph: Any, _inputs: list[Any]) -> Callable[..., Any]:
        def run(*inputs: Any) -> Any:
            with torch.profiler.record_function(_GRAPH):
                return graph.forward(*inputs)

        return run

    compiled = capture(workload, backend=marked)

    def metrics() -> dict[str, tuple[float, str]]:
        with torch.autograd.profiler.profile() as profile:
            compiled.fn(*workload.args, **workload.kwargs)
        inside = [
            _GRAPH in callers
            for event in profile.function_events
            if _is_operator(event.name)
            and not any(map(_is_operator, callers := list(_callers(event))))
        ]
        share = 100 * sum(inside) / len(inside) if inside else 0
        return {**compiled.metrics(), "operators": (len(inside), ""), "captured": (share, "%")}

    return dataclasses.replace(compiled, metrics=metrics)


def _is_operator(name: str) -> bool:
    return name.partition("::")[0].isidentifier() and "::" in name


def _callers(event: Any) -> Iterator[str]:
    while event := event.cpu_parent:
        yield event.name
