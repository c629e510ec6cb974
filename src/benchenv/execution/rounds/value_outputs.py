"""Collects the eager outputs of the values of `versus`, and compares them with the first's."""

from collections.abc import Sequence
from pathlib import Path

from benchenv.analysis.versus.outputs import Pair
from benchenv.execution.recorder import Recorder
from benchenv.execution.rounds.output_check import UNREADABLE, read_record, storable_outputs
from benchenv.files import digest, remove, slug
from benchenv.model.cases import Arm, Side
from benchenv.model.records import Outputs, ValueOutputs
from benchenv.model.versus import others_than
from benchenv.planning.cases import PlannedCase
from benchenv.worker.verify.observation import Record
from benchenv.worker.verify.tolerances import relative_for

Value = tuple[PlannedCase, list[Arm]]  # a case, and its arms in one round
_VARIES = "they vary from round to round for one value, as with a clock or no seed"


class ValueOutputCheck:
    def __init__(self, recorder: Recorder, scratch: Path) -> None:
        self._recorder = recorder
        self._scratch = scratch
        self._earlier: dict[
            Path, dict[tuple[str, Side], Record]
        ] = {}  # by the folder of their arrays

    def _folder(self, planned: PlannedCase) -> Path:
        case = planned.case
        name = digest(case.scenario + others_than(case.versus, case.params))
        return self._scratch / "value-outputs" / name

    def _file(self, planned: PlannedCase, side: Side) -> Path:
        return self._folder(planned) / f"{slug(planned.case.name)}.{slug(side.label)}.json"

    def _pairs(self, values: Sequence[Value]) -> list[tuple[PlannedCase, PlannedCase, Side]]:
        """Those of this round that are not judged yet. The first value that works is in each."""
        results, pairs = self._recorder.results, []
        for side in results.sides:
            eager = Arm(side, "eager")
            here = [p for p, arms in values if eager in arms]
            here = [p for p in here if results.ways.works((p.case.name, eager))]
            for other in here[1:]:
                found = results.ways.outputs.get((here[0].case.name, other.case.name, side))
                if not found or found.is_open:
                    pairs.append((here[0], other, side))
        return pairs

    def files_for(self, values: Sequence[Value]) -> dict[tuple[str, Side], str]:
        """The file in which each eager arm is to record its outputs, if they are wanted."""
        files = {
            (planned.case.name, side): self._file(planned, side)
            for *both, side in self._pairs(values)
            for planned in both
        }
        for file in files.values():
            file.parent.mkdir(parents=True, exist_ok=True)
            file.unlink(missing_ok=True)
        return {key: str(file) for key, file in files.items()}

    def after_round(
        self, values: Sequence[Value], files: dict[tuple[str, Side], str], have_outputs: bool
    ) -> list[ValueOutputs]:
        now = {key: read_record(Path(file)) for key, file in files.items() if Path(file).exists()}
        found, folder = [], self._folder(values[0][0])
        earlier = self._earlier.get(folder, {})
        for first, other, side in self._pairs(values):
            keys = [(planned.case.name, side) for planned in (first, other)]
            if not all(key in files for key in keys):
                continue  # the first value has just failed, and the next round has another
            outputs, is_open = UNREADABLE if have_outputs else None, False
            if all(key in now for key in keys):
                rtol = _least_rtol(first, other)
                outputs = Pair(now[keys[0]], now[keys[1]], folder, rtol).judge()
            if outputs and outputs.differ:
                # A second round shows whether each value agrees with itself.
                is_open = not all(key in earlier for key in keys)
                again = (Pair(earlier[key], now[key], folder).judge() for key in keys)
                if not is_open and any(each and each.differ for each in again):
                    outputs = Outputs("not compared", where=_VARIES, varies=True)
            names = first.case.name, other.case.name
            found.append(ValueOutputs(*names, side, storable_outputs(outputs), is_open))
        if any(each.is_open for each in found):
            self._earlier[folder] = now
        else:
            remove(folder)
            self._earlier.pop(folder, None)
        return found


def _least_rtol(*both: PlannedCase) -> float:
    """Quantised weights are packed, so only the case's dtype shows how few digits they have."""
    if both[0].scenario.rtol is not None:
        return 0.0
    return relative_for(f"q{p.case.dtype}" for p in both if p.case.dtype in ("int8", "uint8"))
