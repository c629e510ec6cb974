"""Runs the profilers from before `build` to the last call, and collects what they saw."""

import contextlib
import gc
import itertools
import json
import os
import tempfile
from collections import Counter
from collections.abc import Iterator
from typing import Any

from ...backends import captured_graphs
from ...protocol import Inspected
from .. import Calls, Inspection
from .following import COMPILING, MOST_STEPS, Follower, Position
from .places import Files, Modules, Place
from .python_memory import PythonMemory
from .torch_events import CALL, COMPILER, END, MARK, Held, Reading

_CALLS = 4  # two that may fill caches, and two that show whether memory still grows
_CUT_SHORT = f"in a loop of more than {MOST_STEPS:,} steps, the later operators have no line"


class Watch(Inspection):
    def before_build(self, torch: Any) -> None:
        self._torch, self._files = torch, Files(self.spec)
        self._python = PythonMemory(self._files)
        self._follower = Follower(self._files, self._move)
        self._position = Position()
        self._indexes: dict[Position, int] = {}
        self._graphs: list[str] = []
        if torch:
            self._start_profiler(torch)
        self._python.resume()
        self._follower.start()

    def _start_profiler(self, torch: Any) -> None:
        if hasattr(torch, "compile"):
            self._graphs = captured_graphs.record()
        # Much faster than record_function, and no operator that a dispatch mode would see.
        self._enter = torch.autograd._record_function_with_args_enter
        self._exit = torch.autograd._record_function_with_args_exit
        self._session = torch.profiler.profile(
            activities=[torch.profiler.ProfilerActivity.CPU],
            record_shapes=True,
            profile_memory=True,
        )
        self._session.start()

    def _mark(self, word: object) -> None:
        if self._torch:
            self._exit(self._enter(f"{MARK}{word}"))

    def _move(self, position: Position) -> None:
        left, self._position = self._position, position
        if left.is_compiling:
            self._python.resume()
        else:
            self._python.see(left)
        if position.is_compiling:  # the compiler's memory is not the workload's
            self._python.pause()
        self._mark(self._indexes.setdefault(position, len(self._indexes)))

    def of_calls(self, calls: Calls) -> Inspected:
        self._follower.stop()
        if self.spec.backend != "eager":  # after a pause, tracemalloc misses what a call frees
            self._move(COMPILING)
        calls.compile()
        gc.collect()
        self._move(Position())
        for _ in range(1 if calls.runs_once else _CALLS):
            with self._following():
                calls.prepare()
            self._mark(CALL)
            with self._following():
                calls.call()
            gc.collect()  # what only waits for the collector is no leak
            self._mark(END)
            self._python.end_call()
        self._python.pause()
        return Inspected({}, causes=self._findings())

    @contextlib.contextmanager
    def _following(self) -> Iterator[None]:
        self._follower.start()
        try:
            yield
        finally:
            self._follower.stop()

    def _findings(self) -> dict[str, Any]:
        reading = Reading(self._events() if self._torch else [], self._places())
        pools = {name: [pool.at_peak(), *pool.after_calls] for name, pool in reading.pools.items()}
        pools["Python and NumPy"] = [
            Counter({("", place): size for place, size in held.items()})
            for held in (self._python.at_peak(), *self._python.after_calls())
        ]
        operators = [
            use._asdict()
            | {"place": use.place._asdict(), "calls": calls, "seconds": reading.seconds[use]}
            for use, calls in reading.calls.items()
        ]
        return {
            "operators": operators,
            "peaks": {name: _rows(held[0]) for name, held in pools.items()},
            "leaks": {name: _rows(growth(held[1:])) for name, held in pools.items()},
            "graphs": self._graphs,
            "notes": [_CUT_SHORT] if self._follower.was_cut_short and operators else [],
        }

    def _events(self) -> list[dict[str, Any]]:
        self._session.stop()
        with tempfile.TemporaryDirectory() as folder:
            path = os.path.join(folder, "trace.json")
            self._session.export_chrome_trace(path)
            with open(path, encoding="utf-8", errors="replace") as file:
                return list(json.load(file, strict=False)["traceEvents"])

    def _places(self) -> list[Place]:
        known = [(reference(), kind) for reference, kind in self._follower.modules]
        modules, places = Modules(), []
        for path, line, indexes, is_compiling in self._indexes:
            place = self._files.place(path, line) if path else Place()
            if indexes:
                running = [known[index][0] for index in indexes]
                place = place._replace(module=modules.name(running, known[indexes[-1]][1]))
            places.append(COMPILER if is_compiling else place)
        return places


def growth(after_calls: list[Held]) -> Held:
    """Returns the bytes that each of the last two calls added, by their owner."""
    if len(after_calls) < 3:
        return Counter()
    earlier, later = (new - old for old, new in itertools.pairwise(after_calls[-3:]))
    return earlier & later


def _rows(held: Held) -> list[dict[str, Any]]:
    return [
        {"operator": operator, "place": place._asdict(), "size": size}
        for (operator, place), size in held.items()
    ]
