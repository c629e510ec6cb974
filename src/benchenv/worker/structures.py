"""Walks nested outputs and inputs."""

import contextlib
import copy
import dataclasses
import functools
import types
from collections.abc import Iterator, Mapping
from typing import Any

_MOST_OBJECTS = 200_000
# Their tensors are not the workload's, and FSDP frees the memory under some of them.
_DISTRIBUTED_STATE = ("torch.distributed.fsdp", "torch.distributed.device_mesh")


def _parts(value: Any) -> dict[Any, Any] | None:
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, list | tuple):
        return dict(enumerate(value))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return None


def leaves(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Yields each value inside lists, tuples, mappings and dataclasses, with its path."""
    if (parts := _parts(value)) is None:
        yield path, value
    else:
        for key, part in parts.items():
            yield from leaves(part, f"{path}[{key!r}]")


def rebuild(template: Any, replacements: Iterator[Any], kind: type) -> Any:
    """Copies a nested value, and swaps each leaf of type `kind` for the next replacement."""
    if (old := _parts(template)) is None:
        return next(replacements) if isinstance(template, kind) else template
    parts = {key: rebuild(part, replacements, kind) for key, part in old.items()}
    if isinstance(template, list | tuple):
        return getattr(template, "_make", type(template))(list(parts.values()))
    duplicate = copy.copy(template)
    for key, part in parts.items():
        if isinstance(template, Mapping):
            duplicate[key] = part
        else:
            object.__setattr__(duplicate, key, part)
    return duplicate


def local_part(tensor: Any) -> Any:
    """This rank's part of a DTensor, since using the whole takes every rank. Else the tensor."""
    return getattr(tensor, "_local_tensor", tensor)


def reachable(torch: Any, *roots: Any) -> tuple[list[Any], list[Any], list[Any]]:
    """Returns the outermost modules, all tensors, and the tensors outside any module."""
    modules, tensors, loose = [], [], []
    seen: dict[int, Any] = {}
    stack = [(root, False) for root in reversed(roots)]
    while stack and len(seen) < _MOST_OBJECTS:
        value, in_module = stack.pop()
        if id(value) in seen or isinstance(value, str | int | float | type | types.ModuleType):
            continue
        seen[id(value)] = value
        if isinstance(value, torch.Tensor):
            tensors.append(value)
            if not in_module:
                loose.append(value)
            continue
        is_module = isinstance(value, torch.nn.Module)
        if not is_module and str(type(value).__module__).startswith(_DISTRIBUTED_STATE):
            continue
        if is_module and not in_module:
            modules.append(value)
        parameters = value.parameters(recurse=False) if is_module else ()
        held = [*parameters, *_held_by(value)]
        stack.extend((part, in_module or is_module) for part in reversed(held))
    return modules, tensors, loose


def _held_by(value: Any) -> list[Any]:
    if isinstance(value, dict | list | tuple):
        return list(value.values() if isinstance(value, dict) else value)
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, types.MethodType):
        return [value.__self__, value.__func__]
    if isinstance(value, types.FunctionType):
        held: list[Any] = [value.__defaults__, value.__kwdefaults__]
        for cell in value.__closure__ or ():
            with contextlib.suppress(ValueError):  # a cell not yet assigned
                held.append(cell.cell_contents)
        # Following a library's globals would reach half the interpreter.
        if value.__module__ == "scenario":
            held += [value.__globals__.get(name) for name in value.__code__.co_names]
        return held
    return list(getattr(value, "__dict__", {}).values())
