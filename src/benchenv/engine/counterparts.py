"""Finds each case's counterpart on the reference side, and says how the two differ."""

import dataclasses

from msgspec.structs import replace

from benchenv.engine.cases import PlannedCase, all_cases
from benchenv.engine.plan import Plan, Reference
from benchenv.engine.selection import is_selected
from benchenv.engine.shelves import Shelf
from benchenv.engine.snapshots import Snapshot


def attach(plan: Plan, reference: Reference) -> Plan:
    past = reference.project
    # Listed now, before any of today's scenarios is lent to it.
    reference = dataclasses.replace(reference, snapshot=Snapshot.of(past))
    theirs = {p.case.name: p for p in all_cases(past, plan.suite, plan.request)}
    now, then = Shelf(plan.project), Shelf(past)
    cases = []
    for planned in plan.cases:
        case, scenario = planned.case, planned.scenario
        if case.origin:
            other = None  # each side is asked for its own
        elif other := theirs.get(case.name):
            case = replace(
                case,
                change=None if now.state(scenario.name) == then.state(scenario.name) else "differs",
                mismatch=case.differs_from(other.case),
                interleave=case.interleave and other.case.interleave,
            )
        else:
            case = replace(case, change="new")
            lent = dataclasses.replace(scenario, folder=then.borrow(scenario.name, now))
            other = PlannedCase(case, lent)
        cases.append(PlannedCase(case, scenario, other))
    here = {planned.case.name for planned in cases}
    return dataclasses.replace(
        plan,
        sides=[reference.side, *plan.sides],
        reference=reference,
        cases=cases,
        gone=[
            name
            for name, p in theirs.items()
            if name not in here and is_selected(p, plan.suite, plan.request)
        ],
    )
