"""How the graphs that torch.compile captured differ between two arms."""

import difflib
import re
from collections import Counter
from collections.abc import Iterator, Sequence

from benchenv.store.explanations import GraphLine, Graphs

_MOST_KEPT = 200
_NO_WORK = ("input", "parameter", "return", "_operator.getitem")  # these are listed last
_NODE = re.compile(r"( *)(%\d+)(?:: (.*?))? = (.*)")


def compare(old: Sequence[str], new: Sequence[str]) -> Graphs | None:
    """Counts each line on both sides, so that a change in every layer is listed once."""
    if not (old or new):
        return None
    before, after = (
        Counter(line.strip() for graph in side for line in _readable(graph)) for side in (old, new)
    )
    changed = [GraphLine(text, (before[text], after[text])) for text in before + after]
    changed = [line for line in changed if line.counts[0] != line.counts[1]] if old and new else []
    # One new shape changes every line after it. An operation that came or went says more.
    operations: Counter[str] = Counter()
    for line in changed:
        operations[_operation(line.text)] += line.counts[1] - line.counts[0]
    ranks = {
        name: (name in _NO_WORK, not gain, place)
        for place, (name, gain) in enumerate(operations.items())
    }
    changed.sort(key=lambda line: ranks[_operation(line.text)])
    return Graphs((len(old), len(new)), list(old) == list(new), changed[:_MOST_KEPT], len(changed))


def unified_diff(old: Sequence[str], new: Sequence[str]) -> str:
    sides = [_numbered(["\n".join(_readable(graph)) for graph in side]) for side in (old, new)]
    if sides[0] == sides[1]:  # then only the numbers show which node feeds which
        sides = [_numbered(old), _numbered(new)]
    lines = difflib.unified_diff(sides[0], sides[1], "reference", "candidate", lineterm="")
    return "".join(f"{line}\n" for line in lines)


def _numbered(graphs: Sequence[str]) -> list[str]:
    return "\n".join(f"graph {n}\n{graph}" for n, graph in enumerate(graphs, 1)).splitlines()


def _readable(graph: str) -> Iterator[str]:
    """Writes each node's type for its number, since one new node changes all later numbers."""
    types: dict[tuple[int, str], str] = {}  # by the depth of the subgraph, and the number

    def with_types(text: str, depth: int) -> str:
        return re.sub(r"%\d+", lambda found: types.get((depth, found[0]), found[0]), text)

    for line in graph.splitlines():
        if node := _NODE.fullmatch(line):
            indent, number, kind, source = node.groups()
            result = f" -> {kind}" if kind else ""
            yield f"{indent}{with_types(source, len(indent))}{result}"
            types[len(indent), number] = kind or _operation(source)
        else:
            yield with_types(line, len(line) - len(line.lstrip()))


def _operation(line: str) -> str:
    return re.split("[( ]", line, maxsplit=1)[0]
