"""Copies of a captured graph that are fit for trials."""

from __future__ import annotations

import copy
import operator
from collections.abc import Callable
from typing import Any

import torch

from ...workload import Function

GraphBackend = Callable[[Any, list[Any]], Function]


def self_contained(backend: GraphBackend) -> GraphBackend:
    """Hands a backend the tensors that a graph holds, such as an optimizer's, as further inputs.

    Otherwise a trial would change the live ones, and a copy of the graph would keep its own.
    """

    def compile_graph(module: Any, inputs: list[Any]) -> Function:
        graph = copy.deepcopy(module.graph)
        held: list[Any] = []
        body = next(node for node in graph.nodes if node.op != "placeholder")
        fetches = [node for node in graph.nodes if node.op == "get_attr"]
        fetches = [n for n in fetches if torch.is_tensor(operator.attrgetter(n.target)(module))]
        for node in fetches:
            with graph.inserting_before(body):
                node.replace_all_uses_with(graph.placeholder(f"held_{len(held)}"))
            held.append(operator.attrgetter(node.target)(module))
        for node in fetches:
            graph.erase_node(node)
        run = backend(torch.fx.GraphModule(module, graph) if held else module, [*inputs, *held])
        # Dynamo also trips over a frozen module, which lacks `training`.
        if held or isinstance(run, torch.nn.Module):
            return lambda *given: run(*given, *held)
        return run

    return compile_graph


def in_float64(module: Any) -> Function:
    """The same graph, with every cast in it widened."""

    def widen(value: Any) -> Any:
        is_real = isinstance(value, torch.dtype) and value.is_floating_point
        return torch.float64 if is_real else value

    graph = copy.deepcopy(module.graph)
    for node in (node for node in graph.nodes if "autocast" not in str(node.target)):
        node.args, node.kwargs = torch.fx.node.map_aggregate((node.args, node.kwargs), widen)
        if node.op == "call_method" and node.target in ("float", "half", "bfloat16"):
            node.target = "double"
    return torch.fx.GraphModule(module, graph).forward  # type: ignore[no-any-return]
