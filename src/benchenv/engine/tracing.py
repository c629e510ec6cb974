"""Decides what a run traces and when, and passes on what the traces show."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from benchenv.engine.cases import PlannedCase
from benchenv.engine.independence import Independence
from benchenv.engine.keeping import Keeping
from benchenv.engine.ledger import Ledger
from benchenv.engine.plan import Plan
from benchenv.engine.probes import Probes
from benchenv.engine.stations import Station
from benchenv.results import records
from benchenv.results.records import Side


class Tracing:
    """A case is traced just before its first round, so that an interruption loses little."""

    def __init__(self, stations: Mapping[Side, Station], ledger: Ledger, keeping: Keeping) -> None:
        self._stations = stations
        self._ledger = ledger
        self._keeping = keeping
        self._probes = Probes(stations, ledger)
        has_copies = any(station.project.hosting for station in stations.values())
        self._is_wanted = has_copies or keeping.needs_a_trace
        self._independence: Independence | None = None
        self._traced: set[str] = set()  # cases
        self._seen: set[str] = set()  # files that today's sides have read

    def prepare(self, station: Station) -> bool:
        """Runs the suite's prepare commands. True if there were some, and all worked."""
        return self._probes.prepare(station) if self._is_wanted else station.prepare(None)

    def before_collection(self, station: Station, origin: str) -> None:
        if self._is_wanted:
            self._probes.collect(station, origin)

    def begin(self, plan: Plan) -> None:
        """Takes the plan once it has all its cases."""
        if plan.reference and plan.reference.side in self._stations:
            self._independence = Independence(plan, self._stations, self._probes, self._ledger)
            self._independence.judge_preparation()
        for side in self._stations:
            self._keep(side, self._probes.all_read(side))
        files = (
            plan.project.root / p.case.file for p in plan.cases if p.case.origin and p.case.file
        )
        self._keeping.add_used(set(map(os.path.realpath, files)))
        # A resumed run has a new copy of the reference, which may need today's files again.
        done = self._ledger.tally.done
        self._traced = set() if done.shares_files else set(done.rounds)
        for planned in (p for p in plan.cases if p.case.name in done.rounds):
            self.before_case(planned, round_number=1)
        for station in self._stations.values() if done.rounds else ():
            station.close()  # the next round has another hash seed

    def before_case(self, planned: PlannedCase, round_number: int) -> None:
        if not self._is_wanted or planned.case.name in self._traced:
            return
        self._traced.add(planned.case.name)
        self._probes.run_case(planned, round_number)
        for side, probe in self._probes.cases[planned.case.name].items():
            self._keep(side, probe.uses.read)
        is_suspect = self._independence and self._independence.judge_case(planned)
        if (is_suspect or self._probes.has_lent()) and not self._ledger.tally.done.shares_files:
            self._ledger.record(records.Shared())

    def _keep(self, side: Side, read: Iterable[str]) -> None:
        if not side.is_past:
            station, fresh = self._stations[side], set(read) - self._seen
            self._seen |= fresh
            real = map(os.path.realpath, fresh)
            self._keeping.add_used({path for path in real if not station.is_machinery(Path(path))})

    def conclude(self) -> None:
        if self._independence:
            self._independence.conclude()
