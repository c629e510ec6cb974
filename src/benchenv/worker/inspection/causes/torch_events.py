"""Reads operators and allocations from a trace of torch's profiler, in the Trace Event format.

The trace has marks between torch's own events. A mark's name is `MARK`, and then `CALL`, `END` or
the index of the place that the workload has moved to.
"""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from ...measure.profiling import without_serials
from .places import Place

MARK, CALL, END = "benchenv mark ", "call", "end"
COMPILER = Place("the compiler")
_BACKWARD = "autograd::engine::evaluate_function: "
_TYPES = {
    "float": "float32",
    "double": "float64",
    "c10::Half": "float16",
    "c10::BFloat16": "bfloat16",
    "int": "int32",
    "long int": "int64",
    "TensorList": "",
}

Shapes = tuple[tuple[str, tuple[int, ...]], ...]  # the type and the sizes of each input
Held = Counter[tuple[str, Place]]  # bytes, by operator and place


class Use(NamedTuple):
    operator: str
    within: str  # the outermost operator around it
    place: Place
    shapes: Shapes


class _Running(NamedTuple):
    end: float
    use: Use


@dataclasses.dataclass
class Pool:
    """The memory of one kind of device."""

    blocks: dict[int, tuple[tuple[str, Place], int]] = dataclasses.field(default_factory=dict)
    held: Held = dataclasses.field(default_factory=Counter)
    after_calls: list[Held] = dataclasses.field(default_factory=list)
    total: int = 0
    peak: int = 0
    _at_peak: Held | None = None  # None: the peak is now

    def allocate(self, address: int, size: int, owner: tuple[str, Place]) -> None:
        self.free(address)  # the profiler misses a block that another thread frees
        if owner[1] == COMPILER:
            self._at_peak = self.at_peak()
        self.blocks[address] = (owner, size)
        self.held[owner] += size
        self.total += size
        if self.total > self.peak and owner[1] != COMPILER:
            self.peak, self._at_peak = self.total, None

    def free(self, address: int) -> None:
        if address in self.blocks:
            self._at_peak = self.at_peak()
            owner, size = self.blocks.pop(address)
            self.held[owner] -= size
            self.total -= size

    def at_peak(self) -> Held:
        return +self.held if self._at_peak is None else self._at_peak


class Reading:
    def __init__(self, events: list[dict[str, Any]], places: Sequence[Place]) -> None:
        self.calls: Counter[Use] = Counter()  # in the last call
        self.seconds: dict[Use, float] = defaultdict(float)  # their own, in the last call
        self.pools: dict[str, Pool] = {"tensors": Pool(), "tensors on the device": Pool()}
        self._places, self._place = places, Place()
        self._is_in_a_call = False
        self._running: dict[object, list[_Running]] = defaultdict(list)  # by thread
        self._forward: dict[int, Place] = {}  # by autograd's sequence number
        timed = (event for event in events if event.get("ph") in ("X", "i"))
        for event in sorted(timed, key=lambda event: (event["ts"], -event.get("dur", 0))):
            running = self._running[event.get("tid")]
            while running and running[-1].end <= event["ts"]:
                running.pop()
            if event["name"].startswith(MARK):
                self._see_mark(event["name"].removeprefix(MARK))
            elif event["name"] == "[memory]":
                self._see_memory(event["args"], running)
            elif event.get("cat") in ("cpu_op", "user_annotation") and self._place != COMPILER:
                self._see_operator(event, running)

    def _see_mark(self, word: str) -> None:
        if word == CALL:
            self.calls.clear()
            self.seconds.clear()
            self._is_in_a_call = True
        elif word == END:
            self._is_in_a_call = False
            for pool in self.pools.values():
                pool.after_calls.append(+pool.held)
        else:
            self._place = self._places[int(word)]

    def _see_memory(self, facts: dict[str, Any], running: list[_Running]) -> None:
        pool = self.pools["tensors on the device" if facts["Device Type"] else "tensors"]
        if facts["Bytes"] < 0:
            pool.free(facts["Addr"])
        elif running and self._place != COMPILER:
            use = running[-1].use
            operator = use.within or use.operator
            operator = "compiled code" if "CompiledFxGraph" in operator else operator
            pool.allocate(facts["Addr"], facts["Bytes"], (operator, self._place_in(running)))
        else:
            pool.allocate(facts["Addr"], facts["Bytes"], ("", self._place))

    def _place_in(self, running: list[_Running]) -> Place:
        """In a backward pass, it is the place of the forward operator."""
        backward = (use for _, use in running if use.operator.startswith(_BACKWARD))
        return next((use.place for use in backward), self._place)

    def _see_operator(self, event: dict[str, Any], running: list[_Running]) -> None:
        name, facts = without_serials(event["name"]), event.get("args", {})
        if running and running[-1].use.operator == name:
            return  # one overload calls another
        place, number = self._place_in(running), facts.get("Sequence number")
        if name.startswith(_BACKWARD):
            place = self._forward.get(number, place)
        elif number is not None and not facts.get("Fwd thread id"):
            self._forward[number] = place
        outer = next((use.operator for _, use in running if "::" in use.operator), "")
        shapes = tuple(_shapes(facts)) if self._is_in_a_call else ()
        use = Use(name, outer.removeprefix(_BACKWARD), place, shapes)
        if self._is_in_a_call:
            self.calls[use] += 1
            self.seconds[use] += event["dur"] * 1e-6
            if running:
                self.seconds[running[-1].use] -= event["dur"] * 1e-6
        running.append(_Running(event["ts"] + event["dur"], use))


def _shapes(facts: dict[str, Any]) -> Iterator[tuple[str, tuple[int, ...]]]:
    """Leaves out what has no sizes: options, numbers and tensors of no dimension."""
    for kind, sizes in zip(facts.get("Input type", ()), facts.get("Input Dims", ()), strict=False):
        for each in sizes if sizes and isinstance(sizes[0], list) else [sizes]:
            if each:
                yield _TYPES.get(kind, kind), tuple(each)
