"""What `explain` makes of two inspections, and how it lists that."""

import pytest

from benchenv.execution.explaining import allocations, callers, graphs
from benchenv.execution.explaining.inspections import Held, Inspection, Place, Use
from benchenv.model.summary import ArmId
from benchenv.reports import causes
from benchenv.store.explanations import Change, Explanation

pytestmark = pytest.mark.fast

ARM = ArmId("t", "working", "eager")
SLOWER = [Change("aten::mm", (1, 3), (1, 1)), Change("aten::add", (1, 1), (1, 1))]


def use(rows, operator="aten::mm", kind="float32", module="fc", line=5, text=""):
    place = Place(module, "m.py", line, text)
    return Use(operator, "", place, ((kind, (rows, 8)),), 1, 0.1)


def shown(operators=(), **parts):
    found = Explanation(1, "s", ARM, ARM, list(operators), [], {}, **parts)
    rows = [row for listing in causes.listings(found) for row in listing.rows]
    return [" ".join(" ".join(row).split()) for row in rows] + list(causes.remarks(found))


def shown_callers(old, new, operators=SLOWER):
    return shown(operators, callers=callers.compare(old, new, operators))


def test_a_cache_that_is_turned_off_shows_as_growing_shapes():
    same = [use(4), use(4, "aten::add"), use(4, module="head")]
    old, new = [use(1)] * 3 + same, [use(rows) for rows in (5, 6, 7)] + same
    assert shown_callers(old, new) == ["aten::mm, in fc, at m.py:5", "[1, 8] 3 0", "[5..7, 8] 0 3"]


def test_types_are_shown_only_if_they_changed():
    lines = shown_callers([use(1)], [use(1, kind="float64")])
    assert lines[1:] == ["float32[1, 8] 1 0", "float64[1, 8] 0 1"]


def test_a_line_that_moved_or_was_edited_is_no_change_and_a_new_one_is():
    old = [use(1, line=1, text="y = f(x)"), use(2, line=2, text="g()")]
    new = [use(2, line=7, text="g()"), use(3, line=9, text="h()"), use(1, line=10, text="z = f(x)")]
    assert shown_callers(old, new) == ["aten::mm, in fc, at m.py:9", "[3, 8] 0 1"]


def test_an_operator_that_only_got_slower_still_has_its_caller():
    uses = [use(1), use(1, "aten::add")]
    assert shown_callers(uses, uses) == ["aten::mm, in fc, at m.py:5", "[1, 8] 1 1"]
    assert shown_callers(uses, uses, SLOWER[1:]) == []


def test_the_list_of_callers_is_bounded():
    operators = [Change(f"aten::op{n}", (0, 1), (0, 1)) for n in range(30)]
    new = [use(1, each.name, module=f"m{n}") for each in operators for n in range(30)]
    assert len(callers.compare([], new, operators)) == 200
    lines = shown_callers([], new, operators)
    assert len(lines) == 4 * (3 * 2 + 1)
    assert "--json" in lines[-1]


def holding(*sizes, leak=0):
    rows = [
        Held("aten::ones", Place("", "m.py", n, str(n)), size) for n, size in enumerate(sizes, 1)
    ]
    return Inspection(peaks={"tensors": rows}, leaks={"tensors": [Held("", Place(), leak)]})


def test_memory_lists_what_changed_with_the_largest_first():
    memory = allocations.compare(holding(10**6, 10**6, 500), holding(10**6, 700_000, 600, 10**6))
    assert shown(memory=memory) == [
        "aten::ones, at m.py:4 1 MB +1 MB",
        "aten::ones, at m.py:2 1 MB 700 kB -300 kB",
        "total, with what is not listed 2 MB 2.7 MB +700 kB",
    ]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (holding(10**8), holding(10**8, 500_000)),
        (holding(1000), holding(9000, leak=2000)),
        (holding(10**6, leak=10**6), holding(0, 10**6, leak=10**6)),
    ],
)
def test_memory_whose_total_hardly_changed_is_not_listed(old, new):
    assert allocations.compare(old, new) == []


def graph(*calls, kind="float32[2]"):
    lines = [f"%{n}: {kind} = {call}(%{n - 1})" for n, call in enumerate(calls, 1)]
    return "\n".join([f"%0: {kind} = input(cpu)", *lines, f"return (%{len(calls)},)"])


def test_a_node_in_each_layer_is_listed_once_though_all_numbers_change():
    old, new = [graph(*["mm", "relu"] * 9)], [graph(*["mm", "sin", "relu"] * 9)]
    assert shown(graphs=graphs.compare(old, new)) == ["+ sin(float32[2]) -> float32[2] 0 9"]
    changes = [line for line in graphs.unified_diff(old, new).splitlines()[2:] if line[0] in "+-"]
    assert changes == ["+sin(float32[2]) -> float32[2]"] * 9


def test_a_new_operation_comes_before_the_lines_that_only_changed_their_shapes():
    calls = [f"op{n}" for n in range(300)]
    lines = shown(graphs=graphs.compare([graph(*calls)], [graph(*calls, "sin", kind="int8[3]")]))
    assert (lines[0], lines[-1]) == ("+ sin(int8[3]) -> int8[3] 0 1", "and 593 other lines")
    assert len(lines) == 13


def test_graphs_without_a_changed_line_get_one_remark():
    one, rewired = graph("a", "b"), graph("a", "b").replace("b(%1)", "b(%0)")
    assert graphs.compare([], []) is None
    assert shown(graphs=graphs.compare([one], [one])) == ["captured graphs: 1, the same on both"]
    assert shown(graphs=graphs.compare([], [one])) == ["captured graphs: 0 -> 1"]
    assert "connected differently" in shown(graphs=graphs.compare([one], [rewired]))[0]
    assert "+%2: float32[2] = b(%0)" in graphs.unified_diff([one], [rewired])
