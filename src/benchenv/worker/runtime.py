"""Settings of torch and its devices that are the same for every arm."""

from __future__ import annotations

import random
import sys
from collections.abc import Callable
from typing import Any

from .outcomes import Skip
from .spec import Spec

SEED = 0


def fix_precision(torch: Any) -> None:
    """The defaults differ between releases, and would pass for a change in speed."""
    torch.set_float32_matmul_precision("highest")
    torch.backends.cudnn.allow_tf32 = False


def configure(spec: Spec) -> Any:
    """Applies the settings, and returns the torch module, or None if the toolchain has none."""
    if not spec.has_torch:
        if spec.device != "cpu":
            raise Skip(
                f"waiting for a {spec.device} device takes torch, which this toolchain lacks"
            )
        return None
    import torch

    torch.set_num_threads(spec.threads)
    if not spec.benchmark:  # an imported one's collection began so, and may have chosen otherwise
        fix_precision(torch)
    if spec.device != "cpu" and not getattr(torch, spec.device).is_available():
        raise Skip(f"torch {torch.__version__} finds no {spec.device} device")
    return torch


def synchronizer(torch: Any, device: str) -> Callable[[], object] | None:
    return None if device == "cpu" else getattr(torch, device).synchronize


def seed(torch: Any, device: str) -> None:
    random.seed(SEED)
    if "numpy" in sys.modules:
        sys.modules["numpy"].random.seed(SEED)
    if torch:
        seed_torch(torch, device)


def seed_torch(torch: Any, device: str) -> None:
    # torch.manual_seed also visits every kind of device, which costs milliseconds.
    (torch.default_generator if device == "cpu" else torch).manual_seed(SEED)


def python_random_state() -> object:
    numpy = sys.modules.get("numpy")
    return random.getstate(), numpy and repr(numpy.random.get_state())


def random_state(torch: Any, device: str) -> list[list[int]]:
    states = [torch.get_rng_state()]
    if device != "cpu":
        states.append(getattr(torch, device).get_rng_state())
    return [state.tolist() for state in states]
