"""Judges each case by its trace. Any doubt means that the case is measured."""

import functools
from collections.abc import Iterator, Mapping
from pathlib import Path

from benchenv.execution.screening import reach
from benchenv.execution.screening.definitions import Code, SourceFile
from benchenv.execution.screening.differences import Differences
from benchenv.execution.sides import SideSetup
from benchenv.execution.tracing.probes import Probes
from benchenv.model.cases import Side
from benchenv.model.records import Screened
from benchenv.planning.cases import PlannedCase
from benchenv.planning.plan import Plan
from benchenv.processes.secrets import storable
from benchenv.worker.measure.code_use import CodeUse

_UNCHANGED = "nothing that it ran, read or can call differs between the sides"


class Screener:
    def __init__(self, plan: Plan, setups: Mapping[Side, SideSetup], probes: Probes) -> None:
        self._plan, self._probes = plan, probes
        self._setups = sorted(setups.values(), key=lambda setup: setup.side.is_past)
        self._parsed = functools.cache(SourceFile)
        self._changes_in = functools.cache(self._changed_functions)
        self._reach_in = functools.cache(lambda files: reach.Reach(list(map(self._parsed, files))))

    def screen(self, planned: PlannedCase) -> Screened:
        try:
            reason = self._for_all_cases or next(self._reasons(planned), None)
        except (OSError, SyntaxError, ValueError, RecursionError) as error:
            reason = f"its code cannot be analysed ({type(error).__name__})"
        return Screened(planned.case.name, not reason, storable(reason or _UNCHANGED))

    @functools.cached_property
    def _differences(self) -> Differences:
        return Differences(self._plan, *self._setups)

    @functools.cached_property
    def _for_all_cases(self) -> str | None:
        if [setup.side.is_past for setup in self._setups] != [False, True]:
            return "only one toolchain against a commit or a baseline can be skipped"
        return next(self._differences.for_all_cases(), None)

    def _reasons(self, planned: PlannedCase) -> Iterator[str]:
        """Only the first one counts, so each check may rely on those before it."""
        today, past = (self._probes.of_case(planned, setup.side) for setup in self._setups)
        if planned.case.change == "new" or planned.case.mismatch or planned.case.renamed_from:
            yield "it is new, or its name or settings differ"
        if planned.scenario.command or planned.scenario.prepare:
            yield "it runs a command, whose code is not followed"
        if planned.case.ranks:
            yield "it has ranks, whose code is not followed"
        use = today[0].code_use if today else None
        if not (use and past) or any(probe.has_failed for probe in (today[0], past[0])):
            yield "its code could not be followed to the end"
        assert use
        if use.doubt:
            yield f"it {use.doubt}"
        reads = ([path for probe in side for path in probe.uses.read] for side in (today, past))
        real, changed = self._differences.real, list[Code]()
        imported = set(map(real, use.loaded)) - set(map(real, use.read_as_text))
        for path in self._differences.among(*reads):
            if path not in imported or path.suffix != ".py":
                yield f"it uses {self._differences.name_of(path)}, which differs"
            if (functions := self._changes_in(path)) is None:
                name = self._differences.name_of(path)
                yield f"it imports {name}, which differs outside the bodies of its functions"
            changed += functions or ()
        yield from self._reasons_in_code(planned, use, changed)

    def _changed_functions(self, path: Path) -> list[Code] | None:
        twin = self._differences.twin_of(path)
        if not (twin and twin.is_file()):
            return None
        return self._parsed(path).changed_functions(SourceFile(twin))

    def _codes(self, functions: list[tuple[str, int, str]]) -> list[Code]:
        found = ((self._differences.real(file), line, name) for file, line, name in functions)
        return [
            code
            for path, line, name in found
            if path.suffix == ".py" and path.is_file()  # or it is generated, from code that ran
            for code in self._parsed(path).functions_at(line, name)
        ]

    def _reasons_in_code(
        self, planned: PlannedCase, use: CodeUse, changed: list[Code]
    ) -> Iterator[str]:
        loaded = sorted(p for p in map(self._differences.real, use.loaded) if p.suffix == ".py")
        ran, names = self._codes(use.ran), self._reach_in(tuple(loaded))
        yield from (f"it runs the changed {name}" for name in self._among(changed, ran))
        ran += [self._parsed(path).statements for path in loaded]
        for code in (code for code in ran if changed and code.names & reach.EVALUATORS):
            yield f"{self._name_of(code)} may run the text of a changed function"
        yield from (
            f"it can call the changed {n}" for n in self._among(changed, names.by_name(ran))
        )
        roots, seen = self._without_other_benchmarks(planned, self._codes(use.held), ran), {*loaded}
        while True:
            later = names.by_name(roots)
            yield from (f"it can call the changed {name}" for name in self._among(changed, later))
            if finder := next((code for code in later if code.names & reach.LOOKUPS), None):
                later += names.everything()
                for name in self._among(changed, later):
                    yield f"{self._name_of(finder)} looks up names, and may find the changed {name}"
            yield from self._reasons_to_load(later, seen)
            if not (imported := {path for code in later for path in self._imports_of(code, seen)}):
                return
            seen |= imported
            roots += [self._parsed(path).whole for path in sorted(imported)]

    def _among(self, changed: list[Code], codes: list[Code]) -> Iterator[str]:
        for each in changed:
            if any(code.file == each.file and code.overlaps(each) for code in codes):
                yield self._name_of(each)

    def _imports_of(self, code: Code, seen: set[Path]) -> list[Path]:
        """The further files of the user's that its import statements may load."""
        known = self._differences
        found = (path for name in sorted(code.imports) for path in known.modules.get(name, ()))
        return [path for path in map(known.real, found) if path not in seen]

    def _reasons_to_load(self, later: list[Code], seen: set[Path]) -> Iterator[str]:
        known = self._differences
        for code in later:
            for way in reach.ways_out(code, known.may_have_other_text):
                yield f"{self._name_of(code)} uses {way}, so a later call may load what has changed"
            for path in filter(known.differs, self._imports_of(code, seen)):
                yield f"{self._name_of(code)} may import {known.name_of(path)}, which differs"

    def _name_of(self, code: Code) -> str:
        file = self._differences.name_of(code.file)
        return file if code.name == code.file.name else f"{code.name} in {file}"

    @functools.cached_property
    def _benchmark_files(self) -> set[Path]:
        cases = (planned.case for planned in self._plan.cases if planned.case.origin)
        root = self._plan.project.root
        return {self._differences.real(root / case.file) for case in cases if case.file}

    def _without_other_benchmarks(
        self, planned: PlannedCase, held: list[Code], ran: list[Code]
    ) -> list[Code]:
        """A collector holds all the benchmarks and fixtures of its suite, and calls only these."""

        def is_of_the_suite(code: Code) -> bool:
            return code.file in self._benchmark_files or code.file.name == "conftest.py"

        own = list(filter(is_of_the_suite, ran))
        if not planned.case.origin or any(code.names & reach.LOOKUPS for code in own):
            return held
        return [
            code
            for code in held
            if code in own or not (is_of_the_suite(code) and code.is_benchmark_or_fixture)
        ]
