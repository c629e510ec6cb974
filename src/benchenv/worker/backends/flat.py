"""Presents any workload as a module from tensors to tensors, which is what exporters accept."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from .. import structures
from ..outcomes import Skip
from ..workload import Function, Workload


class Flat(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, workload: Workload) -> None:
        super().__init__()
        # Registered so that a closure's weights are exported as weights.
        self.parts = torch.nn.ModuleList(workload.modules)
        known = set(map(id, [*self.parts.parameters(), *workload.inputs]))
        self.loose = torch.nn.ParameterList(
            t for t in workload.tensors if isinstance(t, torch.nn.Parameter) and id(t) not in known
        )
        # Exporters insist on this flag. Setting it here alone leaves the scenario's modules be.
        self.training = False
        with workload.preserved():
            example = workload.fn(*workload.args, **workload.kwargs)
        if not workload.tensors_in(example):
            raise Skip(f"{workload.spec.backend} needs a workload that returns a tensor")

        def run(tensors: tuple[Any, ...]) -> Any:
            inputs = (workload.args, workload.kwargs)
            args, kwargs = structures.rebuild(inputs, iter(tensors), torch.Tensor)
            outputs = workload.tensors_in(workload.fn(*args, **kwargs))
            return outputs[0] if len(outputs) == 1 else tuple(outputs)

        self._run = run
        self.unflatten = _unflattener(workload, example)

    def forward(self, *tensors: Any) -> Any:
        return self._run(tensors)


def _unflattener(workload: Workload, example: Any) -> Callable[[Function], Function]:
    """Gives an exported function the signature of the scenario's, at the least cost for a call."""
    plain_inputs = not workload.kwargs and all(isinstance(a, torch.Tensor) for a in workload.args)
    plain_output = isinstance(example, torch.Tensor) or (
        type(example) is tuple
        and len(example) > 1
        and all(isinstance(part, torch.Tensor) for part in example)
    )

    def unflatten(exported: Function) -> Function:
        def call(*args: Any, **kwargs: Any) -> Any:
            result = exported(*(args if plain_inputs else workload.tensors_in((args, kwargs))))
            if plain_output:
                return result
            parts = (result,) if isinstance(result, torch.Tensor) else result
            return structures.rebuild(example, iter(parts), torch.Tensor)

        return exported if plain_inputs and plain_output else call

    return unflatten
