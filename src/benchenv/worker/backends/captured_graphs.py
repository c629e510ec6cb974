"""The text of each graph that `torch.compile` hands to a compiler.

The text has one line for each node, such as `%2: float32[8, 4] = torch.relu(%1)`. Nodes are
numbered in their order, because torch names them after the user's variables.
"""

import re
from collections.abc import Iterator
from typing import Any

from ..runtime import tensor_kind

_ADDRESS = re.compile(r" at 0x[0-9a-f]+")
_MOST_CONSTANT_VALUES = 8  # inductor writes constants of this size into its code


def record() -> list[str]:
    """Returns a list that grows by the text of each graph that is compiled from now on."""
    from torch._dynamo.output_graph import OutputGraph

    texts: list[str] = []
    original = OutputGraph.call_user_compiler

    def call_user_compiler(self: Any, module: Any, *args: Any, **kwargs: Any) -> Any:
        texts.append("\n".join(_lines(module)))  # first, since a compiler may edit the graph
        return original(self, module, *args, **kwargs)

    OutputGraph.call_user_compiler = call_user_compiler
    return texts


class _Verbatim(str):
    """Text that has no quotes inside the `repr` of a list."""

    __repr__ = str.__str__


def _lines(module: Any) -> Iterator[str]:
    import torch

    names = {node: _Verbatim(f"%{place}") for place, node in enumerate(module.graph.nodes)}
    for node, name in names.items():
        value = node.meta.get("example_value")
        args, kwargs = torch.fx.node.map_arg((node.args, node.kwargs), names.__getitem__)
        arguments = ", ".join([*map(repr, args), *(f"{k}={v!r}" for k, v in kwargs.items())])
        held = None
        if node.op in ("get_attr", "call_module"):
            held = module
            for part in node.target.split("."):
                held = getattr(held, part)
        if node.op == "output":
            yield f"return {arguments}"
        elif isinstance(held, torch.fx.GraphModule):
            yield f"{name} = subgraph({arguments})"
            yield from (f"    {line}" for line in _lines(held))
        else:
            source = _input(torch, value) if node.op == "placeholder" else _callee(node, held)
            call = f"({arguments})" if node.op.startswith("call_") else ""
            kind = "" if value is None else f": {_kind(torch, value)}"
            yield _ADDRESS.sub("", f"{name}{kind} = {source}{call}")


def _kind(torch: Any, value: Any) -> str:
    if isinstance(value, torch.Tensor):
        return "nested tensor" if value.is_nested else tensor_kind(value)
    if isinstance(value, tuple | list):
        return f"({', '.join(_kind(torch, each) for each in value)})"
    return type(value).__name__


def _input(torch: Any, value: Any) -> str:
    """Says all about an input that can change the compiled code."""
    if not isinstance(value, torch.Tensor):
        return "input"
    facts = [value.device.type]
    if value.layout != torch.strided:
        facts.append(str(value.layout))
    elif not value.is_nested:
        facts.append(f"strides={list(value.stride())}")
    if value.requires_grad:
        facts.append("requires_grad")
    role = "parameter" if isinstance(value, torch.nn.Parameter) else "input"
    return f"{role}({', '.join(facts)})"


def _callee(node: Any, held: Any) -> str:
    if node.op == "call_method":
        return f"Tensor.{node.target}"
    if node.op == "call_function":
        name = getattr(node.target, "__name__", type(node.target).__name__)
        home = getattr(node.target, "__module__", None)
        return f"{home}.{name}" if home else name
    if hasattr(held, "numel"):
        is_small = held.numel() <= _MOST_CONSTANT_VALUES and type(held).__name__ == "Tensor"
        return f"constant({_values(held)})" if is_small else "constant"
    return " ".join(repr(held).split())


def _values(tensor: Any) -> Any:
    from torch.utils._python_dispatch import _disable_current_modes

    with _disable_current_modes():  # dynamo's fake mode refuses to read a real tensor
        return tensor.tolist()
