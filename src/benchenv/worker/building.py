"""Loads a Python scenario and calls its `build`, from a known state."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from . import runtime
from .context import Context
from .loading import load_scenario
from .outcomes import Stop
from .spec import Spec
from .verify import provenance
from .workload import Workload, unpack


class Built:
    def __init__(self, spec: Spec, loaded: ModuleType | None = None) -> None:
        self.metrics: dict[str, tuple[float, str]] = {}
        torch = runtime.configure(spec)
        self.ctx = Context(spec, getattr(torch, spec.dtype) if torch else spec.dtype, self.metrics)
        runtime.seed(torch, spec.device)
        self.scenario: ModuleType = loaded or load_scenario(spec.folder)
        if not (build := self.hook("build")):
            raise Stop("failed", "scenario.py must define build(ctx)")
        runtime.seed(torch, spec.device)
        self.workload = Workload(*unpack(build()), spec, torch, self.hook("loss"))
        self.workload.reset = self.hook("reset")
        if torch:
            torch.set_grad_enabled(spec.mode != "inference")
        if spec.backend != "eager" or "torch._dynamo" in sys.modules:
            provenance.tag_compile_caches(provenance.code_key(spec))

    def hook(self, name: str) -> Callable[..., Any] | None:
        function = getattr(self.scenario, name, None)
        return functools.partial(function, self.ctx) if callable(function) else None

    def start_call(self) -> None:
        """Sets up one of the first calls, which every arm makes from the same state."""
        runtime.seed(self.workload.torch, self.workload.spec.device)
        if reset := self.hook("reset"):
            reset()
