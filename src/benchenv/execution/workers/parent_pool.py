"""Starts the sides' parents: one for all of them where that is safe, and some ahead of time."""

import contextlib
import functools
import random
from collections import deque
from collections.abc import Callable, Collection, Sequence
from typing import Any

from benchenv.devices import machine
from benchenv.execution.sides import SideSetup
from benchenv.execution.workers import sharing
from benchenv.execution.workers.parents import Interpreter
from benchenv.execution.workers.specs import can_fork, forks
from benchenv.model.cases import Side
from benchenv.processes.supervised import Command
from benchenv.worker import protocol
from benchenv.worker.outcomes import Stop

# The first import of torch compiles it, perhaps on a network disk, whatever a scenario's limit is.
_LEAST_IMPORT_TIMEOUT = 120
_MOST_AT_ONCE = 4
_MEMORY_FOR_A_PARENT = 4 * 2**30  # many times its size, since the workloads need the rest

_Group = tuple[Side, ...]  # the sides of one parent


class ParentPool:
    def __init__(self, setups: Sequence[SideSetup], note: Callable[[str, str], None]) -> None:
        self._setups, self._note = {setup.side: setup for setup in setups}, note
        self._started: dict[tuple[int, _Group], Interpreter] = {}  # by seed
        self._may_preload = self._may_import_third_party = True
        self._trial_seed: int | None = None
        self.seed = 0  # the hash seed of the parents in use. 0: there are none
        self.cases = setups[0].plan.cases if setups else []  # that the next parents will start
        self.is_shared = sharing.have_one_toolchain(setups) and can_fork(setups[0].plan)
        if self.is_shared and (reason := next(sharing.obstacles(setups), None)):
            self._stop_sharing(reason)

    def _stop_sharing(self, reason: str) -> None:
        self.is_shared = False
        self._note("separate-parents", f"each side has its own parent, which is slower: {reason}")

    def _group_of(self, side: Side) -> _Group:
        return tuple(self._setups) if self.is_shared else (side,)

    def of(self, side: Side) -> Interpreter:
        return self._started[self.seed, self._group_of(side)]

    def is_alive(self, side: Side) -> bool:
        parent = self._started.get((self.seed, self._group_of(side)))
        return bool(parent and parent.is_alive())

    def entry_of(self, side: Side) -> dict[str, Any] | None:
        """What a fork needs to become a process of this side."""
        return self._entries[side] if self.is_shared else None

    @functools.cached_property
    def _entries(self) -> dict[Side, dict[str, Any]]:
        setups = list(self._setups.values())
        return {setup.side: sharing.entry_of(setup, setups) for setup in setups}

    @functools.cached_property
    def _third_party(self) -> tuple[Sequence[Sequence[str]], list[str]]:
        return sharing.third_party(list(self._setups.values()))

    @property
    def is_costly(self) -> bool:
        return any(parent.has_imports for parent in self._started.values())

    def renew(self) -> None:
        self._close([key for key in self._started if key[0] == self.seed])
        self.seed += 1

    def open(self, sides: Collection[Side], seed: int, later: int = 0) -> None:
        """Returns when these sides have a parent or are broken, and nothing is importing.

        `seed` counts only if there is no parent yet. Up to `later` further seeds get their parents
        at the same time, on cores that would be idle.
        """
        self.seed = self.seed or seed
        while missing := [s for s in sides if not (self._setups[s].broken or self.is_alive(s))]:
            groups = list({self._group_of(side) for side in missing})
            keys = deque((self.seed, group) for group in random.sample(groups, len(groups)))
            self._close(keys)
            self._start(keys)
            if self.is_costly:
                seeds = range(self.seed + 1, self.seed + min(later + 1, self._room(len(groups))))
                ahead = [(s, g) for s in seeds for g in groups if (s, g) not in self._started]
                self._start(ahead)
                keys += ahead
            while keys and self._await(*keys.popleft()):
                pass

    def _room(self, groups: int) -> int:
        fit = machine.usable_memory() // _MEMORY_FOR_A_PARENT
        return min(_MOST_AT_ONCE, min(machine.usable_cores(), fit) // groups)

    def _start(self, keys: Collection[tuple[int, _Group]]) -> None:
        for seed, group in keys:
            setups = [self._setups[side] for side in group]
            setup = setups[-1]
            python = setup.python if sharing.have_one_python(setups) else setup.base_python
            # OpenBLAS starts its threads when it is loaded, and a parent must have none.
            variables = setup.variables(blas_threads=1) | {"PYTHONHASHSEED": str(seed)}
            command = Command([python], setup.project.root, variables)
            self._started[seed, group] = Interpreter(
                setup.loop,
                command,
                setup.log("parent"),
                f"seed {seed}",
                self._imports(setups, seed),
            )

    def _imports(self, setups: list[SideSetup], seed: int) -> protocol.Import:
        plan, message = setups[0].plan, protocol.Import([], [])
        if not any(forks(planned.on(s.side), plan) for planned in self.cases for s in setups):
            return message
        if setups[0].environment.inventory.has_torch:
            message.modules.append("torch")
        if message.modules and self._may_preload:
            message.preloads.append("numpy.random")
            # Some of these start the GPU as they load, and a fork cannot use it after that.
            for backend in () if plan.device.is_accelerator else plan.backends:
                wanted = [setup.project.backends[backend].preloads for setup in setups]
                message.preloads += [m for m in wanted[0] if all(m in each for each in wanted)]
        if self._may_import_third_party:
            imports, message.helpers = self._third_party
            message.third_party, message.cpus = list(map(list, imports)), plan.settings.cpus
            message.needs_trial = self._trial_seed in (None, seed)
            self._trial_seed = self._trial_seed or seed
        message.own_modules = sharing.own_modules(setups)
        message.own_variables = sharing.own_variables(setups)
        return message

    def _await(self, seed: int, group: _Group) -> bool:
        """False if all parents must start again in a safer way. They stay alike that way."""
        parent, plan = self._started[seed, group], self._setups[group[0]].plan
        try:
            usual = max(plan.timeout, _LEAST_IMPORT_TIMEOUT)
            serving = parent.await_imports(plan.project.import_timeout or usual)
        except Stop as stop:
            self._close([(seed, group)])
            # With fewer imports, only the arms that need the bad module fail.
            if parent.has_imported and parent.imports.third_party:
                self._may_import_third_party = False
            elif parent.has_imported and parent.imports.preloads:
                self._may_preload = False
            else:
                for side in group if seed == self.seed else ():
                    self._setups[side].mark_broken(stop, parent.log.path)
                return True
        else:
            if serving.used:
                self._stop_sharing(f"torch's import uses {serving.used[0]}, which differs by side")
            elif problem := serving.third_party_problem:
                self._may_import_third_party = False
                text = f"each arm repeats the scenarios' imports, since they {problem}"
                self._note("imports-repeated", text)
            else:
                return True
        self._close(self._started)
        return False

    def _close(self, keys: Collection[tuple[int, _Group]]) -> None:
        with contextlib.ExitStack() as closing:
            for key in [key for key in keys if key in self._started]:
                closing.callback(self._started.pop(key).close)

    def close(self) -> None:
        self.seed = 0
        self._close(self._started)
