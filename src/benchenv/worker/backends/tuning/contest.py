"""Finds the fastest right candidate for one captured graph."""

from __future__ import annotations

import copy
import dataclasses
import functools
import random
import statistics
import traceback
from collections.abc import Callable
from typing import Any

import torch

from ...measure.timing import Timer
from ...outcomes import Skip, describe, shortage
from ...verify import checks
from ...workload import Function, Workload
from . import candidates, rewrites

_TURNS = 15
_BLOCK = 0.002
_WARM_UP = 0.02


@dataclasses.dataclass
class Choice:
    winner: str | None = None
    seconds: dict[str, float] = dataclasses.field(default_factory=dict)
    rejected: dict[str, str] = dataclasses.field(default_factory=dict)  # each with its reason


class Contest:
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
        self.entrants = candidates.chosen(workload)
        self.changed: list[int] = []  # the inputs that the graph changes in place
        self.expected: list[checks.Observation] = []
        self.expected = self._first_calls(graph.forward)

    def _call(self, function: Function, inputs: list[Any]) -> tuple[Any, Any]:
        """The outputs, and the gradients if the graph has any."""
        outputs = function(*inputs)
        tracked = [t for t in self.workload.tensors_in(outputs) if t.requires_grad]
        sources = [t for t in self.workload.tensors_in(inputs) if t.requires_grad]
        if not (tracked and sources):
            return outputs, ()
        weights = [tensor.detach() for tensor in tracked]
        return outputs, torch.autograd.grad(tracked, sources, weights, allow_unused=True)

    @functools.cached_property
    def _exact(self) -> checks.Observation:
        if self.workload.spec.is_solitary:
            return {}
        try:
            return self._first_calls(rewrites.in_float64(self.graph), wide=True)[0]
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
        """From a copy of the graph, which compilers rewrite. They may also try the live inputs."""
        tensors = self.workload.tensors_in(self.inputs)
        saved = [(tensors[n].data, tensors[n].detach().clone()) for n in self.changed]
        try:
            return self.entrants[name](copy.deepcopy(self.graph), self.inputs)
        finally:
            for live, before in saved:
                live.copy_(before)

    def admit(self, name: str, choice: Choice) -> Function | None:
        """Builds and verifies a candidate. One that fails is entered as rejected."""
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
            if shortage(error) and not self.workload.spec.is_solitary:
                raise  # it may well fit once the other arms are gone
            traceback.print_exc()
            choice.rejected[name] = f"failed: {describe(error)}"
        return None

    def decide(self, choice: Choice) -> Function:
        """Fills in the choice, and returns its winner."""
        names = [name for name in self.entrants if name not in choice.rejected]
        admitted = {name: made for name in names if (made := self.admit(name, choice))}
        timers, calls = {name: self._timer(made) for name, made in admitted.items()}, {}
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
        return admitted[choice.winner]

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
