"""Folds a journal's entries into results and comparisons."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from benchenv.errors import UsageError
from benchenv.files import shown
from benchenv.results import journal, records, statistics
from benchenv.results.outcome import decide
from benchenv.results.records import Arm, Case, Metric, Side
from benchenv.results.summary import (
    Axis,
    Comparison,
    Environment,
    EnvironmentFailure,
    Result,
    Summary,
    Who,
)

_RATES = {"flops": ("gflops", "GFLOP/s"), "bytes": ("bandwidth", "GB/s")}


@dataclasses.dataclass
class _History:
    """What is kept of an arm's rounds. The blocks themselves stay in the journal."""

    first: records.Timing
    medians: list[float] = dataclasses.field(default_factory=list)
    blocks: int = 0
    pinned: bool = True
    metrics: dict[str, list[Metric]] = dataclasses.field(default_factory=dict)

    def add(self, timing: records.Timing) -> None:
        self.medians.append(median(timing.blocks))
        self.blocks += len(timing.blocks)
        self.pinned &= timing.pinned
        for name, metric in timing.metrics.items():
            self.metrics.setdefault(name, []).append(metric)

    def summarise_metrics(self) -> dict[str, Metric]:
        metrics = {}
        for name, seen in self.metrics.items():
            values = [metric.value for metric in seen]
            # Later rounds always find the compile cache warm, so only the first one counts.
            value = values[0] if name == "compile_time" or len(set(values)) == 1 else median(values)
            metrics[name] = Metric(round(value) if seen[0].unit == "byte" else value, seen[0].unit)
        for amount, (rate, unit) in _RATES.items():
            if amount in metrics:
                per_second = metrics[amount].value / median(self.medians)
                metrics.setdefault(rate, Metric(per_second / 1e9, unit))
        return metrics


