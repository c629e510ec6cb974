"""Notices a call that changes its own input, so that later calls may have less work to do."""

import collections
import contextlib
import functools
import io
import itertools
import operator
import sys
import types
from collections.abc import Iterator
from typing import Any

from ..workload import Workload
from . import checks, contents, values

_MOST_VALUES = 2000  # of each input
_CHANGEABLE = (list, dict, set, bytearray, collections.deque, Iterator)


@contextlib.contextmanager
def noting_changes(workload: Workload, is_first: bool) -> Iterator[None]:
    """Adds a note if the call in the block changes an input that nothing restores."""
    spec = workload.spec
    is_training_step = spec.mode == "step" and not spec.benchmark
    # The report shows the notes of the first round, which alone has these samples.
    is_watched = is_first and spec.output_sample == "values"
    inputs = _inputs(workload) if is_watched and not (workload.reset or is_training_step) else {}
    before = {name: _state(workload.torch, value) for name, value in inputs.items()}
    yield
    changed = (name for name in inputs if _state(workload.torch, inputs[name]) != before[name])
    if name := next(changed, None):
        remedy = "restore it in reset(ctx)"
        if spec.import_spec:
            is_asv = spec.import_spec["kind"] == "asv"
            remedy = f"make it in {'setup' if is_asv else 'the setup of benchmark.pedantic'}"
        elif spec.checkout:
            remedy = "it does so under TorchBench's own runner too"
        workload.note(
            f"the call changes its arguments ({name}), so later calls get other input; "
            f"if that changes the work, {remedy}"
        )


def _inputs(workload: Workload) -> dict[str, Any]:
    """Returns the arguments, and the containers that the callable itself holds."""
    fn: Any = workload.fn
    args, kwargs = workload.args, workload.kwargs
    if isinstance(fn, functools.partial):
        fn, args, kwargs = fn.func, (*fn.args, *args), {**fn.keywords, **kwargs}
    given = {f"argument {name}": value for name, value in (*enumerate(args), *kwargs.items())}
    given.pop("argument out", None)  # by convention, it is only written to
    numpy = sys.modules.get("numpy")
    kinds = (*_CHANGEABLE, numpy.ndarray) if numpy else _CHANGEABLE
    return given | {name: value for name, value in _held_by(fn) if isinstance(value, kinds)}


def _held_by(fn: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(fn, types.MethodType | types.BuiltinMethodType):
        yield "self", fn.__self__
    if isinstance(fn, types.MethodType):
        attributes = getattr(fn.__self__, "__dict__", {}).items()
        yield from ((f"self.{name}", value) for name, value in attributes if name[:1] != "_")
    if isinstance(fn, types.FunctionType):
        for name, cell in zip(fn.__code__.co_freevars, fn.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # a cell not yet assigned
                yield name, cell.cell_contents
        public = (name for name in fn.__code__.co_names if name[:1] != "_")
        yield from ((name, fn.__globals__.get(name)) for name in public)


def _state(torch: Any, value: Any) -> object:
    with contextlib.suppress(Exception):  # an input may be anything
        if isinstance(value, io.IOBase):
            return value.tell()
        if isinstance(value, types.GeneratorType):
            return value.gi_frame and value.gi_frame.f_lasti
        if isinstance(value, Iterator):
            return operator.length_hint(value)
        found = itertools.islice(contents.find(torch, value, ""), _MOST_VALUES)
        # A private attribute is usually a cache.
        return [(each.path, _digest(torch, each.value)) for each in found if not each.is_private]
    return None


def _digest(torch: Any, value: Any) -> object:
    if torch and isinstance(value, torch.Tensor):
        return checks.version(value), None if value.is_nested else value.shape
    if hasattr(value, "flat"):  # a NumPy array, which may be huge
        value = value.flat[:: 1 + value.size // 100_000]
    return values.describe(torch, value).value.digest
