"""Makes sure of the GPU: first before any download, then with a real kernel."""

from pathlib import Path

from benchenv.config.toolchains import Toolchain
from benchenv.devices import nvidia
from benchenv.environments.context import ProvisionContext
from benchenv.environments.environment import Environment
from benchenv.environments.inventory import inspect
from benchenv.errors import ProvisionError


def check_recipe(toolchain: Toolchain, gpus: nvidia.Gpus) -> None:
    if not toolchain.torch or not (variant := toolchain.variant):
        return
    if not variant.startswith("cu"):
        raise ProvisionError(
            f"its torch is built for {variant}, and cannot run on cuda; "
            'choose a toolchain with an accelerator such as "cu130"'
        )
    if problem := nvidia.driver_problem(gpus.visible[0], variant):
        raise ProvisionError(problem)


def run_kernel(context: ProvisionContext, environment: Environment, log: Path) -> None:
    if environment.inventory.torch:
        context.doing("running a kernel on the GPU")
        found = inspect(context, environment.python, environment.variables, log, kernel=True)
        context.say(f"{environment.toolchain.name}: a kernel ran on {found.gpu}")
