"""The flags, in the groups that commands share."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from benchenv.config import suites, toolchains, values
from benchenv.errors import UsageError

FORMATS = (
    *("table", "markdown", "csv", "json", "junit", "html"),
    *("pyperf", "pytest-benchmark", "github-action-benchmark", "bencher"),
)


class Parser(argparse.ArgumentParser):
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


def _add_offline(parser: Parser) -> None:
    parser.add_argument(
        "--offline", action="store_true", help="use only wheel folders and uv's cache"
    )


def add_provision(parser: Parser) -> None:
    parser.add_argument("--locked", action="store_true", help="fail instead of changing a lock")
    _add_offline(parser)


def add_run(parser: Parser) -> None:
    flag = parser.add_argument
    repeated: dict[str, Any] = {"action": "append", "default": []}
    flag(
        *("-t", "--toolchain"),
        dest="toolchains",
        metavar="NAME",
        help="replaces the suite's toolchains; repeat it to compare each with the first",
        **repeated,
    )
    _add_backends(parser)
    flag("--only", metavar="GLOB", help="only these cases or scenarios; * and ? match", **repeated)
    flag(
        "--against",
        metavar="SIDE",
        type=_checked(suites.against),
        help="baseline[:NAME], git:REF or none (default: the baseline, if one is saved)",
    )
    _add_measuring(parser)
    _add_strict(parser)
    flag("--jobs", metavar="N", type=_checked(values.jobs), help="how many arms compile at once")
    flag("--cold", action="store_true", help="compile each arm from empty caches, one at a time")
    flag("--quick", action="store_true", help="one short round, with no verdict")
    flag("--allow-skip", action="store_true", help="exit 0, not 77, if everything is skipped")
    flag("--tracked-only", action="store_true", help="keep no file that git does not track")
    flag("--shard", metavar="I/N", type=_checked(values.shard), help="only this share of the cases")
    flag("--slurm", metavar="N", type=_checked(values.shards), help="as N shards on Slurm")
    add_place(parser)
    flag("--resume", metavar="DIR", help="finish this run, with the flags that it was given")


def _add_backends(parser: Parser) -> None:
    parser.add_argument(
        *("-b", "--backend"),
        dest="backends",
        metavar="NAME",
        type=_checked(suites.backend),
        action="append",
        default=[],
        help="replaces the suite's backends, and may be repeated; eager always runs",
    )


def _add_measuring(parser: Parser) -> None:
    flag, duration, count = parser.add_argument, _checked(values.duration), _checked(values.count)
    flag(
        "--timeout", metavar="T", type=duration, help="for each arm of each case, as in 90s or 10m"
    )
    _add_threshold(parser)
    flag("--rounds", metavar="N", type=_checked(values.rounds), help="exactly this many rounds")
    flag("--time", metavar="SECONDS", type=duration, help="timed for each arm in each round")
    flag("--batch", metavar="N", type=count, help="replaces each scenario's batch")
    flag("--compile-batch", metavar="N", type=count, help="the batch that aoti compiles at")
    flag(
        "--flush-l2",
        action="store_const",
        const=True,
        help="evict the GPU's cache before each call",
    )


def _add_threshold(parser: Parser) -> None:
    parser.add_argument(
        "--threshold",
        metavar="P",
        type=_checked(values.percentage),
        help="the smallest change worth reporting, as in 3%%",
    )


def _add_strict(parser: Parser) -> None:
    parser.add_argument(
        "--strict", action="store_true", help="exit 3 on any case that has no verdict, or is gone"
    )
    parser.add_argument(
        "--allow-undecided", action="store_true", help="exit 0, not 5, where there is no verdict"
    )


def add_gate(parser: Parser) -> None:
    _add_threshold(parser)
    _add_strict(parser)


def _add_interpreter(parser: Parser) -> None:
    parser.add_argument(
        "--interpreter",
        metavar="PATH",
        help="use this Python, as it is, in place of the toolchains",
    )


def add_out(parser: Parser) -> None:
    parser.add_argument("--out", metavar="DIR", help="its folder (default: under .benchenv)")


def add_place(parser: Parser) -> None:
    add_provision(parser)
    _add_interpreter(parser)
    add_out(parser)


def add_bisect(parser: Parser) -> None:
    flag = parser.add_argument
    flag("case", nargs="?", metavar="CASE", help="of several that match, the worst is followed")
    flag(
        "--package",
        metavar="NAME",
        type=_checked(values.package),
        help="search this one's versions",
    )
    flag("--git", action="store_true", help="search the project's commits")
    flag("--good", metavar="X", help="a version, a nightly's date as in 2026-12-20, or a commit")
    flag("--bad", metavar="Y", help="one at which the case is slower, fails or is wrong")
    flag("--suite", metavar="NAME", help="whose device, threads and backends to use")
    flag(
        "-t",
        "--toolchain",
        dest="toolchains",
        metavar="NAME",
        action="append",
        default=[],
        help="to start from (default: the suite's first)",
    )
    _add_backends(parser)
    _add_measuring(parser)
    flag(
        "--json",
        dest="as_json",
        action="store_true",
        help="print one JSON object; all else goes to stderr",
    )
    _add_offline(parser)
    _add_interpreter(parser)
    add_out(parser)
    flag("--resume", metavar="DIR", help="finish this bisection, with the flags that it was given")


def add_explain(parser: Parser) -> None:
    flag = parser.add_argument
    flag("run", metavar="RUN", help="a run's folder, or its name")
    flag("case", metavar="CASE", help="of several that match, the one that slowed most")
    flag("-t", "--toolchain", metavar="NAME", help="the side to set against the reference")
    flag(
        "-b", "--backend", metavar="NAME", type=_checked(suites.backend), help="default: the worst"
    )
    flag(
        "--json",
        dest="as_json",
        action="store_true",
        help="print one JSON object; all else goes to stderr",
    )
    add_provision(parser)
    _add_interpreter(parser)


def add_output(parser: Parser) -> None:
    parser.add_argument(
        "--format",
        dest="format_name",
        metavar="FORMAT",
        type=_checked(values.choice("format", FORMATS)),
        default="table",
        help=f"one of {', '.join(FORMATS)}",
    )
    parser.add_argument("--output", metavar="FILE", type=Path, help="default: standard output")


def add_baseline(parser: Parser) -> None:
    add_run(parser)
    parser.add_argument(
        "--name", type=_checked(values.name), default="default", help="save it under this name"
    )


def add_init(parser: Parser) -> None:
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
