"""Which callers of an operator differ between two arms, in their shapes or their counts."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from benchenv.execution.explaining.inspections import Shapes, Use, paired
from benchenv.store.explanations import Caller, Change, Inputs

_MOST_KEPT = 200
_MOST_FOR_AN_OPERATOR = 20
_MOST_LISTED = 2  # more shapes that are similar are written as one, with ranges
_MOST_INPUTS = 6  # a list of tensors may have thousands


def compare(old: Sequence[Use], new: Sequence[Use], operators: Sequence[Change]) -> list[Caller]:
    """Returns the callers that changed, or an operator's costliest one if none of its own did.

    They are in the order of `operators`.
    """
    by_operator: dict[str, list[tuple[float, Caller]]] = defaultdict(list)
    for before, after in paired(old, new, lambda use: (use.operator, use.within)):
        use = (after or before)[0]
        inputs = _inputs(_counts(before), _counts(after))
        caller = Caller(use.operator, use.within, use.place.module, use.place.file_and_line, inputs)
        then, now = (sum(each.seconds for each in side) for side in (before, after))
        by_operator[use.operator].append((abs(now - then) if caller.has_changed else now, caller))
    found: list[Caller] = []
    for operator in operators:
        ranked = [c for _, c in sorted(by_operator[operator.name], key=lambda pair: -pair[0])]
        found += [c for c in ranked if c.has_changed][:_MOST_FOR_AN_OPERATOR] or ranked[:1]
    return found[:_MOST_KEPT]


def _counts(uses: Sequence[Use]) -> Counter[Shapes]:
    counts: Counter[Shapes] = Counter()
    for use in uses:
        counts[use.shapes] += use.calls
    return counts


def _inputs(old: Counter[Shapes], new: Counter[Shapes]) -> list[Inputs]:
    """Lists the shapes whose counts differ, or else all. Similar shapes share an entry."""
    changed = [shapes for shapes in old + new if old[shapes] != new[shapes]]
    old_types, new_types = ({tuple(kind for kind, _ in s) for s in side} for side in (old, new))
    with_types = bool(old and new) and old_types != new_types
    similar: dict[tuple[object, ...], list[Shapes]] = defaultdict(list)
    for shapes in changed or new:
        ranks, types = tuple(len(sizes) for _, sizes in shapes), tuple(kind for kind, _ in shapes)
        is_more = old[shapes] < new[shapes]
        similar[ranks, is_more, types, shapes in old, shapes in new].append(shapes)
    groups: list[list[Shapes]] = []
    for _, group in sorted(similar.items()):
        groups += [group] if len(group) > _MOST_LISTED else [[shapes] for shapes in group]
    return [
        Inputs(_text(group, with_types), (sum(old[s] for s in group), sum(new[s] for s in group)))
        for group in groups
    ]


def _text(group: Sequence[Shapes], with_types: bool) -> str:
    """Writes a size that varies as a range, as in `[9..27, 768], [768]`."""
    inputs = []
    for versions in zip(*group, strict=True):
        spans = (sorted(set(each)) for each in zip(*(sizes for _, sizes in versions), strict=True))
        sizes = (f"{span[0]}..{span[-1]}" if span[1:] else str(span[0]) for span in spans)
        inputs.append(f"{versions[0][0] if with_types else ''}[{', '.join(sizes)}]")
    more = f" and {len(inputs) - _MOST_INPUTS} more" if len(inputs) > _MOST_INPUTS else ""
    return ", ".join(inputs[:_MOST_INPUTS]) + more
