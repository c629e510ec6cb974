"""Asks each side for the benchmarks that it imports, and completes the plan with them."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import msgspec
from msgspec.structs import replace

from benchenv.config.scenarios import MAX_CASES
from benchenv.errors import UsageError
from benchenv.execution.recorder import Recorder
from benchenv.execution.resumption import refuse
from benchenv.execution.sides import SideSetup
from benchenv.execution.tracing import lent_benchmarks
from benchenv.files import digest
from benchenv.model import records
from benchenv.model.records import Arm, Side
from benchenv.planning import shards
from benchenv.planning.cases import PlannedCase, all_cases, imported_case
from benchenv.planning.plan import Plan
from benchenv.planning.selection import select, selected_among
from benchenv.processes import interrupts
from benchenv.sources import trees
from benchenv.wording import brief
from benchenv.worker.adapters import Entry
from benchenv.worker.outcomes import Skip, Stop


@dataclasses.dataclass
class _Listing:
    """What one side has in one import."""

    setup: SideSetup
    found: dict[str, Entry] = dataclasses.field(default_factory=dict)
    obstacles: list[Entry] = dataclasses.field(default_factory=list)  # parts that did not load
    log: Path | None = None
    hindrance: str | None = None

    def entry(self, name: str) -> Entry | None:
        """The benchmark of that name, or else what hides it."""
        hiding = (each for each in self.obstacles if each.hides(name))
        return self.found.get(name) or next(hiding, None)


def _list(setup: SideSetup, origin: str, recorder: Recorder, number: int) -> _Listing:
    if not setup.has_import(origin):
        return _Listing(setup)
    recorder.progress.doing(f"collecting the {origin} benchmarks of {setup.side.label}")
    setup.await_parent(number)
    listing = _Listing(setup, log=setup.collection_log(origin))
    try:
        if setup.broken:
            stop, listing.log = setup.broken
            raise stop
        collector = setup.collector(origin)
    except Stop as stop:
        interrupts.await_own_signal(stop)
        listing.obstacles.append(Entry(origin, origin, stop=[stop.status, stop.reason], scope=""))
        return listing
    for note in collector.notes:
        recorder.note(note)
    listing.hindrance = collector.hindrance
    content = Path(setup.order_for(origin).listing).read_bytes()
    for entry in msgspec.convert(msgspec.json.decode(content), list[Entry]):
        if entry.scope is None:
            listing.found[entry.name] = entry
        else:
            listing.obstacles.append(entry)
    if not (listing.found or listing.obstacles or setup.side.is_past):
        paths = ", ".join(setup.project.imports.origins[origin].paths)
        reason = f"no benchmark was found in {paths}; correct the paths under [import]"
        listing.obstacles.append(Entry(origin, origin, stop=["failed", reason], scope=""))
    return listing


def _wanted(listings: list[_Listing]) -> Iterator[Entry]:
    """Today's benchmarks, the past's that an obstacle hides today, and obstacles that hide none."""
    today = [listing for listing in listings if not listing.setup.side.is_past]
    found: dict[str, Entry] = {}
    for listing in sorted(listings, key=lambda listing: listing.setup.side.is_past):
        for name, entry in listing.found.items():
            if any(each.entry(name) for each in today):
                found.setdefault(name, entry)
    yield from found.values()
    obstacles = {each.name: each for listing in today for each in listing.obstacles}
    yield from (each for each in obstacles.values() if not any(map(each.hides, found)))


@dataclasses.dataclass
class _Collection:
    plan: Plan
    listings: Mapping[str, list[_Listing]]  # by origin
    recorder: Recorder
    before_listing: Callable[[SideSetup, str], None]

    def __post_init__(self) -> None:
        self._content_of = functools.cache(trees.content_of)
        self._lent: dict[str, _Listing] = {}  # by origin, with today's benchmark files

    def _planned(self, entry: Entry, origin: str) -> PlannedCase:
        plan = self.plan
        levels = (plan.project, plan.suite, plan.request)
        planned = imported_case(entry, plan.project.imports.origins[origin], levels)
        content = self._content_of(plan.project.root / entry.file) if entry.file else ""
        return dataclasses.replace(planned, case=replace(planned.case, code=digest(content)))

    def _against_the_past(self, planned: PlannedCase, past: _Listing) -> PlannedCase:
        case, then = planned.case, past.entry(str(planned.benchmark))
        if not then:
            case = replace(case, change="new")
            lent = replace(case, origin=f"{case.origin}{lent_benchmarks.SUFFIX}")
            counterpart = dataclasses.replace(planned, case=lent)
            return dataclasses.replace(planned, case=case, counterpart=counterpart)
        if then.scope is not None or not (then.file and case.file):
            return planned
        files = (self.plan.project.root / case.file, past.setup.project.root / then.file)
        is_edited = len(set(map(self._content_of, files))) > 1
        case = replace(
            case,
            change="differs" if is_edited else None,
            is_edited=is_edited,
            mismatch=case.differs_from(self._planned(then, str(case.origin)).case),
        )
        return dataclasses.replace(planned, case=case)

    def _lend_new_benchmarks(self, cases: list[PlannedCase]) -> None:
        """So that they run on the reference side's code too."""
        for origin, listings in self.listings.items():
            new = [p.case for p in cases if p.case.origin == origin and p.case.change == "new"]
            for setup in (each.setup for each in listings if new and each.setup.side.is_past):
                files = {case.file for case in new if case.file}
                today, name = self.plan.project, origin + lent_benchmarks.SUFFIX
                setup.lent_files |= lent_benchmarks.make(today, setup.project, origin, files)
                self.before_listing(setup, name)
                self._lent[origin] = _list(setup, name, self.recorder, 1)

    def _imported(self, origin: str) -> Iterator[PlannedCase]:
        listings = self.listings[origin]
        # On every side alike, since a fork and a fresh interpreter need not be equally fast.
        if hindrance := next((each.hindrance for each in listings if each.hindrance), None):
            self.recorder.note(
                f"collecting the {origin} benchmarks {hindrance}, which a fork would lose, so "
                "each starts an interpreter of its own; that is slower, and measures the same"
            )
        for entry in _wanted(listings):
            planned = self._planned(entry, origin)
            scenario = dataclasses.replace(planned.scenario, fork=not hindrance)
            planned = dataclasses.replace(planned, scenario=scenario)
            for past in (each for each in listings if each.setup.side.is_past):
                planned = self._against_the_past(planned, past)
            yield planned

    def _stops(self, planned: PlannedCase) -> Iterator[tuple[Side, Stop, Path | None]]:
        for listing in self.listings.get(str(planned.case.origin), ()):
            side = listing.setup.side
            if side.is_past and planned.case.change == "new":
                listing = self._lent[str(planned.case.origin)]
            if not (entry := listing.entry(str(planned.benchmark))):
                yield side, Skip(f"{side.label} has no such benchmark"), None
            elif entry.stop:
                yield side, Stop(*entry.stop), None if entry.stop[0] == "skipped" else listing.log

    def _failed_to_load(self, planned: PlannedCase) -> bool:
        """It may hide cases that were asked for, so no selection leaves it out."""
        return any(
            each.name == planned.benchmark and each.stop and each.stop[0] != "skipped"
            for listing in self.listings[str(planned.case.origin)]
            if not listing.setup.side.is_past
            for each in listing.obstacles
        )

    def cases(self) -> list[PlannedCase]:
        plan = self.plan
        imported = [planned for origin in self.listings for planned in self._imported(origin)]
        if len(imported) > MAX_CASES:
            raise UsageError(f"[import] has {len(imported):,} cases; the limit is {MAX_CASES:,}")
        # The scenarios were chosen, and matched with the reference's, before. The rest are here
        # only so that patterns are judged against every case.
        ahead = {planned.case.name: planned for planned in plan.cases if not planned.case.origin}
        own = list(all_cases(plan.project, plan.suite, plan.request))
        broken = list(filter(self._failed_to_load, imported))
        try:
            chosen = select([*own, *imported], plan.project, plan.suite, plan.request)
        except UsageError:
            if not broken:
                raise
            chosen = selected_among([*own, *imported], plan.suite, plan.request)
        kept = [p for p in (*chosen, *broken) if p.case.origin or p.case.name in ahead]
        return list({p.case.name: ahead.get(p.case.name, p) for p in kept}.values())

    def gone(self) -> Iterator[str]:
        for origin, listings in self.listings.items():
            today = [each for each in listings if not each.setup.side.is_past]
            for past in (each for each in listings if each.setup.side.is_past):
                lost = (
                    e for name, e in past.found.items() if not any(t.entry(name) for t in today)
                )
                cases = [self._planned(entry, origin) for entry in lost]
                for planned in selected_among(cases, self.plan.suite, self.plan.request):
                    yield planned.case.name

    def complete(self) -> Plan:
        recorder, gone = self.recorder, [*self.plan.gone, *self.gone()]
        plan = shards.narrowed(dataclasses.replace(self.plan, cases=self.cases(), gone=gone))
        cases = plan.cases
        if not recorder.results.is_collected:
            recorder.record(
                records.Collected([planned.case for planned in cases], gone, plan.shard)
            )
        then = {case.name for case in recorder.results.started.cases}
        if changed := sorted(then ^ {planned.case.name for planned in cases}):
            refuse(recorder.folder, [f"its imported cases changed ({brief(changed)})"])
        self._lend_new_benchmarks(cases)
        for planned in cases:
            for side, stop, log in self._stops(planned):
                recorder.stop(planned.case, Arm(side, "eager"), stop, log)
        return plan


def complete(
    plan: Plan,
    setups: Mapping[Side, SideSetup],
    recorder: Recorder,
    before_listing: Callable[[SideSetup, str], None],
) -> Plan:
    """The interpreters that it starts go on to serve the first round."""
    if not plan.origins:
        return plan
    if all(side.is_past for side in setups):
        return dataclasses.replace(plan, cases=[p for p in plan.cases if not p.case.origin])
    for setup in setups.values():
        setup.open(1)
    for origin in plan.origins:
        for setup in setups.values():
            before_listing(setup, origin)
    listings = {
        origin: [_list(setup, origin, recorder, 1) for setup in setups.values()]
        for origin in plan.origins
    }
    plan = _Collection(plan, listings, recorder, before_listing).complete()
    for setup in setups.values():
        setup.plan = plan
        if recorder.results.samples:  # a resumed run may go on with another round's hash seed
            setup.close()
    return plan
