"""Checks one output by itself, with the scenario's `check` if it has one."""

import traceback
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import Any

from ..building import Built
from ..outcomes import Stop, describe
from . import checks


def check_output(built: Built, output: Any) -> None:
    """Raises Stop if the output is wrong, or if the work was never done."""
    if isinstance(output, GeneratorType | CoroutineType | AsyncGeneratorType):
        kind = type(output).__name__
        raise Stop("failed", f"fn returns a {kind} without running it; have fn consume it")
    if not (check := built.hook("check")):
        # Eager has nothing to be compared with, but NaN is wrong by itself.
        if found := checks.first_not_finite(built.workload.torch, output, "output", with_inf=False):
            raise Stop("wrong", f"{found}; if that is intended, give the scenario a check")
        return
    try:
        verdict = check(output)
    except Exception as error:
        traceback.print_exc()
        if isinstance(error, TypeError) and error.__traceback__ and not error.__traceback__.tb_next:
            raise Stop("failed", f"check must take (ctx, output): {error}") from None
        raise Stop("wrong", f"check raised {describe(error)}") from None
    # `return torch.allclose(...)` is an easy slip, and must not pass for approval.
    if verdict is not None and not verdict:
        raise Stop("wrong", f"check returned {verdict!r}")
