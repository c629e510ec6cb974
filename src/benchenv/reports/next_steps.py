"""The commands that lead from a red verdict to its cause."""

import shlex
from collections.abc import Iterator
from pathlib import Path

from packaging.utils import canonicalize_name

from benchenv.analysis import outcome
from benchenv.analysis.differences import reference_of
from benchenv.command_lines import MEASURING, split_off
from benchenv.files import shown
from benchenv.model.summary import ArmId, Summary


def commands(summary: Summary, folder: Path) -> Iterator[str]:
    """For the worst case of each kind. Two stored runs have no sides to rebuild together."""
    if summary.sides[0].source.startswith("run:"):
        return
    slower = [found for found in summary.comparisons if found.gates and found.verdict == "slower"]
    if worst := max(slower, key=lambda found: found.ratio, default=None):
        explain = ["benchenv", "explain", shown(folder), worst.case]
        yield shlex.join([*explain, *_backend(worst.candidate)])
        yield from _bisect(summary, worst.case, worst.candidate)
    for found in outcome.changed(summary)[:1] if not worst else ():
        yield from _bisect(summary, found.case, found.candidate)
    for result in outcome.broken(summary)[:1]:
        yield from _bisect(summary, result.case, result.arm_id)


def _backend(arm_id: ArmId) -> list[str]:
    return ["-b", arm_id.backend] * (arm_id.backend != "eager")


def _bisect(summary: Summary, case: str, arm_id: ArmId) -> Iterator[str]:
    reference = reference_of(arm_id.side, summary.sides)
    if "=" in reference.toolchain:
        return  # it is a step of a bisection
    packages = next((d.packages for d in summary.differences if d.candidate == arm_id.side), {})
    deps = (
        canonicalize_name(name) for found in summary.environments.values() for name in found.deps
    )
    fixed = {"python", *deps}
    moved = [n for n, pair in packages.items() if all(pair) and " " not in n and n not in fixed]
    remark, head = "", (summary.git or {}).get("commit")
    kind, _, commit = reference.source.partition(":")
    if kind == "git":
        ends = [
            "--git",
            "--good",
            commit[:10],
            "--bad",
            "HEAD" if head == commit else str(head)[:10],
        ]
        remark = "  # once the change is committed" * (head == commit)
    elif moved:
        good, bad = map(str, packages[moved[0]])
        ends = ["--package", moved[0], "--good", good, "--bad", bad]
    elif kind == "baseline" and head:
        ends = ["--git", "--good", "COMMIT", "--bad", head[:10]]
        remark = "  # with the commit that the baseline was saved at"
    else:
        return
    where = ["--suite", summary.suite] * bool(summary.suite)
    flags = split_off(summary.arguments, *MEASURING)[0]
    where += ["-t", reference.toolchain] * (not split_off(flags, "--interpreter")[0])
    words = ["benchenv", "bisect", case, *ends, *map(str, where), *_backend(arm_id), *flags]
    yield shlex.join(words) + remark
