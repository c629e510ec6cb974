"""Whose memory differs between two arms: at the peak, and in what each call leaves behind."""

from collections.abc import Iterator, Mapping, Sequence

from benchenv.execution.explaining.inspections import Held, Inspection, paired
from benchenv.store.explanations import Allocation, Memory

_MOST_KEPT = 50
_LEAST_SHARE = 0.01
# Python's own memory differs by this much between two runs of the same code.
_LEAST_PEAK, _LEAST_LEAK = 50_000, 10_000


def compare(old: Inspection, new: Inspection) -> list[Memory]:
    """Returns only the kinds of memory whose total changed."""
    return [
        *_changed(old.peaks, new.peaks, is_leak=False),
        *_changed(old.leaks, new.leaks, is_leak=True),
    ]


def _total(rows: Sequence[Held]) -> int:
    return sum(row.size for row in rows)


def _changed(
    old: Mapping[str, list[Held]], new: Mapping[str, list[Held]], is_leak: bool
) -> Iterator[Memory]:
    whole = max(sum(map(_total, side.values())) for side in (old, new))
    least = max(_LEAST_SHARE * whole, _LEAST_LEAK if is_leak else _LEAST_PEAK)
    for kind in new:
        totals = _total(old.get(kind, [])), _total(new[kind])
        if abs(totals[1] - totals[0]) < least:
            continue
        found = []
        for before, after in paired(old.get(kind, []), new[kind], lambda row: row.operator):
            row, sizes = (after or before)[0], (_total(before), _total(after))
            if sizes[0] != sizes[1]:
                place = row.place
                found.append(Allocation(row.operator, place.module, place.file_and_line, sizes))
        found.sort(key=lambda each: -abs(each.bytes[1] - each.bytes[0]))
        yield Memory(kind, is_leak, totals, found[:_MOST_KEPT])
