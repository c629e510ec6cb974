"""How two sides differ beside their speed: inputs and packages."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import geometric_mean

from benchenv.analysis.arm_samples import ArmSamples
from benchenv.model.cases import SAME_WORKLOAD, Side
from benchenv.model.records import Provisioned
from benchenv.model.summary import ArmId, Comparison, Difference, Mean, Result


def reference_of(side: Side, sides: Sequence[Side]) -> Side:
    """Returns a side's reference. When two stored runs are compared, each toolchain has one."""
    return next((s for s in sides if s.is_past and s.toolchain == side.toolchain), sides[0])


def mismatch(reference: ArmSamples, candidate: ArmSamples) -> str | None:
    """Why two arms' times cannot be compared, if they cannot."""
    old, new = reference.first, candidate.first
    if old.foreign:
        return (
            f"the reference side reaches the working tree's code ({old.foreign}); "
            "make it a dep, or import it by a relative path"
        )
    if old.inputs != new.inputs:
        shapes = (" ".join(timing.inputs) or "none" for timing in (old, new))
        return f"the inputs differ: {' against '.join(shapes)}; {SAME_WORKLOAD}"
    if old.threads != new.threads:
        return f"the threads differ: {old.threads} against {new.threads}; {SAME_WORKLOAD}"
    for name in sorted(old.precision.keys() & new.precision.keys()):
        if old.precision[name] != new.precision[name]:
            values = f"{old.precision[name]} against {new.precision[name]}"
            return f"the precision differs: {name} {values}; {SAME_WORKLOAD}"
    return None


def difference(reference: Provisioned, candidate: Provisioned) -> Difference:
    old, new = _versions(reference), _versions(candidate)
    names = sorted(old.keys() | new.keys(), key=lambda name: (name != "torch", name))
    changed = {n: (old.get(n), new.get(n)) for n in names if old.get(n) != new.get(n)}
    return Difference(reference.side, candidate.side, changed)


def have_one_toolchain(reference: Provisioned, candidate: Provisioned) -> bool:
    return (reference.python, reference.packages) == (candidate.python, candidate.packages)


def _versions(entry: Provisioned) -> dict[str, str]:
    deps = {}
    for name, dep in entry.deps.items():
        at = f" at {dep['commit'][:10]}" if dep["commit"] else ""
        deps[f"dep {name}"] = f"sources {str(dep['sources'])[:8]}{at}"
    return {"python": entry.python, **entry.packages, **deps}


def means(
    sides: Sequence[Side], results: Sequence[Result], comparisons: Sequence[Comparison], gone: int
) -> Iterator[Mean]:
    ratios: dict[ArmId, list[float]] = defaultdict(list)
    for found in comparisons:
        is_left_out = found.verdict == "incomparable" or found.has_changed_outputs or found.figure
        if found.gates and not is_left_out:
            ratios[found.candidate].append(found.ratio)
    cases = len({result.case for result in results}) + gone
    for arm_id in dict.fromkeys(result.arm_id for result in results):
        if (side := reference_of(arm_id.side, sides)) != arm_id.side:
            counted = ratios[arm_id]
            yield Mean(
                reference=ArmId(side.toolchain, side.source, arm_id.backend),
                candidate=arm_id,
                ratio=geometric_mean(counted) if counted else None,
                cases=len(counted),
                left_out=cases - len(counted),
            )
