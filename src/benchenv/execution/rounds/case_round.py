"""One case in one round: start its arms, let them take turns, end them, record."""

import contextlib
import dataclasses
import functools
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

import msgspec

from benchenv.devices.nvidia_monitor import Watch
from benchenv.environments import caches
from benchenv.execution.recorder import Recorder
from benchenv.execution.rounds.compilers import Compilers
from benchenv.execution.rounds.output_check import OutputCheck
from benchenv.execution.rounds.turns import TimedArm, take_turns
from benchenv.execution.sides import SideSetup, lacks_artifact, not_prepared_again
from benchenv.execution.tracing.tracer import Tracing
from benchenv.execution.workers import specs
from benchenv.execution.workers.arms import LiveArm, ParentDied
from benchenv.model import records
from benchenv.model.records import Arm, MetricValue, Side
from benchenv.planning.cases import PlannedCase
from benchenv.planning.plan import Plan
from benchenv.processes import interrupts
from benchenv.processes.secrets import cleansed
from benchenv.sources import digests
from benchenv.worker.backends import Backend
from benchenv.worker.outcomes import PREPARING, Stop, is_short_of_room
from benchenv.worker.spec import Spec


@dataclasses.dataclass
class Round:
    """What the case_rounds of one round share."""

    number: int
    plan: Plan
    setups: Mapping[Side, SideSetup]
    recorder: Recorder
    scratch: Path
    clock: Callable[[], float]
    outputs: OutputCheck
    tracing: Tracing
    watch: Watch | None = None
    is_recorded: bool = True  # False if it only settles whether outputs changed


class _CrowdedError(Exception):
    """An arm found no room on the GPU beside the others."""


