"""Runs work once on each side under a trace, in processes that are never timed."""

import contextlib
import dataclasses
import functools
from collections import defaultdict
from collections.abc import Callable, Mapping
from pathlib import Path

from benchenv.engine import specs
from benchenv.engine.arms import LiveArm
from benchenv.engine.cases import PlannedCase
from benchenv.engine.ledger import Ledger
from benchenv.engine.lending import Lender
from benchenv.engine.lent_benchmarks import SUFFIX
from benchenv.engine.stations import Station
from benchenv.environments import caches
from benchenv.processes import interrupts
from benchenv.processes.traces import Trace, Uses
from benchenv.results.records import Arm, Side
from benchenv.worker.outcomes import Stop


@dataclasses.dataclass
class Probe:
    """What a side used for one piece of work."""

    uses: Uses = dataclasses.field(default_factory=Uses)
    has_failed: bool = False
    modules: list[str] = dataclasses.field(default_factory=list)  # from outside its environment
    sees_programs: bool = True
    outside: list[Path] | None = None  # what it read beyond its own folders, once that is known


class Probes:
    def __init__(self, stations: Mapping[Side, Station], ledger: Ledger) -> None:
        self._stations = stations
        self._ledger = ledger
        self._lenders = {s: Lender(each) for s, each in stations.items() if each.project.hosting}
        for side, lender in self._lenders.items():
            stations[side].before_write = lender.files.before_write
        self.preparations: dict[Side, Probe] = {}
        self.collections: dict[str, dict[Side, Probe]] = defaultdict(dict)  # by import
        self.cases: dict[str, dict[Side, Probe]] = defaultdict(dict)

    def of_case(self, planned: PlannedCase, side: Side) -> list[Probe]:
        """Its own, then that of the collection that it comes from."""
        collections = self.collections[str(planned.on(side).case.origin)]
        found = (self.cases[planned.case.name].get(side), collections.get(side))
        return [probe for probe in found if probe]

    def all_read(self, side: Side) -> set[str]:
        groups = (self.preparations, *self.collections.values(), *self.cases.values())
        return {path for group in groups if side in group for path in group[side].uses.read}

    def _today(self, found: Mapping[Side, Probe]) -> Uses:
        uses = Uses()
        for side, probe in found.items():
            if not self._stations[side].project.hosting:
                uses.add(probe.uses)
        return uses

    def has_lent(self) -> bool:
        return any(lender.files.placed for lender in self._lenders.values())

    def _with_lending(
        self, station: Station, others: Mapping[Side, Probe], attempt: Callable[[], Probe]
    ) -> Probe:
        if not (lender := self._lenders.get(station.side)):
            return attempt()
        working = (other for side, other in others.items() if side not in self._lenders)
        works_today = not any(other.has_failed for other in working)
        return lender.repeat(attempt, self._today(others), works_today)

    def is_lent(self, side: Side, path: Path) -> bool:
        """Takes the real path of a file of the working tree."""
        return path in self._lenders[side].files.placed

    def prepare(self, station: Station) -> bool:
        """Runs the suite's prepare commands. True if there were some, and all worked."""
        if not station.prepare_commands:
            return False

        def attempt() -> Probe:
            station.broken = None
            with contextlib.closing(station.new_trace("prepare")) as trace:
                has_worked = station.prepare(trace)
                return Probe(trace.take(), not has_worked, sees_programs=trace.sees_programs)

        probe = self._with_lending(station, self.preparations, attempt)
        self.preparations[station.side] = probe
        return not probe.has_failed

    def collect(self, station: Station, origin: str) -> None:
        """Comes before the real collection, which may need files that this one finds missing."""
        if not station.has_import(origin):
            return

        def attempt() -> Probe:
            station.close_traced_collector(origin)
            station.await_parent(1)
            if station.broken:
                return Probe(has_failed=True)
            self._ledger.observer.doing(f"tracing the {origin} benchmarks of {station.side.label}")
            try:
                station.collector(origin, is_traced=True)
            except Stop as stop:
                interrupts.await_own_signal(stop)
                station.untraceable.add(origin)
                return Probe(station.traces[origin].take(), has_failed=True)
            station.untraceable.discard(origin)
            return Probe(station.traces[origin].take(), station.has_obstacles(origin))

        others = self.collections[origin.removesuffix(SUFFIX)]
        self.collections[origin][station.side] = self._with_lending(station, others, attempt)

    def run_case(self, planned: PlannedCase, round_number: int) -> None:
        """Today's sides come first, and show what the others will need."""
        found = self.cases[planned.case.name]
        for side, station in self._stations.items():
            if self._is_due(planned, station):
                attempt = functools.partial(self._run, planned, station, round_number)
                found[side] = self._with_lending(station, found, attempt)

    def _is_due(self, planned: PlannedCase, station: Station) -> bool:
        is_stopped = (planned.case.name, Arm(station.side, "eager")) in self._ledger.tally.stopped
        return not is_stopped and not planned.on(station.side).exclusion("eager")

    def _run(self, planned: PlannedCase, station: Station, round_number: int) -> Probe:
        """A failure is left for the timed arm to report, since the trace may have caused it."""
        arm, own = Arm(station.side, "eager"), planned.on(station.side)
        self._ledger.observer.doing(f"tracing {planned.case.name} on {station.side.label}")
        if station.project.hosting:  # its prepare commands may have lacked a file that it has now
            station.prepared.discard((planned.case.name, arm))
        station.open(round_number)
        station.await_parent(round_number)
        is_untraceable = own.case.origin in station.untraceable
        if station.broken or is_untraceable or not self._is_due(planned, station):
            return Probe(has_failed=True)
        try:
            parent = station.parent_of(own, is_traced=True)
            spec = specs.for_trace(station, own, arm)
        except (Stop, KeyError):
            return Probe(has_failed=True)
        # The fork of a traced collector is under that one's trace already.
        is_inherited = parent is not station.parent
        trace = station.traces[str(own.case.origin)] if is_inherited else station.new_trace("arm")
        spec = dataclasses.replace(spec, trace=None if is_inherited else trace.order)
        path = self._ledger.folder / "logs" / f"{specs.arm_path(own, arm)}.log"
        live = station.new_arm(parent, planned, spec, path, "trace")
        probe = Probe()
        try:
            live.start(spec, specs.variables_for(station, own, arm, station.scratch), trace)
            station.prepared.add((planned.case.name, arm))
            probe.modules = live.ask({"do": "finish"}).get("modules", [])
        except Stop as stop:
            interrupts.await_own_signal(stop)
            probe.has_failed = True
            if stop.status in ("timeout", "crashed"):
                caches.drop_unfinished(station.environment.variables)
            if stop.status == "timeout":  # to wait for it twice would break the promise of a limit
                self._ledger.stop(planned.case, arm, stop, path)
        finally:
            _end(live, None if is_inherited else trace)
        probe.uses, probe.sees_programs = trace.take(), trace.sees_programs
        return probe


def _end(live: LiveArm, trace: Trace | None) -> None:
    with contextlib.closing(live), live.parent.ending([live.pid] if live.pid else []):
        pass
    if trace:
        trace.close()
