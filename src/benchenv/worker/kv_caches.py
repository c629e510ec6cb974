"""Restores a KV cache of transformers that is an argument. Each call would make it longer."""

import copy
import sys
from collections.abc import Callable, Iterator
from typing import Any

from . import structures
from .verify.checks import version
from .workload import Workload

_MODULE = "transformers.cache_utils"


def restorer(workload: Workload) -> Callable[[], None] | None:
    """Returns a function that puts the caches back as they are now. None if there are none."""
    if not (kind := getattr(sys.modules.get(_MODULE), "Cache", None)):
        return None
    arguments = (leaf for _, leaf in structures.leaves((workload.args, workload.kwargs)))
    holders = [each for leaf in arguments if isinstance(leaf, kind) for each in _holders(leaf)]
    if not holders:
        return None
    workload.note("its KV cache is restored before each call, outside the timing")
    attributes = [_copied(vars(holder)) for holder in holders]
    tensors = workload.tensors_in(attributes)
    saved, versions = [t.detach().clone() for t in tensors], list(map(version, tensors))

    def restore() -> None:
        for holder, before in zip(holders, attributes, strict=True):
            holder.__dict__ = _copied(before)
        for number, tensor in enumerate(tensors):
            if version(tensor) != versions[number]:  # a static cache is changed in place
                tensor.detach().copy_(saved[number])
                versions[number] = version(tensor)

    return restore


def _holders(value: Any) -> Iterator[Any]:
    """A cache, its layers, and the caches inside it."""
    yield value
    for _, part in structures.leaves(vars(value)):
        if any(base.__module__ == _MODULE for base in type(part).__mro__):
            yield from _holders(part)


def _copied(attributes: dict[str, Any]) -> dict[str, Any]:
    return {n: copy.copy(v) if isinstance(v, list | dict) else v for n, v in attributes.items()}
