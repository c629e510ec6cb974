"""Shows a run as it goes: a live line on a terminal, plain lines anywhere else."""

import contextlib
import time
from collections.abc import Iterator
from pathlib import Path

from rich.live import Live
from rich.text import Text

from benchenv.analysis.results import RunResults
from benchenv.files import see_log
from benchenv.model import records
from benchenv.model.cases import Arm, Case
from benchenv.model.summary import ArmId
from benchenv.reports import units
from benchenv.reports.findings import arm_name
from benchenv.reports.terminal import Terminal
from benchenv.reports.terminal.forecast import Forecast
from benchenv.wording import plural, printable

_REDRAW = 0.25
_EARLY_FIGURE = 3.0  # a case that takes longer than this shows eager's warm-up time meanwhile
_HEARTBEAT = 30.0  # CI services end a job that stays silent
_WARM_SHARE = 0.15  # about what is left of a cold compile once its cache is warm


@contextlib.contextmanager
def progress_on(terminal: Terminal, quiet: bool = False) -> Iterator["TerminalProgress"]:
    """With `quiet`, it shows only the live line. That suits the steps of a bisection."""
    if not terminal.is_terminal or terminal.is_dumb_terminal:
        yield TerminalProgress(terminal, None, quiet)
        return
    # No refreshing thread: it would draw while a block is being timed.
    with Live(console=terminal, auto_refresh=False, transient=True) as live:
        yield TerminalProgress(terminal, live, quiet)


class TerminalProgress:
    def __init__(self, terminal: Terminal, live: Live | None, quiet: bool) -> None:
        self._quiet = quiet
        self._terminal = terminal
        self._live = live
        self._forecast = Forecast()
        self._started = self._drawn = self._spoke = self._case_since = time.monotonic()
        self._round = self._rounds = self._position = self._count = self._sides = 0
        self._cases: dict[str, Case] = {}
        self._case = self._activity = self._stage = ""
        self._early: list[str] = []
        self._previewed: set[str] = set()

    def say(self, text: str, style: str = "") -> None:
        if not self._quiet:
            self.tell(text, style)

    def tell(self, text: str, style: str = "") -> None:
        self._spoke = time.monotonic()
        self._terminal.show(text, style)

    def begin(self, stage: str) -> None:
        """Names the next run, for a command that makes several."""
        self._stage, self._round = f"{stage}: ", 0

    def doing(self, text: str) -> None:
        self._activity = text

    def _time_left(self) -> str:
        left = self._forecast.seconds_left()
        if left is None:
            return ""
        # Only the rounds themselves can tell how many more a verdict will need.
        return f", {'at least' if self._sides > 1 else 'about'} {units.clock(max(1, left))} left"

    def _place(self) -> str:
        total = f"/{self._rounds}" if self._round <= self._rounds else ""
        return f"round {self._round}{total}, case {self._position}/{self._count}"

    def refresh(self) -> None:
        now = time.monotonic()
        if now - self._drawn < _REDRAW:
            return
        self._drawn = now
        while self._early and now - self._case_since > _EARLY_FIGURE:
            self.say(self._early.pop(0), "dim")
        where = f"{self._place()}{self._time_left()}: {self._case} " if self._round else ""
        elapsed = units.clock(now - self._started)
        status = printable(f"[{elapsed}] {self._stage}{where}{self._activity}")
        if self._live:
            self._live.update(Text(status, "cyan", no_wrap=True, overflow="ellipsis"), refresh=True)
        elif now - self._spoke > _HEARTBEAT:
            self.tell(status)

    def round_started(self, number: int, cases: list[str], planned_rounds: int) -> None:
        self._forecast.start_round(cases, max(0, planned_rounds - number))
        self._round, self._rounds = number, planned_rounds
        self._position, self._count, self._case = 0, len(cases), ""
        self.doing("starting interpreters")
        if number <= planned_rounds:
            self.say(f"round {number} of {planned_rounds}{self._time_left()}", "bold")
        else:
            self.say(f"round {number}, for {plural(len(cases), 'undecided case')}", "bold")

    def inspecting(self, number: int, cases: list[str]) -> None:
        self._round = 0
        self.say(
            f"sample {number} of the metrics that are not timed, for {plural(len(cases), 'case')}",
            "bold",
        )

    def case_started(self, case: str) -> None:
        self._forecast.start_case(case)
        self._position += 1
        self._case, self._case_since, self._early = case, time.monotonic(), []

    def first_figure(self, case: str, arm: Arm, seconds: float) -> None:
        if (name := arm_name(self._sides, case, ArmId.of(arm))) not in self._previewed:
            self._previewed.add(name)
            self._early.append(f"  {name}: about {units.duration(seconds)} in warm-up")

    def recorded(self, entry: records.Entry, results: RunResults, folder: Path) -> None:
        match entry:
            case records.Started():
                self._sides, self._round, self._forecast = len(results.sides), 0, Forecast()
                self._cases = {case.name: case for case in entry.cases}
                if results.is_collected or not any(case.origin for case in entry.cases):
                    self._announce(results.started)
            case records.Collected():
                self._announce(results.started)
            case records.Withdrawn():
                self._sides -= 1
            case records.Noted():
                self.say(f"note: {entry.text}", "yellow")
            case records.Provisioned():
                torch = f", torch {entry.torch['version']}" if entry.torch else ""
                self.say(f"{entry.side.label}: Python {entry.python}{torch}")
            case records.Unprovisioned():
                self.say(f"{entry.side.label}: its environment could not be made", "red")
            case records.Stopped() if entry.log:
                name = arm_name(self._sides, entry.case, ArmId.of(entry.arm))
                log = "" if entry.status == "skipped" else see_log(folder, entry.log)
                self.say(f"  {name}: {entry.status}: {entry.reason}{log}", "red" if log else "dim")
            case records.Timed() | records.TimedValues():
                self._show_rounds(records.rounds_in(entry), results)

    def _announce(self, run: records.Started) -> None:
        self._cases = {case.name: case for case in run.cases}
        cases = plural(len(run.cases), "case")
        if shard := run.shard:
            cases = f"shard {shard.number} of {shard.count}, with {cases} of {len(shard.cases)}"
        self.say(f"{cases}; {', '.join(run.backends)}")

    def _show_rounds(self, rounds: list[records.Timed], results: RunResults) -> None:
        for timed in rounds:
            self._show_round(timed, results)

    def _show_round(self, timed: records.Timed, results: RunResults) -> None:
        self._early = []
        for timing in timed.timings:
            if timing.compile_cache == "cold":
                spared = timing.metrics["compile_time"].value * (1 - _WARM_SHARE)
                self._forecast.discount(spared / results.started.settings.jobs)
        if timed.round > 1:
            return
        figures = []
        for arm in (timing.arm for timing in timed.timings):
            name = f"{arm.backend} on {arm.side.label}" if self._sides > 1 else arm.backend
            figures.append(
                f"{name} {units.main_figure(results.result(self._cases[timed.case], arm))}"
            )
        progress = "" if self._live else f"  [{self._position}/{self._count}{self._time_left()}]"
        self.say(f"  {timed.case}: {', '.join(figures)}{progress}")
