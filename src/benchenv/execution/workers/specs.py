"""What each arm is told, and where it compiles."""

import dataclasses
from pathlib import Path

from benchenv.config import placeholders
from benchenv.environments.variables import cache_variables
from benchenv.execution.sides import SideSetup, forks
from benchenv.files import digest, slug
from benchenv.model.records import Arm
from benchenv.planning.cases import PlannedCase
from benchenv.worker.backends import BACKENDS
from benchenv.worker.spec import Spec

_LONGEST_WARM_UP = 0.05
_SKETCHED_ROUNDS = 3  # enough for `compare` to see that an output varies by itself


def arm_path(own: PlannedCase, arm: Arm) -> Path:
    """Of its log and its work folder."""
    return Path(slug(own.case.name), f"{slug(arm.side.label)}.{slug(arm.backend)}")


def _cache(setup: SideSetup, own: PlannedCase, arm: Arm, scratch: Path) -> Path:
    if setup.plan.settings.cold:
        return scratch / "cold" / digest(arm_path(own, arm))
    return setup.environment.cache


def variables_for(
    setup: SideSetup, own: PlannedCase, arm: Arm, scratch: Path
) -> dict[str, str] | None:
    """Those of a fresh interpreter; None for a fork."""
    if setup.plan.settings.cold:
        return setup.fresh_variables() | cache_variables(_cache(setup, own, arm, scratch))
    return None if forks(own, setup.plan) else setup.fresh_variables()


def for_trace(setup: SideSetup, own: PlannedCase, arm: Arm) -> Spec:
    """Raises KeyError, as `spec_for` does."""
    spec = spec_for(setup, own, arm, setup.scratch, 0, checked=False)
    return dataclasses.replace(spec, warm_up=0)


def _sketch(own: PlannedCase, arm: Arm, round_number: int) -> str | None:
    if arm.backend != "eager" or own.case.figure or not 0 < round_number <= _SKETCHED_ROUNDS:
        return None
    return "samples" if round_number == 1 else "digests"


def spec_for(
    setup: SideSetup, own: PlannedCase, arm: Arm, scratch: Path, round_number: int, checked: bool
) -> Spec:
    """Raises KeyError for an artifact that the toolchain lacks."""
    plan, backend = setup.plan, setup.project.backends[arm.backend]
    workdir = setup.folder / "work" / arm_path(own, arm)
    case, scenario, settings = own.case, own.scenario, plan.settings
    environment = setup.environment
    words = setup.placeholders(workdir) | {"dtype": case.dtype, "batch": case.batch}
    words |= case.params
    reference = scratch / f"{slug(case.name)}.{slug(arm.side.label)}.pt"
    # The work folder lasts for the whole run, so one preparation serves every round.
    stages = () if (case.name, arm) in setup.prepared else scenario.prepare
    return Spec(
        folder=str(scenario.folder),
        workdir=str(workdir),
        params=case.params,
        backend=arm.backend,
        options={**backend.options, **plan.suite.backend_options.get(arm.backend, {})},
        recipe=None if arm.backend in BACKENDS else dataclasses.asdict(backend),
        root=str(setup.project.root),
        cache=str(_cache(setup, own, arm, scratch)),
        compile_batch=case.compile_batch if case.batch > 1 else None,
        is_solitary=bool(scenario.memory),
        flush_l2=case.flush_l2,
        device=case.device,
        dtype=case.dtype,
        batch=case.batch,
        mode=case.mode,
        timing=case.timing,
        threads=settings.threads,
        cpus=settings.cpus,
        needs=list(scenario.needs),
        has_torch=environment.inventory.has_torch,
        artifacts=environment.artifacts,
        dep_modules=setup.dep_modules(),
        warm_up=min(_LONGEST_WARM_UP, settings.time / 2),
        command=placeholders.fill(scenario.command, words) if scenario.command else None,
        prepare=[placeholders.fill(stage, words) for stage in stages],
        reference=str(reference) if checked else None,
        rtol=scenario.rtol,
        atol=scenario.atol,
        sketch=_sketch(own, arm, round_number),
        # A step may diverge only in a round that has more calls.
        checks_last_call=not case.figure
        and (round_number == 1 or (case.mode == "step" and not case.origin)),
        own_folders=setup.own_folders(),
        lists_all_modules=round_number == 1 and plan.is_saved,
        code=setup.scenario_folder.cache_key(scenario.name),
        order=vars(setup.order_for(case.origin)) if case.origin else None,
        benchmark=own.benchmark,
        is_profiled=plan.in_place_of_turns is not None,
    )
