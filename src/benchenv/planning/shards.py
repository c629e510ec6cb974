"""`--shard`: one share of a run's cases."""

import dataclasses

from benchenv.model.records import Shard
from benchenv.planning.plan import Plan


def narrowed(plan: Plan) -> Plan:
    """Deals the cases out by name, which spreads a scenario's sizes and depends on no machine."""
    if not plan.request.shard:
        return plan
    number, count = plan.request.shard
    names = [planned.case.name for planned in plan.cases]
    own = set(sorted(names)[number - 1 :: count])
    cases = [planned for planned in plan.cases if planned.case.name in own]
    others = (planned.case for planned in plan.cases if planned.case.name not in own)
    others_compare = any(case.change != "new" and not case.figure for case in others)
    return dataclasses.replace(plan, cases=cases, shard=Shard(number, count, names, others_compare))


def ahead(plan: Plan) -> Plan:
    """Imports hold back the dealing until they have been collected."""
    if not (plan.request.shard and plan.origins):
        return narrowed(plan)
    names = [planned.case.name for planned in plan.cases]
    return dataclasses.replace(plan, shard=Shard(*plan.request.shard, names))
