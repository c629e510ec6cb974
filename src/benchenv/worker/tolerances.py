"""Decides whether a backend's tensor is the one that eager gave."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable
from typing import Any

# Room for reordered sums and fused roundings, and far below what a real mistake changes.
_RELATIVE = {64: 1e-8, 32: 1e-4, 16: 1e-2}
_BFLOAT16 = 6e-2
_NARROWER = 0.25


def relative_for(torch: Any, kinds: Iterable[Any]) -> float:
    """The tolerance of the least precise of some types."""
    return max(
        (
            _BFLOAT16
            if kind == torch.bfloat16
            else _RELATIVE.get(torch.finfo(kind).bits, _NARROWER)
            for kind in kinds
            if kind.is_floating_point or kind.is_complex
        ),
        default=0.0,
    )


def typical_size(tensor: Any) -> float:
    """The median magnitude, which a mask of -1e9 or a run of zeros does not move."""
    sizes = tensor.abs().double().flatten()
    sizes = sizes[sizes.isfinite() & (sizes > 0)]
    return float(sizes.median()) if sizes.numel() else 0.0


@dataclasses.dataclass(frozen=True)
class Tolerance:
    relative: float
    absolute: float | None  # None: follow the size of the values, so that tiny ones count too
    least_size: float = 0.0

    def difference(self, torch: Any, actual: Any, expected: Any) -> str | None:
        """How two tensors differ, or None if they agree."""
        if actual.shape != expected.shape:
            return f"has shape {list(actual.shape)} where eager's has {list(expected.shape)}"
        if actual.dtype != expected.dtype:
            return f"is {actual.dtype} where eager's is {expected.dtype}"
        if expected.is_floating_point() or expected.is_complex():
            wide = torch.complex128 if expected.is_complex() else torch.float64
            actual, expected = actual.to(wide), expected.to(wide)
            if (actual.isnan() & ~expected.isnan()).any():
                return "has NaN where eager's does not"
            absolute = self.absolute
            if absolute is None:
                absolute = self.relative * (max(typical_size(expected), self.least_size) or 0.01)
            off = ~torch.isclose(actual, expected, self.relative, absolute, equal_nan=True)
        else:
            off = actual != expected
        if not off.any():
            return None
        got, wanted = actual[off], expected[off]
        worst = (got.to(torch.complex128) - wanted.to(torch.complex128)).abs().argmax()
        return (
            f"differs from eager's in {got.numel()} of {off.numel()} values, "
            f"at worst {got[worst].item():.6g} for {wanted[worst].item():.6g} "
            f"(rtol is {self.relative:g})"
        )
