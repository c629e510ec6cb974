"""How far a run has come. A resumed run continues from here."""

import dataclasses
from collections import defaultdict

from benchenv.model import records
from benchenv.model.cases import Side


@dataclasses.dataclass
class Done:
    rounds: dict[str, int] = dataclasses.field(default_factory=dict)  # the last round of each case
    spent: dict[str, float] = dataclasses.field(default_factory=dict)  # each case's seconds
    cost: dict[str, float] = dataclasses.field(default_factory=dict)  # those of its last round
    elapsed: float = 0.0  # the seconds spent in rounds
    seconds: float = 0.0  # the seconds of the whole run so far
    prepared: set[Side] = dataclasses.field(default_factory=set)
    saved: set[Side] = dataclasses.field(default_factory=set)
    imported: dict[Side, dict[str, str]] = dataclasses.field(
        default_factory=lambda: defaultdict(dict)
    )

    used: dict[str, str] = dataclasses.field(default_factory=dict)
    shares_files: bool = False
    models: dict[str, str] = dataclasses.field(default_factory=dict)  # the commit of each

    def add(self, entry: records.Entry) -> None:
        match entry:
            case records.Timed() | records.TimedValues():
                self._add_rounds(entry)
            case records.Inspected():
                self._advance(entry.elapsed)
            case records.Finished():
                self.seconds = entry.seconds
            case records.Prepared():
                self.prepared.add(entry.side)
            case records.Fetched():
                self.models[entry.model] = entry.commit
            case records.Saved():
                self.saved.add(entry.side)
            case records.Imported():
                self.imported[entry.side].update(entry.files)
            case records.Shared():
                self.shares_files = True
            case records.Used():
                self.used.update(entry.files)

    def _add_rounds(self, entry: records.Timed | records.TimedValues) -> None:
        for timed in records.rounds_in(entry):
            self.rounds[timed.case] = timed.round
            self.spent[timed.case] = self.spent.get(timed.case, 0) + timed.seconds
            self.cost[timed.case] = timed.seconds
        self._advance((entry if isinstance(entry, records.Timed) else entry.cases[-1]).elapsed)

    def _advance(self, elapsed: float) -> None:
        self.seconds += elapsed - self.elapsed
        self.elapsed = elapsed

    def modules(self) -> dict[str, str]:
        return {name: state for files in self.imported.values() for name, state in files.items()}
