"""A run in GitHub's Markdown, for a step summary or a comment."""

import re
from collections.abc import Iterable, Iterator

from benchenv.model.summary import Summary
from benchenv.reports import findings, next_steps, rows, verdict
from benchenv.reports.report import Report
from benchenv.reports.rows import Row
from benchenv.wording import plural, printable

# GitHub drops a step summary of over 1 MiB, and a step may hold several runs.
_MOST_BYTES = 300_000
_MOST_OPEN_ROWS = 40
_MOST_FAILURES = 20
_LONGEST_TEXT = 1000
_MARKUP = re.compile(r"[\\`*_\[\]<>&|~$#!]")
# GitHub makes links, mentions and emoji of these even when they are escaped.
_LINKED = re.compile(r"(?<!\S)\S*(?:@|#\d|://|www\.|:[\w+-]+(?=:(?!:)))(?:\S*[^\s:])?")


def text(words: str, in_table: bool = False) -> str:
    """Escapes text, so that Markdown shows it as it is written."""
    words = printable(words if len(words) <= _LONGEST_TEXT else f"{words[:_LONGEST_TEXT]}...")
    parts = re.split(f"({_LINKED.pattern})", words)
    parts[::2] = (_MARKUP.sub(r"\\\g<0>", part) for part in parts[::2])
    parts[1::2] = (_code(part.replace("|", "\\|") if in_table else part) for part in parts[1::2])
    return re.sub(r"^(\s*\d*)([-+=.)])(?=[-=\s]|$)", r"\1\\\2", "".join(parts).strip())


def _fence(code: str, shortest: int) -> str:
    return "`" * max([shortest, *(len(run) + 1 for run in re.findall("`+", code))])


def _code(code: str) -> str:
    fence, space = _fence(code, 1), " " if "`" in code else ""
    return f"{fence}{space}{code}{space}{fence}"


def _block(code: str) -> str:
    return f"{_fence(code, 3)}text\n{code}\n{_fence(code, 3)}"


def _folded(title: str, body: str) -> str:
    return f"<details><summary>{title}</summary>\n\n{body}\n\n</details>"


def _within(lines: Iterable[str], budget: int) -> list[str]:
    kept = []
    for line in lines:
        if (budget := budget - len(line.encode())) < 0:
            break
        kept.append(line)
    return kept


def _table(chosen: list[Row]) -> str:
    columns = rows.columns_of(chosen)

    def line(place: int, row: Row) -> str:
        cells = {c.title: text(c.cells[place].text, in_table=True) for c in columns}
        if row.tone == "bad":
            cells["status"] = f"**{cells['status']}**"
        return f"| {' | '.join(cells.values())} |"

    head = f"| {' | '.join(column.title for column in columns)} |"
    rule = f"|{'|'.join('--:' if column.is_figure else '---' for column in columns)}|"
    body = _within((line(*pair) for pair in enumerate(chosen)), _MOST_BYTES // 2)
    left = len(chosen) - len(body)
    more = [f"\nAnd {plural(left, 'more row')}, in report.html."] if left else []
    return "\n".join([head, rule, *body, *more])


def _tables(report: Report) -> Iterator[str]:
    ranked = rows.worst_first(rows.rows_of(report.summary))
    if not ranked:
        return
    first = {row.case for row in ranked[:_MOST_OPEN_ROWS]}
    yield _table([row for row in ranked if row.case in first])
    yield text(rows.legend(report.summary))
    if rest := [row for row in ranked if row.case not in first]:
        yield _folded(plural(len(rest), "more row"), _table(rest))


def _failures(report: Report) -> Iterator[str]:
    failures = findings.failures(report.summary)
    if failures:
        yield "### Failures"
    for problem, log, *_ in failures[:_MOST_FAILURES]:
        yield text(problem)
        if tail := report.tail(log):
            yield _folded("The end of its log", _block(tail))
    if left := len(failures[_MOST_FAILURES:]):
        yield f"And {left} more, in report.html."


def opening(summary: Summary) -> str:
    heading = f"## {text(verdict.title(summary))}: {verdict.headline(summary)}"
    return f"{heading}\n\n{text(summary.outcome)}"


def render(report: Report) -> str:
    summary = report.summary
    remarks = _within((f"- {text(line)}" for line in findings.remarks(summary)), _MOST_BYTES // 10)
    commands = "\n".join(map(printable, next_steps.commands(report)))
    parts = [opening(summary), *_tables(report), *_failures(report)]
    if remarks:
        parts += ["### Notes", "\n".join(remarks)]
    if commands:
        parts += ["To run next:", _block(commands)]
    parts += ["To run it again:", _block(printable(report.reproduction or report.command))]
    return "\n\n".join(parts) + "\n"
