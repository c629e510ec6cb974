"""The callers, allocations and graphs that `explain` found, as tables."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from benchenv.reports import units
from benchenv.store.explanations import Allocation, Caller, Change, Explanation, Graphs, Memory
from benchenv.wording import plural

_MOST_OPERATORS = 4
_MOST_CALLERS = 3
_MOST_SHAPES = 4
_MOST_ALLOCATIONS = 8
_MOST_GRAPH_LINES = 12
_LONGEST_LINE = 200
_SMALL_SHARE, _LARGE_SHARE = 0.01, 0.05


class Listing(NamedTuple):
    headings: list[str]
    rows: list[list[str]]


def listings(found: Explanation) -> Iterator[Listing]:
    if rows := list(_caller_rows(found.callers, found.operators)):
        yield Listing(["operator, its caller and its input shapes", "calls before", "after"], rows)
    yield from map(_memory_listing, found.memory)
    if found.graphs and found.graphs.lines:
        yield _graph_listing(found.graphs)


def remarks(found: Explanation) -> Iterator[str]:
    if not (graphs := found.graphs):
        return
    old, new = graphs.counts
    if graphs.are_same:
        yield f"captured graphs: {new}, the same on both"
    elif old != new:
        yield f"captured graphs: {old} -> {new}"
    elif not graphs.lines:
        yield "captured graphs: the same lines, but ordered or connected differently"


def _where(operator: str, module: str, line: str) -> str:
    return ", ".join(filter(None, [operator, module and f"in {module}", line and f"at {line}"]))


def _caller_rows(callers: Sequence[Caller], operators: Sequence[Change]) -> Iterator[list[str]]:
    whole = sum(max(change.seconds) for change in operators) or 1
    shares = {c.name: abs(c.seconds[1] - c.seconds[0]) / whole for c in operators}
    worth = [caller for caller in callers if _is_worth_showing(caller, shares[caller.operator])]
    groups = itertools.groupby(worth, lambda caller: caller.operator)
    for operator, group in itertools.islice(groups, _MOST_OPERATORS):
        own = list(group)
        for caller in own[:_MOST_CALLERS]:
            name = f"{operator} of {caller.within}" if caller.within else operator
            yield [_where(name, caller.module, caller.line), "", ""]
            for inputs in caller.inputs[:_MOST_SHAPES]:
                yield [f"  {inputs.shapes or 'no shapes'}", *map(units.number, inputs.calls)]
            if more := len(caller.inputs[_MOST_SHAPES:]):
                yield [f"  and {plural(more, 'other shape')}", "", ""]
        if own[_MOST_CALLERS:]:
            yield [f"{operator} has more callers that changed; --json lists them", "", ""]


def _is_worth_showing(caller: Caller, share: float) -> bool:
    """`share` is the change in its operator's time, as a part of the whole call."""
    if not caller.has_changed:
        return share >= _LARGE_SHARE and bool(caller.module or caller.line)
    if caller.within or "::" not in caller.operator:  # most of these say nothing new
        return share >= _SMALL_SHARE and any(each.shapes for each in caller.inputs)
    return True


def _size(amount: float) -> str:
    for scale, unit in ((1e9, "GB"), (1e6, "MB"), (1e3, "kB")):
        if amount >= scale * 0.9995:
            return f"{amount / scale:.3g} {unit}"
    return f"{amount:.0f} B"


def _memory_row(name: str, old: int, new: int) -> list[str]:
    sizes = [_size(size) if size else "" for size in (old, new)]
    return [name, *sizes, ("-" if new < old else "+") + _size(abs(new - old))]


def _memory_listing(memory: Memory) -> Listing:
    def change(each: Allocation) -> int:
        return abs(each.bytes[1] - each.bytes[0])

    least = _LARGE_SHARE * max(map(change, memory.allocations), default=0)
    shown = [each for each in memory.allocations if change(each) >= least][:_MOST_ALLOCATIONS]
    rows = [
        _memory_row(_where(each.operator, each.module, each.line) or "(no line)", *each.bytes)
        for each in shown
    ]
    when = "left by each call (a leak)" if memory.is_leak else "at its peak"
    headings = [f"memory of {memory.kind}, {when}", "before", "after", "change"]
    return Listing(headings, [*rows, _memory_row("total, with what is not listed", *memory.bytes)])


def _graph_listing(graphs: Graphs) -> Listing:
    rows = []
    for line in graphs.lines[:_MOST_GRAPH_LINES]:
        old, new = line.counts
        text = line.text[:_LONGEST_LINE] + ("..." if line.text[_LONGEST_LINE:] else "")
        rows.append([f"{'+' if new > old else '-'} {text}", str(old), str(new)])
    if more := graphs.changed_lines - len(rows):
        rows.append([f"and {plural(more, 'other line')}", "", ""])
    return Listing(["line of the captured graphs", "count before", "after"], rows)
