"""Finds scenarios by listing folders, and reads each `scenario.toml`."""

import dataclasses
import fnmatch
import functools
import itertools
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from benchenv.config import placeholders, values
from benchenv.config.backends import name as backend_name
from benchenv.config.backends import unknown
from benchenv.config.gates import Gate
from benchenv.config.tables import Place, key, load, read_keys, table_of
from benchenv.model.pretrained import DEFAULT_REVISION, HubModel
from benchenv.model.versus import others_than
from benchenv.wording import suggest
from benchenv.worker.backends import Backend
from benchenv.worker.devices import NAMES as DEVICES

MAX_CASES = 100_000
MOST_VALUES = 16  # of `versus`, since all their arms are alive together
BATCH_OF_ONE = (
    "an export takes a size of 1 for a constant, and would give wrong values at any other batch; "
    "compile at 2 or more, or set static-batch = true"
)
_LONGEST_PARAMETER = 10_000
_FILES = ("scenario.py", "scenario.toml")
_MOST_RANKS = 256
_SPECIAL_PARAMS: dict[str, values.Parser[Any]] = {
    "batch": values.count,
    "dtype": values.dtype,
}

Params = Mapping[str, Any]


def _parameter(name: str, value: Any) -> Any:
    try:
        parsed = _SPECIAL_PARAMS.get(name, values.plain)(value)
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None
    if len(name) + len(placeholders.spell(parsed)) > _LONGEST_PARAMETER:
        raise ValueError(
            f"{name[:40]}: a value may have {_LONGEST_PARAMETER:,} characters; put it in a file"
        )
    return parsed


def _axis(name: str, options: Any) -> tuple[str, list[Any]]:
    if options == []:
        raise ValueError(f"{name} has no values, which would leave no cases; give it one")
    return name, values.each(functools.partial(_parameter, name), values.as_list(options))


def _case(table: Any) -> Params:
    return values.each_entry(lambda name, value: (name, _parameter(name, value)), table)


def _cases(value: Any) -> tuple[Params, ...]:
    if isinstance(value, dict) and value:
        raise ValueError("a case is written with two brackets, as [[cases]]")
    if not isinstance(value, list) or not value:
        raise ValueError("expected one or more [[cases]] tables")
    return tuple(values.each(_case, value))


@dataclasses.dataclass(frozen=True)
class _ModelTable:
    name: str = key(values.text, "")
    revision: str = key(values.text, DEFAULT_REVISION)
    files: tuple[str, ...] = key(values.many(values.text), ())


def _model(value: Any) -> HubModel:
    given = table_of(_ModelTable)(value if isinstance(value, dict) else {"name": value})
    if not re.fullmatch(r"([A-Za-z0-9][\w.-]*/)?\w[\w.-]*", given.name, re.ASCII):
        raise ValueError(
            f"{given.name!r} is no name on the Hugging Face hub; write it as in "
            '"distilbert/distilgpt2", or as a table with the keys name and revision'
        )
    return HubModel(given.name, given.revision, given.files)


def _models(value: Any) -> tuple[HubModel, ...]:
    found = values.many(_model)(value)
    if len({model.name for model in found}) < len(found):
        raise ValueError("it names one model twice; keep one entry for each name")
    return found


@dataclasses.dataclass(frozen=True)
class Scenario:
    """One scenario's settings on one device. None leaves the choice to the suite."""

    name: str
    folder: Path
    tags: tuple[str, ...] = key(values.many(values.tag), ())
    timeout: float | None = key(values.duration)
    threshold: float | None = key(values.percentage)
    memory: int | None = key(values.size)
    devices: tuple[str, ...] = key(values.many(values.device), DEVICES)
    backends: tuple[str, ...] | None = key(values.many(backend_name))
    needs: tuple[str, ...] = key(values.many(values.module), ())
    models: tuple[HubModel, ...] = key(_models, ())
    fork: bool = key(values.boolean, True)
    interleave: bool = key(values.boolean, True)
    batch: int = key(values.count, 8)
    ranks: int | None = key(values.up_to(_MOST_RANKS))
    nodes: int = key(values.up_to(_MOST_RANKS), 1)
    compile_batch: int = key(values.count, 2)
    static_batch: bool = key(values.boolean, False)
    on_request: tuple[str, ...] = key(values.many(values.text), ())
    mode: str | None = key(values.mode)
    timing: str = key(values.choice("timing", ("complete", "enqueue")), "complete")
    flush_l2: bool | None = key(values.boolean)
    rtol: float | None = key(values.tolerance)
    atol: float | None = key(values.tolerance)
    gate: Gate = key(table_of(Gate), Gate())
    params: Mapping[str, list[Any]] = key(lambda value: values.each_entry(_axis, value), {})
    cases: tuple[Params, ...] = key(_cases, ({},))
    versus: str | None = key(values.text)
    command: values.Command | None = key(values.command)
    prepare: tuple[values.Command, ...] = key(values.commands, ())
    checkout: Path | None = None  # of TorchBench, if `folder` is one of its models

    def ranks_for(self, params: Params) -> int | None:
        """Without the key `ranks`, a parameter of that name is like any other."""
        return params.get("ranks", self.ranks) if self.ranks else None

    def _grid_for(self, listed: Params) -> dict[str, list[Any]]:
        return {name: options for name, options in self.params.items() if name not in listed}

    def count_cases(self) -> int:
        return sum(math.prod(map(len, self._grid_for(listed).values())) for listed in self.cases)

    def expand(self) -> Iterator[tuple[str, Params]]:
        """Yields each case's name and parameters: every listed case, times the grid."""
        for listed in self.cases:
            fixed = {name: value for name, value in listed.items() if name != "name"}
            grid = self._grid_for(fixed)
            for combination in itertools.product(*grid.values()):
                varied = dict(zip(grid, combination, strict=True))
                params = dict(sorted((fixed | varied).items()))
                labels = [placeholders.spell(listed["name"])] if "name" in listed else []
                labels += [
                    f"{name}={placeholders.spell(params[name])}"
                    for name in sorted(varied if labels else params)
                ]
                yield (f"{self.name}[{','.join(labels)}]" if labels else self.name), params


