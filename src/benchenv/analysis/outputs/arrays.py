"""Compares two arrays, element by element."""

import math
from pathlib import Path
from statistics import median
from typing import Any, TypeAlias

import numpy
from numpy.typing import NDArray

from benchenv.worker.verify.observation import Record
from benchenv.worker.verify.values import Value

Array: TypeAlias = NDArray[Any]


def load(folder: Path, value: Value) -> Array:
    if not math.prod(value.shape):
        return numpy.empty(value.shape, value.code)
    return numpy.fromfile(folder / value.digest, value.code).reshape(value.shape)


def typical_size(array: Array) -> float:
    """The median magnitude, which a mask of -1e9 or a run of zeros does not move."""
    sizes = numpy.abs(array).reshape(-1)
    sizes = sizes[numpy.isfinite(sizes) & (sizes > 0)]
    return float(numpy.median(sizes)) if sizes.size else 0.0


def size_of_gradients(folder: Path, record: Record) -> float:
    """The typical size of all gradients. One that should be zero holds only rounding noise."""
    gradients = [value for value in record.outputs.values() if value.weight and value.code]
    return median(typical_size(load(folder, each)) for each in gradients)


def _place(array: Array, flat_index: Any) -> list[int]:
    return [int(index) for index in numpy.unravel_index(flat_index, array.shape)]


def compare_integers(old: Array, new: Array) -> str:
    """Describes the difference between two arrays that are known to differ."""
    differs = (old != new).reshape(-1)
    first = differs.argmax()
    change = f"was {old.flat[first]} and is {new.flat[first]}"
    if not old.shape:
        return change
    return (
        f"has other values: {differs.sum():,} of {old.size:,} integers differ, "
        f"and the first, at {_place(old, first)}, {change}"
    )


def drift(old: Array, new: Array) -> float:
    """The largest difference, relative to the largest value."""
    before, after = old.reshape(-1), new.reshape(-1)
    with numpy.errstate(all="ignore"):
        errors = numpy.abs(after - before)
        finite = numpy.isfinite(errors)
        largest = max(numpy.abs(each[finite]).max(initial=0) for each in (before, after))
        return float(errors[finite].max(initial=0) / largest) if largest else 0.0


def compare_floats(old: Array, new: Array, rtol: float, atol: float) -> tuple[str | None, float]:
    """Returns what is beyond the tolerance, if anything, and the largest relative error."""
    before, after = old.reshape(-1), new.reshape(-1)
    with numpy.errstate(all="ignore"):
        is_off = ~numpy.isclose(after, before, rtol, atol, equal_nan=True)
        errors = numpy.abs(after - before)
    if not is_off.any():
        return None, drift(before, after)
    worst = numpy.where(is_off, numpy.nan_to_num(errors, nan=numpy.inf), -1).argmax()
    change = f"was {before[worst]:.6g} and is {after[worst]:.6g} (rtol is {rtol:g})"
    if not old.shape:
        return change, 0.0
    return (
        f"has other values: {is_off.sum():,} of {old.size:,} differ, and the largest error, "
        f"{errors[worst]:.4g} at {_place(old, worst)}, is a value that {change}"
    ), 0.0
