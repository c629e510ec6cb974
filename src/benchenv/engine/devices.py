"""Makes sure of the GPU: first before any download, then with a real kernel."""

from pathlib import Path

from benchenv import gpu
from benchenv.config.toolchains import Toolchain
from benchenv.environments.environment import Environment
from benchenv.environments.inventory import inspect
from benchenv.environments.workshop import Workshop
from benchenv.errors import ProvisionError


def check_recipe(toolchain: Toolchain, gpus: gpu.Gpus) -> None:
    if not toolchain.torch or not (variant := toolchain.variant):
        return
    if not variant.startswith("cu"):
        raise ProvisionError(
            f"its torch is built for {variant}, and cannot run on cuda; "
            'choose a toolchain with an accelerator such as "cu130"'
        )
    if problem := gpu.driver_problem(gpus.visible[0], variant):
        raise ProvisionError(problem)


def run_kernel(shop: Workshop, environment: Environment, log: Path) -> None:
    if environment.inventory.torch:
        shop.doing("running a kernel on the GPU")
        found = inspect(shop, environment.python, environment.variables, log, kernel=True)
        shop.say(f"{environment.toolchain.name}: a kernel ran on {found.gpu}")