def matches(pattern: str, name: str) -> bool:
    """Matches a glob in which only * and ? are special, because case names hold brackets."""
    pattern, name = (unicodedata.normalize("NFC", word) for word in (pattern, name))
    return fnmatch.fnmatchcase(name, pattern.replace("[", "[[]"))


def find_scenarios(
    directory: Path, artifacts: list[str], mistakes: list[str], backends: Mapping[str, Backend]
) -> dict[str, list[Scenario]]:
    """Returns the valid scenarios in a folder, by device. Problems are added to `mistakes`."""
    by_device: dict[str, list[Scenario]] = {device: [] for device in DEVICES}
    if not directory.is_dir():
        return by_device
    seen: dict[str, str] = {}
    for folder in sorted(directory.iterdir()):
        if folder.name.startswith(("_", ".")) or not _is_scenario(Place(folder, mistakes)):
            continue
        if (other := seen.setdefault(values.folded(folder.name), folder.name)) != folder.name:
            Place(folder, mistakes).complain(f"differs from {other!r} only in case; rename one")
        known_mistakes = len(mistakes)
        found = _read(folder, artifacts, mistakes)
        for cause in unknown((n for s in found.values() for n in s.backends or ()), backends):
            (Place(folder / "scenario.toml", mistakes) / "backends").complain(cause)
        if len(mistakes) == known_mistakes:
            for device, scenario in found.items():
                by_device[device].append(scenario)
    # Count the cases before expanding any grid, since it may be huge.
    total = max(sum(scenario.count_cases() for scenario in each) for each in by_device.values())
    if total > MAX_CASES:
        Place(directory, mistakes).complain(
            f"the scenarios have {total:,} cases in all and the limit is {MAX_CASES:,}; "
            "shrink the largest grids"
        )
        return {device: [] for device in DEVICES}
    faulty = _with_repeats([s for each in by_device.values() for s in each], mistakes)
    return {device: [s for s in each if s.name not in faulty] for device, each in by_device.items()}


def _with_repeats(scenarios: list[Scenario], mistakes: list[str]) -> set[str]:
    faulty = set()
    for scenario in {repr((s.name, s.params, s.cases)): s for s in scenarios}.values():
        for name, times in Counter(name for name, _ in scenario.expand()).items():
            if times > 1:
                place = Place(scenario.folder / "scenario.toml", mistakes)
                place.complain(f"the case {name} occurs {times} times; remove the repeats")
                faulty.add(scenario.name)
    return faulty


def _is_scenario(place: Place) -> bool:
    """Whether a folder is a scenario. Reports anything that would be ignored silently."""
    folder = place.file
    if not folder.is_dir():
        if not folder.exists() and not folder.suffix:
            place.complain(f"this link to {folder.readlink()} leads nowhere; fix or remove it")
        return False
    names = {path.name for path in folder.iterdir()}
    for name in sorted(names - set(_FILES)):
        match = re.fullmatch(r"s[cs]?enarios?\.(py|toml)(\.txt)?", name.lower())
        if match and f"scenario.{match[1]}" not in names:
            place.complain(f"{name} is not read; rename it to scenario.{match[1]}")
    if names.isdisjoint(_FILES):
        for nested in (path for name in _FILES for path in folder.glob(f"[!_.]*/{name}")):
            place.complain(
                f"scenarios are not looked for in subfolders, such as {nested.parent.name}; "
                "move it up, or start this folder's name with _"
            )
        return False
    if re.search("[\ud800-\udfff]", folder.name):
        place.complain("this name is not UTF-8; rename it")
        return False
    return True


