"""Moves a fork's heap and stack by random amounts.

All forks of a parent start with the same addresses. Without this, a longer path on one side could
give that side a lucky or unlucky alignment in every round.
"""

import ctypes
import mmap
import random
from collections.abc import Callable
from typing import TypeVar, cast

T = TypeVar("T")

_LARGEST_SMALL_OBJECT = 512  # Python has a pool for each size up to this, in steps of 16 bytes
_kept: list[object] = []


def shifted(seed: int | None, work: Callable[[], T]) -> T:
    """Calls `work` with the layout of this seed."""
    if seed is None:
        return work()
    rng = random.Random(seed)
    for size in range(0, _LARGEST_SMALL_OBJECT, 16):
        _kept.extend([bytearray(size) for _ in range(rng.randrange(32))])
    _kept.extend([bytearray(rng.randrange(1024, 8192)) for _ in range(8)])  # these use malloc
    _kept.append(mmap.mmap(-1, rng.randrange(1, 256) * mmap.PAGESIZE))
    # Python calls take no room on the C stack. Surplus arguments of a C function do.
    call = ctypes.pythonapi["PyObject_CallNoArgs"]
    call.restype = ctypes.py_object
    return cast(T, call(ctypes.py_object(work), *[0] * rng.randrange(512)))
