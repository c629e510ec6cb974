"""The peak of what this process gains, without late imports and without compilers."""

import contextlib
import gc
import importlib.util
import sys
import threading
from collections.abc import Iterator
from typing import Any, NamedTuple

from .. import devices
from ..measure import compilations, memory
from ..spec import Spec
from ..verify import provenance
from . import resident


class Mark(NamedTuple):
    in_use: int
    base: int
    peak: int
    children: int
    device: int


class Peaks:
    """Starts to measure when it is made. It adds the peaks of the children and of the device."""

    def __init__(self, spec: Spec, torch: Any) -> None:
        self._spec, self._torch = spec, torch
        resident.follow_use()
        self.children = resident.Children()
        self._files = resident.data_files()
        self._leave_out_imports()
        compilations.around_each(self._leaving_out_a_compiler)
        gc.freeze()
        self._peak, self._device, self._base = 0, 0, resident.in_use()
        memory.forget_peak()

    def mark(self) -> Mark:
        """Takes the peak so far. Pages of code that are read later would hide a part of it."""
        self._peak = max(self._peak, resident.peak() - self._base)
        self._device = max(self._device, devices.in_use(self._torch).most_allocated())
        in_use = resident.in_use()
        memory.forget_peak()
        return Mark(in_use, self._base, self._peak, self.children.peak, self._device)

    def total(self) -> int:
        self.mark()
        files = resident.data_files().items()
        mapped = sum(max(0, size - self._files.get(path, 0)) for path, size in files)
        return self._peak + mapped + self.children.stop() + self._device

    def _leave_out_since(self, mark: Mark) -> None:
        self._base, self._peak = mark.base + resident.in_use() - mark.in_use, mark.peak
        memory.forget_peak()

    @contextlib.contextmanager
    def _leaving_out_a_compiler(self) -> Iterator[None]:
        gc.collect()
        mark = self.mark()
        yield
        gc.collect()
        self._leave_out_since(mark)
        self._forget_others_since(mark)

    def _forget_others_since(self, mark: Mark) -> None:
        self.children.forget_since(mark.children)
        devices.in_use(self._torch).forget_most_allocated()
        self._device = mark.device

    @contextlib.contextmanager
    def counting_only_tensors(self, held: list[Any], compiles: bool) -> Iterator[None]:
        """Of what the block allocates in main memory, counts only the tensors that live on."""
        gc.collect()
        gc.freeze()  # so that only new objects are searched
        mark = self.mark()
        yield
        gc.collect()
        before, now = _storages(self._torch, held), _storages(self._torch, gc.get_objects())
        self._leave_out_since(mark)
        self._base -= sum(size for address, size in now.items() if address not in before)
        if compiles:
            self._forget_others_since(mark)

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
        mark = self.mark() if file and not provenance.is_users(self._spec, file) else None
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
