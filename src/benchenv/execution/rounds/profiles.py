"""Profiles two arms in turns, in place of timing them, and lists what differs."""

import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import median

from benchenv.execution.explaining import inspections
from benchenv.execution.rounds.context import RunContext
from benchenv.execution.rounds.inspections import ask
from benchenv.execution.rounds.turns import TimedArm
from benchenv.execution.workers import Job
from benchenv.model.summary import ArmId
from benchenv.processes.secrets import cleansed, storable
from benchenv.store.explanations import TRACES, Change
from benchenv.worker.outcomes import Stop
from benchenv.worker.protocol import Profile, Profiled

ROUNDS = 3  # each process has a bias of its own
_TURNS = 4
_TURN_SECONDS = 0.02
_MOST_CALLS = 20
_MOST_KEPT = 200


@dataclasses.dataclass
class Profiler:
    pair: tuple[ArmId, ArmId]
    traces: Path
    seen: dict[ArmId, list[Profiled]] = dataclasses.field(default_factory=lambda: defaultdict(list))
    inspected: dict[ArmId, inspections.Inspection] = dataclasses.field(default_factory=dict)
    failures: list[str] = dataclasses.field(default_factory=list)  # of the inspections

    def take_turns(
        self, arms: list[TimedArm], drop: Callable[[TimedArm, Stop], None]
    ) -> list[TimedArm]:
        chosen = [timed for timed in arms if ArmId.of(timed.arm) in self.pair]
        step = max((timed.ready.step or 1 for timed in chosen), default=1)
        calls = max(1, min(_MOST_CALLS, int(_TURN_SECONDS / step)))
        for turn in range(_TURNS if step < 1 else 1):
            for timed in chosen[:: 1 if turn % 2 else -1]:
                arm_id = ArmId.of(timed.arm)
                # A later turn's trace replaces the first, which has the profiler's start in it.
                trace = str(self.traces / TRACES[self.pair.index(arm_id)]) if turn < 2 else None
                try:
                    answer = timed.worker.ask(Profile(calls, trace), Profiled)
                    timed.worker.pause()
                except Stop as stop:
                    drop(timed, stop)
                    return []
                self.seen[arm_id].append(Profiled(**cleansed(vars(answer))))
        return [dataclasses.replace(p, blocks=[max(p.ready.estimate, 1e-12)]) for p in arms]

    def inspect(self, run: RunContext) -> None:
        """Runs each of the two arms once more, to find its shapes, callers, memory and graphs."""
        results = run.recorder.results
        arms = [arm for arm in results.arms if ArmId.of(arm) in self.pair]
        for planned, arm in itertools.product(run.plan.cases, arms):
            key, name = (planned.case.name, arm), f"{arm.backend} on {arm.side.label}"
            if key in results.stopped or key not in results.samples:
                continue
            run.recorder.progress.doing(f"following the operators and memory of {name}")
            number, facts = results.done.rounds[key[0]], results.samples[key].first.facts
            job = Job(planned, arm, number, is_profiled=True, inspection="causes", facts=facts)
            try:
                self.inspected[ArmId.of(arm)] = inspections.read(ask(run, job))
            except Stop as stop:
                self.failures.append(storable(f"{name}: {stop.status}: {stop.reason}"))

    def changes(self, kind: str) -> list[Change]:
        def typical(turns: Sequence[Profiled], name: str, figure: int) -> float:
            return float(median(turn.costs[kind].get(name, (0, 0))[figure] for turn in turns))

        old, new = (self.seen[arm_id] for arm_id in self.pair)
        found = [
            Change(
                name,
                (typical(old, name, 0), typical(new, name, 0)),
                (round(typical(old, name, 1), 3), round(typical(new, name, 1), 3)),
            )
            for name in sorted({name for turn in (*old, *new) for name in turn.costs[kind]})
        ]
        found.sort(key=lambda change: -abs(change.seconds[1] - change.seconds[0]))
        return [change for change in found if any(change.calls)][:_MOST_KEPT]

    def graph_breaks(self) -> dict[str, tuple[int, int]]:
        if not all(self.seen[arm_id] for arm_id in self.pair):
            return {}  # a case that reports a figure, and not a time, has no turns
        old, new = (self.seen[arm_id][-1].graph_breaks for arm_id in self.pair)
        return {reason: (old.get(reason, 0), new.get(reason, 0)) for reason in old | new}
