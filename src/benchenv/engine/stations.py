"""Sets up each side of a run, and records what it is made of."""

import contextlib
import dataclasses
from collections.abc import Mapping
from pathlib import Path

from benchenv import gpu
from benchenv.engine import devices, replicas
from benchenv.engine.ledger import Ledger, storable
from benchenv.engine.plan import Plan, Reference
from benchenv.engine.sides import Station
from benchenv.engine.snapshots import Snapshot
from benchenv.environments import locks
from benchenv.environments.environment import Environment
from benchenv.environments.provision import provisioned
from benchenv.environments.workshop import Workshop
from benchenv.errors import ProvisionError
from benchenv.files import slug, write_atomically
from benchenv.processes.reactor import Reactor
from benchenv.results import records
from benchenv.results.records import WORKING, Side
from benchenv.wording import brief


def locks_folder(side: Side) -> str:
    return f"locks/{slug(side.short_source)}" if side.is_past else "locks"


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

    def stations(self) -> dict[Side, Station]:
        """Provisions and prepares each side. One that cannot be made does not cost the others."""
        plan, sources = self.plan, Snapshot.of(self.plan.project)
        self._archive(WORKING, sources)
        for side in (side for side in plan.sides if not side.is_past):
            self._provision(side)
        if plan.reference:
            self._add_reference(plan.reference, sources)
        for station in self._stations.values():
            self.ledger.observer.doing(f"preparing {station.side.label}")
            station.prepare()
        return self._stations

    def _archive(self, source: str, snapshot: Snapshot) -> None:
        if (size := snapshot.size()) > self.plan.project.sources_limit:
            self.ledger.note(
                f"the {source[:14]} sources are {size / 1e6:,.1f} MB, so they are not kept for "
                "`reproduce`; have git ignore large files, or raise sources-limit"
            )
            return
        self.ledger.observer.doing("keeping the sources")
        file = f"sources/{slug(source[:14])}.tar.gz"
        snapshot.archive(self.ledger.folder / file, self.scratch)
        self.ledger.record(records.Archived(source, file, snapshot.layout))

    def _add_reference(self, reference: Reference, sources: Snapshot) -> None:
        side = reference.side
        if today := self._stations.get(Side(side.toolchain)):
            same = reference.redundant_if
            if same and same == (today.environment.identity, sources.fingerprint()):
                self.ledger.record(records.Withdrawn(side))
                self.ledger.note(
                    f"neither lock nor source has changed since {side.source} was saved, "
                    "so there is nothing to compare"
                )
                return
            for name in replicas.lend_locks(
                reference.project, side.toolchain, today.environment.locks
            ):
                self.ledger.note(f"{side.short_source} has no lock {name}, so it has today's")
        if reference.snapshot:
            self._archive(side.source, reference.snapshot)
        self._provision(side, reference.versions)

    def _provision(self, side: Side, saved: Mapping[str, str] | None = None) -> None:
        ledger, observer, request = self.ledger, self.ledger.observer, self.plan.request
        project = self.plan.project_of(side)
        # A stale lock in the past is not the user's to mend, and only a copy of it changes.
        locked = request.locked and not side.is_past
        shop = Workshop(
            project,
            self._reactor,
            observer.say,
            ledger.note,
            observer.doing,
            locked,
            request.offline,
        )
        observer.doing(f"provisioning {side.label}")
        log = ledger.folder / "logs" / f"{slug(side.label)}.provision.log"
        toolchain = project.toolchain(side.toolchain)
        try:
            if self.gpus:
                devices.check_recipe(project.with_wheel_replaced(toolchain), self.gpus)
            environment = self.resources.enter_context(provisioned(shop, toolchain, log))
            if saved and toolchain.interpreter and (changed := _changes(saved, environment)):
                raise ProvisionError(
                    f"its interpreter has changed since it was saved ({changed}), and cannot be "
                    "rebuilt; save the baseline again, or give --against none"
                )
            if self.gpus:
                devices.run_kernel(shop, environment, log)
        except ProvisionError as error:
            path = ledger.relative(error.log) if error.log else None
            ledger.record(records.Unprovisioned(side, storable(error.cause), path))
            return
        self._record(side, environment)
        self._stations[side] = Station(side, environment, self.plan, self._reactor, ledger.folder)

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
    return brief(locks.changes(old, new))
