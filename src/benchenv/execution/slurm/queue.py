"""Submits jobs to Slurm and asks for their state. It does not need Slurm's accounting."""

import contextlib
import dataclasses
import importlib.util
import io
import math
import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from benchenv.config.slurm import Slurm
from benchenv.devices import Device
from benchenv.errors import ProvisionError, UsageError
from benchenv.files import digest

_TIMEOUT = 120
_WHERE = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS", "SLURM_JWT")
_DEFAULTS = ("partition", "account", "qos", "reservation", "constraint")
_ENDED = (
    "COMPLETED",
    "FAILED",
    "CANCELLED",
    "TIMEOUT",
    "PREEMPTED",
    "NODE_FAIL",
    "BOOT_FAIL",
    "DEADLINE",
    "OUT_OF_MEMORY",
)


class Job(NamedTuple):
    state: str
    place: str  # its node, or why it waits

    @property
    def has_ended(self) -> bool:
        return self.state in _ENDED


def require() -> None:
    if not importlib.util.find_spec("submitit"):
        raise UsageError("--slurm needs submitit; install benchenv with its extra, benchenv[slurm]")
    if missing := [n for n in ("sbatch", "squeue", "scancel", "srun") if not shutil.which(n)]:
        raise UsageError(
            f"--slurm needs {missing[0]} on PATH; run it on a login node, or use --shard"
        )


def _ask(*argv: str) -> str | None:
    # These would filter what is listed or cancelled.
    variables = {n: v for n, v in os.environ.items() if not n.startswith(("SQUEUE_", "SCANCEL_"))}
    try:
        done = subprocess.run(argv, env=variables, capture_output=True, text=True, timeout=_TIMEOUT)
    except subprocess.TimeoutExpired:
        return None
    return None if done.returncode else done.stdout


@dataclasses.dataclass
class Queue:
    settings: Slurm
    device: Device
    folder: Path  # for scripts and logs

    @property
    def _name(self) -> str:
        return f"benchenv-{digest(self.folder.resolve(), length=8)}"

    def _parameters(self) -> dict[str, Any]:
        settings = self.settings
        gpus = settings.gpus or str(self.device.slurm_gpus)
        return {
            "job_name": self._name,
            "partition": settings.partition,
            "account": settings.account,
            "time": math.ceil(settings.time / 60),
            "cpus_per_task": settings.cpus,
            "mem": settings.memory and f"{math.ceil(settings.memory / 2**20)}M",
            "gres": None if gpus == "0" else f"gpu:{gpus}",
            "exclusive": settings.exclusive or None,
            "wckey": None,
            "stderr_to_stdout": True,
            "use_srun": False,  # with srun, a job would get only one CPU of an exclusive node
            "setup": ["unset GITHUB_ACTIONS"],  # only the merged run reports there
            "additional_parameters": {n: v for n, v in settings.options.items() if v is not False},
        }

    def _variables_to_keep(self) -> dict[str, str]:
        """Those that locate the cluster, and the user's defaults for what [slurm] does not set."""
        given = vars(self.settings) | dict(self.settings.options)
        defaults = [f"SBATCH_{name.upper()}" for name in _DEFAULTS if not given.get(name)]
        return {name: os.environ[name] for name in (*_WHERE, *defaults) if name in os.environ}

    def submit(self, commands: Sequence[list[str]]) -> list[str]:
        """Submits the commands, as an array if there are several. Returns each one's job id."""
        import submitit
        from submitit.core.utils import FailedJobError

        # Each job runs its command by exec, so that Slurm's signals reach benchenv itself.
        executor = submitit.SlurmExecutor(self.folder, python=f"exec {shlex.quote(sys.executable)}")
        executor.update_parameters(**self._parameters())
        kept = self._variables_to_keep()
        try:
            # The variables of an enclosing job would change these jobs.
            with submitit.helpers.clean_env(), contextlib.redirect_stderr(io.StringIO()):
                os.environ.update(kept)
                jobs = executor.map_array(os.execv, [argv[0] for argv in commands], commands)
        except FailedJobError as error:
            said = "; ".join(str(error).strip().splitlines()[-3:])
            raise ProvisionError(f"Slurm refused the jobs ({said}); correct [slurm]") from None
        return [job.job_id for job in jobs]

    def log(self, job: str) -> Path:
        return self.folder / f"{job}_0_log.out"

    def jobs(self) -> dict[str, Job] | None:
        """This run's jobs, as far as Slurm remembers them. None if it does not answer."""
        ours = [f"--name={self._name}", f"--user={os.getuid()}"]
        listed = _ask("squeue", *ours, "-ahr", "--states=all", "--format=%i|%T|%R")
        if listed is None:
            return None
        rows = (line.split("|", 2) for line in listed.splitlines() if line.count("|") >= 2)
        return {job: Job(state, place.strip("()")) for job, state, place in rows}

    def cancel(self, jobs: Collection[str]) -> bool:
        """Returns whether Slurm answered. The name is given too, since Slurm reuses job ids."""
        return _ask("scancel", "--quiet", f"--name={self._name}", *jobs) is not None
