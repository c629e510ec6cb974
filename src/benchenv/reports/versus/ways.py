"""The table of the values against the first, and that of the fastest way, for all formats."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from benchenv.config.placeholders import spell
from benchenv.model.records import Outputs
from benchenv.model.summary import Comparison, Ranking, Summary, Way
from benchenv.reports import units
from benchenv.worker.metrics.builtin import TIME
from benchenv.worker.verify.tolerances import relative_for

_Row = tuple[str, dict[str, str]]  # its tone, and its cells by their headings
_ROUNDING = relative_for(["float32"])
_SIZE = "drifted outputs are within the tolerance, and sizes are relative to the largest output"


class Table(NamedTuple):
    name: str
    title: str
    headings: list[str]
    rows: list[tuple[str, list[str]]]  # each with its tone
    legend: str

    @property
    def sentences(self) -> str:
        return " ".join(f"{part[0].upper()}{part[1:]}." for part in self.legend.split("; "))


def labels(params: Mapping[str, Any]) -> str:
    return ",".join(f"{name}={spell(value)}" for name, value in params.items())


def outputs_in_words(outputs: Outputs | None) -> str:
    if not outputs:
        return ""
    size = f" by {outputs.drift:.1e}" if outputs.drift else ""
    return {
        "drifted": f"drifted{size}",
        "changed": f"differ{size}",
        "other inputs": f"differ{size}, from other inputs",
    }.get(outputs.state, outputs.state)


def judgement(found: Comparison) -> str:
    words = f"{units.change_with_verdict(found)} against {found.reference.case}"
    return f"{words}; outputs: {outputs_in_words(found.outputs)}" if found.outputs else words


def tables_of(summary: Summary) -> Iterator[Table]:
    if found := summary.across_values:
        interval = f" [{units.confidence(found[0].confidence)} interval]" if found[0].low else ""
        legend = f"the change is against the first value{interval}, and does not gate; {_SIZE}"
        yield _table("values", "Against the first value", _against_first(summary), legend)
    if summary.rankings:
        params = {result.case: result.params for result in summary.results}
        rows = [_fastest(summary, ranking, params) for ranking in summary.rankings]
        legend = (
            "in a tie, the times differ by less than the threshold; in a tie so far, the interval "
            "is too wide to tell"
        )
        yield _table("fastest", "The fastest way", rows, legend)


def _table(name: str, title: str, rows: list[_Row], legend: str) -> Table:
    headings = [heading for heading in rows[0][1] if any(cells[heading] for _, cells in rows)]
    shown = [(tone, [cells[heading] for heading in headings]) for tone, cells in rows]
    return Table(name, title, headings, shown, legend)


def _toolchain(summary: Summary, name: str) -> str:
    return name if sum(not side.is_past for side in summary.sides) > 1 else ""


def _against_first(summary: Summary) -> list[_Row]:
    results = {result.case: result for result in summary.results}

    def row(found: Comparison) -> _Row:
        first = results[str(found.reference.case)]
        name = summary.versus[first.scenario]
        return "doubtful" if found.outputs and found.outputs.differ else "plain", {
            "case": found.case,
            "backend": found.candidate.backend if summary.backends[1:] else "",
            "toolchain": _toolchain(summary, found.candidate.toolchain),
            "against": labels({name: first.params[name]}),
            "change": units.time_change(found),
            "verdict": found.verdict or "",
            "outputs": outputs_in_words(found.outputs),
        }

    return list(map(row, summary.across_values))


def _differs(way: Way) -> bool:
    return bool(way.outputs and way.outputs.differ)


def _is_off(way: Way) -> bool:
    """Whether its outputs are further from the first value's than float32's rounding explains."""
    return _differs(way) or bool(way.outputs and (way.outputs.drift or 0) > _ROUNDING)


def _fastest(summary: Summary, ranking: Ranking, params: Mapping[str, Mapping[str, Any]]) -> _Row:
    def name(way: Way) -> str:
        versus = ranking.versus
        value = labels({versus: params[way.case][versus]}) if versus else ""
        words = f"{value} {way.backend if summary.backends[1:] else ''}".strip()
        if way.outputs and way.outputs.state == "not compared":
            return f"{words} (outputs not compared)"
        return f"{words} (outputs {outputs_in_words(way.outputs)})" if _is_off(way) else words

    best, *others = ranking.ways
    tied = [way for way in others if way.verdict not in ("slower", None)]
    beaten = [way for way in others if way not in tied]
    words = " and ".join(map(name, [best, *tied]))
    if tied:
        words = f"{'tie' if all(way.verdict == 'same' for way in tied) else 'tie so far'}: {words}"
    elif others[0].verdict is None:
        words = f"no verdict: {words}"
    # Whoever cannot accept other outputs wants to know the next way that has the first value's.
    if all(map(_differs, [best, *tied])):
        beaten = [way for way in beaten if not _differs(way)] or beaten
    after = beaten[0] if beaten else None
    shared = labels(ranking.params)
    return "doubtful" if any(map(_differs, [best, *tied])) else "plain", {
        "case": f"{ranking.scenario}[{shared}]" if shared else ranking.scenario,
        "toolchain": _toolchain(summary, ranking.toolchain),
        "fastest": words,
        TIME.title: units.duration(best.seconds),
        "next": f"{name(after)}, {units.change(after.ratio, after.low, after.high)}"
        if after
        else "",
        "did not run": str(ranking.left_out or ""),
    }
