"""Compares the arms of one side that took turns, across the values of `versus`."""

import itertools
from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from statistics import median

from msgspec.structs import replace

from benchenv.analysis import statistics, verdicts
from benchenv.analysis.arm_samples import evidence_of
from benchenv.analysis.done import Done
from benchenv.model import records
from benchenv.model.cases import Arm, Case, Side
from benchenv.model.notes import Note
from benchenv.model.records import Outputs, Started, ValueOutputs
from benchenv.model.summary import Axis, Comparison, Ranking, Result, Verdict, Way
from benchenv.model.versus import groups_of, swept
from benchenv.wording import brief
from benchenv.worker.metrics.builtin import WORK_ITEMS

Key = tuple[str, Arm]  # a case's name, and one of its arms
_UNSEEN = Outputs("not compared", where="the eager arms of both values did not run together")
_OTHER_OUTPUTS = "it is faster, but its outputs differ from the first value's"


class Ways:
    def __init__(self, stopped: Container[Key]) -> None:
        self._stopped = stopped
        self.left_out: dict[Key, records.Stopped] = {}  # those that stopped in an extra round
        self._evidence: dict[tuple[Key, Key], list[statistics.Evidence]] = defaultdict(list)
        self._medians: dict[Key, list[float]] = defaultdict(list)
        self.outputs: dict[tuple[str, str, Side], ValueOutputs] = {}
        self.done = Done()  # by the rounds in which values took turns
        self.apart: set[str] = set()  # the cases that did not fit beside the other values

    def add(self, entry: records.Timed | records.TimedValues, apart: Container[str]) -> None:
        """`apart` has the cases whose arms take no turns."""
        cases = [entry] if isinstance(entry, records.Timed) else entry.cases
        if isinstance(entry, records.TimedValues):
            self.outputs |= {(each.reference, each.case, each.side): each for each in entry.outputs}
            self.apart.update(timed.case for timed in cases if timed.apart)
            for timed in cases:
                self.done.add(timed)
        elif all(timing.arm.backend == "eager" for timing in entry.timings):
            return
        in_turns = not any(timed.apart or timed.case in apart for timed in cases)
        timings = {(timed.case, each.arm): each for timed in cases for each in timed.timings}
        for key, timing in timings.items():
            self._medians[key].append(median(timing.blocks))
        for old, new in itertools.combinations(timings, 2):  # in the order of values and backends
            if old[1].side == new[1].side and not old[1].side.is_past:
                found = evidence_of(timings[old], timings[new], in_turns)
                self._evidence[old, new].append(found._replace(parent=cases[0].parent))

    def works(self, way: Key) -> bool:
        return way not in self._stopped and way not in self.left_out

    def working(self, run: Started, group: Sequence[Case], side: Side) -> list[Key]:
        ways = ((case.name, Arm(side, backend)) for case in group for backend in run.backends)
        return list(filter(self.works, ways))

    def first_of(self, names: Sequence[str], side: Side) -> str | None:
        """The first value that works is the reference of the others."""
        return next((n for n in names if self.works((n, Arm(side, "eager")))), None)

    def _compare(self, run: Started, group: Sequence[Case], old: Key, new: Key) -> Comparison:
        case = next(case for case in group if case.name == new[0])
        axis: Axis = "param" if group[1:] else "backend"
        found = verdicts.compare(run, 1, case, axis, (old[1], new[1]), self._evidence[old, new])
        return replace(found, reference=replace(found.reference, case=old[0]))

    def _outputs_of(self, first: str | None, way: Key) -> Outputs | None:
        # Each backend is checked against its case's eager, so eager's outputs count for all.
        if not first or way[0] == first:
            return None
        found = self.outputs.get((first, way[0], way[1].side))
        return found.outputs if found else _UNSEEN

    def _against_first(self, run: Started, group: Sequence[Case], side: Side) -> list[Comparison]:
        first, ways = self.first_of([c.name for c in group], side), self.working(run, group, side)
        found = []
        for new in ways:
            if (old := (str(first), new[1])) in ways and (old, new) in self._evidence:
                each = self._compare(run, group, old, new)
                outputs = self._outputs_of(first, new)
                if each.verdict == "faster" and outputs and outputs.differ:
                    each = replace(each, reason=_OTHER_OUTPUTS)
                found.append(replace(each, outputs=outputs))
        return found

    def _against_fastest(
        self, run: Started, group: Sequence[Case], side: Side
    ) -> tuple[Key, list[Comparison]] | None:
        """The fastest way, and each other's comparison with it."""
        against: dict[Key, list[Comparison]] = defaultdict(list)
        # A verdict depends on which arm is the reference, so each pair is judged only one way.
        for old, new in itertools.combinations(self.working(run, group, side), 2):
            if (old, new) in self._evidence:
                against[old].append(found := self._compare(run, group, old, new))
                against[new].append(_reversed(found))
        if not against:
            return None
        # By ratios, and not by times, as the arms may have run in different rounds.
        best = max(against, key=lambda way: min(found.ratio for found in against[way]))
        return best, sorted(against[best], key=lambda found: found.ratio)

    def undecided(self, run: Started, group: Sequence[Case], side: Side) -> set[Key]:
        """The arms that need another round, against the first value or against the fastest way."""
        fastest = self._against_fastest(run, group, side)
        return {
            key
            for found in (*self._against_first(run, group, side), *(fastest[1] if fastest else ()))
            if statistics.needs_more(found.verdict, found.rounds)
            for key in (
                (str(found.reference.case), found.reference.arm),
                (found.case, found.candidate.arm),
            )
        }

    def comparisons(self, run: Started, sides: Sequence[Side]) -> Iterator[Comparison]:
        for group, side in itertools.product(groups_of(run.cases), sides):
            if group[1:]:
                yield from self._against_first(run, group, side)

    def notes(self) -> Iterator[Note]:
        for (case, arm), stop in self.left_out.items():
            text = (
                f"{case} {arm.backend} on {arm.side.label} is left out of versus, as it stopped "
                f"beside the other values: {stop.status}: {stop.reason}"
            )
            yield Note("value-stopped", "info", f"{text}; see {stop.log}" if stop.log else text)

    def rankings(self, run: Started, sides: Sequence[Side]) -> Iterator[Ranking]:
        """One for the values of each `versus`, and one for the backends at each size of a sweep."""
        params = defaultdict(list)
        for case in run.cases:
            params[case.scenario].append(case.params)
        sweeps = {scenario for scenario, each in params.items() if swept(each, None)}
        for group, side in itertools.product(groups_of(run.cases), sides):
            is_wanted = group[1:] or group[0].scenario in sweeps
            if is_wanted and (fastest := self._against_fastest(run, group, side)):
                yield self._ranking(run, group, *fastest)

    def _ranking(
        self, run: Started, group: Sequence[Case], best: Key, others: list[Comparison]
    ) -> Ranking:
        side, versus = best[1].side, group[0].versus if group[1:] else None
        first = self.first_of([case.name for case in group], side)

        def way(key: Key) -> Way:
            seconds, outputs = median(self._medians[key]), self._outputs_of(first, key)
            return Way(key[0], key[1].backend, seconds, outputs=outputs)

        ways = [way(best)] + [
            replace(
                way((c.case, c.candidate.arm)),
                ratio=c.ratio,
                low=c.low,
                high=c.high,
                verdict=c.verdict,
            )
            for c in others
        ]
        params = {name: value for name, value in group[0].params.items() if name != versus}
        left_out = len(group) * len(run.backends) - len(ways)
        return Ranking(group[0].scenario, params, versus, side.toolchain, ways, left_out)


def unequal_work(comparisons: Sequence[Comparison], results: Sequence[Result]) -> Iterator[Note]:
    """The value with the quickest call may then have the lowest throughput."""
    items = {(each.case, each.arm_id): each.metrics.get(WORK_ITEMS) for each in results}
    names = [
        found.case
        for found in comparisons
        if found.axis == "param"
        and (old := items.get((str(found.reference.case), found.candidate)))
        and items.get((found.case, found.candidate)) not in (None, old)
    ]
    if names:
        text = (
            f"a call of {brief(list(dict.fromkeys(names)), 3)} handles another number of items "
            "than the first value's; versus compares the times of calls, so look at the throughput"
        )
        yield Note("unequal-work", "info", text)


def _reversed(found: Comparison) -> Comparison:
    opposites: dict[Verdict | None, Verdict] = {"slower": "faster", "faster": "slower"}
    return replace(
        found,
        case=str(found.reference.case),
        reference=replace(found.candidate, case=found.case),
        candidate=replace(found.reference, case=None),
        ratio=1 / found.ratio,
        low=found.high and 1 / found.high,
        high=found.low and 1 / found.low,
        verdict=opposites.get(found.verdict, found.verdict),
    )
