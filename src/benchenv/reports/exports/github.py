"""GitHub Actions' summary, outputs and annotations, written so that no value can forge another."""

import os
import secrets
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from benchenv.analysis import outcome
from benchenv.model.gates import Site
from benchenv.reports import findings, metric_changes, verdict
from benchenv.reports.exports import markdown
from benchenv.reports.report import Report
from benchenv.wording import printable

_MOST_ANNOTATIONS = 9  # it shows ten of a kind for a step, and the outcome takes one
_SUMMARY_LIMIT = 2**20  # beyond which it drops the whole summary
_Finding = tuple[str | None, str, Sequence[Site]]  # a case, the words, and places in the code


def is_running() -> bool:
    return os.environ.get("GITHUB_ACTIONS") == "true"


def _escaped(text: str, characters: str = "%\r\n") -> str:
    return "".join(f"%{ord(c):02X}" if c in characters else c for c in text)


def annotation(kind: str, message: str, file: str | None = None, line: int = 0) -> str:
    place = f" file={_escaped(file, ':,%')}" if file and file.isprintable() else ""
    place += f",line={line}" if place and line else ""
    return f"::{kind}{place}::{_escaped(message)}"


def append_outputs(outputs: Mapping[str, str]) -> None:
    if not (path := os.environ.get("GITHUB_OUTPUT")):
        return
    with open(path, "a", encoding="utf-8", errors="surrogateescape", newline="") as file:
        for name, value in outputs.items():
            if value.isprintable() and "<<" not in value:
                file.write(f"{name}={value}\n")
            else:
                delimiter = secrets.token_hex(16)  # no value can be made to hold it
                file.write(f"{name}<<{delimiter}\n{value}\n{delimiter}\n")


def _annotations(report: Report, root: Path) -> Iterator[str]:
    summary = report.summary
    workspace = Path(os.environ.get("GITHUB_WORKSPACE") or root).resolve()
    files = {r.case: root.resolve() / r.file for r in summary.results if r.file}

    def about(kind: str, case: str | None, words: str, sites: Sequence[Site] = ()) -> str:
        # A dep's file is named from its package, which a project often keeps under src.
        places = ((root.resolve() / top / s.file, s.line) for s in sites for top in ("", "src"))
        found = (place for place in places if os.path.isfile(place[0]))
        file, line = next(found, (files.get(case or ""), 0))
        inside = file and file.is_relative_to(workspace) and str(file.relative_to(workspace))
        return annotation(kind, printable(words), inside or None, line)

    failures = findings.failures(summary)
    errors: list[_Finding] = [(each.case, each.words, ()) for each in failures if each.gates]
    warnings: list[_Finding] = [(each.case, each.words, ()) for each in failures if not each.gates]
    for complaint in verdict.complaints(summary):
        (errors if complaint.fails else warnings).append(
            (complaint.case, complaint.words, complaint.sites)
        )
    for change in metric_changes.worst_first(summary):
        if change.metric.verdict == "worse" and not change.metric.gates:
            words = (
                f"{findings.name_of(summary, change.comparison)} is {change.status}: {change.words}"
            )
            warnings.append((change.comparison.case, words, change.metric.sites))
    yield about("error" if summary.exit else "notice", None, f"benchenv: {summary.outcome}")
    for kind, found in (("error", errors), ("warning", warnings)):
        yield from (about(kind, *each) for each in found[:_MOST_ANNOTATIONS])


def _append_summary(report: Report) -> None:
    if not (name := os.environ.get("GITHUB_STEP_SUMMARY")):
        return
    text = markdown.render(report).encode()
    with open(name, "ab") as file:
        if file.tell() + len(text) > _SUMMARY_LIMIT - 20_000:
            text = markdown.opening(report.summary).encode()
        file.write(b"\n" + text + b"\n")


def publish(report: Report, page: Path, root: Path) -> None:
    summary = report.summary
    for line in _annotations(report, root):
        print(line, flush=True)
    _append_summary(report)
    verdicts = [str(found.verdict) for found in summary.comparisons if found.gates]
    counted = ("slower", "faster", "same", "unchanged", "inconclusive", "incomparable")
    append_outputs(
        {
            "exit": str(int(summary.exit)),
            "verdict": verdict.headline(summary),
            "outcome": summary.outcome,
            **{name: str(verdicts.count(name)) for name in counted},
            "changed": str(len(outcome.changed(summary))),
            "worse": str(sum(bool(found.worse) for found in summary.comparisons)),
            "undecided": str(sum(doubt.is_undecided for doubt in outcome.doubts(summary))),
            "failed": str(sum(each.gates for each in findings.failures(summary))),
            "folder": str(report.folder),
            "results": str(report.folder / "results.json"),
            "report": str(page),
        }
    )
