"""The rows and columns of a run's table, which all formats share."""

import dataclasses
from collections.abc import Sequence

from benchenv.analysis import outcome
from benchenv.model.records import FAILURES, MetricValue
from benchenv.model.summary import Comparison, Pair, Result, Summary
from benchenv.reports import findings, units
from benchenv.worker.metrics import known
from benchenv.worker.metrics.builtin import COMPILE_TIME, OF_THE_WORK, THROUGHPUT, TIME
from benchenv.worker.metrics.latency import FIRST_ITEM

TONES = ("bad", "doubtful", "good", "plain")
_DOUBTS = ("inconclusive", "incomparable", "pending", "waived")
_MOST_OWN_METRICS = 20


@dataclasses.dataclass(frozen=True)
class Cell:
    text: str = ""
    value: float | None = None  # to sort by


@dataclasses.dataclass(frozen=True)
class Row:
    result: Result
    case: str  # with how its scenario changed
    side: str  # empty if the run has only one
    gate: Comparison | None  # with the reference side
    over_eager: Comparison | None
    figures: dict[str, Cell]  # by the name of the metric
    is_broken: bool
    over_first: Comparison | None = None  # with the first value of `versus`

    @property
    def arm(self) -> str:
        return f"{self.result.backend} {self.side}".strip()

    @property
    def status(self) -> str:
        return (self.gate and self.gate.status) or self.result.status

    @property
    def tone(self) -> str:
        """One of bad, good, doubtful and plain."""
        if self.is_broken or self.status in (*FAILURES, "slower", "changed", "worse"):
            return "bad"
        if self.status in _DOUBTS:
            return "doubtful"
        return "good" if self.status in ("faster", "better") else "plain"

    @property
    def time(self) -> str:
        return units.main_figure(self.result)


def _figures(
    result: Result, gate: Comparison | None, compiled: Pair | None, shown: set[str]
) -> dict[str, Cell]:
    """`compiled` has the compile times of rounds in which both sides found the same cache."""
    cells = {}
    for name, metric in known().items():
        value, cache = result.metrics.get(name), result.compile_cache
        if metric.judged_by == "blocks" and result.seconds is not None:
            cells[name] = Cell(units.main_figure(result), None if result.figure else result.seconds)
        elif metric.judged_by == "outputs" and gate and gate.outputs and gate.outputs.drift:
            cells[name] = Cell(f"{gate.outputs.drift:.1e}", gate.outputs.drift)
        elif value and metric.is_stored_with(value.unit) and name in shown:
            if metric is COMPILE_TIME and compiled:
                seconds = compiled.candidate if gate else compiled.reference
                value, cache = MetricValue(seconds, value.unit), compiled.cache
            state = f" {cache}" if metric.depends_on_cache and cache else ""
            text = units.number(value.value) if value.unit == metric.title else units.metric(value)
            cells[name] = Cell(text + state, value.value)
    return cells


def rows_of(summary: Summary, in_full: bool = False) -> list[Row]:
    comparisons = {(c.case, c.candidate, c.gates): c for c in summary.within_cases}
    of_values = {(c.case, c.candidate): c for c in summary.across_values}
    order = {case: n for n, case in enumerate(dict.fromkeys(r.case for r in summary.results))}
    broken = {(r.case, r.arm_id) for r in outcome.broken(summary)}
    several = len(summary.sides) > 1
    compiled = {
        (found.case, arm_id): found.compile_time
        for found in summary.comparisons
        for arm_id in (found.reference, found.candidate)
        if found.compile_time
    }

    # A column of zeros, as for graph breaks and leaks, would say nothing.
    quiet = {name for name, each in known().items() if each.judged_by == "count" or each.gated_with}
    above_zero = {n for r in summary.results for n, each in r.metrics.items() if each.value}
    shown = known().keys() - (quiet - above_zero)
    # Single calls would fill the tables of a run that is about neither throughput nor latency.
    gating = {key for c in summary.comparisons for key, each in c.metrics.items() if each.gates}
    percentiles = {name for name, each in known().items() if each.fewest_calls}
    if not (above_zero & {THROUGHPUT.name, FIRST_ITEM.name} or gating & percentiles or in_full):
        shown -= percentiles

    def row(result: Result) -> Row:
        key, change = (result.case, result.arm_id), summary.scenario_changes.get(result.case)
        return Row(
            result,
            case=f"{result.case} ({change})" if change else result.case,
            side=findings.side_name(summary, result.arm_id.side) if several else "",
            gate=comparisons.get((*key, True)),
            over_eager=comparisons.get((*key, False)),
            figures=_figures(result, comparisons.get((*key, True)), compiled.get(key), shown),
            is_broken=key in broken,
            over_first=of_values.get(key),
        )

    ranked = sorted(
        summary.results, key=lambda r: (order[r.case], summary.backends.index(r.backend))
    )
    return list(map(row, ranked))


