"""A bisection from its ends to its answer. Each step is saved, so that it can be resumed."""

import dataclasses
import functools
import tempfile
from collections.abc import Callable
from pathlib import Path

from benchenv.engine import folders
from benchenv.engine.bisection import findings
from benchenv.engine.bisection.axes import Axis
from benchenv.engine.bisection.findings import Duel
from benchenv.engine.bisection.search import search
from benchenv.engine.folders import Scratch
from benchenv.engine.ledger import Observer
from benchenv.engine.request import Request
from benchenv.engine.run import execute
from benchenv.engine.tickets import Ticket
from benchenv.errors import BenchenvError, Exit, NoVerdict, ProvisionError, UsageError
from benchenv.files import remove, see_log, shown, write_atomically
from benchenv.processes.secrets import storable
from benchenv.results.bisection import NAME, Bisection, Finding, Step
from benchenv.results.journal import as_document
from benchenv.results.records import FORMAT
from benchenv.results.summary import Summary
from benchenv.results.tally import Tally


class _GoodEndLost(BenchenvError):
    """Unlike any other version, it cannot be stepped round."""

    exit = Exit.ENVIRONMENT


def save(state: Bisection, folder: Path) -> None:
    write_atomically(folder / NAME, as_document(state))


@dataclasses.dataclass
class Course:
    state: Bisection
    folder: Path
    axis: Axis
    request: Request
    scratch: Scratch
    observer: Observer
    on_begin: Callable[[str], None]
    on_step: Callable[[int, Step], None]
    on_run: Callable[[Tally, Path], object]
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
            return Step(reference, candidate, "untestable", cause)
        finally:
            for version in {reference, candidate} - {state.versions[0]}:
                self.axis.discard(version)
        duel = self._duel(summary, reference, self.folder / run)
        ends: Finding = "bad" if duel.symptom else "good"
        environments = [summary.environments[str(r.environment)] for r in duel[:2]]
        return Step(
            reference,
            candidate,
            findings.judge(duel, state) if state.steps else ends,
            duel.words(state.symptom),
            run,
            duel.comparison.ratio if duel.comparison else None,
            summary.differences[0].packages,
            {
                version: environment.torch.get("commit")
                for version, environment in zip((reference, candidate), environments, strict=True)
                if environment.torch
            },
        )

    def _duel(self, summary: Summary, reference: str, folder: Path) -> Duel:
        state = self.state
        if not state.steps:
            duel = findings.worst(summary)
            state.case, state.backend = duel.candidate.case, duel.candidate.backend
            state.symptom = duel.symptom
        else:
            duel = next(
                (
                    each
                    for each in findings.duels(summary)
                    if (each.candidate.case, each.candidate.backend) == (state.case, state.backend)
                ),
                None,
            ) or findings.worst(summary)  # such as the file that failed to load, and so hides it
        if (result := duel.reference).status != "ok" and reference == state.versions[0]:
            log = see_log(folder, result.log)
            raise NoVerdict(
                f"{result.case} does not work at the good end, {self.name(reference)}: "
                f"{result.status}: {result.reason}{log}"
            )
        return duel

    def _request(self, out: Path) -> Request:
        state, request = self.state, dataclasses.replace(self.request, out=out)
        if not state.steps:
            return request
        # One round shows a failure, or an output.
        rounds = request.rounds or (None if state.symptom == "slower" else 1)
        backends = [str(state.backend)]
        return dataclasses.replace(request, only=[state.case], backends=backends, rounds=rounds)

    def _measure(self, reference: str, candidate: str, out: Path) -> Summary:
        remove(out)  # as an attempt that was cut short left it
        self.on_begin(f"step {len(self.state.steps) + 1}, {self.name(candidate)}")
        self.observer.doing("locking")
        with tempfile.TemporaryDirectory(dir=self.scratch.folder) as name:
            plan = self.axis.plan(reference, candidate, self._request(out), Path(name))
            suffices = functools.partial(findings.is_clearly_good, self.state)
            plan = dataclasses.replace(plan, suffices=suffices)
            ticket = Ticket(FORMAT, list(plan.request.arguments), ".")
            with folders.claimed(plan, ticket, resumed=False) as claim:
                scratch = dataclasses.replace(self.scratch, folder=Path(name))
                tally = execute(plan, claim, self.observer, scratch).tally
        if not tally.is_complete:
            raise KeyboardInterrupt
        self.on_run(tally, out)
        summary = tally.summary()
        for side, failure in tally.unprovisioned.items():
            log = see_log(out, failure.log)
            if side == tally.sides[0] and reference == self.state.versions[0]:
                raise _GoodEndLost(f"the good end cannot be made: {failure.reason}{log}")
            raise ProvisionError(failure.reason, out / failure.log if failure.log else None)
        if len(tally.provisioned) < len(tally.sides):
            raise ProvisionError(str(summary.results[-1].reason))
        return summary