def _read(folder: Path, artifacts: list[str], mistakes: list[str]) -> dict[str, Scenario]:
    place = Place(folder / "scenario.toml", mistakes)
    known_mistakes = len(mistakes)
    table = (load(place) if place.file.exists() else None) or {}
    common = read_keys(Scenario, table, place, nested=DEVICES)
    overrides = {}
    for device in DEVICES:
        if section := (place / device).table(common.pop(device, {})):
            overrides[device] = read_keys(Scenario, section, place / device)
    # After one of these mistakes, `_check` would only report what follows from it.
    basic_mistake = re.compile(
        r"unknown key|scenario\.toml: (\w+\.)?(command|params|cases|devices):"
    )
    readable = (table or len(mistakes) == known_mistakes) and not any(
        map(basic_mistake.search, mistakes[known_mistakes:])
    )
    scenarios = {}
    for device in DEVICES:
        override = overrides.get(device, {})
        params = {**common.get("params", {}), **override.get("params", {})}
        settings = {**common, **override, "params": params}
        scenarios[device] = Scenario(folder.name, folder, **settings)
    if readable:
        usable = [device for device in DEVICES if device in scenarios[device].devices]
        plain = [device for device in usable if device not in overrides][:1]
        for device in [*plain, *overrides]:
            _check(scenarios[device], artifacts, place)
        if len(mistakes) == known_mistakes:
            _check_versus([scenarios[device] for device in usable], place / "versus")
    return scenarios


def _check_versus(by_device: list[Scenario], place: Place) -> None:
    """One device may have a single value, as long as another has something to compare."""
    for name in sorted({each.versus for each in by_device if each.versus}):
        known, most = set[str](), 0
        for scenario in {
            repr((s.params, s.cases)): s for s in by_device if s.versus == name
        }.values():
            cases = [params for _, params in scenario.expand()]
            known.update(*cases)
            sizes = Counter(others_than(name, params) for params in cases if name in params)
            most = max([most, *sizes.values()])
        if name not in known:
            place.complain(f"there is no parameter {name!r}; {suggest(name, known)}")
        elif most < 2:
            place.complain(
                f"no two cases differ only in {name}, so there is nothing to compare; "
                "give it a second value"
            )
        elif most > MOST_VALUES:
            place.complain(
                f"{name} has {most:,} values and the limit is {MOST_VALUES}, since they are alive "
                "together; give it fewer, or remove versus"
            )


def _check(scenario: Scenario, artifacts: list[str], place: Place) -> None:
    has_code = (scenario.folder / "scenario.py").is_file()
    if has_code and scenario.command:
        (place / "command").complain("a scenario has either scenario.py or a command; remove one")
    if scenario.compile_batch == 1 and not scenario.static_batch:
        (place / "compile-batch").complain(BATCH_OF_ONE)
    if not has_code and not scenario.command:
        place.complain("nothing to run; add a scenario.py beside this file, or a command key")
    if (total := scenario.count_cases()) > MAX_CASES:
        (place / "params").complain(
            f"these multiply out to {total:,} cases and the limit is {MAX_CASES:,}; "
            "list the combinations that matter as [[cases]]"
        )
        return
    _check_ranks(scenario, place)
    _check_threads(scenario, place)
    for listed in scenario.cases:
        known = {*placeholders.FOR_SCENARIOS, *artifacts, *scenario.params}
        known |= listed.keys() - {"name"}
        words = list(itertools.chain(scenario.command or (), *scenario.prepare))
        for name in sorted({"python", "workdir"} & {*scenario.params, *listed}):
            if any(f"{{{name}}}" in word for word in words):
                place.complain(
                    f"{{{name}}} is both a placeholder and a parameter; rename the latter"
                )
        placeholders.check([scenario.command or ()], known, place / "command")
        placeholders.check(scenario.prepare, known, place / "prepare")


def _check_threads(scenario: Scenario, place: Place) -> None:
    if scenario.versus == "threads":
        listed = (case["threads"] for case in scenario.cases if "threads" in case)
        for value in (*scenario.params.get("threads", ()), *listed):
            (place / "params" / "threads").parse(_thread_count, value)


def _thread_count(value: Any) -> int:
    if type(value) is not int:
        raise ValueError(f"expected a number of threads, without quotes, not {value!r:.40}")
    return values.count(value)


def _check_ranks(scenario: Scenario, place: Place) -> None:
    usual = scenario.params.get("ranks", [scenario.ranks])
    listed = (case["ranks"] for case in scenario.cases if "ranks" in case)
    counts: list[Any] = [
        *listed,
        *(usual if any("ranks" not in case for case in scenario.cases) else ()),
    ]
    counts = counts if scenario.ranks else [1]  # as in `ranks_for`
    odd = [n for n in counts if not (type(n) is int and 1 <= n <= _MOST_RANKS)]
    if scenario.command:
        if scenario.ranks or scenario.nodes > 1:
            (place / ("ranks" if scenario.ranks else "nodes")).complain(
                "this is for scenario.py; have the command start its processes, as torchrun does"
            )
    elif odd:
        place.complain(
            f"the parameter ranks is a number of processes, from 1 to {_MOST_RANKS}, "
            f"not {odd[0]!r:.40}; if it means something else, rename it"
        )
    elif any(count % scenario.nodes for count in counts):
        (place / "nodes").complain(
            f"each node gets equally many ranks; set ranks to a multiple of {scenario.nodes}"
        )
