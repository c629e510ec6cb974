"""The program that `srun` starts on each node, for an arm whose ranks span nodes."""

import faulthandler

from ..ranks import srun
from . import arm


def main(address: str, port: str) -> None:
    faulthandler.enable()
    srun.serve_node(address, int(port), arm.prepare, arm.run_rank)
