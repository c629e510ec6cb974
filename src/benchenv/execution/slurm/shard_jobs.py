"""Submits a run's shards, and submits them again, until each has finished or cannot finish."""

import dataclasses
import sys
import time
from pathlib import Path

import msgspec

from benchenv.analysis.results import RunResults
from benchenv.errors import INTERRUPTED, PREFIX, BenchenvError
from benchenv.execution.recorder import Progress
from benchenv.execution.slurm.queue import Job, Queue
from benchenv.files import remove, shown, write_atomically
from benchenv.model.records import FORMAT
from benchenv.processes import interrupts
from benchenv.store import journal
from benchenv.store.runs import RunStore
from benchenv.wording import brief, plural

_MOST_IDLE_JOBS = 3  # jobs in a row that add nothing to their shard
_SLOWEST_POLL = 30.0
_CANCELLING = 15.0


class Submission(msgspec.Struct):
    """The content of `orders.json`, with which `--resume` takes over the jobs."""

    format: int
    arguments: list[str]  # of every shard
    jobs: dict[int, str] = {}  # each shard's latest


@dataclasses.dataclass
class _Shard:
    number: int
    folder: Path
    progress: int = 0  # when its job was submitted
    idle_jobs: int = 0
    said: str = ""

    def results(self) -> RunResults | None:
        try:
            return RunStore(self.folder).results_so_far()
        except BenchenvError:
            return None


def _progress(results: RunResults | None) -> int:
    return sum(results.done.rounds.values()) + len(results.stopped) if results else 0


@dataclasses.dataclass
class ShardJobs:
    folder: Path
    count: int
    queue: Queue
    progress: Progress
    has_suite: bool

    def __post_init__(self) -> None:
        self.folders = [self.folder / "shards" / str(n + 1) for n in range(self.count)]
        self._file = self.queue.folder / "orders.json"
        self._faults: list[str] = []

    def submission(self) -> Submission | None:
        return journal.read_versioned(self._file, Submission) if self._file.exists() else None

    def save_command(self, arguments: list[str]) -> None:
        write_atomically(self._file, msgspec.json.encode(Submission(FORMAT, arguments)))

    def run(self) -> list[str]:
        """Returns why shards are unfinished, if any are. An exception cancels the jobs."""
        self._submission = journal.read_versioned(self._file, Submission)
        due = []
        for shard in (_Shard(n, folder) for n, folder in enumerate(self.folders, start=1)):
            results = shard.results()
            if not results or not results.is_complete or results.unprovisioned:
                due.append(shard)
            elif not results.provisioned:
                remove(shard.folder)  # it holds only skips, as from a node with a broken GPU
                due.append(shard)
        try:
            # The jobs of a killed host go on, and must not be submitted twice.
            known = self._jobs() if self._submission.jobs and due else {}
            jobs = [(shard, self._job(shard, known)) for shard in due]
            self._submit([shard for shard, job in jobs if not job or job.has_ended])
            self._watch(due)
        except BaseException:
            self._cancel()
            raise
        return self._faults

    def _job(self, shard: _Shard, known: dict[str, Job]) -> Job | None:
        return known.get(self._submission.jobs.get(shard.number, ""))

    def _pause(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            self.progress.refresh()
            time.sleep(0.1)

    def _jobs(self) -> dict[str, Job]:
        while (known := self.queue.jobs()) is None:
            self.progress.doing("squeue does not answer; still trying")
            self._pause(_SLOWEST_POLL / 3)
        return known

    def _command(self, shard: _Shard) -> list[str]:
        own = ["--shard", f"{shard.number}/{self.count}", "--offline"]
        if not self.has_suite:  # a run of format 1 did not use the only suite by default
            own.append("--no-suite")
        place = ["--out", str(shard.folder), "--resume", str(shard.folder)]
        return [sys.executable, "-m", "benchenv", *self._submission.arguments, *own, *place]

    def _submit(self, shards: list[_Shard]) -> None:
        if not shards:
            return
        with interrupts.deferred():  # or a job could be submitted, and never cancelled
            jobs = self.queue.submit(list(map(self._command, shards)))
            self._submission.jobs.update(zip((shard.number for shard in shards), jobs, strict=True))
            write_atomically(self._file, msgspec.json.encode(self._submission))
        for shard in shards:
            shard.progress = _progress(shard.results())
        self.progress.say(f"submitted {plural(len(shards), 'shard')}: job {brief(jobs)}")

    def _watch(self, due: list[_Shard]) -> None:
        started = time.monotonic()
        while due:
            self.progress.doing(f"{self.count - len(due)} of {plural(self.count, 'shard')} ended")
            self._pause(min(_SLOWEST_POLL, 0.5 + (time.monotonic() - started) / 20))
            known, waiting, again = self._jobs(), [], []
            for shard in due:
                job, results = self._job(shard, known), shard.results()
                if job and not job.has_ended:
                    self._tell(shard, _activity(job, results))
                    waiting.append(shard)
                elif results and results.is_complete:
                    self._tell(shard, f"finished: {results.summary().outcome}")
                elif self._should_resubmit(shard, job, results):
                    again.append(shard)
            self._submit(again)
            due = waiting + again

    def _tell(self, shard: _Shard, words: str) -> None:
        if words != shard.said:
            shard.said = words
            self.progress.say(f"shard {shard.number}: {words}")

    def _should_resubmit(self, shard: _Shard, job: Job | None, results: RunResults | None) -> bool:
        log = self.queue.log(self._submission.jobs[shard.number])
        lines = log.read_text(errors="replace").splitlines()[-30:] if log.exists() else []
        errors = [line.removeprefix(PREFIX) for line in lines if line.startswith(PREFIX)]
        state = job.state.lower().replace("_", " ") if job else "gone"
        shard.idle_jobs = 0 if _progress(results) > shard.progress else shard.idle_jobs + 1
        if state == "cancelled":
            cause = "its job was cancelled"
        elif not (job or log.exists()):  # Slurm forgets an array's waiting task at once
            cause = "its job was cancelled before it started"
        elif state == "failed" and errors and errors[-1] != INTERRUPTED:
            cause = errors[-1]
        elif shard.idle_jobs >= _MOST_IDLE_JOBS:
            cause = f"{_MOST_IDLE_JOBS} jobs in a row measured nothing, the last ending as {state}"
            cause += "; raise slurm.time" if state == "timeout" else ""
        else:
            self._tell(shard, f"its job ended early ({state}), and is queued again")
            return True
        self._faults.append(f"shard {shard.number}: {cause} (log: {shown(log)})")
        self._tell(shard, cause)
        return False

    def _cancel(self) -> None:
        def going() -> list[str]:
            known = self.queue.jobs()
            ours = self._submission.jobs.values()
            return [j for j in ours if known is None or (j in known and not known[j].has_ended)]

        with interrupts.deferred():
            if not (jobs := going() if self._submission.jobs else []):
                return
            is_cancelled, deadline = self.queue.cancel(jobs), time.monotonic() + _CANCELLING
            while is_cancelled and going() and time.monotonic() < deadline:
                time.sleep(0.3)
            self.progress.say(
                f"cancelled job {brief(jobs)}"
                if is_cancelled
                else f"Slurm does not answer; end the jobs with: scancel {' '.join(jobs)}"
            )


def _activity(job: Job, results: RunResults | None) -> str:
    if job.state != "RUNNING":
        return f"pending ({job.place})" if job.state == "PENDING" else job.state.lower()
    rounds = results.done.rounds.values() if results else ()
    return f"running on {job.place}" + (f", round {max(rounds)}" if rounds else "")
