"""Several cases whose arms compile side by side, and are then timed one case at a time."""

import contextlib
from collections.abc import Sequence

from benchenv import machine
from benchenv.engine.bouts import Bout
from benchenv.engine.compilers import Compilers
from benchenv.engine.ledger import Observer

# More arms than jobs even out their compile times. All of them hold their memory meanwhile.
_ARMS_FOR_A_JOB = 3
_MEMORY_SHARE = 0.25


def play_all(bouts: Sequence[Bout], jobs: int, observer: Observer) -> None:
    position = 0
    while position < len(bouts):
        observer.case_started(bouts[position].case.name)
        with contextlib.ExitStack() as ending:
            heat = (
                _gather(bouts, position, Compilers(jobs, observer.doing), ending)
                if jobs > 1
                else []
            )
            for bout in heat or [bouts[position]]:
                if bout is not bouts[position]:
                    observer.case_started(bout.case.name)
                bout.play()
        position += len(heat) or 1


def _gather(
    bouts: Sequence[Bout], start: int, compilers: Compilers, ending: contextlib.ExitStack
) -> list[Bout]:
    heat: list[Bout] = []
    for bout in (bouts[position] for position in range(start, len(bouts))):
        if not bout.compiles_in_parallel or compilers.served >= _ARMS_FOR_A_JOB * compilers.jobs:
            break
        if heat and sum(each.memory() for each in heat) > _MEMORY_SHARE * machine.usable_memory():
            break
        heat.append(bout)
        ending.callback(bout.end)
        bout.enter(compilers)
    compilers.await_all()
    return heat
