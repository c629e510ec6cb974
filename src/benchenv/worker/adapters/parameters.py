"""Describes a benchmark's parameters in the same way in every process and on every side."""

import collections
import contextlib
import enum
import functools
import hashlib
import math
import os
import re
import sys
from collections.abc import Iterable, Mapping
from typing import Any

from ..spec import ImportSpec
from . import Entry

_LONGEST_VALUE = 100
_MOST_PARTS = 16
_DEEPEST = 5


class Places:
    """Makes paths relative, because each side has the project and its packages elsewhere."""

    def __init__(self, spec: ImportSpec) -> None:
        up = os.path.relpath(spec.top, spec.root)
        folders = dict.fromkeys(spec.tops, up) | dict.fromkeys(spec.roots, ".")
        folders |= dict.fromkeys([*spec.own_folders, *spec.dep_modules.values()], ".")
        self._short = {
            spelling: short
            for folder, short in folders.items()
            for path in {folder, os.path.realpath(folder)} - {os.sep}
            for spelling in (path, escaped(path))
        }
        longest_first = "|".join(map(re.escape, sorted(self._short, key=len, reverse=True)))
        self._pattern = re.compile(rf"(?<![\w.])({longest_first})(?:(/)|(?![\w.]))")

    def removed(self, text: str) -> str:
        def relative(match: re.Match[str]) -> str:
            return (self._short[match[1]] + (match[2] or "")).removeprefix("./")

        return self._pattern.sub(relative, text) if os.sep in text else text


def escaped(text: str) -> str:
    """Returns a text as pytest writes it in an id."""
    return text.encode("unicode_escape").decode()


def plain(value: Any, places: Places | None = None) -> Any:
    """Returns a parameter as a JSON value."""
    if type(value) in (bool, type(None)) or (type(value) is int and abs(value) < 2**63):
        return value
    if type(value) is float and math.isfinite(value):
        return value
    if isinstance(value, str):
        text = str.__str__(value)
    elif isinstance(value, set | frozenset):
        text = f"{{{', '.join(sorted(str(plain(part, places)) for part in value))}}}"
    elif isinstance(getattr(value, "__name__", None), str):
        text = value.__name__
    else:
        text = re.sub(r" (object )?at 0x[0-9a-fA-F]+", "", _repr(value))
        text = type(value).__name__ if "\n" in text else text
    text = (places.removed(text) if places else text).encode(errors="replace").decode()
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}..."


def _repr(value: Any) -> str:
    """NumPy 2 writes np.int64(1) where NumPy 1 writes 1."""
    numpy = sys.modules.get("numpy")
    is_new = numpy and not getattr(numpy, "__version__", "1.").startswith("1.")
    with numpy.printoptions(legacy="1.25") if numpy and is_new else contextlib.nullcontext():
        return repr(value)


def identify(entries: Iterable[tuple[Entry, Mapping[str, Any]]], places: Places) -> None:
    """Sets `inputs` of each entry whose parameters tell it from the others of its function."""
    known: dict[int, tuple[Any, object]] = {}  # holds each value, so that its id stays its own
    alike = collections.defaultdict(list)
    for entry, params in entries:
        for value in params.values():
            if id(value) not in known:
                known[id(value)] = value, None
                with contextlib.suppress(Exception):  # a parameter may be anything
                    known[id(value)] = value, _digest(_outline(value, places, _DEEPEST))
        if params:
            parts = sorted((name, known[id(value)][1]) for name, value in params.items())
            alike[_digest([entry.family, parts])].append(entry)
    for digest, (entry, *others) in alike.items():
        if not others:
            entry.inputs = digest


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:16]


def _outline(value: Any, places: Places, depth: int) -> object:
    """Of an array or a long list, only the size counts, since its values may be random."""
    inner = functools.partial(_outline, places=places, depth=depth - 1)
    if isinstance(value, str | bytes | os.PathLike):
        return places.removed(os.fsdecode(value))
    if isinstance(shape := getattr(value, "shape", None), tuple) and shape:
        return list(shape), str(getattr(value, "dtype", ""))
    if (parts := _parts_of(value)) is None:
        return str(plain(value, places))
    if not depth or (len(parts) > _MOST_PARTS and not isinstance(parts, tuple)):
        return len(parts)
    if isinstance(parts, list | tuple):
        return len(parts), list(map(inner, parts[:_MOST_PARTS]))
    return sorted(ascii(inner(part)) for part in parts)


def _parts_of(value: Any) -> Any:
    if isinstance(value, enum.Enum):
        return type(value).__name__, value.name
    if isinstance(value, Mapping):
        return value.items()
    if isinstance(value, list | tuple | set | frozenset):
        return value
    if isinstance(value, functools.partial):
        return value.func, value.args, value.keywords
    if getattr(value, "__name__", None) == "<lambda>":
        # Not its line, which an edit above it would give to its neighbour.
        code = value.__code__
        constants = tuple(each for each in code.co_consts if not isinstance(each, type(code)))
        return code.co_code.hex(), code.co_names, constants, value.__defaults__
    if not hasattr(value, "__name__") and getattr(value, "__dict__", None):
        return type(value).__name__, vars(value)
    return None
