"""The commands to run next, after a run that did not pass."""

import shlex
from collections.abc import Iterator
from pathlib import Path

from packaging.utils import canonicalize_name

from benchenv.analysis import outcome
from benchenv.analysis.differences import reference_of
from benchenv.command_lines import MEASURING, split_off
from benchenv.errors import Exit
from benchenv.files import shown
from benchenv.model.records import FAILURES
from benchenv.model.summary import ArmId, Summary
from benchenv.reports import metric_changes
from benchenv.reports.report import Report
from benchenv.worker.metrics import by_key


def how_to_resume(folder: Path, command: str = "run") -> str:
    return f"finish it with: benchenv {command} --resume {shlex.quote(shown(folder))}"


def commands(report: Report) -> list[str]:
    summary = report.summary
    if not summary.exit or report.reference:  # two stored runs have no sides to rebuild together
        return []
    if summary.exit == Exit.INTERRUPTED:
        return [shlex.join(["benchenv", "run", "--resume", shown(report.folder)])]
    if summary.exit in (Exit.ENVIRONMENT, Exit.SKIPPED):
        return ["benchenv doctor"]
    return [*_to_find_the_cause(summary, report.folder), *_to_run_again(summary)]


def _to_run_again(summary: Summary) -> Iterator[str]:
    """Only the first case that failed, or else that has no verdict."""
    own = (result for result in summary.results if not result.arm_id.side.is_past)
    failed = [result.case for result in own if result.status in FAILURES]
    undecided = [doubt.case for doubt in outcome.doubts(summary) if outcome.fails(summary, doubt)]
    others = ("--only", "--out", "--resume", "--shard", "--slurm", "--name")
    words = ["benchenv", "run", *split_off(summary.arguments, *others)[1][1:]]
    spellings = {word.replace("_", "-") for word in words}
    if summary.suite and summary.suite.replace("_", "-") not in spellings:
        words.insert(2, summary.suite)
    if failed or undecided:
        command = shlex.join([*words, "--only", (failed or undecided)[0]])
        yield f"{command}  # once it is fixed" if failed else f"{command}  # with the remedy below"
    elif summary.exit == Exit.UNDECIDED:
        yield shlex.join([*words, "--allow-undecided"])


def _to_find_the_cause(summary: Summary, folder: Path) -> Iterator[str]:
    """Commands for the worst case of each kind of failure."""
    slower = [found for found in summary.comparisons if found.is_too_slow]
    if worst := max(slower, key=lambda found: found.ratio, default=None):
        explain = ["benchenv", "explain", shown(folder), worst.case]
        yield shlex.join([*explain, *_backend(worst.candidate)])
        yield from _bisect(summary, worst.case, worst.candidate)
    elif changed := outcome.changed(summary):
        yield from _bisect(summary, changed[0].case, changed[0].candidate)
    for change in [each for each in metric_changes.worst_first(summary) if each.metric.fails][:1]:
        found = change.comparison
        if change.key in by_key() and not worst:
            yield shlex.join(
                ["benchenv", "explain", shown(folder), found.case, *_backend(found.candidate)]
            )
        yield from _bisect(summary, found.case, found.candidate, "--metric", change.key)
    for result in outcome.broken(summary)[:1]:
        yield from _bisect(summary, result.case, result.arm_id)


def _backend(arm_id: ArmId) -> list[str]:
    return [] if arm_id.backend == "eager" else ["-b", arm_id.backend]


def _bisect(summary: Summary, case: str, arm_id: ArmId, *metric: str) -> Iterator[str]:
    reference = reference_of(arm_id.side, summary.sides)
    if "=" in reference.toolchain:
        return  # it is a step of a bisection
    packages = next((d.packages for d in summary.differences if d.candidate == arm_id.side), {})
    deps = (
        canonicalize_name(name) for found in summary.environments.values() for name in found.deps
    )
    fixed = {"python", *deps}
    moved = [n for n, pair in packages.items() if all(pair) and " " not in n and n not in fixed]
    moved.sort(key=lambda name: f"+{name}=" not in arm_id.toolchain)
    remark, head = "", (summary.git or {}).get("commit")
    kind, _, commit = reference.source.partition(":")
    if kind == "git":
        bad = "HEAD" if head == commit else str(head)[:10]
        ends = ["--git", "--good", commit[:10], "--bad", bad]
        remark = "  # once the change is committed" if head == commit else ""
    elif moved:
        good, bad = map(str, packages[moved[0]])
        ends = ["--package", moved[0], "--good", good, "--bad", bad]
    elif kind == "baseline" and head:
        ends = ["--git", "--good", "COMMIT", "--bad", head[:10]]
        remark = "  # with the commit that the baseline was saved at"
    else:
        return
    where = ["--suite", summary.suite] if summary.suite else []
    flags = split_off(summary.arguments, *MEASURING)[0]
    if metric:  # it would take the place of the metric's own threshold
        flags = split_off(flags, "--threshold")[1]
    if not split_off(flags, "--interpreter")[0]:
        where += ["-t", reference.toolchain]
    words = ["benchenv", "bisect", case, *metric, *ends, *where, *_backend(arm_id), *flags]
    yield shlex.join(words) + remark
