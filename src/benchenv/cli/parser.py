"""The commands and their flags."""

import argparse
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn

from benchenv import __version__
from benchenv.config import suites, toolchains, values
from benchenv.errors import UsageError
from benchenv.wording import suggest

FORMATS = (
    *("table", "markdown", "csv", "json", "junit", "html"),
    *("pyperf", "pytest-benchmark", "github-action-benchmark", "bencher"),
)
_EXAMPLES = """\
examples:
  benchenv init                        find this project's benchmarks, and pin torch
  benchenv run                         measure them
  benchenv run --against git:main      is my change slower?
  benchenv run -t pinned -t nightly    is the next torch?
  benchenv COMMAND --help              a command's flags

exit codes: 0 passed, 1 a benchmark failed, 2 bad input, 3 slower, 4 no environment,
  77 all skipped, 130 interrupted"""


class _Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        self.flags: list[str] = []
        # An abbreviation that works today would break when a flag is added.
        super().__init__(allow_abbrev=False, **settings)

    def add_argument(self, *names: Any, **settings: Any) -> argparse.Action:
        self.flags += [name for name in names if name.startswith("--")]
        return super().add_argument(*names, **settings)

    def error(self, message: str) -> NoReturn:
        raise UsageError(message.removeprefix("argument "))


def _checked(parser: values.Parser[Any]) -> Callable[[str], Any]:
    def convert(word: str) -> Any:
        try:
            return parser(word)
        except ValueError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return convert


def _add_provision_flags(parser: _Parser) -> None:
    flag = parser.add_argument
    flag("--locked", action="store_true", help="fail instead of changing a lock")
    flag("--offline", action="store_true", help="use only wheel folders and uv's cache")


def _add_run_flags(parser: _Parser) -> None:
    flag = parser.add_argument
    repeated: dict[str, Any] = {"action": "append", "default": []}
    flag(
        *("-t", "--toolchain"),
        dest="toolchains",
        metavar="NAME",
        help="replaces the suite's toolchains; repeat it to compare each with the first",
        **repeated,
    )
    flag(
        *("-b", "--backend"),
        dest="backends",
        metavar="NAME",
        type=_checked(suites.backend),
        help="replaces the suite's backends, and may be repeated; eager always runs",
        **repeated,
    )
    flag("--only", metavar="GLOB", help="only these cases or scenarios; * and ? match", **repeated)
    flag(
        "--against",
        metavar="SIDE",
        type=_checked(suites.against),
        help="baseline[:NAME], git:REF or none (default: the baseline, if one is saved)",
    )
    duration = _checked(values.duration)
    flag(
        "--timeout", metavar="T", type=duration, help="for each arm of each case, as in 90s or 10m"
    )
    _add_gate_flags(parser)
    flag("--rounds", metavar="N", type=_checked(values.rounds), help="exactly this many rounds")
    flag("--time", metavar="SECONDS", type=duration, help="timed for each arm in each round")
    count = _checked(values.count)
    flag("--batch", metavar="N", type=count, help="replaces each scenario's batch")
    flag("--compile-batch", metavar="N", type=count, help="the batch that aoti compiles at")
    flag("--jobs", metavar="N", type=_checked(values.jobs), help="how many arms compile at once")
    flag("--cold", action="store_true", help="compile each arm from empty caches, one at a time")
    flag(
        "--flush-l2",
        action="store_const",
        const=True,
        help="evict the GPU's cache before each call",
    )
    flag("--quick", action="store_true", help="one short round, with no verdict")
    flag("--allow-skip", action="store_true", help="exit 0, not 77, if everything is skipped")
    _add_place_flags(parser)
    flag("--resume", metavar="DIR", help="finish this run, with the flags that it was given")


def _add_gate_flags(parser: _Parser) -> None:
    flag = parser.add_argument
    flag(
        "--threshold",
        metavar="P",
        type=_checked(values.percentage),
        help="the smallest change worth reporting, as in 3%%",
    )
    flag("--strict", action="store_true", help="exit 3 on a case without a verdict too")


def _add_place_flags(parser: _Parser) -> None:
    flag = parser.add_argument
    _add_provision_flags(parser)
    flag(
        "--interpreter",
        metavar="PATH",
        help="use this Python, as it is, in place of the toolchains",
    )
    flag("--out", metavar="DIR", type=Path, help="the run's folder (default: under .benchenv/runs)")


def _add_output_flags(parser: _Parser) -> None:
    parser.add_argument(
        "--format",
        type=_checked(values.choice("format", FORMATS)),
        default="table",
        help=f"one of {', '.join(FORMATS)}",
    )
    parser.add_argument("--output", metavar="FILE", type=Path, help="default: standard output")


def _add_baseline_flags(parser: _Parser) -> None:
    _add_run_flags(parser)
    parser.add_argument(
        "--name", type=_checked(values.name), default="default", help="save it under this name"
    )


