"""Finds the fastest correct candidate for one captured graph, and stores the choice."""

import copy
import dataclasses
import functools
import hashlib
import json
import os
import random
import re
import statistics
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch

from ...measure.timing import Timer
from ...outcomes import Skip, describe, gpu_shortage
from ...verify import checks
from ...workload import Function, Workload
from . import candidates

_TURNS = 15
_BLOCK = 0.002
_WARM_UP = 0.02


@dataclasses.dataclass
class Choice:
    winner: str | None = None
    seconds: dict[str, float] = dataclasses.field(default_factory=dict)
    rejected: dict[str, str] = dataclasses.field(default_factory=dict)  # each with its reason


class Tuner:
    def __init__(
        self,
        workload: Workload,
        graph: Any,
        inputs: list[Any],
        on_trying: Callable[[str], None] = lambda _: None,
    ) -> None:
        self.workload = workload
        self.graph = graph
        self.inputs = inputs
        self.on_trying = on_trying
        self.builders = candidates.chosen(workload)
        self.changed: list[int] = []  # the inputs that the graph changes in place
        self.expected: list[checks.Observation] = []
        self.expected = self._first_calls(graph.forward)

    def _call(self, function: Function, inputs: list[Any]) -> tuple[Any, Any]:
        """Calls a candidate. Returns its outputs, and its gradients if the graph has any."""
        outputs = function(*inputs)
        tracked = [t for t in self.workload.tensors_in(outputs) if t.requires_grad]
        sources = [t for t in self.workload.tensors_in(inputs) if t.requires_grad]
        if not (tracked and sources):
            return outputs, ()
        weights = [tensor.detach() for tensor in tracked]
        return outputs, torch.autograd.grad(tracked, sources, weights, allow_unused=True)

    @functools.cached_property
    def _exact(self) -> checks.Observation:
        if self.workload.spec.runs_alone:
            return {}
        try:
            return self._first_calls(candidates.in_float64(self.graph), wide=True)[0]
        except Exception:
            traceback.print_exc()
            return {}

    def _first_calls(self, function: Function, wide: bool = False) -> list[checks.Observation]:
        seen: list[checks.Observation] = []
        for _ in range(checks.CALLS):
            inputs = candidates.copies(self.inputs, wide)
            before = [checks.version(tensor) for tensor in self.workload.tensors_in(inputs)]
            with candidates.trial(self.workload):
                outputs, gradients = self._call(function, inputs)
            if not (seen or self.expected):
                after = map(checks.version, self.workload.tensors_in(inputs))
                self.changed = [n for n, now in enumerate(after) if now != before[n]]
            changed = [self.workload.tensors_in(inputs)[n] for n in self.changed]
            seen.append(checks.observe_graph(self.workload, outputs, changed, gradients))
        return seen

    def _build(self, name: str) -> Function:
        """Builds a candidate from a copy of the graph, and restores inputs that it changed."""
        tensors = self.workload.tensors_in(self.inputs)
        saved = [(tensors[n].data, tensors[n].detach().clone()) for n in self.changed]
        try:
            return self.builders[name](copy.deepcopy(self.graph), self.inputs)
        finally:
            for live, before in saved:
                live.copy_(before)

    def build_checked(self, name: str, choice: Choice) -> Function | None:
        """Builds and checks a candidate. If it fails, adds it to `rejected` and returns None."""
        self.on_trying(name)
        try:
            function = self._build(name)
            if name == "eager":
                return function
            for actual, expected in zip(self._first_calls(function), self.expected, strict=True):
                if found := checks.difference(self.workload, actual, expected, lambda: self._exact):
                    choice.rejected[name] = f"wrong: {found}"
                    return None
            return function
        except Skip as skip:
            choice.rejected[name] = f"skipped: {skip.reason}"
        except Exception as error:
            if gpu_shortage(error) and not self.workload.spec.runs_alone:
                raise  # it may well fit once the other arms are gone
            traceback.print_exc()
            choice.rejected[name] = f"failed: {describe(error)}"
        return None

    def decide(self, choice: Choice) -> Function:
        """Fills in the choice, and returns its winner."""
        names = [name for name in self.builders if name not in choice.rejected]
        built = {name: self.build_checked(name, choice) for name in names}
        correct = {name: function for name, function in built.items() if function}
        timers = {name: self._timer(function) for name, function in correct.items()}
        calls = {}
        for name, timer in timers.items():
            self.on_trying(name)
            with candidates.trial(self.workload):
                timer.time(1)  # a candidate may set itself up for these inputs
                calls[name] = max(1, int(_BLOCK / timer.warm_up(_WARM_UP)[1]))
        blocks: dict[str, list[float]] = {name: [] for name in timers}
        rng = random.Random()
        for _ in range(_TURNS):
            for name in rng.sample(list(timers), len(timers)):
                self.on_trying(name)
                with candidates.trial(self.workload):
                    blocks[name].append(timers[name].time(calls[name]))
        choice.seconds = {name: statistics.median(taken) for name, taken in blocks.items()}
        choice.winner = min(choice.seconds, key=choice.seconds.__getitem__)
        return correct[choice.winner]

    def _timer(self, function: Function) -> Timer:
        inputs = candidates.copies(self.inputs)
        changed = {id(self.workload.tensors_in(self.inputs)[n]) for n in self.changed}

        def renew() -> None:
            for place, value in enumerate(self.inputs):
                if id(value) in changed:
                    (inputs[place],) = candidates.copies([value])

        return Timer(
            lambda: self._call(function, inputs),
            renew if self.changed else None,
            self.workload.device.synchronizer(),
            enqueue_only=False,
        )


