"""Settings of torch and its devices that are the same for every arm."""

import random
import sys
from typing import Any

from . import devices
from .spec import Spec

SEED = 0


def fix_precision(torch: Any) -> None:
    """Turns TF32 off. Its defaults differ between releases, which would change the speed."""
    torch.set_float32_matmul_precision("highest")
    torch.backends.cudnn.allow_tf32 = False


def configure(spec: Spec) -> Any:
    """Applies the settings, and returns the torch module, or None if the toolchain has none."""
    if not spec.has_torch:
        devices.load(spec.device, None).require()
        return None
    import torch

    torch.set_num_threads(spec.threads)
    if not spec.benchmark:  # collection has set it already, and the suite may have changed it
        fix_precision(torch)
    devices.load(spec.device, torch).require()
    return torch


def seed(torch: Any, device: str) -> None:
    random.seed(SEED)
    if "numpy" in sys.modules:
        sys.modules["numpy"].random.seed(SEED)
    if torch:
        devices.load(device, torch).seed(SEED)


def dtype_name(dtype: Any) -> str:
    return str(dtype).removeprefix("torch.")


def tensor_kind(tensor: Any) -> str:
    """Returns a tensor's type and shape, as in `float32[8, 3]`."""
    return f"{dtype_name(tensor.dtype)}{list(tensor.shape)}"


def python_random_state() -> object:
    numpy = sys.modules.get("numpy")
    return random.getstate(), numpy and repr(numpy.random.get_state())


def random_state(device: devices.Device) -> list[list[int]]:
    return [device.torch.get_rng_state().tolist(), device.random_state()]
