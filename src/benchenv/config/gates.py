"""The `[gate]` and `[[waivers]]` tables: what fails a run, beside time."""

import dataclasses
import datetime
from typing import Any

from benchenv.config import values
from benchenv.config.tables import key, table_of


@dataclasses.dataclass(frozen=True)
class Gate:
    """What fails a run. None defers to the next level: scenario, suite, project, default."""

    outputs: bool | None = key(values.boolean)


@dataclasses.dataclass(frozen=True)
class Waiver:
    """Accepts a known change in the cases that match."""

    case: str = key(values.text, "")
    metric: str = key(values.choice("metric", ("outputs",)), "")
    reason: str = key(values.text, "")
    until: datetime.date | None = key(values.date)

    @property
    def has_expired(self) -> bool:
        today = datetime.datetime.now(datetime.timezone.utc).date()
        return self.until is not None and self.until < today


def _waiver(table: Any) -> Waiver:
    waiver = table_of(Waiver)(table)
    if not (waiver.case and waiver.metric and waiver.reason):
        raise ValueError('a waiver needs a case, metric = "outputs" and a reason')
    return waiver


def waivers(value: Any) -> tuple[Waiver, ...]:
    return tuple(values.each(_waiver, values.as_list(value)))
