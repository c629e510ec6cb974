"""Finds the values inside an output, whatever kind of object holds them."""

import array
import collections
import contextlib
import dataclasses
import enum
import sys
import types
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

MOST_VALUES = 100_000
_DEEPEST = 60
_SHORT = 16  # a short tuple, or list of floats, is usually a record such as (loss, seconds)
_CONTAINERS = (Mapping, list, tuple, set, frozenset, collections.deque, array.array)
_PLAIN = (bool, int, float, complex, str, bytes, bytearray)
_CODE = (type, types.ModuleType, types.FunctionType, types.MethodType)
# The repr of these shows all that they hold.
_PRINTABLE_MODULES = ("datetime", "decimal", "fractions", "pathlib", "uuid")
_PRINTABLE_TYPES = ("builtins.range", "builtins.slice", "torch.dtype", "torch.device")


class Numbers(NamedTuple):
    """A list of integers or of floats, which is compared as one array."""

    values: list[Any]


class Unknown(NamedTuple):
    """A value whose contents cannot be inspected."""

    what: str


class Mark(NamedTuple):
    """Stands for an object or a length, so that a change to the container itself is seen."""

    what: str


class Found(NamedTuple):
    path: str
    value: Any  # a tensor, an array, a plain value, Numbers, Mark or Unknown
    in_object: bool = False  # whether the path leads through an attribute
    is_private: bool = False  # whether such an attribute starts with an underscore
    is_minor: bool = False  # whether it is private beside public ones, and so perhaps a cache


def find(torch: Any, root: Any, path: str) -> Iterator[Found]:
    """Yields each value inside `root` except None, in a fixed order."""
    pending: list[tuple[Found, tuple[int, ...]]] = [(Found(path, root), ())]
    entered: dict[int, Any] = {}  # objects often refer to one another
    containers: dict[int, Any] = {}  # held, so that no other object gets their ids
    for _ in range(MOST_VALUES):
        if not pending:
            return
        found, above = pending.pop()
        if found.value is None or id(found.value) in entered or id(found.value) in above:
            continue
        if (value := _as_value(torch, found.value)) is not None:
            yield found._replace(value=value)
        elif len(above) >= _DEEPEST:
            yield found._replace(value=Unknown("nested too deeply"))
        else:
            inner = list(_inside(found))
            is_container = isinstance(found.value, _CONTAINERS)  # may be shared without a cycle
            (containers if is_container else entered)[id(found.value)] = found.value
            pending += [(each, (*above, id(found.value))) for each in reversed(inner)]
    if pending:
        yield Found(f"the rest of {path}", Unknown(f"beyond the first {MOST_VALUES:,} values"))


def _inside(found: Found) -> Iterator[Found]:
    holder, path = found.value, found.path
    if (items := _items(holder)) is not None:
        if len(items) >= MOST_VALUES:
            yield found._replace(path=f"the length of {path}", value=Mark(str(len(holder))))
        yield from (found._replace(path=path + step, value=part) for step, part in items)
        if not dataclasses.is_dataclass(holder):  # a subclass may add attributes
            public = {n: part for n, part in _attributes(holder).items() if n[:1] != "_"}
            yield from _of_attributes(found, public, "{}.{}")
    elif dataclasses.is_dataclass(holder):
        fields = {f.name: getattr(holder, f.name, None) for f in dataclasses.fields(holder)}
        yield found._replace(value=Mark("an object"))
        yield from _of_attributes(found, fields, "{}[{!r}]")
    elif (values := _as_array(holder)) is not None:
        yield found._replace(value=values)
        yield Found(f"the rest of {path}", Unknown(f"a {type(holder).__name__}'s labels"), True)
    else:
        attributes = _attributes(holder)
        is_plain = attributes and not _has_state_in_c(type(holder))
        what = Mark("an object") if is_plain else Unknown(f"a {type(holder).__name__}")
        yield found._replace(value=what)
        yield from _of_attributes(found, attributes, "{}.{}")


