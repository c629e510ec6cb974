"""Compares the full outputs of two sides, value by value, and each side with itself."""

import dataclasses
import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from benchenv.model.cases import SAME_WORKLOAD
from benchenv.model.records import Outputs
from benchenv.worker.verify.observation import LAST_CALL, Record
from benchenv.worker.verify.values import Value

# An output with two random values is taken for a change in at most 1 of 2,000 comparisons.
ROUNDS_TO_CONFIRM = 6
_VARIES = "varies from round to round on one side, as with a clock or no seed"
_SILENT = "is not meant to be compared"


@dataclasses.dataclass(frozen=True)
class Difference:
    words: str | None = None  # None: within the tolerance
    drift: float = 0.0


class Finding(NamedTuple):
    outputs: Outputs | None  # None: there are none
    is_open: bool = False  # whether more rounds could alter it
    doubt: str | None = None  # why the sides' times cannot be compared either


@dataclasses.dataclass
class Sides:
    """Has one record of each side for each round. Every round had new interpreters."""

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

    def judge(self) -> Finding:
        old, new = self._first
        names = list(dict.fromkeys([*old.outputs, *new.outputs]))
        if not names:
            return Finding(None)
        if old.ranks != new.ranks:
            return Finding(Outputs("other inputs", where="the number of ranks differs"))
        reasons = zip(names, map(self._why_not_compared, names), strict=True)
        left_out = {name: why for name, why in reasons if why}
        found = {n: self._differ(n, old, new) for n in names if n not in left_out}
        rounds, unsettled = min(len(self.reference), len(self.candidate)), None
        for name in (name for name, each in found.items() if each.words):
            if self._is_confirmed(name):
                return self._changed(f"{name} {found[name].words}", rounds)
            if (
                not unsettled
                and self._always_differs(name)
                and self._is_steady(name, self.reference)
            ):
                unsettled = name
            left_out[name] = _VARIES
        if unsettled:
            words = f"{unsettled} is steady on the reference side, and now varies by round"
            doubt = f"{words}; look for a missing seed, a race or uninitialised memory"
            return Finding(Outputs("not compared", where=words), rounds < ROUNDS_TO_CONFIRM, doubt)
        if varying := [name for name, why in left_out.items() if why == _VARIES]:
            return Finding(Outputs("not compared", where=f"{varying[0]} {_VARIES}", varies=True))
        if named := [f"{name} {why}" for name, why in left_out.items() if why != _SILENT]:
            return Finding(Outputs("not compared", where=named[0]))
        drifts = [(each.drift, name) for name, each in found.items() if each.drift]
        return Finding(Outputs("drifted", *max(drifts)) if drifts else Outputs("identical"))

    def _changed(self, words: str, rounds: int) -> Finding:
        if not (other := self._other_input()):
            return Finding(Outputs("changed", where=words), rounds < ROUNDS_TO_CONFIRM)
        old, new = (record.inputs[other] for record in self._first)
        has_other_size = other.startswith("argument") and old.shape != new.shape
        doubt = f"the inputs differ: {other} was {old.kind} and is {new.kind}; {SAME_WORKLOAD}"
        outputs = Outputs("other inputs", where=f"{other} differs between the sides")
        return Finding(outputs, rounds < 2, doubt if has_other_size else None)

    def _why_not_compared(self, name: str) -> str | None:
        first, second = self._first
        old, new = first.outputs.get(name), second.outputs.get(name)
        either = old or new
        assert either
        if name.startswith(LAST_CALL) and not self._is_like_the_first_call(name):
            return _SILENT
        if unknown := [each.text for each in (old, new) if each and not each.kind]:
            # It has changed if only one side has a value that cannot be looked into.
            is_alike = len(unknown) == 2 or either.in_object
            return f"is {unknown[0]}, which cannot be looked into" if is_alike else None
        if old and new:
            is_cache = old.is_minor and not old.shape and old.digest != new.digest
            return "is private, and differs" if is_cache else None
        if either.weight and not all(either.weight in each.inputs for each in self._first):
            return "belongs to a tensor that only one side has"
        if either.is_private or (either.in_object and not old):
            return "is an attribute that only one side has"
        return None

    def _is_like_the_first_call(self, name: str) -> bool:
        """If a workload has state, its last call depends on the number of calls, which differs."""
        reference = self._first[0]
        if not self._have_last_calls:
            return False
        first, last = (reference.outputs.get(n) for n in (name.removeprefix(LAST_CALL), name))
        return first == last

    def _always_differs(self, name: str) -> bool:
        rounds = zip(self.reference[1:], self.candidate[1:], strict=False)
        return all(self._differ(name, old, new).words for old, new in rounds)

    def _is_steady(self, name: str, side: Sequence[Record]) -> bool:
        return not any(self._differ(name, side[0], other).words for other in side[1:])

    def _is_confirmed(self, name: str) -> bool:
        """Whether the sides differ in every round, and each agrees with itself."""
        sides = (self.reference, self.candidate)
        # Its shape may be steady though its values are not.
        old, new = ({getattr(r.outputs.get(name), "kind", None) for r in side} for side in sides)
        if len(old) == len(new) == 1 and old != new:
            return True
        return self._always_differs(name) and all(self._is_steady(name, side) for side in sides)

    def _other_input(self) -> str | None:
        """Finds an input that differs between the sides, and is the same in every round of each."""
        for name in self._first[0].inputs:
            old, new = (_states_of(name, side) for side in (self.reference, self.candidate))
            if len(old) == len(new) == 1 and old != new and None not in new:
                return name
        return None

    def _differ(self, name: str, first: Record, second: Record) -> Difference:
        old, new = first.outputs.get(name), second.outputs.get(name)
        if not (old or new):
            return Difference()
        if not (old and new):
            return Difference("is gone" if old else "is new")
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
        from benchenv.analysis.outputs import arrays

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
        from benchenv.analysis.outputs import arrays

        if self._least_size is None:
            self._least_size = arrays.size_of_gradients(self.folder, self._first[0])
        return self._least_size


def _states_of(name: str, side: Sequence[Record]) -> set[tuple[str, str] | None]:
    values = (record.inputs.get(name) for record in side)
    return {(value.kind, value.digest) if value else None for value in values}
