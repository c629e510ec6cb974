"""A captured graph's identity, and the folder in which its tuning is kept."""

from __future__ import annotations

import dataclasses
import hashlib
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from ...workload import Workload
from . import candidates
from .contest import Choice


def _lines(module: Any) -> Iterator[str]:
    """Without the names, so that equal layers of any model are one graph."""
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
    def __init__(self, folder: Path, workload: Workload, graph: Any, inputs: list[Any]) -> None:
        spec, self._graph, self._kinds = workload.spec, graph, list(map(_kind, inputs))
        self.name = _digest(list(_lines(graph)), self._kinds, torch.is_grad_enabled())
        self.operators = sum(node.op.startswith("call") for node in graph.graph.nodes)
        card = workload.device.model()
        conditions = _digest(
            spec.threads, card, candidates.conditions(workload), spec.rtol, spec.atol
        )
        self.folder = folder / self.name
        self._file = self.folder / f"choice.{conditions}.json"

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
