"""The input of every format: a run's summary, with its folder."""

import dataclasses
import functools
import os
import shlex
from collections.abc import Sequence
from pathlib import Path

from benchenv.files import shown
from benchenv.model.summary import ArmId, Result, Summary
from benchenv.store import journal
from benchenv.store.runs import Blocks, RunStore
from benchenv.wording import printable_lines

_TAIL_BYTES = 4000
_TAIL_LINES = 30


@dataclasses.dataclass
class Report:
    summary: Summary
    folder: Path
    reference: Path | None = None  # the first of two runs that are compared

    @functools.cached_property
    def _rounds(self) -> dict[tuple[str, ArmId], list[Blocks]]:
        # That run may have had a past side of its own, which is not this comparison's.
        found = RunStore(self.folder).blocks()
        earlier = RunStore(self.reference).blocks() if self.reference else {}
        past = {side.toolchain: side.source for side in self.summary.sides if side.is_past}
        for (case, arm), rounds in earlier.items():
            if arm.toolchain in past and not arm.side.is_past:
                found[case, ArmId(arm.toolchain, past[arm.toolchain], arm.backend)] = rounds
        return found

    def rounds(self, result: Result) -> Sequence[Blocks]:
        """Without its journal, a run has only each arm's median."""
        if result.seconds is None:
            return []
        return self._rounds.get((result.case, result.arm_id)) or [Blocks([result.seconds], 1)]

    def tail(self, log: str | None) -> str:
        """The end of a log. A run from elsewhere may name any file, so only its own are read."""
        path = Path(os.path.realpath(self.folder / (log or "")))
        homes = [home.resolve() for home in (self.folder, self.reference) if home]
        if not (any(map(path.is_relative_to, homes)) and os.path.isfile(path)):
            return ""
        with path.open("rb") as file:
            file.seek(max(0, path.stat().st_size - _TAIL_BYTES))
            lines = file.read(_TAIL_BYTES).decode(errors="replace").splitlines()
        return printable_lines("\n".join(lines[-_TAIL_LINES:])).strip("\n")

    @property
    def command(self) -> str:
        """The command line that made this report."""
        if self.reference:
            return shlex.join(["benchenv", "compare", shown(self.reference), shown(self.folder)])
        return shlex.join(["benchenv", *self.summary.arguments])

    @property
    def reproduction(self) -> str | None:
        if self.reference or not (self.folder / journal.NAME).exists():
            return None
        return shlex.join(["benchenv", "reproduce", shown(self.folder)])
