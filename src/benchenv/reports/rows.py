"""A run's table, with a row for each arm of each case, before any format has its say."""

import dataclasses

from benchenv.analysis import outcome
from benchenv.model.records import FAILURES
from benchenv.model.summary import Comparison, Result, Summary
from benchenv.reports import findings, units

TONES = ("bad", "doubtful", "good", "plain")
_DOUBTS = ("inconclusive", "incomparable", "pending")


@dataclasses.dataclass(frozen=True)
class Row:
    result: Result
    case: str  # with how its scenario changed
    side: str  # empty if the run has only one
    gate: Comparison | None  # with the reference side
    over_eager: Comparison | None
    compiled: str
    is_broken: bool

    @property
    def arm(self) -> str:
        return f"{self.result.backend} {self.side}".strip()

    @property
    def status(self) -> str:
        if self.gate and self.gate.fails_by_outputs and self.gate.verdict != "slower":
            return "changed"
        return (self.gate and self.gate.verdict) or self.result.status

    @property
    def tone(self) -> str:
        """One of bad, good, doubtful and plain."""
        if self.is_broken or self.status in (*FAILURES, "slower", "changed"):
            return "bad"
        return {"faster": "good", **dict.fromkeys(_DOUBTS, "doubtful")}.get(self.status, "plain")

    @property
    def time(self) -> str:
        return units.main_figure(self.result)

    @property
    def memory(self) -> str:
        metric = self.result.metrics.get("peak_memory")
        return units.size(metric.value) if metric else ""


def rows_of(summary: Summary) -> list[Row]:
    comparisons = {(c.case, c.candidate, c.gates): c for c in summary.comparisons}
    order = {case: n for n, case in enumerate(dict.fromkeys(r.case for r in summary.results))}
    broken = {(r.case, r.arm_id) for r in outcome.broken(summary)}
    several = len(summary.sides) > 1
    # Where two sides found the cache in different states, their first rounds are no pair.
    compiled = {
        (found.case, arm_id): units.seconds_compiling(seconds, pair.cache)
        for found in summary.comparisons
        if (pair := found.compile_time)
        for arm_id, seconds in (
            (found.reference, pair.reference),
            (found.candidate, pair.candidate),
        )
    }

    def row(result: Result) -> Row:
        key, change = (result.case, result.arm_id), summary.scenario_changes.get(result.case)
        return Row(
            result,
            case=result.case + f" ({change})" * bool(change),
            side=findings.side_name(summary, result.arm_id.side) * several,
            gate=comparisons.get((*key, True)),
            over_eager=comparisons.get((*key, False)),
            compiled=compiled.get(key) or units.compile_time(result),
            is_broken=key in broken,
        )

    ranked = sorted(
        summary.results, key=lambda r: (order[r.case], summary.backends.index(r.backend))
    )
    return list(map(row, ranked))


def worst_first(rows: list[Row]) -> list[Row]:
    """Keeps the arms of a case together, and otherwise the run's order."""

    def rank(row: Row) -> tuple[int, float]:
        tone = "plain" if row.result.arm_id.side.is_past else row.tone
        ratio = row.gate.ratio if row.gate else float("inf")
        return TONES.index(tone), -ratio * (tone == "bad")

    worst: dict[str, tuple[int, float]] = {}
    for row in rows:
        worst[row.case] = min(rank(row), worst.get(row.case, rank(row)))
    return sorted(rows, key=lambda row: worst[row.case])


@dataclasses.dataclass(frozen=True)
class Cell:
    text: str
    value: float | None = None  # to sort by


@dataclasses.dataclass(frozen=True)
class Column:
    title: str
    is_figure: bool
    cells: list[Cell]


def columns_of(rows: list[Row]) -> list[Column]:
    """For a page, which has room for both comparisons. Empty columns are left out."""

    def value(row: Row, name: str) -> float | None:
        return metric.value if (metric := row.result.metrics.get(name)) else None

    def cells(row: Row) -> dict[str, Cell]:
        result, gate, over = row.result, row.gate, row.over_eager
        return {
            "case": Cell(row.case),
            "group": Cell(result.group or ""),
            "backend": Cell(result.backend),
            "side": Cell(row.side),
            "status": Cell(row.status),
            "time/call": Cell(row.time, None if result.figure else result.seconds),
            "time ratio": Cell(units.ratio(gate), gate.ratio) if gate else Cell(""),
            "speed-up": Cell(units.speed_up(over), 1 / over.ratio) if over else Cell(""),
            "compile": Cell(row.compiled, value(row, "compile_time")),
            "memory": Cell(row.memory, value(row, "peak_memory")),
        }

    table = list(map(cells, rows))
    words = ("case", "group", "backend", "side", "status")
    found = [Column(t, t not in words, [row[t] for row in table]) for t in next(iter(table), ())]
    return [column for column in found if any(cell.text for cell in column.cells)]


def legend(summary: Summary) -> str:
    """Of those columns."""
    reference = findings.side_name(summary, summary.sides[0])
    meanings = {
        True: f"The time ratio is against {reference}, so above 1 is slower",
        False: "The speed-up is over eager on the same side",
    }
    found = {comparison.gates: comparison for comparison in summary.comparisons}
    sentences = [
        meaning + f"; its interval is {found[gates].confidence * 100:.4g}%" * bool(found[gates].low)
        for gates, meaning in meanings.items()
        if gates in found
    ]
    return ". ".join([*sentences, f"{findings.effort(summary).capitalize()}."])
