"""How two sides differ beside their speed: inputs, outputs, memory, compile time and packages."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import geometric_mean, median
from typing import Any

from benchenv.results.history import History
from benchenv.results.records import Part, Provisioned, Side, Sketch
from benchenv.results.summary import Comparison, Difference, Mean, Outputs, Pair, Result, Who


def reference_of(side: Side, sides: Sequence[Side]) -> Side:
    """A live run has one reference. Two stored runs have one for each toolchain."""
    return next((s for s in sides if s.is_past and s.toolchain == side.toolchain), sides[0])


def mismatch(reference: History, candidate: History) -> str | None:
    """Why two arms' times cannot be compared, if they cannot."""
    old, new = reference.first, candidate.first
    if old.foreign:
        return (
            f"the reference side reaches the working tree's code ({old.foreign}); "
            "make it a dep, or import it by a relative path"
        )
    if old.inputs != new.inputs:
        return f"the inputs differ: {' '.join(old.inputs)} against {' '.join(new.inputs)}"
    if old.threads != new.threads:
        return f"the threads differ: {old.threads} against {new.threads}"
    return None


def extras(reference: History, candidate: History) -> dict[str, Any]:
    """A comparison's fields beyond time."""
    peaks = [each.summarise_metrics().get("peak_memory") for each in (reference, candidate)]
    old, new = reference.first.sketch, candidate.first.sketch
    return {
        "peak_memory": Pair(peaks[0].value, peaks[1].value) if peaks[0] and peaks[1] else None,
        "compile_time": _compile_times(reference, candidate),
        "outputs": outputs(old, new) if old and new and (old.parts or new.parts) else None,
    }


def _compile_times(reference: History, candidate: History) -> Pair | None:
    for cache in ("cold", "warm", None):
        old, new = reference.compile_times.get(cache), candidate.compile_times.get(cache)
        if old and new:
            return Pair(median(old), median(new), cache)
    return None


def outputs(reference: Sketch, candidate: Sketch) -> Outputs:
    if reference.inputs != candidate.inputs:
        return Outputs("other inputs")
    if odd := sorted(reference.parts.keys() ^ candidate.parts.keys()):
        return Outputs(
            "changed", where=f"{odd[0]} is {'gone' if odd[0] in reference.parts else 'new'}"
        )
    drifts = []
    for name, old in reference.parts.items():
        new = candidate.parts[name]
        if old.kind != new.kind:
            return Outputs("changed", where=f"{name} was {old.kind} and is {new.kind}")
        if old.digest != new.digest:
            if math.isinf(drift := _drift(old, new)):
                return Outputs("changed", where=f"{name} has another value")
            drifts.append((drift, name))
    return Outputs("drifted", *max(drifts)) if drifts else Outputs("identical")


def _drift(old: Part, new: Part) -> float:
    pairs = list(zip(old.values, new.values, strict=True))
    if not pairs or any((a is None) != (b is None) for a, b in pairs):
        return math.inf
    finite = [(a, b) for a, b in pairs if a is not None and b is not None]
    # The mean magnitude covers every value, so it notices a change between the sampled ones.
    return max(_gap(finite), _gap([(old.size or 0, new.size or 0)]))


def _gap(pairs: Sequence[tuple[float, float]]) -> float:
    scale = max((abs(value) for pair in pairs for value in pair), default=0)
    return max(abs(a / scale - b / scale) for a, b in pairs) if scale else 0.0


def difference(reference: Provisioned, candidate: Provisioned) -> Difference:
    old, new = _versions(reference), _versions(candidate)
    names = sorted(old.keys() | new.keys(), key=lambda name: (name != "torch", name))
    changed = {n: (old.get(n), new.get(n)) for n in names if old.get(n) != new.get(n)}
    return Difference(reference.side, candidate.side, changed)


def _versions(entry: Provisioned) -> dict[str, str]:
    deps = {
        f"dep {name}": f"sources {str(dep['sources'])[:8]}"
        + (f" at {commit[:10]}" if (commit := dep["commit"]) else "")
        for name, dep in entry.deps.items()
    }
    return {"python": entry.python, **entry.packages, **deps}


def means(
    sides: Sequence[Side], results: Sequence[Result], comparisons: Sequence[Comparison], gone: int
) -> Iterator[Mean]:
    ratios: dict[Who, list[float]] = defaultdict(list)
    for found in comparisons:
        if found.gates and found.verdict != "incomparable":
            ratios[found.candidate].append(found.ratio)
    cases = len({result.case for result in results}) + gone
    for who in dict.fromkeys(result.who for result in results):
        if (side := reference_of(who.side, sides)) != who.side:
            counted = ratios[who]
            yield Mean(
                reference=Who(side.toolchain, side.source, who.backend),
                candidate=who,
                ratio=geometric_mean(counted) if counted else None,
                cases=len(counted),
                left_out=cases - len(counted),
            )
