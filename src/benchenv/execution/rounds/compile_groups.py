"""Several cases whose arms compile side by side, and are then timed one case at a time."""

import contextlib
from collections.abc import Sequence

from benchenv.devices import machine
from benchenv.execution.recorder import Progress
from benchenv.execution.rounds.case_round import CaseRound
from benchenv.execution.rounds.compilers import Compilers

# More arms than jobs even out their compile times. All of them hold their memory meanwhile.
_ARMS_FOR_A_JOB = 3
_MEMORY_SHARE = 0.25


def play_all(case_rounds: Sequence[CaseRound], jobs: int, progress: Progress) -> None:
    position = 0
    while position < len(case_rounds):
        progress.case_started(case_rounds[position].case.name)
        with contextlib.ExitStack() as ending:
            group = (
                _gather(case_rounds, position, Compilers(jobs, progress.doing), ending)
                if jobs > 1
                else []
            )
            for case_round in group or [case_rounds[position]]:
                if case_round is not case_rounds[position]:
                    progress.case_started(case_round.case.name)
                case_round.play()
        position += len(group) or 1


def _gather(
    case_rounds: Sequence[CaseRound], start: int, compilers: Compilers, ending: contextlib.ExitStack
) -> list[CaseRound]:
    group: list[CaseRound] = []
    for case_round in (case_rounds[position] for position in range(start, len(case_rounds))):
        if (
            not case_round.compiles_in_parallel
            or compilers.served >= _ARMS_FOR_A_JOB * compilers.jobs
        ):
            break
        if group and sum(each.memory() for each in group) > _MEMORY_SHARE * machine.usable_memory():
            break
        group.append(case_round)
        ending.callback(case_round.end)
        case_round.enter(compilers)
    compilers.await_all()
    return group
