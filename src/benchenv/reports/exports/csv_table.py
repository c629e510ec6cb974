"""The suite's CSV table. A cell with no measurement holds the status."""

import csv
import io
from collections import defaultdict
from collections.abc import Iterator

from benchenv.config.placeholders import spell
from benchenv.model.cases import Side
from benchenv.model.summary import ArmId, Result, Summary
from benchenv.wording import printable_lines

_FIELDS = (
    "scenario",
    "backend",
    "toolchain",
    "source",
    "dtype",
    "batch",
    "threads",
    "ranks",
    "mode",
    "status",
)


def render(summary: Summary) -> str:
    rows = _chosen_columns(summary) if summary.settings.table_columns else _speed_ups(summary)
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([map(_cell, row) for row in rows])
    return text.getvalue()


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.6g}"
    text = spell(value)
    # A spreadsheet would run these as formulas.
    is_formula = isinstance(value, str) and text.lstrip().startswith(("=", "+", "-", "@"))
    # Python does not always quote a lone CR, where a spreadsheet starts a row.
    text = printable_lines(text)
    return f"'{text}" if is_formula else text


def _ratios(summary: Summary) -> dict[tuple[str, Side, str], float]:
    return {
        (found.case, found.candidate.side, found.candidate.backend): 1 / found.ratio
        for found in summary.comparisons
        if found.axis == "backend"
    }


def _speed_ups(summary: Summary) -> Iterator[list[object]]:
    """A row for each case and side. If eager is the only backend, the row has its time."""
    several, backends, ratios = len(summary.sides) > 1, summary.backends[1:], _ratios(summary)
    rows: dict[tuple[str, Side], dict[str, Result]] = defaultdict(dict)
    for result in summary.results:
        rows[result.case, result.arm_id.side][result.backend] = result
    # Only the comparison of two stored runs has these ratios in its table.
    timed = (found for found in summary.comparisons if not found.figure)
    across = {(c.case, c.candidate): c.ratio for c in timed if c.axis == "run"}
    compared = summary.backends if across else []
    titles = ["ratio" if backend == "eager" else f"{backend} ratio" for backend in compared]
    names = ["dev", "name", "toolchain"] if several else ["dev", "name"]
    headings = [*names, *(backends or ["seconds"]), *titles]
    every = (name for result in summary.results for name in result.params)
    parameters = list(dict.fromkeys(every)) if summary.settings.table_has_params else []
    yield [*headings, *(f"params.{name}" if name in headings else name for name in parameters)]
    for (case, side), results in rows.items():
        eager = results["eager"]
        cells = [
            ratios.get((case, side, backend), _status(results[backend], eager))
            for backend in backends
        ]
        yield [
            eager.device,
            case,
            *([side.label] if several else []),
            *(cells or [eager.seconds or eager.status]),
            *(_ratio_across(results[backend], across) for backend in compared),
            *(eager.params.get(name, "") for name in parameters),
        ]


def _ratio_across(result: Result, ratios: dict[tuple[str, ArmId], float]) -> object:
    if result.status != "ok":
        return result.status
    return 1.0 if result.arm_id.side.is_past else ratios.get((result.case, result.arm_id), "")


def _status(result: Result, eager: Result) -> str:
    return eager.status if result.status == "ok" else result.status


def _chosen_columns(summary: Summary) -> Iterator[list[object]]:
    """A row for each arm."""
    chosen, ratios = summary.settings.table_columns, _ratios(summary)
    counts = {"toolchain": len(summary.sides), "backend": len(summary.backends)}
    apart = [name for name, count in counts.items() if count > 1]
    renamed = {column.partition("=")[2] for column in chosen}
    columns = list(dict.fromkeys(["dev", "name", *(a for a in apart if a not in renamed), *chosen]))
    headed = [(column.partition("=")[0], column.rpartition("=")[2]) for column in columns]
    yield [heading for heading, _ in headed]
    parameters = {name for result in summary.results for name in result.params}
    of_values = {(c.case, c.candidate): 1 / c.ratio for c in summary.across_values}
    of_values |= {(str(c.reference.case), c.candidate): 1.0 for c in summary.across_values}
    for result in summary.results:
        known = _known(result, ratios)
        if speed_up := of_values.get((result.case, result.arm_id)):
            known.setdefault("versus_speedup", speed_up)
        # Eager has none of the figures that only another backend reports.
        has_some = any(column.rpartition("=")[2] in known for column in chosen)
        if has_some or result.status != "ok" or result.backend != "eager" or not apart:
            missing = "" if result.status == "ok" else result.status
            known = dict.fromkeys(parameters, "") | known  # the parameters of other scenarios
            yield [known.get(source, missing) for _, source in headed]


def _known(result: Result, ratios: dict[tuple[str, Side, str], float]) -> dict[str, object]:
    known: dict[str, object] = {field: getattr(result, field) for field in _FIELDS}
    known["toolchain"] = result.arm_id.side.label
    if result.seconds is not None:
        known |= {"seconds": result.seconds, "milliseconds": result.seconds * 1e3}
        if result.backend == "eager":
            known["speedup"] = 1.0
        elif ratio := ratios.get((result.case, result.arm_id.side, result.backend)):
            known["speedup"] = ratio
    known |= {name: metric.value for name, metric in result.metrics.items()}
    return known | {**result.params, "dev": result.device, "name": result.case}
