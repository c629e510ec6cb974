"""A run as a comment on a pull request: the verdict, a short table, and the rest folded."""

from pathlib import Path

from benchenv.model.summary import Summary
from benchenv.reports import rows
from benchenv.reports.exports import markdown
from benchenv.reports.report import Report
from benchenv.wording import plural

# GitHub takes 65,536 characters. Bytes are never fewer, and the caller adds two short lines.
_MOST_BYTES = 63_000
_SECTION_BYTES = 12_000
_FOLD_BYTES = 200  # the tags and the title of one fold
_MOST_OPEN_ROWS = 10
RUN_FOLDER = "benchenv-run"  # as the commands call it; its path on the runner is of no use


def _worst(summary: Summary, ranked: list[rows.Row]) -> list[rows.Row]:
    """Leaves out the reference side, as each other row says how it compares with that."""
    reference = summary.sides[0] if summary.sides[1:] else None
    own = [
        row
        for row in ranked
        if row.result.arm_id.side != reference
        or (row.tone == "bad" and not row.result.arm_id.side.is_past)
    ]
    return sorted(own, key=lambda row: rows.TONES.index(row.tone))[:_MOST_OPEN_ROWS]


def render(report: Report) -> str:
    summary = report.summary
    ranked = rows.worst_first(rows.rows_of(summary))
    parts = [markdown.opening(summary)]
    if worst := _worst(summary, ranked):
        parts += [markdown.table(worst, _SECTION_BYTES), markdown.text(rows.legend(summary))]
    sections = markdown.sections(report, _SECTION_BYTES, Path(RUN_FOLDER))
    for title, body, is_open in sorted(sections, key=lambda section: not section.is_open):
        parts.append(f"### {title}\n\n{body}" if is_open else markdown.folded(title, body))
    text = markdown.within(parts, _MOST_BYTES - 2 * _FOLD_BYTES, "part", len(parts), gap="\n\n")
    if len(ranked) == len(worst):
        return text
    everything = markdown.table(ranked, _MOST_BYTES - _FOLD_BYTES - len(text.encode()))
    title = f"The whole table, with {plural(len(ranked), 'row')}"
    return f"{text}\n\n{markdown.folded(title, everything)}"


def notice(headline: str, explanation: str) -> str:
    """What a comment says while there are no results to show."""
    return f"{markdown.heading('benchenv', headline)}\n\n{markdown.text(explanation)}"
