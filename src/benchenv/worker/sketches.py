"""Describes a call's inputs and outputs in JSON, so that other environments can be compared."""

from __future__ import annotations

import ctypes
import hashlib
import itertools
import math
import sys
from collections.abc import Iterable
from typing import Any

from . import checks, structures
from .workload import Workload

_MOST_PARTS = 64
_SAMPLES = 256  # in all
_PLAIN = (bool, int, float, str, bytes)


def _digest(chunks: Iterable[Any]) -> str:
    state = hashlib.sha256()
    for chunk in chunks:
        state.update(chunk)
    return state.hexdigest()[:16]


def _array(torch: Any, leaf: Any) -> Any:
    """A leaf as a contiguous tensor or array in host memory; None if it is neither."""
    numpy = sys.modules.get("numpy")
    if numpy and isinstance(leaf, numpy.ndarray | numpy.generic):
        return numpy.ascontiguousarray(leaf) if leaf.dtype.kind in "biufc" else None
    if isinstance(leaf, float) or (tensor := checks.as_tensor(torch, leaf)) is None:
        return None
    return tensor.cpu().resolve_conj().resolve_neg().contiguous()


def _content(torch: Any, leaf: Any) -> Any:
    if (array := _array(torch, leaf)) is None:
        return repr(leaf if isinstance(leaf, _PLAIN) else type(leaf).__name__).encode()
    if not hasattr(array, "data_ptr"):
        return array.tobytes()
    return ctypes.string_at(array.data_ptr(), array.numel() * array.element_size())


def of_inputs(workload: Workload) -> str:
    """Weights are inputs too. Taken before the first call, which may change them."""
    arguments = [leaf for _, leaf in structures.leaves((workload.args, workload.kwargs))]
    held = workload.dense if workload.torch else []
    return of_tensors(workload.torch, [*arguments, *held])


def of_tensors(torch: Any, leaves: list[Any]) -> str:
    return _digest(_content(torch, leaf) for leaf in leaves)


def of_output(workload: Workload, output: Any) -> dict[str, dict[str, Any]]:
    torch = workload.torch
    named = list(itertools.islice(structures.leaves(output, "output"), 100_000))
    if workload.spec.mode == "train":
        named += [(f"gradient {i}", tensor.grad) for i, tensor in enumerate(workload.trained)]
    named = [(name, leaf) for name, leaf in named if leaf is not None]
    shown, rest = named[:_MOST_PARTS], named[_MOST_PARTS:]
    parts = {name: _part(torch, leaf, max(4, _SAMPLES // len(shown))) for name, leaf in shown}
    if rest:
        others = [_part(torch, leaf, 1) for _, leaf in rest]
        sizes = [part["size"] for part in others if part.get("size") is not None]
        parts["the rest"] = {
            "kind": f"{len(rest)} values",
            "digest": _digest(part["digest"].encode() for part in others),
            "values": sizes[:: len(sizes) // _SAMPLES + 1],
            "size": _finite(sum(sizes)),
        }
    # An object that cannot be looked into must not pass for an identical one.
    return {name: part for name, part in parts.items() if part["kind"]}


def _finite(value: Any) -> float | None:
    number = abs(value) if isinstance(value, complex) else value
    return float(number) if abs(number) < sys.float_info.max and not math.isnan(number) else None


def _part(torch: Any, leaf: Any, samples: int) -> dict[str, Any]:
    array = _array(torch, leaf)
    part: dict[str, Any] = {"digest": _digest([_content(torch, leaf if array is None else array)])}
    if array is None:
        number = _finite(leaf) if isinstance(leaf, int | float) else None
        kind = type(leaf).__name__ if isinstance(leaf, _PLAIN) else ""
        values = {} if number is None else {"values": [number], "size": abs(number)}
        return {**part, "kind": kind, **values}
    flat = array.reshape(-1)
    # An odd step, so that it does not keep to one column of a power of two.
    values = flat[:: 1 if len(flat) <= samples else (len(flat) // samples + 1) | 1].tolist()
    sizes = abs(flat * 1.0)
    sizes = sizes[sizes < math.inf]
    sizes = sizes.double() if hasattr(sizes, "double") else sizes.astype(float)
    return {
        **part,
        "kind": f"{str(array.dtype).removeprefix('torch.')}{list(array.shape)}",
        "values": list(map(_finite, values)),
        "size": _finite(float(sizes.mean())) if len(sizes) else None,
    }
