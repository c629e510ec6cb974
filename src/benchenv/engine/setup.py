"""Sets up each side of a run, and records what it is made of."""

import contextlib
import dataclasses
import itertools
import os
from collections.abc import Mapping
from pathlib import Path

from benchenv import gpu
from benchenv.engine import devices, inputs, replicas
from benchenv.engine.keeping import Keeping
from benchenv.engine.ledger import Ledger
from benchenv.engine.plan import Plan, Reference
from benchenv.engine.resumption import locks_folder, refuse
from benchenv.engine.snapshots import Snapshot
from benchenv.engine.stations import Station, not_prepared_again
from benchenv.engine.tracing import Tracing
from benchenv.environments import caches, guards, project_locks
from benchenv.environments.environment import Environment
from benchenv.environments.provision import provisioned
from benchenv.environments.targets import Target
from benchenv.environments.workshop import Workshop
from benchenv.errors import Declined, ProvisionError
from benchenv.files import slug, write_atomically
from benchenv.processes.reactor import Reactor
from benchenv.processes.secrets import storable
from benchenv.results import records
from benchenv.results.records import Side
from benchenv.wording import brief, differing
from benchenv.worker.outcomes import Skip


@dataclasses.dataclass
class Setup:
    plan: Plan
    gpus: gpu.Gpus | None
    ledger: Ledger
    resources: contextlib.ExitStack
    scratch: Path

    def __post_init__(self) -> None:
        self._reactor = Reactor(self.ledger.observer.refresh)
        self._stations: dict[Side, Station] = {}
        self.keeping = Keeping(self.plan, self.ledger, self.scratch)

    def stations(self) -> tuple[dict[Side, Station], Tracing]:
        """Provisions and prepares each side."""
        self.provision()
        tracing = Tracing(self._stations, self.ledger, self.keeping)
        for station in self._stations.values() if not self.ledger.tally.is_complete else ():
            self._prepare(station, tracing)
        return self._stations, tracing

    def provision(self) -> None:
        """A side that cannot be made does not cost the others."""
        plan, tally = self.plan, self.ledger.tally
        self.keeping.begin()
        self.resources.callback(self.keeping.finish)
        for side in (side for side in plan.sides if not side.is_past):
            self._provision(side)
        if plan.reference and plan.reference.side in tally.sides:
            self._add_reference(plan.reference, plan.sources)

    def _prepare(self, station: Station, tracing: Tracing) -> None:
        side, ledger = station.side, self.ledger
        caches.drop_unfinished(station.environment.variables)
        # A replica is a fresh copy, without what was prepared in the last one.
        if not station.project.hosting:
            station.prepared = {case for case in ledger.tally.histories if case[1].side == side}
            if side in ledger.tally.done.prepared:
                return
        ledger.observer.doing(f"preparing {side.label}")
        # They run in the project's folder, which other shards and runs share.
        is_shared = self.plan.suite.prepare and not side.is_past
        guard = guards.exclusive(self._shop(side), "the project's folder", "prepare")
        with guard if is_shared else contextlib.nullcontext():
            has_prepared = tracing.prepare(station)
        if has_prepared:
            if side not in ledger.tally.done.prepared:
                ledger.record(records.Prepared(side))
        elif station.broken and side in ledger.tally.done.prepared:
            raise not_prepared_again(side, *station.broken)

    def _add_reference(self, reference: Reference, sources: Snapshot) -> None:
        side = reference.side
        if today := self._stations.get(Side(side.toolchain)):
            same = reference.redundant_if
            is_open = side not in self.ledger.tally.provisioned
            if same and is_open and same == (today.environment.identity, sources.fingerprint()):
                self.ledger.record(records.Withdrawn(side))
                self.ledger.caveat(
                    f"neither lock nor source has changed since {side.source} was saved, "
                    "so there is nothing to compare"
                )
                return
            for note in replicas.lend_locks(reference.project, side, today.environment.locks):
                self.ledger.note(note)
        if reference.snapshot:
            self.keeping.keep_reference(side, reference.snapshot)
        self._provision(side, reference.versions)
        if today and (past := self._stations.get(side)):
            self._tell_unfollowed_moves(past, today)

    def _tell_unfollowed_moves(self, past: Station, today: Station) -> None:
        files = (*project_locks.NAMES, *project_locks.OTHERS)
        try:
            target = Target.of(today.environment.toolchain)
            old, new = (
                project_locks.read(s.project, target, files).versions for s in (past, today)
            )
        except ProvisionError:
            return  # a file that the toolchain follows has been reported already
        had, has = (each.environment.inventory.packages for each in (past, today))
        deps = {dep.package for dep in today.environment.deps.values()}
        moved = [name for name in old if new.get(name, old[name]) != old[name] and name not in deps]
        if names := [f"{n} {has[n]}" for n in moved if n in has and has[n] == had.get(n)]:
            self.ledger.caveat(
                f"the project's own lock moves packages that both sides still share "
                f"({brief(names)}), so that is not measured; pin them in the toolchain"
            )

    def _shop(self, side: Side) -> Workshop:
        ledger, request = self.ledger, self.plan.request
        return Workshop(
            self.plan.project_of(side),
            self._reactor,
            ledger.observer.say,
            ledger.note,
            ledger.observer.doing,
            # A stale lock in the past is not the user's to mend, and only a copy of it changes.
            request.locked and not side.is_past,
            request.offline,
            holds_still=side in ledger.tally.provisioned,
        )

    def _provision(self, side: Side, saved: Mapping[str, str] | None = None) -> None:
        ledger, observer = self.ledger, self.ledger.observer
        project, earlier = self.plan.project_of(side), ledger.tally.provisioned.get(side)
        if not earlier and ledger.tally.histories:
            return  # the others have had rounds without it, so it has nothing to take turns with
        shop = self._shop(side)
        observer.doing(f"provisioning {side.label}")
        log = ledger.folder / "logs" / f"{slug(side.label)}.provision.log"
        toolchain = project.toolchain(side.toolchain)
        try:
            if self.gpus:
                devices.check_recipe(project.recipe_for(toolchain), self.gpus)
            environment = self.resources.enter_context(provisioned(shop, toolchain, log))
            if saved and toolchain.interpreter and (changed := _changes(saved, environment)):
                raise ProvisionError(
                    f"its interpreter has changed since it was saved ({changed}), and cannot be "
                    "rebuilt; save the baseline again, or give --against none"
                )
            if self.gpus:
                devices.run_kernel(shop, environment, log)
        except ProvisionError as error:
            if earlier:
                raise  # not recorded, so that the run can still be resumed
            self._do_without(side, error)
            return
        if not earlier:
            self._record(side, environment)
        elif changed := _changes({"python": earlier.python, **earlier.packages}, environment):
            refuse(ledger.folder, [f"the packages of {side.label} changed ({changed})"])
        station = Station(side, environment, self.plan, self._reactor, ledger.folder, self.scratch)
        imported = ledger.tally.done.imported[side]
        station.modules = {os.path.realpath(inputs.path_of(name, project)) for name in imported}
        self._stations[side] = station
        if not side.is_past and not ledger.tally.is_complete:
            self.keeping.add_built(environment)

    def _do_without(self, side: Side, error: ProvisionError) -> None:
        ledger = self.ledger
        # A reference that quietly dropped out would leave a gate with nothing to fail on.
        if isinstance(error, Declined) and not side.is_past:
            arms = [arm for arm in ledger.tally.arms if arm.side == side]
            for planned, arm in itertools.product(self.plan.cases, arms):
                ledger.stop(planned.case, arm, Skip(error.cause))
        else:
            path = ledger.relative(error.log) if error.log else None
            ledger.record(records.Unprovisioned(side, storable(error.cause), path))

    def _record(self, side: Side, environment: Environment) -> None:
        ledger, inventory, torch = self.ledger, environment.inventory, environment.inventory.torch
        for name, text in environment.locks.items():
            write_atomically(ledger.folder / locks_folder(side) / name, text)
        entry = records.Provisioned(
            side=side,
            environment=environment.id,
            python=inventory.python,
            packages=inventory.packages,
            lock=None
            if environment.toolchain.interpreter
            else f"{locks_folder(side)}/{next(iter(environment.locks))}",
            torch={name: getattr(torch, name) for name in ("version", "variant", "commit")}
            if torch
            else None,
            deps={
                name: {"commit": dep.commit, "sources": dep.sources}
                for name, dep in environment.deps.items()
            },
        )
        ledger.record(entry)
        first = next(iter(ledger.tally.provisioned.values()))
        ours, theirs = ((found.torch or {}).get("variant") for found in (entry, first))
        if ours and theirs and ours != theirs:
            ledger.note(
                f"{side.label} has torch's {ours} build and {first.side.label} its {theirs} build, "
                "which is a difference beside the version"
            )
        then = self.plan.reproduces.provisioned.get(side) if self.plan.reproduces else None
        if then and (changed := _changes({"python": then.python, **then.packages}, environment)):
            ledger.note(f"{side.label} is not as it was in the first run: {changed}")


def _changes(then: Mapping[str, str], environment: Environment) -> str:
    """Deps are left out, since their versions may come from git's history."""
    now = {"python": environment.inventory.python, **environment.inventory.packages}
    deps = {dep.package for dep in environment.deps.values()}
    old, new = ({n: v for n, v in found.items() if n not in deps} for found in (then, now))
    return brief(differing(old, new))
