"""The workload's own peak memory, from before `build` through its first calls.

It is what the process gains, without the libraries that it imports and without what a compiler
keeps. The peaks of its children and of its device are added.
"""

import contextlib
import gc
import importlib.util
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from .. import devices
from ..measure import compilations, memory
from ..metrics.builtin import LEAK, OWN_MEMORY
from ..protocol import Inspected
from ..verify import provenance
from . import Calls, Inspection, leaks, resident

_MOST_COMPILING_CALLS = 10


class _Mark(NamedTuple):
    in_use: int
    base: int
    peak: int
    children: int
    compilations: int


class OwnMemory(Inspection):
    def before_build(self, torch: Any) -> None:
        self._torch = torch
        resident.follow_use()
        self._children = resident.Children()
        self._files = resident.data_files()
        self._leave_out_imports()
        gc.freeze()
        self._peak, self._base = 0, resident.in_use()
        memory.forget_peak()
        self._before_build = self._mark()

    def of_command(self, run: Callable[[], int]) -> Inspected:
        children = resident.Children()
        largest = run()
        return Inspected({OWN_MEMORY.name: max(largest, children.stop())})

    def of_calls(self, calls: Calls) -> Inspected:
        if compilations.count() > self._before_build.compilations:
            self._keep_only_tensors(self._before_build, [])
        of_last_call = None
        if calls.runs_once:
            calls.compile()
            calls.repeat()
        else:
            of_last_call = self._settle(calls)
        self._mark()
        files = resident.data_files().items()
        mapped = sum(max(0, size - self._files.get(path, 0)) for path, size in files)
        device = devices.in_use(self._torch)
        total = self._peak + mapped + self._children.stop() + device.most_allocated()
        found: dict[str, float] = {OWN_MEMORY.name: total}
        if of_last_call:
            found[LEAK.name] = leaks.per_call(calls, device, of_last_call)
        return Inspected(found)

    def _settle(self, calls: Calls) -> tuple[leaks.Held, leaks.Held]:
        """Makes the first calls, and then one that compiles nothing. Tells what that one kept."""
        workload = calls.workload
        held = workload.tensors if self._torch else []
        for number in range(_MOST_COMPILING_CALLS):
            gc.collect()
            gc.freeze()
            mark = self._mark()
            before = leaks.held(devices.in_use(self._torch))
            if number == 0:
                calls.compile()
            calls.repeat(calls.to_settle if number == 0 else 1)
            # A device's libraries load in the first call, and take hundreds of megabytes.
            starts_up = self.spec.backend != "eager" or devices.in_use(self._torch).is_accelerator
            if compilations.count() > mark.compilations or (number == 0 and starts_up):
                self._keep_only_tensors(mark, held, is_on_device_too=self.spec.backend != "eager")
            elif number:
                break
        self._mark()
        return before, leaks.held(devices.in_use(self._torch))

    def _mark(self) -> _Mark:
        """Takes the peak so far. Pages of code that are read later would hide a part of it."""
        self._peak = max(self._peak, resident.peak() - self._base)
        in_use = resident.in_use()
        memory.forget_peak()
        return _Mark(in_use, self._base, self._peak, self._children.peak, compilations.count())

    def _leave_out_since(self, mark: _Mark) -> None:
        self._base, self._peak = mark.base + resident.in_use() - mark.in_use, mark.peak
        memory.forget_peak()

    def _keep_only_tensors(
        self, mark: _Mark, held: list[Any], is_on_device_too: bool = True
    ) -> None:
        """Of all that was allocated since the mark, counts only the tensors that live on."""
        gc.collect()
        before = _storages(self._torch, held)
        now = _storages(self._torch, gc.get_objects())
        self._leave_out_since(mark)
        self._base -= sum(size for address, size in now.items() if address not in before)
        if is_on_device_too:
            self._children.forget_since(mark.children)
            devices.in_use(self._torch).forget_most_allocated()

    def _leave_out_imports(self) -> None:
        """A library that is imported late, as torch.optim does, would hide a small change."""
        machinery: Any = sys.modules["importlib._bootstrap"]
        load, thread, is_inside = machinery._find_and_load, threading.get_ident(), False

        def find_and_load(name: str, *others: Any) -> Any:
            nonlocal is_inside
            if is_inside or name in sys.modules or threading.get_ident() != thread:
                return load(name, *others)
            is_inside = True  # looking for a module can import others
            with self._unless_own(name) as is_left_out:
                is_inside = is_left_out
                try:
                    return load(name, *others)
                finally:
                    is_inside = False

        machinery._find_and_load = find_and_load

    @contextlib.contextmanager
    def _unless_own(self, module: str) -> Iterator[bool]:
        file = None
        with contextlib.suppress(Exception):  # a finder of the user's may raise anything
            file = getattr(importlib.util.find_spec(module.partition(".")[0]), "origin", None)
        mark = self._mark() if file and not provenance.is_users(self.spec, file) else None
        try:
            yield mark is not None
        finally:
            if mark:
                self._leave_out_since(mark)


def _storages(torch: Any, objects: list[Any]) -> dict[int, int]:
    """The size of each storage in main memory, by its address."""
    kinds = (torch.Tensor, torch.nn.Parameter) if torch else ()
    found = {}
    for tensor in (each for each in objects if type(each) in kinds and each.is_cpu):
        with contextlib.suppress(RuntimeError):  # a sparse or a traced tensor has no storage
            storage = tensor.untyped_storage()
            found[storage.data_ptr()] = storage.nbytes()
    return found


class _WithoutLinux(Inspection):
    """Other systems tell only the peak of the whole process, which cannot be forgotten."""

    def before_build(self, torch: Any) -> None:
        self._base = memory.peak()

    def of_command(self, run: Callable[[], int]) -> Inspected:
        return Inspected({OWN_MEMORY.name: run()})

    def of_calls(self, calls: Calls) -> Inspected:
        calls.compile()
        calls.repeat(1 if calls.runs_once else calls.to_settle + 1)
        return Inspected({OWN_MEMORY.name: memory.peak() - self._base})


INSPECTION = OwnMemory if sys.platform == "linux" else _WithoutLinux
