"""A bisection from its ends to its answer. Each step is saved, so that it can be resumed."""

import dataclasses
import functools
import tempfile
from collections.abc import Callable
from pathlib import Path

from benchenv.analysis.results import RunResults
from benchenv.errors import BenchenvError, Exit, NoVerdict, ProvisionError, UsageError
from benchenv.execution.recorder import Progress
from benchenv.execution.run import Execution
from benchenv.execution.scratch import Scratch
from benchenv.files import remove, see_log, shown, write_atomically
from benchenv.model.request import Request
from benchenv.model.summary import Summary
from benchenv.processes.secrets import storable
from benchenv.store.bisections import NAME, Bisection, Finding, Step
from benchenv.store.journal import as_document
from benchenv.store.runs import RunStore
from benchenv.worker.metrics import by_key
from benchenv.worker.metrics.builtin import TIME
from benchenv.workflows.bisect import findings
from benchenv.workflows.bisect.axes import Axis
from benchenv.workflows.bisect.findings import ResultPair
from benchenv.workflows.bisect.search import search


class _GoodEndLost(BenchenvError):
    """The good end cannot be built. Any other version could be skipped."""

    exit = Exit.ENVIRONMENT


def save(state: Bisection, folder: Path) -> None:
    write_atomically(folder / NAME, as_document(state))


@dataclasses.dataclass
class Steps:
    state: Bisection
    folder: Path
    axis: Axis
    request: Request
    scratch: Scratch
    progress: Progress
    on_begin: Callable[[str], None]
    on_step: Callable[[int, Step], None]
    on_run: Callable[[RunResults, Path], object]
    _taken: int = 0

    def name(self, version: str) -> str:
        return f"{self.state.package} {version}" if self.state.package else version[:10]

    def run(self) -> None:
        state = self.state
        self._compare(state.versions[0], state.versions[-1])
        if state.symptom:
            found = search(state.versions, set(state.untestable), self._compare)
            state.last_good, state.first_bad, state.between, state.confirmed = found

    def _compare(self, reference: str, candidate: str) -> Finding:
        steps = self.state.steps
        if self._taken == len(steps):
            steps.append(self._step(reference, candidate))
            save(self.state, self.folder)
        step, self._taken = steps[self._taken], self._taken + 1
        if (step.reference, step.candidate) != (reference, candidate):
            raise UsageError(f"{shown(self.folder / NAME)} is not as it was saved; start again")
        self.on_step(self._taken, step)
        return step.finding

    def _step(self, reference: str, candidate: str) -> Step:
        state = self.state
        run = f"steps/{len(state.steps) + 1}"
        try:
            summary = self._measure(reference, candidate, self.folder / run)
        except (ProvisionError, UsageError) as error:
            cause = storable(error.cause if isinstance(error, ProvisionError) else str(error))
            if not state.steps:
                kind = UsageError if isinstance(error, UsageError) else ProvisionError
                raise kind(f"the two ends cannot be compared: {error}") from None
            return Step(reference, candidate, "untestable", cause, result="untestable")
        finally:
            for version in {reference, candidate} - {state.versions[0]}:
                self.axis.discard(version)
        pair = self._pair(summary, reference, self.folder / run)
        ends: Finding = "bad" if pair.symptom else "good"
        environments = [summary.environments[str(r.environment)] for r in pair[:2]]
        return Step(
            reference,
            candidate,
            findings.judge(pair, state) if state.steps else ends,
            pair.words(state.symptom),
            run,
            pair.ratio,
            summary.differences[0].packages,
            {
                version: environment.torch.get("commit")
                for version, environment in zip((reference, candidate), environments, strict=True)
                if environment.torch
            },
            pair.result,
        )

    def _pair(self, summary: Summary, reference: str, folder: Path) -> ResultPair:
        state = self.state
        if not state.steps:
            pair = findings.worst(summary, state.metric)
            state.case, state.backend = pair.candidate.case, pair.candidate.backend
            state.symptom, state.rises = pair.symptom, pair.rises
        else:
            pair = next(
                (
                    each
                    for each in findings.pairs(summary, state.metric)
                    if (each.candidate.case, each.candidate.backend) == (state.case, state.backend)
                ),
                None,
            ) or findings.worst(summary, state.metric)  # a file that failed to load may hide it
        result = pair.reference
        if result.status != "ok" and reference == state.versions[0]:
            log = see_log(folder, result.log)
            raise NoVerdict(
                f"{result.case} does not work at the good end, {self.name(reference)}: "
                f"{result.status}: {result.reason}{log}"
            )
        return pair

    def _request(self) -> Request:
        state, metric = self.state, by_key().get(self.state.metric or "")
        request = dataclasses.replace(self.request, metric=state.metric or TIME.key)
        # One round shows a failure, an output or a count. An inspection takes its own samples.
        if metric and (metric.inspection or metric.judged_by == "count"):
            request = dataclasses.replace(request, rounds=request.rounds or 1)
        if not state.steps:
            return request
        rounds = request.rounds or (None if state.symptom in ("slower", "worse") else 1)
        backends = [str(state.backend)]
        return dataclasses.replace(request, only=[state.case], backends=backends, rounds=rounds)

    def _measure(self, reference: str, candidate: str, out: Path) -> Summary:
        remove(out)  # an interrupted attempt may have left it
        self.on_begin(f"step {len(self.state.steps) + 1}, {self.name(candidate)}")
        self.progress.doing("locking")
        with tempfile.TemporaryDirectory(dir=self.scratch.folder) as name:
            plan = self.axis.plan(reference, candidate, self._request(), Path(name))
            suffices = functools.partial(findings.is_clearly_good, self.state)
            plan = dataclasses.replace(plan, suffices=suffices)
            store, scratch = RunStore(out), dataclasses.replace(self.scratch, folder=Path(name))
            with store.creating(plan.project, plan.request, plan.settings.table_file):
                results = Execution(plan, store, self.progress, scratch).run()
        if not results.is_complete:
            raise KeyboardInterrupt
        self.on_run(results, out)
        summary = results.summary()
        for side, failure in results.unprovisioned.items():
            log = see_log(out, failure.log)
            if side == results.sides[0] and reference == self.state.versions[0]:
                raise _GoodEndLost(f"the good end cannot be made: {failure.reason}{log}")
            raise ProvisionError(failure.reason, out / failure.log if failure.log else None)
        if len(results.provisioned) < len(results.sides):
            raise ProvisionError(str(summary.results[-1].reason))
        return summary
