"""Holds each backend to what eager did.

Eager's arm records its first calls. Every other arm builds the scenario afresh from the same seed
and must reproduce those calls one by one. Both start from equal state, so a workload may change
its inputs, keep state or draw random numbers. There are several calls because TorchScript
optimises only after it has profiled, and because an update shows only in the call after it.
"""

from __future__ import annotations

import math
import os
import sys
from typing import Any

from . import runtime, structures, tolerances
from .outcomes import Skip, Stop
from .workload import Workload

CALLS = 3
_GRADIENT = "gradient "
_GRADIENT_SLACK = 10  # a gradient has been through the rounding of both passes

Observation = dict[str, Any]


def refuse_nan(workload: Workload, output: Any) -> None:
    """Eager has nothing to be compared with, but NaN is wrong by itself."""
    parts = structures.leaves(output, "output")
    for _, (path, leaf) in zip(range(10_000), parts, strict=False):
        tensor = _as_tensor(workload.torch, leaf)
        if (tensor is not None and tensor.isnan().any()) or (
            isinstance(leaf, float) and math.isnan(leaf)
        ):
            raise Stop("wrong", f"{path} has NaN; if that is intended, give the scenario a check")


def _as_tensor(torch: Any, leaf: Any) -> Any:
    numpy = sys.modules.get("numpy")
    if torch and numpy and isinstance(leaf, numpy.ndarray | numpy.generic):
        return torch.from_numpy(numpy.array(leaf)) if leaf.dtype.kind in "biufc" else None
    if torch and isinstance(leaf, float):
        return torch.tensor(leaf, dtype=torch.float64)
    if not (torch and isinstance(leaf, torch.Tensor)):
        return None
    if leaf.is_nested:
        return leaf.detach().to_padded_tensor(0)
    return leaf.dequantize() if leaf.is_quantized else leaf.detach().to_dense()


def _observe(workload: Workload, output: Any, changed: list[int]) -> Observation:
    """Copies of all that a call produced: its output, its gradients and what it changed."""
    found = {path: leaf for path, leaf in structures.leaves(output, "output") if leaf is not None}
    found |= {f"changed tensor {index}": workload.tensors[index] for index in changed}
    if workload.spec.mode == "train":
        found |= {f"{_GRADIENT}{i}": tensor.grad for i, tensor in enumerate(workload.trained)}
    observation = {}
    for name, leaf in found.items():
        if (tensor := _as_tensor(workload.torch, leaf)) is not None:
            observation[name] = tensor.to("cpu", copy=True)
        elif type(leaf) in (bool, int, str, bytes):
            observation[name] = leaf
    return observation


def _fingerprint(workload: Workload) -> str:
    dense = (t.detach() for t in workload.tensors if t.layout == workload.torch.strided)
    return repr([t.flatten()[:8].tolist() for t in dense if not (t.is_nested or t.is_quantized)])


class Recorder:
    """Eager's part."""

    def __init__(self, workload: Workload, path: str) -> None:
        self.workload = workload
        self.path = path
        self.calls: list[Observation] = []
        self.changed: list[int] = []
        self.fingerprint = _fingerprint(workload)
        self.versions = [tensor._version for tensor in workload.tensors]
        runtime.seed(workload.torch, workload.spec.device)
        self.seeded = runtime.random_state(workload.torch, workload.spec.device)

    def see(self, output: Any) -> None:
        workload = self.workload
        if not self.calls:
            workload.draws_random = self.seeded != runtime.random_state(
                workload.torch, workload.spec.device
            )
            # Other state shows in the next call's output, so it counts only when there is none.
            watched = workload.inputs if _observe(workload, output, []) else workload.tensors
            identities = set(map(id, watched))
            self.changed = [
                index
                for index, tensor in enumerate(workload.tensors)
                if tensor._version != self.versions[index] and id(tensor) in identities
            ]
        self.calls.append(_observe(workload, output, self.changed))
        if len(self.calls) == CALLS:
            self._save()

    def _save(self) -> None:
        workload = self.workload
        record = {
            "calls": self.calls,
            "changed": self.changed,
            "fingerprint": self.fingerprint,
            "draws_random": workload.draws_random,
            "keeps_state": bool(self.changed or _difference(workload, *self.calls[:2])),
        }
        workload.torch.save(record, f"{self.path}.draft")
        os.replace(f"{self.path}.draft", self.path)
        self.calls = []


class Checker:
    """Every other backend's part."""

    def __init__(self, workload: Workload, path: str) -> None:
        if not os.path.exists(path):
            raise Skip("eager did not run, so there is nothing to check this backend against")
        record = workload.torch.load(path, weights_only=True)
        if not record["calls"][0]:
            raise Skip("the workload returns nothing that can be checked; return its result")
        self.workload = workload
        self.expected: list[Observation] = record["calls"]
        self.changed: list[int] = record["changed"]
        self.same_start = record["fingerprint"] == _fingerprint(workload)
        workload.draws_random = record["draws_random"]
        workload.keeps_state = record["keeps_state"]

    def see(self, output: Any) -> None:
        number = CALLS - len(self.expected) + 1
        actual = _observe(self.workload, output, self.changed)
        if not (difference := _difference(self.workload, actual, self.expected.pop(0))):
            return
        if not self.same_start:
            raise Stop(
                "failed",
                "build made other tensors here than for eager, so the outputs cannot be "
                "compared; seed any random generator that it creates",
            )
        raise Stop("wrong", difference if number == 1 else f"in call {number}, {difference}")


def _difference(workload: Workload, actual: Observation, expected: Observation) -> str | None:
    torch, spec = workload.torch, workload.spec
    if odd := sorted(actual.keys() ^ expected.keys()):
        return (
            f"{odd[0]} is {'missing, but eager has it' if odd[0] in expected else 'not in eager'}"
        )
    tensors = {name: value for name, value in expected.items() if isinstance(value, torch.Tensor)}
    relative = spec.rtol
    if relative is None:
        relative = tolerances.relative_for(torch, [*tensors.values(), *workload.tensors])
    for_outputs = tolerances.Tolerance(relative, spec.atol)
    # A gradient that should be zero is rounding noise, so its siblings set the scale.
    sizes = sorted(
        tolerances.typical_size(t) for n, t in tensors.items() if n.startswith(_GRADIENT)
    )
    for_gradients = tolerances.Tolerance(
        min(relative * _GRADIENT_SLACK, max(relative, 0.2)),
        spec.atol,
        sizes[len(sizes) // 2] if sizes else 0,
    )
    for name, wanted in expected.items():
        got = actual[name]
        if name in tensors and isinstance(got, torch.Tensor):
            tolerance = for_gradients if name.startswith(_GRADIENT) else for_outputs
            if difference := tolerance.difference(torch, got, wanted):
                return f"{name} {difference}"
        elif type(got) is not type(wanted) or got != wanted:
            return f"{name} is {got!r:.60} where eager's is {wanted!r:.60}"
    return None