def _is_own(name: str, value: MetricValue) -> bool:
    return not (name in known() and known()[name].is_stored_with(value.unit))


def own_metrics(rows: list[Row], first: Sequence[str] = ()) -> dict[str, str]:
    """The heading of each metric that the scenarios report by themselves, by its name."""
    found = {
        name: each.unit
        for row in rows
        for name, each in row.result.metrics.items()
        if name != row.result.figure and _is_own(name, each)
    }
    asked = [name for name in first if name in found and name not in OF_THE_WORK[:-1]]
    names = dict.fromkeys([*asked, *(name for name in found if name not in OF_THE_WORK)])
    return {name: f"{name} {found[name]}".strip() for name in list(names)[:_MOST_OWN_METRICS]}


def own_figure(row: Row, name: str) -> Cell:
    found = row.result.metrics.get(name)
    if not (found and _is_own(name, found)):  # another case may have a built-in one of that name
        return Cell()
    return Cell(units.number(found.value), found.value)


def worst_first(rows: list[Row]) -> list[Row]:
    """Keeps the arms of a case together, and otherwise the run's order."""

    def rank(row: Row) -> tuple[int, float]:
        tone = "plain" if row.result.arm_id.side.is_past else row.tone
        ratio = row.gate.ratio if row.gate else float("inf")
        return TONES.index(tone), -ratio if tone == "bad" else 0

    worst: dict[str, tuple[int, float]] = {}
    for row in rows:
        worst[row.case] = min(rank(row), worst.get(row.case, rank(row)))
    return sorted(rows, key=lambda row: worst[row.case])


@dataclasses.dataclass(frozen=True)
class Column:
    title: str
    is_figure: bool
    cells: list[Cell]


def columns_of(rows: list[Row]) -> list[Column]:
    """The columns for Markdown and HTML, which have room for both comparisons."""

    def cells(row: Row) -> dict[str, Cell]:
        result, gate, over = row.result, row.gate, row.over_eager
        return {
            "case": Cell(row.case),
            "group": Cell(result.group or ""),
            "backend": Cell(result.backend),
            "side": Cell(row.side),
            "status": Cell(row.status),
            TIME.title: row.figures.get(TIME.name, Cell()),
            "against reference": Cell(units.time_change(gate), gate.ratio) if gate else Cell(),
            "against eager": Cell(units.time_change(over), over.ratio) if over else Cell(),
            **{metric.title: row.figures.get(name, Cell()) for name, metric in known().items()},
        }

    table = list(map(cells, rows))
    words = ("case", "group", "backend", "side", "status")
    found = [Column(t, t not in words, [row[t] for row in table]) for t in next(iter(table), ())]
    for name, title in own_metrics(rows).items():
        found.append(Column(title, True, [own_figure(row, name) for row in rows]))
    return [column for column in found if any(cell.text for cell in column.cells)]


def legend(summary: Summary) -> str:
    """The sentences that explain the columns of `columns_of`."""
    reference = findings.side_name(summary, summary.sides[0])
    found = {comparison.gates: comparison for comparison in summary.within_cases}
    sentences = []
    for gates, text in (
        (True, f"The reference is {reference}"),
        (False, "Eager is on the same side"),
    ):
        if gates in found:
            interval = f" ({units.confidence(found[gates].confidence)} interval in brackets)"
            sentences.append(text + interval if found[gates].low else text)
    return ". ".join([*sentences, f"{findings.effort(summary).capitalize()}."])
