"""Compares outputs by what a journal keeps of them: digests, and a sample of their values."""

import math
from collections.abc import Sequence
from statistics import median

from benchenv.analysis.arm_samples import ArmSamples
from benchenv.model.records import Outputs, OutputSample, Part


def compare(reference: ArmSamples, candidate: ArmSamples) -> Outputs | None:
    """Compares the outputs of two stored runs, or of the sides in a journal of format 1."""
    old, new = reference.first.output_sample, candidate.first.output_sample
    if not (old and new and (old.parts or new.parts)):
        return None
    if old.inputs != new.inputs:
        return Outputs("other inputs")
    found = _compare(old, new, reference.unsteady | candidate.unsteady)
    has_one_round = min(reference.output_samples, candidate.output_samples) < 2
    if found.state == "changed" and old.rtol is not None and has_one_round:
        return Outputs("not compared", where=f"{found.where}, but one round may be chance")
    return found


def _compare(reference: OutputSample, candidate: OutputSample, unsteady: set[str]) -> Outputs:
    drifts, left_out = [], []
    for name in dict.fromkeys([*reference.parts, *candidate.parts]):
        old, new = reference.parts.get(name), candidate.parts.get(name)
        if name in unsteady or not all(part.kind for part in (old, new) if part):
            left_out.append(name)
        elif not (old and new):
            return Outputs("changed", where=f"{name} is {'gone' if old else 'new'}")
        elif old.kind != new.kind:
            return Outputs("changed", where=f"{name} was {old.kind} and is {new.kind}")
        elif old.digest != new.digest:
            drift = _drift(old, new)
            if math.isinf(drift) or _is_beyond_tolerance(name, old, new, reference):
                return Outputs("changed", where=f"{name} has another value")
            drifts.append((drift, name))
    if left_out:
        where = f"{left_out[0]} varies, or cannot be looked into"
        return Outputs("not compared", where=where, varies=bool(unsteady))
    return Outputs("drifted", *max(drifts)) if drifts else Outputs("identical")


def _finite_pairs(old: Part, new: Part) -> list[tuple[float, float]]:
    pairs = zip(old.values, new.values, strict=True)
    return [(a, b) for a, b in pairs if a is not None and b is not None]


def _drift(old: Part, new: Part) -> float:
    gaps = [[value is None for value in part.values] for part in (old, new)]
    if not old.values or gaps[0] != gaps[1]:
        return math.inf
    # The mean magnitude covers every value, so it notices a change between the sampled ones.
    return max(_gap(_finite_pairs(old, new)), _gap([(old.size or 0, new.size or 0)]))


def _gap(pairs: Sequence[tuple[float, float]]) -> float:
    scale = max((abs(value) for pair in pairs for value in pair), default=0)
    return max(abs(a / scale - b / scale) for a, b in pairs) if scale else 0.0


def _is_beyond_tolerance(name: str, old: Part, new: Part, reference: OutputSample) -> bool:
    if (rtol := reference.rtol) is None:
        return False
    if old.kind.startswith(("int", "uint", "bool")):
        return True
    sizes = [part.size for part in reference.parts.values() if part.size] or [0.0]
    size = old.size or 0
    if not name.startswith("output"):
        # A gradient that should be zero is rounding noise, so all gradients set the scale.
        rtol, size = max(rtol, min(100 * rtol, 0.2)), max(size, median(sizes))
    atol = rtol * size if reference.atol is None else reference.atol
    pairs = [*_finite_pairs(old, new), (old.size or 0, new.size or 0)]
    return any(abs(b - a) > atol + rtol * abs(a) for a, b in pairs)
