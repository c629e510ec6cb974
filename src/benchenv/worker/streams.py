"""Runs what a call returns without having run it: an iterator, a coroutine, or both."""

from __future__ import annotations

import array
import collections
import contextlib
import dataclasses
import functools
import io
import itertools
import types
import warnings
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterator
from typing import TYPE_CHECKING, Any, TypeVar

from . import structures
from .measure import memory
from .measure.timing import Clock
from .outcomes import Stop

if TYPE_CHECKING:
    import asyncio

T = TypeVar("T")

MOST_ITEMS = 10_000_000
_MOST_BYTES = 4 * 10**9
_MOST_LOOKED_AT = 100
_END = object()
_LAZY = (types.GeneratorType, types.CoroutineType, types.AsyncGeneratorType)


class Items(list[Any]):
    """All that an iterator gave. It stands for the output in every check."""


def is_iterator(value: object) -> bool:
    return isinstance(value, Iterator) and not isinstance(value, io.IOBase)


def kind_of(value: object) -> str:
    """As in `Workload.lazy`."""
    if isinstance(value, Awaitable | AsyncIterator):
        return "async"
    return "iterator" if is_iterator(value) else ""


def left_inside(output: Any) -> str | None:
    """Names a generator or coroutine inside an output. Making one runs none of its code."""
    with contextlib.suppress(Exception):  # as for an output that holds itself
        start = output[:_MOST_LOOKED_AT] if isinstance(output, list) else output
        for path, leaf in itertools.islice(structures.leaves(start, "output"), _MOST_LOOKED_AT):
            if isinstance(leaf, _LAZY):
                return f"the {type(leaf).__name__} in {path}"
    return None


def consumed(value: Any, keeps: bool = True) -> Any:
    """The result of an awaitable, the items of an iterator, or any other value as it is."""
    if isinstance(value, Awaitable | AsyncIterator):
        return awaited(_consumed(value, keeps))
    if not is_iterator(value):
        return value
    if not keeps:
        return collections.deque(value, maxlen=0)
    items = Items(itertools.islice(value, 1))
    before = memory.peak()  # only now, since the first item may need much memory to compute
    while True:
        wanted = len(items) + 1 + len(items) // 8
        items.extend(itertools.islice(value, wanted - len(items)))
        if len(items) < wanted:
            return items
        _check_size(items, before)


async def _consumed(value: Any, keeps: bool) -> Any:
    if isinstance(value, Awaitable):
        value = await value
    if not isinstance(value, AsyncIterator):
        return consumed(value, keeps) if is_iterator(value) else value
    items, before, next_check = Items(), 0, 1
    async for item in value:
        if keeps:
            items.append(item)
        if len(items) == next_check:
            before = before or memory.peak()
            _check_size(items, before)
            next_check += 1 + next_check // 8
    return items


def _check_size(items: Items, before: int) -> None:
    if len(items) > MOST_ITEMS:
        raise Stop(
            "failed",
            f"its iterator gave over {MOST_ITEMS:,} items; if it has no end, use itertools.islice",
        )
    if memory.peak() - before > _MOST_BYTES:
        raise Stop(
            "failed",
            f"its first {len(items):,} items take over {_MOST_BYTES // 10**9} GB, and are kept to "
            "be checked; give fewer or smaller items, or have the call consume them itself",
        )


@functools.cache
def _loop() -> asyncio.AbstractEventLoop:
    import asyncio

    # The current loop, since a queue or a task that `build` has made may belong to it.
    with warnings.catch_warnings(), contextlib.suppress(RuntimeError):
        warnings.simplefilter("ignore", DeprecationWarning)
        if not ((loop := asyncio.get_event_loop()).is_closed() or loop.is_running()):
            return loop
    asyncio.set_event_loop(loop := asyncio.new_event_loop())
    return loop


def awaited(coroutine: Coroutine[Any, Any, T]) -> T:
    import asyncio

    # An async test calls `benchmark` while its own loop runs. That loop waits meanwhile.
    loop, outer = _loop(), asyncio._get_running_loop()
    asyncio._set_running_loop(None)
    try:
        return loop.run_until_complete(coroutine)
    finally:
        asyncio._set_running_loop(outer)


def replayed(original: Any, output: Any) -> Any:
    """A value of the same kind as `original`, which gives its output again."""

    async def result() -> Any:
        return output

    async def items() -> AsyncIterator[Any]:
        for item in output:
            yield item

    if isinstance(original, Awaitable):
        return result()
    if isinstance(original, AsyncIterator):
        return items()
    return iter(output) if is_iterator(original) else output


@dataclasses.dataclass
class Stream:
    """Times such calls one by one, and drops each item as a loop over them would."""

    start: Callable[[], Any]
    is_async: bool
    first_items: array.array[float] = dataclasses.field(default_factory=lambda: array.array("d"))
    gaps: array.array[float] = dataclasses.field(default_factory=lambda: array.array("d"))

    def time(self, wait: Callable[[], object] | None, is_sample: bool) -> float:
        """Returns the seconds of one call. `wait` waits for the device."""
        if self.is_async:
            started, first, count, ended = awaited(self._await(wait or int))
        else:
            started = Clock.now()
            first, count, ended = _drain(self.start(), wait or int)
        if is_sample and count:
            self.first_items.append(first - started)
        if is_sample and count > 1:
            self.gaps.append((ended - first) / (count - 1))
        return ended - started

    async def _await(self, wait: Callable[[], object]) -> tuple[float, float, int, float]:
        """The clock is read inside the loop, since starting a loop takes many microseconds."""
        started = Clock.now()
        value = self.start()
        if isinstance(value, Awaitable):
            value = await value
        if not isinstance(value, AsyncIterator):
            return started, *_drain(value, wait)
        count = int(await anext(value, _END) is not _END)
        wait()
        first = Clock.now()
        async for _ in value:
            count += 1
        wait()
        return started, first, count, Clock.now()


def _drain(value: Any, wait: Callable[[], object]) -> tuple[float, int, float]:
    """Returns when the first item came, how many there were, and when they ended."""
    if not is_iterator(value) or next(value, _END) is _END:
        wait()
        return 0, 0, Clock.now()
    wait()
    first = Clock.now()
    last = collections.deque(enumerate(value, 2), maxlen=1)
    wait()
    return first, last[0][0] if last else 1, Clock.now()