def _add_init_flags(parser: _Parser) -> None:
    flag = parser.add_argument
    flag(
        "--torch",
        metavar="VERSION",
        type=_checked(toolchains.exact_build),
        help="as in 2.13.0 or 2.13.0+cu130 (default: the project's, else the newest in your "
        "wheel folders, else the newest release)",
    )
    flag(
        "--torch-index",
        metavar="URL",
        type=_checked(toolchains.index_url),
        help="where torch comes from, or pypi (default: PyTorch's index)",
    )
    flag("--github", action="store_true", help="write workflows for pull requests and nightlies")
    flag(
        "--source",
        metavar="URL",
        help="where Nox and CI get benchenv (default: where this one was installed from)",
    )


def _build() -> tuple[_Parser, dict[str, _Parser]]:
    main = _Parser(
        prog="benchenv",
        description="Does the next torch, or my change, slow or break my models?",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    main.add_argument("--version", action="version", version=f"benchenv {__version__}")
    group = main.add_subparsers(metavar="COMMAND", required=True)
    commands: dict[str, _Parser] = {}

    def command(name: str, handler: str, purpose: str) -> _Parser:
        commands[name] = group.add_parser(
            name, help=purpose, description=f"{purpose.capitalize()}."
        )
        commands[name].set_defaults(handler=handler, command=name)
        return commands[name]

    _add_init_flags(command("init", "init:init", "set up this folder; overwrites nothing"))
    run = command("run", "measure:run", "measure scenarios")
    run.add_argument("suite", nargs="?", help="default: every scenario, the first toolchain, eager")
    _add_run_flags(run)
    baseline = command("baseline", "measure:run", "run, then save as a baseline")
    baseline.add_argument("suite", nargs="?", help="default: the baseline-suite setting")
    _add_baseline_flags(baseline)
    lock = command("lock", "environments:lock", "resolve toolchains into hashed locks")
    lock.add_argument("toolchains", nargs="*", metavar="TOOLCHAIN", help="default: all")
    lock.add_argument("--upgrade", action="store_true", help="take the newest versions allowed")
    _add_provision_flags(lock)
    provision = command("provision", "environments:provision", "build toolchains' environments")
    provision.add_argument("toolchains", nargs="*", metavar="TOOLCHAIN", help="default: all")
    _add_provision_flags(provision)
    for name, handler, purpose in (
        ("clone-deps", "clone_deps", "clone git deps at their locked commits"),
        ("pull-deps", "clone_deps", "move git deps to their newest commits, and relock"),
    ):
        _add_provision_flags(command(name, f"environments:{handler}", purpose))
    build = command("build-deps", "environments:build_deps", "build deps, in order")
    build.add_argument("toolchains", nargs="*", metavar="TOOLCHAIN", help="default: all with deps")
    _add_provision_flags(build)
    binaries = command("build-binaries", "binaries:build", "build a hardware category's artifacts")
    binaries.add_argument("category", nargs="?", help="default: the variable HARDWARE_CATEGORY")
    _add_provision_flags(binaries)
    command(
        "doctor", "doctor:examine", "say what can run here, what is missing and what adds noise"
    )
    report = command("report", "report:report", "show a stored run")
    report.add_argument("run", metavar="RUN", help="a run's folder, or its name")
    _add_output_flags(report)
    compare = command("compare", "report:compare", "compare two stored runs")
    compare.add_argument("reference", metavar="RUN", help="the earlier run's folder, or its name")
    compare.add_argument("run", metavar="RUN", help="the run to judge")
    _add_gate_flags(compare)
    _add_output_flags(compare)
    again = command("reproduce", "measure:reproduce", "rebuild a stored run, and run it again")
    again.add_argument("run", metavar="RUN", help="a run's folder, or its name")
    _add_place_flags(again)
    listing = command("list", "listing:show", "list toolchains, suites, backends and cases")
    listing.add_argument("--json", action="store_true", help="as one JSON object")
    command(
        "clean", "environments:clean", "remove environments and caches; keep runs and baselines"
    )
    return main, commands


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    main, commands = _build()
    if not arguments:
        raise UsageError(f"give a command; {suggest('', commands)}")
    if not arguments[0].startswith("-") and arguments[0] not in commands:
        raise UsageError(f"unknown command {arguments[0]!r}; {suggest(arguments[0], commands)}")
    options, unknown = main.parse_known_args(arguments)
    if flags := [word.partition("=")[0] for word in unknown if word.startswith("-")]:
        known = commands[options.command].flags
        raise UsageError(f"unknown flag {flags[0]}; {suggest(flags[0], known)}")
    if unknown:
        raise UsageError(
            f"unexpected {unknown[0]!r}; repeat a flag for each value, and quote any * in it"
        )
    options.arguments = list(arguments)
    return options


def split_run_flags(arguments: Sequence[str]) -> tuple[argparse.Namespace, list[str]]:
    """Separates the flags of a run from the rest. Nox hands the same ones to every session."""
    parser = _Parser(add_help=False)
    _add_baseline_flags(parser)
    return parser.parse_known_args(arguments)
