"""What the numeric formats hold: the arms of today's sides that were measured."""

import dataclasses
import json
from collections.abc import Iterator, Sequence
from statistics import median

from benchenv.errors import UsageError
from benchenv.files import digest
from benchenv.model.records import MetricValue
from benchenv.model.summary import Result, SeriesKey
from benchenv.reports import findings
from benchenv.reports.report import Report
from benchenv.store.runs import Blocks
from benchenv.wording import printable

_LONGEST_NAME = 250  # Bencher allows 1,024 bytes


@dataclasses.dataclass(frozen=True)
class Measurement:
    name: str
    result: Result
    rounds: Sequence[Blocks]

    @property
    def figure(self) -> MetricValue | None:
        """The value of a case that does not measure time."""
        return self.result.metrics.get(self.result.figure or "")

    @property
    def blocks(self) -> list[float]:
        return [seconds for each in self.rounds for seconds in each.blocks]

    @property
    def span(self) -> tuple[float, float]:
        """The fastest and the slowest round."""
        medians = [median(each.blocks) for each in self.rounds]
        return min(medians), max(medians)


def measurements(report: Report, only_times: bool = False) -> list[Measurement]:
    found = [each for each in _named(report) if not (only_times and each.result.figure)]
    if not found:
        raise UsageError(
            f"this run measured nothing to export ({report.summary.outcome}); "
            "see why with --format table"
        )
    return found


def _named(report: Report) -> Iterator[Measurement]:
    """A name must not depend on the other arms of the run, or a tracker would lose its series."""
    settings = report.summary.settings
    own = [result for result in report.summary.results if not result.arm_id.side.is_past]
    taken: set[str] = set()
    for result in own:
        key = SeriesKey.of(result, settings)
        name = findings.short_name(key.case, key.backend)
        if key.toolchain != (settings.first_toolchain or own[0].toolchain):
            name += f" on {key.toolchain}"
        if key.variant:
            name += f" ({', '.join(key.variant)})"
        name = printable(name).strip()
        if len(name) > _LONGEST_NAME or name in taken or not name:
            mark = digest(key.case, key.backend, key.toolchain, length=8)
            name = f"{name[: _LONGEST_NAME - 9]}~{mark}"
        taken.add(name)
        if result.status == "ok":
            yield Measurement(name, result, report.rounds(result))


def as_json(value: object) -> str:
    return json.dumps(value, indent=2) + "\n"
