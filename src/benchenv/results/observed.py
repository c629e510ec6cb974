"""Compares what two sides' calls gave, value by value, and each side with itself."""

import dataclasses
import math
from collections.abc import Sequence
from pathlib import Path
from statistics import median

from benchenv.results.records import Outputs
from benchenv.worker.observation import LAST_CALL, Record
from benchenv.worker.values import Value

# An output that is a coin toss passes for a change in 1 of 2,000 comparisons at most.
ROUNDS_TO_CONFIRM = 6
_SILENT = "is not meant to be compared"


@dataclasses.dataclass(frozen=True)
class Difference:
    words: str | None = None  # None: within the tolerance
    drift: float = 0.0


@dataclasses.dataclass
class Sides:
    """One record of each side for each round, each from fresh interpreters."""

    reference: Sequence[Record]
    candidate: Sequence[Record]
    folder: Path  # of the arrays

    def __post_init__(self) -> None:
        self._first = self.reference[0], self.candidate[0]
        self._rtol = max(record.rtol for record in self._first)
        self._least_size: float | None = None
        self._have_last_calls = all(
            any(name.startswith(LAST_CALL) for name in each.outputs) for each in self._first
        )

    def judge(self) -> tuple[Outputs | None, bool]:
        """The outcome, None if there are no outputs; and whether more rounds could alter it."""
        old, new = self._first
        names = list(dict.fromkeys([*old.outputs, *new.outputs]))
        if not names:
            return None, False
        left_out = {name: why for name in names if (why := self._why_not_compared(name))}
        found = {n: self._differ(n, old, new) for n in names if n not in left_out}
        changes = []
        for name in (name for name, each in found.items() if each.words):
            if words := self._confirmed(name):
                changes.append(f"{name} {words}")
                break
            left_out[name] = "varies from round to round on one side, as with a clock or no seed"
        rounds = min(len(self.reference), len(self.candidate))
        if changes and (other := self._other_input()):
            return Outputs("other inputs", where=f"{other} differs between the sides"), rounds < 2
        if changes:
            return Outputs("changed", where=changes[0]), rounds < ROUNDS_TO_CONFIRM
        if named := [f"{name} {why}" for name, why in left_out.items() if why != _SILENT]:
            return Outputs("not compared", where=named[0]), False
        drifts = [(each.drift, name) for name, each in found.items() if each.drift]
        return Outputs("drifted", *max(drifts)) if drifts else Outputs("identical"), False

    def _why_not_compared(self, name: str) -> str | None:
        first, second = self._first
        old, new = first.outputs.get(name), second.outputs.get(name)
        either = old or new
        assert either
        if name.startswith(LAST_CALL) and not self._is_like_the_first_call(name):
            return _SILENT
        if unknown := [each.text for each in (old, new) if each and not each.kind]:
            # A tensor that became such a thing, or such a thing that became None, has changed.
            is_alike = len(unknown) == 2 or either.in_object
            return f"is {unknown[0]}, which cannot be looked into" if is_alike else None
        if old and new:
            is_cache = old.is_private and not old.shape and old.digest != new.digest
            return "is private, and differs" if is_cache else None
        if either.weight and not all(either.weight in each.inputs for each in self._first):
            return "belongs to a tensor that only one side has"
        if either.is_private or (either.in_object and not old):
            return "is an attribute that only one side has"
        return None

    def _is_like_the_first_call(self, name: str) -> bool:
        """With state, a last call depends on how many came before, which the sides do not share."""
        reference = self._first[0]
        if not self._have_last_calls:
            return False
        first, last = (reference.outputs.get(n) for n in (name.removeprefix(LAST_CALL), name))
        return first == last

    def _confirmed(self, name: str) -> str | None:
        """How the sides differ, if they do in every round and each agrees with itself."""
        rounds = list(zip(self.reference, self.candidate, strict=False))
        if not all(self._differ(name, old, new).words for old, new in rounds[1:]):
            return None
        # Its shape may be steady though its values are not.
        kinds = {tuple(getattr(r.outputs.get(name), "kind", None) for r in pair) for pair in rounds}
        has_other_kind = len(kinds) == 1 and len(set(*kinds)) == 2
        for first, *later in () if has_other_kind else (self.reference, self.candidate):
            if any(self._differ(name, first, other).words for other in later):
                return None
        return self._differ(name, *rounds[0]).words

    def _other_input(self) -> str | None:
        """One that varies by itself, such as an empty buffer, cannot explain steady outputs."""
        for name in self._first[0].inputs:
            old, new = (
                {(v.kind, v.digest) if (v := record.inputs.get(name)) else None for record in side}
                for side in (self.reference, self.candidate)
            )
            if len(old) == len(new) == 1 and old != new and None not in new:
                return name
        return None

    def _differ(self, name: str, first: Record, second: Record) -> Difference:
        old, new = first.outputs.get(name), second.outputs.get(name)
        if not (old and new):
            return Difference("is gone" if old else "is new" if new else None)
        if old.kind != new.kind:
            return Difference(f"was {old.kind or old.text} and is {new.kind or new.text}")
        if old.digest == new.digest:
            return Difference()
        if not old.code:
            is_alike = old.text == new.text
            return Difference("differs" if is_alike else f"was {old.text} and is {new.text}")
        return self._differ_in_numbers(old, new)

    def _differ_in_numbers(self, old: Value, new: Value) -> Difference:
        # NumPy is slow to import, and sides that agree exactly do not need it.
        from benchenv.results import arrays

        before, after = (arrays.load(self.folder, value) for value in (old, new))
        if old.code not in "fd":
            return Difference(arrays.compare_integers(before, after))
        rtol = max(self._rtol, min(self._rtol * old.slack, 0.2))
        if (atol := self._first[1].atol) is None:
            least = self._size_of_gradients() if old.weight and old.slack > 1 else 0
            atol = rtol * (max(arrays.typical_size(before), least) or 0.01)
        words, drift = arrays.compare_floats(before, after, rtol, atol)
        return Difference(words, drift if math.isfinite(drift) else 0.0)

    def _size_of_gradients(self) -> float:
        """A gradient that should be zero is rounding noise, so its siblings set the scale."""
        from benchenv.results import arrays

        if self._least_size is None:
            gradients = [v for v in self._first[0].outputs.values() if v.weight and v.code]
            sizes = (arrays.typical_size(arrays.load(self.folder, each)) for each in gradients)
            self._least_size = median(sizes)
        return self._least_size
