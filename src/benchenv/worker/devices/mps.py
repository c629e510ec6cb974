"""Apple's GPUs."""

from . import Device


class Mps(Device):
    def is_in_use(self) -> bool:
        torch = self.torch
        return bool(torch.backends.mps.is_available() and torch.mps.current_allocated_memory())


DEVICE = Mps
