"""JUnit XML: a test for each arm of today's sides, which fails if it would fail the run."""

from collections import defaultdict
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from benchenv.model.records import FAILURES
from benchenv.model.summary import ArmId, Result
from benchenv.reports import debugging, findings, metric_changes, units, verdict
from benchenv.reports.report import Report
from benchenv.reports.rows import Row, own_metrics, rows_of
from benchenv.reports.versus import ways
from benchenv.wording import printable, printable_lines
from benchenv.worker.metrics import known

_COUNTED = {"failures": "failure", "errors": "error", "skipped": "skipped"}


def _add(parent: Element, tag: str, body: str = "", **attributes: str) -> Element:
    element = SubElement(parent, tag, {k: printable(v) for k, v in attributes.items()})
    element.text = printable_lines(body) or None
    return element


def _details(report: Report, result: Result) -> str:
    hints = debugging.hints_for(report.summary, result) if result.status in FAILURES else []
    return "\n".join([*hints, report.tail(result.log)])


def _add_case(suite: Element, row: Row, report: Report, faults: list[verdict.Complaint]) -> None:
    result, summary = row.result, report.summary
    name = findings.short_name(result.case, result.backend)
    case = _add(suite, "testcase", classname=f"{result.toolchain}.{result.scenario}", name=name)
    if result.file:
        case.set("file", printable(result.file))
    if result.seconds is not None:
        case.set("time", f"{result.seconds:.9f}")
    said = verdict.judgement(summary, row.gate) if row.gate else result.reason or ""
    if result.status in FAILURES and result.status != "wrong":
        _add(case, "error", _details(report, result), type=result.status, message=said)
    elif faults:
        messages = [said if fault.kind == "slower" else fault.words for fault in faults]
        _add(case, "failure", type=faults[0].kind, message="; ".join(messages))
    elif row.tone == "bad":
        _add(case, "failure", _details(report, result), type=row.status, message=said)
    elif result.status != "ok":
        _add(case, "skipped", message=said)
    if result.status == "ok":
        over = f"{units.time_change(row.over_eager)} than eager" if row.over_eager else ""
        figures = [f"{known()[name].title}: {cell.text}" for name, cell in row.figures.items()]
        figures += [f"{name}: {units.metric(result.metrics[name])}" for name in own_metrics([row])]
        changes = metric_changes.changes_of(row.gate) if row.gate else []
        figures += [f"{change.words}: {change.status}" for change in changes]
        lines = [*figures, said, over, ways.judgement(row.over_first) if row.over_first else ""]
        _add(case, "system-out", "\n".join(filter(None, [*lines, *result.notes])))


def _count(element: Element) -> None:
    element.set("tests", str(len(element.findall(".//testcase"))))
    for attribute, tag in _COUNTED.items():
        element.set(attribute, str(len(element.findall(f".//{tag}"))))


def render(report: Report) -> str:
    summary = report.summary
    root = Element("testsuites", name=printable(verdict.title(summary)))
    suites = {
        side: _add(root, "testsuite", name=side.label, timestamp=summary.time[:19])
        for side in summary.sides
        if not side.is_past
    }
    faults: dict[tuple[str, ArmId | None], list[verdict.Complaint]] = defaultdict(list)
    for each in (each for each in verdict.complaints(summary) if each.fails):
        faults[each.case, each.arm_id].append(each)
    for row in rows_of(summary, in_full=True):
        if row.result.arm_id.side in suites:
            own = faults.get((row.result.case, row.result.arm_id), [])
            _add_case(suites[row.result.arm_id.side], row, report, own)
    for gone in (each for (_, arm_id), found in faults.items() if not arm_id for each in found):
        case = _add(next(iter(suites.values())), "testcase", classname=gone.kind, name=gone.case)
        _add(case, "failure", type=gone.kind, message=gone.words)
    # A failure of the whole run, such as an interruption, must not look like a pass.
    if summary.exit and not (root.findall(".//failure") or root.findall(".//error")):
        case = _add(_add(root, "testsuite", name="run"), "testcase", classname="run", name="run")
        causes = "\n".join(problem.words for problem in findings.problems(summary))
        _add(case, "error", causes, type=f"exit {summary.exit}", message=summary.outcome)
    for element in (root, *root):
        _count(element)
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, encoding="unicode")}\n'
