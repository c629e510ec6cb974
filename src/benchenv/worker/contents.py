"""Finds the values inside an output, whatever kind of object holds them."""

from __future__ import annotations

import collections
import dataclasses
import enum
import sys
import types
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

MOST_VALUES = 100_000
_DEEPEST = 60
_SHORT_TUPLE = 16  # a short one is usually a record, such as (loss, seconds)
_PLAIN = (bool, int, float, complex, str, bytes, bytearray)
_CODE = (type, types.ModuleType, types.FunctionType, types.MethodType)
# The repr of these shows all that they hold.
_PRINTABLE_MODULES = ("datetime", "decimal", "fractions", "pathlib", "uuid")
_PRINTABLE_TYPES = ("builtins.range", "builtins.slice", "torch.dtype", "torch.device")


class Numbers(NamedTuple):
    """A list of integers or of floats, which is compared as one array."""

    values: list[Any]


class Unknown(NamedTuple):
    """Something that cannot be looked into."""

    what: str


class Found(NamedTuple):
    path: str
    value: Any  # a tensor, an array, a plain value, Numbers or Unknown
    in_object: bool = False  # whether the path leads through an attribute
    is_private: bool = False  # whether such an attribute starts with an underscore


def find(torch: Any, root: Any, path: str) -> Iterator[Found]:
    """Each value other than None, in a fixed order."""
    pending = [(Found(path, root), 0)]
    entered: dict[int, Any] = {}
    for _ in range(MOST_VALUES):
        if not pending:
            return
        found, depth = pending.pop()
        if found.value is None or id(found.value) in entered:
            continue
        if (value := _as_value(torch, found.value)) is not None:
            yield found._replace(value=value)
            continue
        if depth >= _DEEPEST:
            yield found._replace(value=Unknown("nested too deeply"))
            continue
        if (items := _items(found.value)) is not None:
            inner = [found._replace(path=found.path + step, value=part) for step, part in items]
        elif attributes := _attributes(found.value):
            entered[id(found.value)] = found.value  # objects often refer to one another
            inner = [
                Found(f"{found.path}.{name}", part, True, found.is_private or name[:1] == "_")
                for name, part in attributes.items()
            ]
        else:
            inner = []
            yield found._replace(value=Unknown(f"a {type(found.value).__name__}"))
        pending += [(each, depth + 1) for each in reversed(inner)]
    if pending:
        yield Found(f"the rest of {path}", Unknown(f"beyond the first {MOST_VALUES:,} values"))


def _as_value(torch: Any, value: Any) -> Any:
    """None for what holds other values."""
    kind, numpy = type(value), sys.modules.get("numpy")
    if isinstance(value, enum.Enum):
        return f"{kind.__name__}.{value.name}"
    if torch and isinstance(value, torch.Tensor):
        return value
    if numpy and isinstance(value, numpy.ndarray | numpy.generic):
        return numpy.asarray(value) if value.dtype.kind in "biufc" else None
    if isinstance(value, _PLAIN):
        return value
    if isinstance(value, list | tuple) and _are_numbers(value):
        return Numbers(list(value))
    module = str(kind.__module__).partition(".")[0]
    if module in _PRINTABLE_MODULES or f"{module}.{kind.__name__}" in _PRINTABLE_TYPES:
        return repr(value)
    if isinstance(value, _CODE):
        return f"{kind.__name__} {value.__name__}"
    return None


def _are_numbers(values: Any) -> bool:
    if isinstance(values, tuple) and len(values) <= _SHORT_TUPLE:
        return False
    kinds = set(map(type, values))
    return kinds == {float} or (kinds == {int} and max(map(abs, values)) < 2**63)


def _numbered(parts: Iterable[Any]) -> list[tuple[str, Any]]:
    return [(f"[{index}]", part) for index, part in zip(range(MOST_VALUES), parts, strict=False)]


def _items(value: Any) -> list[tuple[str, Any]] | None:
    """What a container holds, each with its step in the path."""
    numpy = sys.modules.get("numpy")
    if isinstance(value, Mapping):
        return [(f"[{key!r}]", part) for key, part in value.items()]
    if isinstance(value, list | tuple | collections.deque):
        return _numbered(value)
    if isinstance(value, set | frozenset):
        return _numbered(sorted(value, key=repr))
    if dataclasses.is_dataclass(value):
        names = (field.name for field in dataclasses.fields(value))
        return [(f"[{name!r}]", getattr(value, name, None)) for name in names]
    if numpy and isinstance(value, numpy.ndarray | numpy.generic):
        return [("", value.tolist())]
    if numpy and any(hasattr(type(value), name) for name in ("__array__", "__array_interface__")):
        try:
            return [("", numpy.asarray(value))]
        except (TypeError, ValueError, RuntimeError):  # such as an array on a GPU
            return None
    return None


def _attributes(value: Any) -> dict[str, Any]:
    found = {str(name): part for name, part in getattr(value, "__dict__", {}).items()}
    for kind in type(value).__mro__:
        for name, slot in vars(kind).items() if "__slots__" in vars(kind) else ():
            if isinstance(slot, types.MemberDescriptorType):
                found[name] = getattr(value, name, None)
    return found