def _of_attributes(found: Found, attributes: dict[str, Any], form: str) -> Iterator[Found]:
    has_public = any(name[:1] != "_" for name in attributes)
    for name, part in attributes.items():
        is_private = name[:1] == "_"
        is_shown = isinstance(getattr(type(found.value), name.lstrip("_"), None), property)
        is_minor = found.is_minor or (is_private and has_public and not is_shown)
        path = form.format(found.path, name)
        yield Found(path, part, True, found.is_private or is_private, is_minor)


def _has_state_in_c(kind: type) -> bool:
    bases = (base for base in kind.__mro__ if base not in (object, types.SimpleNamespace))
    return any(isinstance(vars(base).get("__new__"), types.BuiltinFunctionType) for base in bases)


def _as_value(torch: Any, value: Any) -> Any:
    """Returns a value in the form that is compared, or None if it holds other values."""
    kind, numpy = type(value), sys.modules.get("numpy")
    if isinstance(value, enum.Enum):
        return f"{kind.__name__}.{value.name}"
    if isinstance(value, Numbers | Mark | Unknown) or (torch and isinstance(value, torch.Tensor)):
        return value
    if numpy and isinstance(value, numpy.ndarray | numpy.generic):
        is_plain = value.dtype.kind in "biufc" and not hasattr(value, "mask")
        return numpy.asarray(value) if is_plain else None
    if isinstance(value, _PLAIN):
        return value
    if isinstance(value, list | tuple | array.array) and _are_numbers(value):
        return Numbers(list(value))
    module = str(kind.__module__).partition(".")[0]
    if module in _PRINTABLE_MODULES or f"{module}.{kind.__name__}" in _PRINTABLE_TYPES:
        return repr(value)
    if isinstance(value, _CODE):
        return f"{kind.__name__} {value.__name__}"
    return None


def _are_numbers(values: Any) -> bool:
    kinds = set(map(type, values))
    if len(values) <= _SHORT and (isinstance(values, tuple) or kinds != {int}):
        return False
    return kinds == {float} or (kinds == {int} and max(map(abs, values)) < 2**63)


def _numbered(parts: Iterable[Any]) -> list[tuple[str, Any]]:
    return [(f"[{index}]", part) for index, part in zip(range(MOST_VALUES), parts, strict=False)]


def _items(value: Any) -> list[tuple[str, Any]] | None:
    """Returns a container's items, each with its step in the path. None for other values."""
    numpy = sys.modules.get("numpy")
    if isinstance(value, Mapping):
        return [(f"[{key!r}]", part) for key, part in value.items()]
    if isinstance(value, list | tuple | collections.deque | array.array):
        return _numbered(value)
    if isinstance(value, set | frozenset):
        return _numbered(sorted(value, key=repr))
    if numpy and isinstance(value, numpy.ndarray) and hasattr(value, "mask"):
        return [(".data", value.data), (".mask", value.mask)]
    if numpy and isinstance(value, numpy.ndarray | numpy.generic):
        return [("", value.tolist())]
    return None


def _as_array(value: Any) -> Any:
    """Converts an object such as a table or an image to a NumPy array, if it can."""
    numpy = sys.modules.get("numpy")
    if numpy and any(hasattr(type(value), name) for name in ("__array__", "__array_interface__")):
        with contextlib.suppress(TypeError, ValueError, RuntimeError):  # it may be on a GPU
            return numpy.asarray(value)
    return None


def _attributes(value: Any) -> dict[str, Any]:
    found = {str(name): part for name, part in getattr(value, "__dict__", {}).items()}
    for kind in type(value).__mro__:
        if "__slots__" in vars(kind):
            for name, slot in vars(kind).items():
                if isinstance(slot, types.MemberDescriptorType):
                    found[name] = getattr(value, name, None)
    return found