class Tally:
    def __init__(self, started: records.Started) -> None:
        self.started = started
        self.arms = [Arm(side, backend) for side in started.sides for backend in started.backends]
        self.pairs = list(self._pair_arms())
        self.notes: list[str] = []
        self.provisioned: dict[Side, records.Provisioned] = {}
        self.unprovisioned: dict[Side, records.Unprovisioned] = {}
        self.stopped: dict[tuple[str, Arm], records.Stopped] = {}
        self.finished: records.Finished | None = None
        self._histories: dict[tuple[str, Arm], _History] = {}
        self._log_ratios: dict[tuple[str, Arm, Arm], list[float]] = defaultdict(list)

    @classmethod
    def load(cls, folder: Path) -> "Tally":
        entries = journal.read(folder)
        if not isinstance(first := next(entries, None), records.Started):
            raise UsageError(f"the run in {shown(folder)} ended before it recorded anything")
        tally = cls(first)
        for entry in entries:
            tally.add(entry)
        return tally

    def _pair_arms(self) -> Iterator[tuple[Axis, Arm, Arm]]:
        reference = self.started.sides[0]
        for arm in self.arms:
            if arm.side != reference:
                yield "toolchain", Arm(reference, arm.backend), arm
            if arm.backend != "eager":
                yield "backend", Arm(arm.side, "eager"), arm

    def add(self, entry: records.Entry) -> None:
        match entry:
            case records.Noted():
                self.notes.append(entry.text)
            case records.Provisioned():
                self.provisioned[entry.side] = entry
            case records.Unprovisioned():
                self.unprovisioned[entry.side] = entry
            case records.Stopped():
                self.stopped[entry.case, entry.arm] = entry
            case records.Timed():
                self._add_round(entry)
            case records.Finished():
                self.finished = entry

    def _add_round(self, timed: records.Timed) -> None:
        for timing in timed.timings:
            self._histories.setdefault((timed.case, timing.arm), _History(timing)).add(timing)
        blocks = {timing.arm: timing.blocks for timing in timed.timings}
        for _, reference, candidate in self.pairs:
            if reference in blocks and candidate in blocks:
                self._log_ratios[timed.case, reference, candidate].append(
                    statistics.round_log_ratio(blocks[reference], blocks[candidate])
                )

    def rounds(self, case: Case, arm: Arm) -> int:
        history = self._histories.get((case.name, arm))
        return len(history.medians) if history else 0

    def result(self, case: Case, arm: Arm) -> Result:
        provisioned = self.provisioned.get(arm.side)
        history = self._histories.get((case.name, arm))
        outcome: dict[str, object]
        if stopped := self.stopped.get((case.name, arm)):
            outcome = {"status": stopped.status, "reason": stopped.reason, "log": stopped.log}
        elif history:
            outcome = {
                "status": "ok",
                "seconds": median(history.medians),
                "metrics": history.summarise_metrics(),
                "rounds": len(history.medians),
                "blocks": history.blocks,
                "pinned": history.pinned,
                "compile_cache": history.first.compile_cache,
                "notes": history.first.notes,
                "log": history.first.log,
            }
        elif arm.side in self.unprovisioned:
            outcome = {"status": "pending", "reason": "its environment could not be made"}
        else:
            outcome = {"status": "pending", "reason": "the run ended before its turn"}
        return Result(
            case=case.name,
            scenario=case.scenario,
            params=case.params,
            environment=provisioned.environment if provisioned else None,
            toolchain=arm.side.toolchain,
            source=arm.side.source,
            backend=arm.backend,
            device=case.device,
            dtype=case.dtype,
            batch=case.batch,
            threads=history.first.threads if history else self.started.settings.threads,
            mode=case.mode,
            **outcome,  # type: ignore[arg-type]
        )

    def comparisons(self, case: Case) -> Iterator[Comparison]:
        for axis, reference, candidate in self.pairs:
            log_ratios = self._log_ratios.get((case.name, reference, candidate))
            if not log_ratios or any(
                (case.name, a) in self.stopped for a in (reference, candidate)
            ):
                continue
            gates = axis != "backend"
            confidence = statistics.CONFIDENCE_EACH_LOOK if gates else statistics.CONFIDENCE
            found = statistics.estimate(log_ratios, confidence)
            mismatch = self._mismatch(case, reference, candidate) if gates else None
            verdict = "incomparable" if mismatch else statistics.judge(found, case.threshold)
            yield Comparison(
                case.name,
                axis,
                Who.of(reference),
                Who.of(candidate),
                *found,
                verdict=None if self.started.settings.quick else verdict,
                gates=gates,
                confidence=confidence,
                threshold=case.threshold,
                rounds=len(log_ratios),
                reason=mismatch,
            )

    def _mismatch(self, case: Case, reference: Arm, candidate: Arm) -> str | None:
        ours, theirs = (self._histories[case.name, arm].first for arm in (reference, candidate))
        if ours.inputs != theirs.inputs:
            return f"the inputs differ: {' '.join(ours.inputs)} against {' '.join(theirs.inputs)}"
        if ours.threads != theirs.threads:
            return f"the threads differ: {ours.threads} against {theirs.threads}"
        return None

    def summary(self) -> Summary:
        started, finished = self.started, self.finished
        results = [self.result(case, arm) for case in started.cases for arm in self.arms]
        comparisons = [found for case in started.cases for found in self.comparisons(case)]
        failures = [
            EnvironmentFailure(side.toolchain, side.source, entry.reason, entry.log)
            for side, entry in self.unprovisioned.items()
        ]
        complete = finished is not None and not finished.interrupted
        exit_code, outcome = decide(started, complete, failures, results, comparisons)
        return Summary(
            format=records.FORMAT,
            complete=complete,
            exit=exit_code,
            outcome=outcome,
            id=started.id,
            time=started.time,
            seconds=finished.seconds if finished else None,
            benchenv=started.benchenv,
            arguments=started.arguments,
            suite=started.suite,
            machine=started.machine,
            git=started.git,
            settings=started.settings,
            sides=started.sides,
            backends=started.backends,
            notes=self.notes,
            environments={
                entry.environment: Environment(
                    side.toolchain,
                    entry.python,
                    entry.packages,
                    entry.lock,
                    entry.torch,
                    entry.deps,
                )
                for side, entry in self.provisioned.items()
            },
            environment_failures=failures,
            results=results,
            comparisons=comparisons,
        )