def _lines(module: Any) -> Iterator[str]:
    """Yields a graph's nodes without their names, so that equal layers give the same lines."""
    numbers = {node: f"%{number}" for number, node in enumerate(module.graph.nodes)}
    for node in module.graph.nodes:
        target = node.target if node.op != "placeholder" else ""
        if callable(target):
            target = f"{getattr(target, '__module__', '')}.{getattr(target, '__name__', target)}"
        arguments = torch.fx.node.map_arg((node.args, node.kwargs), numbers.get)
        yield re.sub("0x[0-9a-f]+", "", f"{node.op} {target} {arguments}")
    for child in module.children():
        yield from _lines(child) if isinstance(child, torch.fx.GraphModule) else [repr(child)]


def _kind(value: Any) -> str:
    if not isinstance(value, torch.Tensor):
        return type(value).__name__
    strides = value.stride() if value.layout == torch.strided else value.layout
    return f"{value.dtype}{list(value.shape)} {strides} {value.device} {value.requires_grad}"


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]


class GraphRecord:
    """A captured graph's identity, and the file that stores its choice."""

    def __init__(self, folder: Path, workload: Workload, graph: Any, inputs: list[Any]) -> None:
        spec, self._graph, self._kinds = workload.spec, graph, list(map(_kind, inputs))
        self.name = _digest(list(_lines(graph)), self._kinds, torch.is_grad_enabled())
        self.operators = sum(node.op.startswith("call") for node in graph.graph.nodes)
        card = workload.device.model()
        settings = spec.threads, card, candidates.conditions(workload), spec.rtol, spec.atol
        self.folder = folder / self.name
        self._file = self.folder / f"choice.{_digest(*settings)}.json"

    def read(self) -> Choice:
        try:
            return Choice(**json.loads(self._file.read_text()))
        except (FileNotFoundError, ValueError, TypeError):
            return Choice()

    def write(self, choice: Choice) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        header = "".join(f"# {kind}\n" for kind in self._kinds)
        (self.folder / "graph.py").write_text(header + self._graph.code, encoding="utf-8")
        draft = self._file.with_suffix(f".{os.getpid()}.tmp")
        draft.write_text(json.dumps(dataclasses.asdict(choice), indent=2))
        draft.replace(self._file)
