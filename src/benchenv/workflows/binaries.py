"""`benchenv build-binaries`: builds a hardware category's artifacts, for a CI job."""

import dataclasses
import os
from pathlib import Path

from benchenv import devices
from benchenv.config.deps import DEVICE_FLAG, Hardware
from benchenv.config.loading import load_project
from benchenv.config.project import Project
from benchenv.environments.locks.targets import this_platform
from benchenv.environments.provision import provisioned
from benchenv.errors import BenchenvError, Exit, Outcome, ProvisionError, UsageError
from benchenv.files import ignored_folder, shown, slug
from benchenv.model.request import Request
from benchenv.processes.secrets import redact
from benchenv.reports.exports import github
from benchenv.wording import brief
from benchenv.workflows.environments import provision_context


def build(request: Request, category: str | None) -> Outcome:
    try:
        _build(request, category)
    except (BenchenvError, OSError) as error:
        if not github.is_running():  # where every command's errors are annotated
            print(github.annotation("error", redact(str(error))), flush=True)
        raise
    return Outcome(Exit.OK)


def _category(project: Project, name: str | None) -> Hardware:
    known = {category.upper(): hardware for category, hardware in project.hardware.items()}
    if hardware := known.get((name or "").strip().upper()):
        return hardware
    problem = f"unknown hardware category {name!r}" if name else "HARDWARE_CATEGORY is not set"
    choices = brief(list(project.hardware), 100) or "none; add a [hardware.NAME] table"
    raise UsageError(f"{problem}; the known ones are: {choices}")


def _build(request: Request, category: str | None) -> None:
    project = load_project(Path.cwd())
    hardware = _category(project, category or os.environ.get("HARDWARE_CATEGORY"))
    if hardware.platform and hardware.platform != this_platform():
        raise ProvisionError(
            f"{hardware.name} is built on {hardware.platform}, not {this_platform()}"
        )
    toolchain = project.toolchain(hardware.toolchain or next(iter(project.toolchains)))
    settings = {"HARDWARE_CATEGORY": hardware.name, **hardware.env}
    extended = (*(dep.name for dep in project.deps_of(toolchain)), *hardware.deps)
    toolchain = dataclasses.replace(toolchain, deps=extended, build_env=settings)
    logs = Path(os.environ.get("OUTPUT_DIR") or ignored_folder(project.home) / "logs").absolute()
    log = logs / slug(hardware.name.lower()) / "build.log"
    log.parent.mkdir(parents=True, exist_ok=True)
    log.write_text(f"=== {hardware.name} on {toolchain.name}\n")
    with (
        provision_context(project, request) as context,
        provisioned(
            context, toolchain, log, f"{toolchain.name} for {hardware.name}"
        ) as environment,
    ):
        if not environment.artifacts:
            raise UsageError(f"{hardware.name} builds no artifacts; give one of its deps some")
        outputs = {
            **environment.artifacts,
            DEVICE_FLAG: "gpu" if devices.load(hardware.device).is_accelerator else "host",
        }
        for name, value in outputs.items():
            context.say(f"{name}: {value}")
        context.say(f"log: {shown(log)}")
    with log.open("a") as file:
        file.writelines(f"{name}: {value!r}\n" for name, value in outputs.items())
    github.append_outputs(outputs)
