"""Apple's GPUs. Only the worker can tell whether there is one."""

from benchenv.devices import Device

DEVICE = Device
