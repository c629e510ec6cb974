"""The CPU."""

from benchenv.devices import Device


class Cpu(Device):
    is_accelerator = False

    def is_target_of(self, variant: str | None) -> bool:
        return True


DEVICE = Cpu
