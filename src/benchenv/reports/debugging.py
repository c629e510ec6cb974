"""Says where an arm has failed, and which command runs it in the foreground."""

import shlex

from benchenv.command_lines import OF_THE_WORKLOAD, split_off
from benchenv.model.summary import Result, Summary


def hints_for(summary: Summary, result: Result) -> list[str]:
    place, side = result.place or result.file, result.arm_id.side
    then = f", as of {side.short_source}" if side.is_past else ""
    return [*([f"at: {place}{then}"] if place else []), f"debug: {_command(summary, result)}"]


def _command(summary: Summary, result: Result) -> str:
    words = ["benchenv", "debug", result.case]
    if summary.suite:
        words += ["--suite", summary.suite]
    elif "--no-suite" in summary.arguments:
        words.append("--no-suite")
    flags = split_off(summary.arguments, *OF_THE_WORKLOAD)[0]
    if split_off(flags, "--interpreter")[0]:  # it has taken the place of the given toolchain
        words += split_off(summary.arguments, "-t", "--toolchain")[0]
    elif summary.suite or result.toolchain != summary.settings.first_toolchain:
        words += ["-t", result.toolchain]
    if result.backend != "eager":
        words += ["-b", result.backend]
    if result.source.startswith(("git:", "baseline:")):
        words += ["--source", result.arm_id.side.short_source]
    return shlex.join([*words, *flags])
