"""The commands and their flags."""

import argparse
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

from benchenv import __version__
from benchenv.cli import flags
from benchenv.cli.flags import Parser
from benchenv.errors import UsageError
from benchenv.model.request import Request, Search
from benchenv.wording import suggest

T = TypeVar("T")
_EXAMPLES = """\
examples:
  benchenv init                        find this project's benchmarks, and pin torch
  benchenv run                         measure them
  benchenv run --against git:main      is my change slower?
  benchenv run -t pinned -t nightly    is the next torch?
  benchenv explain RUN CASE            which operators changed?
  benchenv bisect CASE --git --good v1.0 --bad HEAD
  benchenv COMMAND --help              a command's flags

exit codes: 0 passed, 1 a benchmark failed, 2 bad input, 3 slower or outputs changed,
  4 no environment, 5 no verdict, 77 all skipped, 130 interrupted"""


class Command(NamedTuple):
    workflow: str  # module:function, under benchenv.workflows
    request: Request
    others: dict[str, Any]  # the workflow's other arguments
    is_verbose: bool


def _build() -> tuple[Parser, dict[str, Parser]]:
    main = Parser(
        prog="benchenv",
        description="Does the next torch, or my change, slow or break my models?",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    main.add_argument("--version", action="version", version=f"benchenv {__version__}")
    group = main.add_subparsers(metavar="COMMAND", required=True)
    commands: dict[str, Parser] = {}

    def command(name: str, workflow: str, purpose: str) -> Parser:
        commands[name] = group.add_parser(
            name, help=purpose, description=f"{purpose.capitalize()}."
        )
        commands[name].set_defaults(workflow=workflow, command=name)
        commands[name].add_argument(
            "-v", "--verbose", action="store_true", help="log each step to stderr"
        )
        return commands[name]

    flags.add_init(command("init", "init.command:init", "set up this folder; overwrites nothing"))
    run = command("run", "run:run", "measure scenarios")
    run.add_argument(
        "suite",
        nargs="?",
        help="default: the only suite; else every scenario, the first toolchain, eager",
    )
    flags.add_run(run)
    baseline = command("baseline", "run:run", "run, then save as a baseline")
    baseline.add_argument("suite", nargs="?", help="default: baseline-suite; else as for run")
    flags.add_baseline(baseline)
    lock = command("lock", "environments:lock", "resolve toolchains into hashed locks")
    lock.add_argument("toolchains", nargs="*", metavar="TOOLCHAIN", help="default: all")
    lock.add_argument("--upgrade", action="store_true", help="take the newest versions allowed")
    flags.add_provision(lock)
    provision = command("provision", "environments:provision", "build toolchains' environments")
    provision.add_argument("toolchains", nargs="*", metavar="TOOLCHAIN", help="default: all")
    flags.add_provision(provision)
    for name, workflow, purpose in (
        ("clone-deps", "clone_deps", "clone git deps at their locked commits"),
        ("pull-deps", "clone_deps", "move git deps to their newest commits, and relock"),
    ):
        flags.add_provision(command(name, f"environments:{workflow}", purpose))
    build = command("build-deps", "environments:build_deps", "build deps, in order")
    build.add_argument("toolchains", nargs="*", metavar="TOOLCHAIN", help="default: all with deps")
    flags.add_provision(build)
    binaries = command("build-binaries", "binaries:build", "build a hardware category's artifacts")
    binaries.add_argument("category", nargs="?", help="default: the variable HARDWARE_CATEGORY")
    flags.add_provision(binaries)
    command(
        "doctor", "doctor:examine", "say what can run here, what is missing and what adds noise"
    )
    report = command("report", "report:report", "show a stored run")
    report.add_argument("run", metavar="RUN", help="a run's folder, or its name")
    flags.add_output(report)
    compare = command("compare", "report:compare", "compare two stored runs")
    compare.add_argument("reference", metavar="RUN", help="the earlier run's folder, or its name")
    compare.add_argument("run", metavar="RUN", help="the run to judge")
    flags.add_gate(compare)
    flags.add_output(compare)
    again = command("reproduce", "run:reproduce", "rebuild a stored run, and run it again")
    again.add_argument("run", metavar="RUN", help="a run's folder, or its name")
    flags.add_place(again)
    merge = command("merge", "shards:merge", "join a run's shards into one run")
    merge.add_argument("runs", nargs="+", metavar="RUN", help="each shard's folder, or its name")
    flags.add_out(merge)
    flags.add_bisect(
        command("bisect", "bisect.command:bisect", "find the first bad version or commit")
    )
    flags.add_explain(command("explain", "explain:explain", "list the operators that changed"))
    listing = command("list", "listing:show", "list toolchains, suites, backends and cases")
    listing.add_argument("--json", dest="as_json", action="store_true", help="as one JSON object")
    command(
        "clean", "environments:clean", "remove environments and caches; keep runs and baselines"
    )
    return main, commands


def parse(arguments: Sequence[str]) -> Command:
    """Raises UsageError for a command line that is wrong in itself."""
    main, commands = _build()
    if not arguments:
        raise UsageError(f"give a command; {suggest('', commands)}")
    if not arguments[0].startswith("-") and arguments[0] not in commands:
        raise UsageError(f"unknown command {arguments[0]!r}; {suggest(arguments[0], commands)}")
    options, unknown = main.parse_known_args(arguments)
    if strays := [word.partition("=")[0] for word in unknown if word.startswith("-")]:
        known = commands[options.command].flags
        raise UsageError(f"unknown flag {strays[0]}; {suggest(strays[0], known)}")
    if unknown:
        raise UsageError(
            f"unexpected {unknown[0]!r}; repeat a flag for each value, and quote any * in it"
        )
    values: dict[str, Any] = vars(options) | {"arguments": list(arguments)}
    workflow, is_verbose = values.pop("workflow"), values.pop("verbose")
    request = _take(Request, values)
    _refuse_conflicts(request)
    if request.command == "bisect":
        values["search"] = _take(Search, values)
    return Command(workflow, request, values, is_verbose)


def _take(kind: type[T], values: dict[str, Any]) -> T:
    return kind(**{name: values.pop(name) for name in kind.__annotations__ if name in values})


def _refuse_conflicts(request: Request) -> None:
    if request.quick and (request.rounds or request.strict):
        clash = "--rounds" if request.rounds else "--strict"
        raise UsageError(f"--quick is one round with no verdict, so it cannot go with {clash}")
    if request.cold and (request.jobs or 1) > 1:
        raise UsageError("--cold compiles one arm at a time, so it cannot go with --jobs")
    if request.shard and request.slurm:
        raise UsageError("--slurm makes the shards itself, so it cannot go with --shard")
    if request.command == "baseline" and (request.shard or request.slurm):
        raise UsageError(
            "a baseline is saved from one whole run; leave out --shard and --slurm, and use "
            "--only to keep it short, since any case can be compared with it"
        )


def split_run_flags(arguments: Sequence[str]) -> tuple[argparse.Namespace, list[str]]:
    """Separates the flags of a run from the rest. Nox hands the same ones to every session."""
    parser = Parser(add_help=False)
    flags.add_baseline(parser)
    return parser.parse_known_args(arguments)