class CaseRound:
    def __init__(self, within: Round, planned: PlannedCase, arms: Sequence[Arm]) -> None:
        self.within = within
        self.plan = within.plan
        self.recorder = within.recorder
        self.setups = within.setups
        self.round = within.number
        self.planned = planned
        self.case = planned.case
        self.arms = arms
        self.live: list[LiveArm] = []
        self._entered: list[TimedArm] | None = None  # the arms that were started ahead
        self._replays = len(arms)  # how often it may start over, after a parent was taken down
        self._apart = self.case.name in self.recorder.results.apart
        self._reading: records.GpuReading | None = None
        self._has_outputs = False
        wanted = [] if self.plan.in_place_of_turns else within.outputs.arms_wanted(self.case)
        self._observed = wanted if set(wanted) <= set(arms) else []

    def _backend(self, arm: Arm) -> Backend:
        return self.plan.project_of(arm.side).backends[arm.backend]

    @property
    def compiles_in_parallel(self) -> bool:
        is_python = not any(self.planned.on(arm.side).scenario.command for arm in self.arms)
        return (
            is_python and not self._apart and any(self._backend(arm).parallel for arm in self.arms)
        )

    def memory(self) -> int:
        return sum(timed.ready.get("peak", 0) for timed in self._entered or ())

    def _in_order(self) -> list[Arm]:
        # Eager goes first, since the others are checked against it. Beyond that, being started
        # first must not favour one side in every round.
        stopped = self.recorder.results.stopped
        arms = [arm for arm in self.arms if (self.case.name, arm) not in stopped]
        return sorted(random.sample(arms, len(arms)), key=lambda arm: arm.backend != "eager")

    def enter(self, compilers: Compilers) -> None:
        """Starts its arms ahead of `play`. They build one by one, and compile side by side."""
        self.within.tracing.before_case(self.planned, self.round)
        self._entered = []
        for arm in self._in_order():
            backend = self._backend(arm)
            (compilers.await_all if backend.tunes else compilers.await_room)()
            staged = backend.parallel or bool(compilers.at_work)
            # Whichever arm took a parent down, `play` will find out by starting them one by one.
            with contextlib.suppress(ParentDied):
                if timed := self._start(arm, staged, ahead=True):
                    self._entered.append(timed)
                    if backend.parallel:
                        compilers.add(timed.live, functools.partial(self._collect, timed))
                    elif staged:
                        timed.live.let_work()
                        self._collect(timed)
                    else:
                        self._hold(timed)

    def _collect(self, timed: TimedArm) -> None:
        try:
            timed.ready = timed.live.collect()
            timed.live.pause()
        except Stop as stop:
            if timed.live.parent.is_alive():
                self._drop(timed, stop)

    def play(self) -> None:
        self.within.tracing.before_case(self.planned, self.round)
        while True:
            timings: list[records.Timing] = []
            try:
                timings = self._alternate() if self._apart else self._measure()
                break
            except _CrowdedError:
                self._apart = True
            except ParentDied:
                self._replays -= 1
                self._entered = None
            finally:
                with self._ending(self.live):
                    if timings and self.within.is_recorded:
                        self._record(timings)
        if self._observed:
            self.within.outputs.after_round(self.case, self._has_outputs)

    def _record(self, timings: list[records.Timing]) -> None:
        name, elapsed = self.case.name, round(self.within.clock(), 3)
        if crowded := self._apart and self.case.interleave:
            self.recorder.note(
                f"the arms of {name} do not fit on the GPU together, so they ran one at a time, "
                "as with interleave = false"
            )
        self.recorder.record(
            records.Timed(name, self.round, timings, elapsed, crowded, self._reading)
        )

    def end(self) -> None:
        with self._ending(self.live):
            pass

    def _measure(self) -> list[records.Timing]:
        entered, arms = {timed.arm: timed for timed in self._entered or ()}, []
        for arm in self._in_order():
            if timed := self._warm_up(entered[arm]) if arm in entered else self._start(arm):
                arms.append(timed)
                self._hold(timed)
        arms = self._take_turns(arms)
        arms.sort(key=lambda timed: self.arms.index(timed.arm))
        return [timing for timed in arms if (timing := self._finish(timed))]

    def _warm_up(self, timed: TimedArm) -> TimedArm | None:
        try:
            if "estimate" not in timed.ready:
                timed.ready = timed.live.ask({"do": "warm up"})
        except Stop as stop:
            self._drop(timed, stop)
            return None
        return timed

    def _take_turns(self, arms: list[TimedArm]) -> list[TimedArm]:
        if self.case.figure:  # its one call was made as it got ready
            return [dataclasses.replace(p, blocks=[p.ready["estimate"]]) for p in arms]
        if self.plan.in_place_of_turns:
            return self.plan.in_place_of_turns(arms, self._drop)
        progress = self.recorder.progress
        progress.doing("timing")
        if watch := self.within.watch:
            watch.mark()
        arms = take_turns(arms, self.plan.settings, random.Random(), self._drop, progress.refresh)
        # Of arms that ran apart, a throttled one is the one to tell of.
        if arms and watch and not getattr(self._reading, "throttling", 0):
            self._reading = watch.read(arms[0].ready.get("gpu"))
        return arms

    def _alternate(self) -> list[records.Timing]:
        """One arm alive at a time. The sides swap places each round, which cancels a drift."""
        sides = list(dict.fromkeys(arm.side for arm in self.arms))[:: 1 if self.round % 2 else -1]
        timings: list[records.Timing | None] = []
        for arm in sorted(self._in_order(), key=lambda arm: sides.index(arm.side)):
            if timed := self._start(arm):
                self._hold(timed)
                timings += map(self._finish, self._take_turns([timed]))
            self.end()
        return sorted(filter(None, timings), key=lambda timing: self.arms.index(timing.arm))

    def _hold(self, timed: TimedArm) -> None:
        if len(self.arms) > 1 or self._entered is not None:
            timed.live.pause()
        if self.round == 1 and timed.arm.backend == "eager":
            self.recorder.progress.first_figure(self.case.name, timed.arm, timed.ready["estimate"])

    def _start(self, arm: Arm, staged: bool = False, ahead: bool = False) -> TimedArm | None:
        setup, own, recorder = self.setups[arm.side], self.planned.on(arm.side), self.recorder
        checked = any(other.side == arm.side and other.backend != "eager" for other in self.arms)
        setup.open(self.round)  # anew, if an earlier arm took the parent down with it
        setup.await_parent(self.round)
        if setup.broken:
            recorder.stop(self.case, arm, *setup.broken)
            return None
        try:
            parent = setup.parent_of(own)
        except Stop as stop:
            interrupts.await_own_signal(stop)
            log_path = setup.collection_log(str(own.case.origin))
            # Or each of them would wait for the same end again.
            for other in self.plan.cases:
                if other.on(arm.side).case.origin == own.case.origin:
                    recorder.stop(other.case, arm, stop, log_path)
            return None
        whose = f" for {self.case.name}" * ahead
        recorder.progress.doing(f"preparing {arm.backend} on {arm.side.label}{whose}")
        scratch = self.within.scratch
        try:
            spec = specs.spec_for(setup, own, arm, scratch, self.round, checked)
        except KeyError as error:
            recorder.stop(self.case, arm, lacks_artifact(error))
            return None
        spec = dataclasses.replace(self._for_this_case_round(spec, arm), staged=staged)
        path = recorder.folder / "logs" / f"{specs.arm_path(own, arm)}.log"
        live = setup.new_arm(parent, self.planned, spec, path, f"round {self.round}")
        self.live.append(live)
        timed, fresh = TimedArm(arm, live, {}), specs.variables_for(setup, own, arm, scratch)
        try:
            timed.ready = live.start(spec, fresh)
        except Stop as stop:
            if stop.reason.startswith(PREPARING) and recorder.results.rounds(self.case, arm):
                raise not_prepared_again(arm.side, stop, path) from None
            if ahead and not live.parent.is_alive():
                raise ParentDied(stop.status, stop.reason) from None
            self._drop(timed, stop)
            return None
        setup.prepared.add((self.case.name, arm))
        return timed

    def _for_this_case_round(self, spec: Spec, arm: Arm) -> Spec:
        spec = dataclasses.replace(spec, is_solitary=spec.is_solitary or self._apart)
        if arm not in self._observed:
            return spec
        file = self.within.outputs.file_for(self.case, arm)
        return dataclasses.replace(spec, observation=file, checks_last_call=True)

    def _finish(self, timed: TimedArm) -> records.Timing | None:
        try:
            answer = timed.live.ask({"do": "finish"})
        except Stop as stop:
            self._drop(timed, stop)
            return None
        self._note_modules(timed.arm, answer.get("modules", []))
        self._has_outputs |= answer.get("has_outputs", False)
        if doubt := answer.get("doubt"):
            remedy = "have the benchmark consume it"
            self.recorder.doubt(self.case.name, f"{doubt}; {remedy}", hides_only=True)
        ready = cleansed(timed.ready)
        metrics = {
            name: MetricValue(**metric) for name, metric in cleansed(answer["metrics"]).items()
        }
        if ready.get("compile_seconds") is not None:
            metrics["compile_time"] = MetricValue(ready["compile_seconds"], "second")
        return records.Timing(
            arm=timed.arm,
            blocks=timed.blocks,
            calls=timed.calls,
            threads=ready.get("threads", self.plan.settings.threads),
            pinned=timed.pinned,
            inputs=ready.get("inputs", []),
            compile_cache=ready.get("compile_cache"),
            metrics=metrics,
            notes=cleansed(answer.get("notes", [])),
            log=self.recorder.relative(timed.live.log.path),
            sketch=msgspec.convert(cleansed(answer.get("sketch")), records.OutputSample | None),
            precision=ready.get("precision", {}),
            device=ready.get("device"),
            group=cleansed(answer.get("group")),
            extra_info=cleansed(answer.get("extra_info", {})),
        )

    def _note_modules(self, arm: Arm, modules: list[str]) -> None:
        setup = self.setups[arm.side]
        if not arm.side.is_past and (new := sorted(set(modules) - setup.modules)):
            files = digests.states(map(Path, new), setup.project)
            self.recorder.record(records.Imported(arm.side, files))
        setup.modules.update(modules)

    def _drop(self, timed: TimedArm, stop: Stop) -> None:
        if isinstance(stop, ParentDied) and self._replays:
            raise stop
        if self.within.watch and len(self.live) > 1 and is_short_of_room(stop):
            raise _CrowdedError
        interrupts.await_own_signal(stop)
        self._note_modules(timed.arm, timed.live.modules_at_failure)
        with self._ending([timed.live]):
            self.recorder.stop(self.case, timed.arm, stop, timed.live.log.path)
        if stop.status in ("timeout", "crashed"):
            caches.drop_unfinished(self.setups[timed.arm.side].environment.variables)

    @contextlib.contextmanager
    def _ending(self, arms: Sequence[LiveArm]) -> Iterator[None]:
        self.live = [live for live in self.live if live not in arms]
        with contextlib.ExitStack() as ending:
            for live in arms:
                ending.callback(live.close)
            for parent in {live.parent for live in arms}:
                pids = [live.pid for live in arms if live.parent is parent and live.pid]
                ending.enter_context(parent.ending(pids))
            yield
