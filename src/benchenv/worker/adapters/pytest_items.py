"""Tells which tests are benchmarks, without running any."""

import functools
import inspect
import os
import types
from collections.abc import Iterator
from typing import Any

from .pytest_fixture import NAMES

_LIBRARY = os.path.dirname(os.__file__) + os.sep


def is_marked(item: Any) -> bool:
    return any(item.get_closest_marker(name) for name in NAMES)


def uses_the_fixture(item: Any) -> bool:
    """Whether it takes the fixture, or its code asks for it by `request.getfixturevalue`."""
    names = getattr(item, "fixturenames", ())
    if any(name in names for name in NAMES):
        return True
    if "request" not in names:
        return False
    definitions = getattr(getattr(item, "_fixtureinfo", None), "name2fixturedefs", {})
    functions = [each.func for found in definitions.values() for each in found]
    owner = getattr(item, "cls", None)
    words = _words_of(getattr(item, "function", None), owner).union(
        *(_words_of(function, owner) for function in functions if _is_the_projects(function))
    )
    params = getattr(getattr(item, "callspec", None), "params", {}).values()
    words |= {repr(value) for value in params if isinstance(value, str)}
    return "getfixturevalue" in words and any(repr(name) in words for name in NAMES)


def _is_the_projects(function: Any) -> bool:
    file = getattr(getattr(inspect.unwrap(function), "__code__", None), "co_filename", _LIBRARY)
    return not (file.startswith(_LIBRARY) or "-packages/" in file)


@functools.cache
def _words_of(start: Any, owner: type | None) -> frozenset[str]:
    """Returns the names and the quoted strings in a function, and in the helpers that it names."""
    pending, words = [start] if hasattr(start, "__code__") else [], set[str]()
    seen = set(pending)
    while pending:
        function = inspect.unwrap(pending.pop())
        if not hasattr(function, "__code__"):
            continue
        codes = list(_with_inner(function.__code__))
        names = {name for code in codes for name in code.co_names}
        named = [function.__globals__.get(name) for name in names]
        holders = [owner, *(each for each in named if isinstance(each, type | types.ModuleType))]
        named += [inspect.getattr_static(each, name, None) for each in holders for name in names]
        values = [*named, *(constant for code in codes for constant in code.co_consts)]
        words |= names | {repr(value) for value in values if type(value) is str}
        helpers = (each for each in named if type(each) in (types.FunctionType, staticmethod))
        pending += (fresh := set(filter(_is_the_projects, helpers)) - seen)
        seen |= fresh
    return frozenset(words)


def _with_inner(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _with_inner(constant)
