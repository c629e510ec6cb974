"""One case in one round: start its arms, let them take turns, end them, record."""

import contextlib
import os
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

import msgspec

from benchenv.config import placeholders
from benchenv.engine.arms import Bereft, Bounds, LiveArm
from benchenv.engine.ledger import Ledger, cleansed
from benchenv.engine.plan import Plan, PlannedCase
from benchenv.engine.sides import Station, forks, lacks_artifact
from benchenv.engine.turns import Player, take_turns
from benchenv.environments import caches
from benchenv.files import remove, slug
from benchenv.processes import interrupts
from benchenv.processes.logs import Log
from benchenv.processes.secrets import storable
from benchenv.results import records
from benchenv.results.records import Arm, Metric, Side
from benchenv.worker.outcomes import Stop
from benchenv.worker.spec import Spec

_LONGEST_WARM_UP = 0.05


class Bout:
    def __init__(
        self,
        plan: Plan,
        planned: PlannedCase,
        round_number: int,
        stations: Mapping[Side, Station],
        ledger: Ledger,
        scratch: Path,
    ) -> None:
        self.plan = plan
        self.planned = planned
        self.case = planned.case
        self.round = round_number
        self.stations = stations
        self.ledger = ledger
        self.scratch = scratch
        self.rng = random.Random()
        self.live: list[LiveArm] = []
        self._replays = 0  # how often it may yet start over, after an arm took a parent down

    def play(self, arms: Sequence[Arm], clock: Callable[[], float]) -> None:
        self._replays = len(arms)
        while arms:
            timings: list[records.Timing] = []
            try:
                timings = self._measure(arms) if self.case.interleave else self._alternate(arms)
                return
            except Bereft:
                self._replays -= 1
                stopped = self.ledger.tally.stopped
                arms = [arm for arm in arms if (self.case.name, arm) not in stopped]
            finally:
                with self._ending(self.live):
                    if timings:
                        elapsed = round(clock(), 3)
                        self.ledger.record(
                            records.Timed(self.case.name, self.round, timings, elapsed)
                        )

    def _measure(self, arms: Sequence[Arm]) -> list[records.Timing]:
        # Eager goes first, since the others are checked against it. Beyond that, being started
        # first must not favour one side in every round.
        shuffled = self.rng.sample(arms, len(arms))
        players: list[Player] = []
        for arm in sorted(shuffled, key=lambda arm: arm.backend != "eager"):
            if player := self._start(arm, arms):
                players.append(player)
                self._hold(player, len(arms))
        observer = self.ledger.observer
        observer.doing("timing")
        players = take_turns(players, self.plan.settings, self.rng, self._drop, observer.refresh)
        players.sort(key=lambda player: arms.index(player.arm))
        return [timing for player in players if (timing := self._finish(player))]

    def _alternate(self, arms: Sequence[Arm]) -> list[records.Timing]:
        """One arm alive at a time. The sides swap places each round, which cancels a drift."""
        sides = list(dict.fromkeys(arm.side for arm in arms))[:: 1 if self.round % 2 else -1]
        observer, settings, timings = self.ledger.observer, self.plan.settings, []
        for arm in sorted(arms, key=lambda arm: sides.index(arm.side)):
            if player := self._start(arm, arms):
                self._hold(player, 1)
                observer.doing("timing")
                if take_turns([player], settings, self.rng, self._drop, observer.refresh):
                    timings.append(self._finish(player))
            with self._ending(self.live):
                pass
        return sorted(filter(None, timings), key=lambda timing: arms.index(timing.arm))

    def _hold(self, player: Player, arms: int) -> None:
        if arms > 1:
            player.live.pause()
        if self.round == 1 and player.arm.backend == "eager":
            self.ledger.observer.first_figure(self.case.name, player.arm, player.ready["estimate"])

    def _start(self, arm: Arm, arms: Sequence[Arm]) -> Player | None:
        station, own = self.stations[arm.side], self.planned.on(arm.side)
        checked = any(other.side == arm.side and other.backend != "eager" for other in arms)
        station.open(self.round)  # anew, if an earlier arm took the parent down with it
        station.await_parent(self.round)
        if station.broken:
            self.ledger.stop(self.case, arm, *station.broken)
            return None
        assert station.parent
        self.ledger.observer.doing(f"preparing {arm.backend} on {arm.side.label}")
        name = Path(slug(self.case.name), f"{slug(arm.side.label)}.{slug(arm.backend)}")
        try:
            spec = self._spec(arm, self.ledger.folder / "work" / name, checked)
        except KeyError as error:
            self.ledger.stop(self.case, arm, lacks_artifact(error))
            return None
        caches.drop_stale_locks(station.environment.variables)
        if spec.prepare:
            remove(Path(spec.workdir))  # as an attempt that was killed left it
        log = Log(
            station.reactor, self.ledger.folder / "logs" / f"{name}.log", f"round {self.round}"
        )
        live = LiveArm(
            station.reactor, station.parent, log, Bounds(self.case.timeout, own.scenario.memory)
        )
        self.live.append(live)
        player = Player(arm, live, {})
        try:
            player.ready = live.start(spec, None if forks(own) else station.fresh_variables())
        except Stop as stop:
            self._drop(player, stop)
            return None
        station.prepared.add((self.case.name, arm))
        return player

    def _spec(self, arm: Arm, workdir: Path, checked: bool) -> Spec:
        station, own = self.stations[arm.side], self.planned.on(arm.side)
        case, scenario, settings = own.case, own.scenario, self.plan.settings
        environment = station.environment
        words = station.placeholders(workdir) | {"dtype": case.dtype, "batch": case.batch}
        words |= case.params
        reference = self.scratch / f"{slug(case.name)}.{slug(arm.side.label)}.pt"
        # The work folder lasts for the whole run, so one preparation serves every round.
        stages = () if (case.name, arm) in station.prepared else scenario.prepare
        return Spec(
            folder=str(scenario.folder),
            workdir=str(workdir),
            params=case.params,
            backend=arm.backend,
            options=dict(self.plan.suite.backend_options.get(arm.backend, {})),
            device=case.device,
            dtype=case.dtype,
            batch=case.batch,
            mode=case.mode,
            timing=case.timing,
            threads=settings.threads,
            cpus=settings.cpus,
            needs=list(scenario.needs),
            has_torch=environment.inventory.has_torch,
            artifacts=environment.artifacts,
            dep_modules={
                module: str(environment.deps_site)
                for dep in environment.deps.values()
                for module in dep.modules
            },
            warm_up=min(_LONGEST_WARM_UP, settings.time / 2),
            command=placeholders.fill(scenario.command, words) if scenario.command else None,
            prepare=[placeholders.fill(stage, words) for stage in stages],
            reference=str(reference) if checked else None,
            rtol=scenario.rtol,
            atol=scenario.atol,
            sketch=self.round == 1 and len(self.ledger.tally.sides) > 1,
            own_folders=station.own_folders(),
            lists_modules=self.round == 1 and (arm.side.is_past or self.plan.is_saved),
            code=station.shelf.cache_key(scenario.name),
        )

    def _finish(self, player: Player) -> records.Timing | None:
        try:
            answer = player.live.ask({"do": "finish"})
        except Stop as stop:
            self._drop(player, stop)
            return None
        ready = cleansed(player.ready)
        metrics = {name: Metric(**metric) for name, metric in cleansed(answer["metrics"]).items()}
        if ready.get("compile_seconds") is not None:
            metrics["compile_time"] = Metric(ready["compile_seconds"], "second")
        return records.Timing(
            arm=player.arm,
            blocks=player.blocks,
            calls=player.calls,
            threads=ready.get("threads", self.plan.settings.threads),
            pinned=player.pinned,
            inputs=ready.get("inputs", []),
            compile_cache=ready.get("compile_cache"),
            metrics=metrics,
            notes=ready.get("notes", []),
            log=self.ledger.relative(player.live.log.path),
            sketch=msgspec.convert(ready.get("sketch"), records.Sketch | None),
            foreign=self._leak(player.arm, answer.get("modules", [])),
        )

    def _leak(self, arm: Arm, modules: list[str]) -> str | None:
        station = self.stations[arm.side]
        if not arm.side.is_past and (new := sorted(set(modules) - station.modules)):
            files = [storable(os.path.relpath(file, station.project.root)) for file in new]
            self.ledger.record(records.Imported(arm.side, files))
        station.modules.update(modules)
        if not station.leaks or self.round > 1:
            return None
        if self.planned.on(arm.side).scenario.command:
            return station.leaks.open_to_commands()
        return station.leaks.among(modules)

    def _drop(self, player: Player, stop: Stop) -> None:
        if isinstance(stop, Bereft) and self._replays:
            raise stop
        interrupts.await_own_signal(stop)
        with self._ending([player.live]):
            self.ledger.stop(self.case, player.arm, stop, player.live.log.path)
        if stop.status in ("timeout", "crashed"):
            caches.drop_unfinished(self.stations[player.arm.side].environment.variables)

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
