"""A real Slurm of one node, with its own key, ports and state."""

import contextlib
import getpass
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

from support.projects import eventually

PATH = f"{os.environ['PATH']}:/usr/sbin"
PROGRAMS = ("munged", "slurmctld", "slurmd", "sbatch", "squeue", "scancel", "scontrol", "sinfo")

CONFIGURATION = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
ReturnToService=2
KillWait=10
NodeName=node NodeHostname={host} NodeAddr=127.0.0.1 CPUs=2
PartitionName=main Nodes=node Default=YES PriorityTier=1
PartitionName=urgent Nodes=node PriorityTier=2
"""


def obstacle():
    if missing := [name for name in PROGRAMS if not shutil.which(name, path=PATH)]:
        return f"needs Slurm and munge, and {missing[0]} is missing"
    # Slurm listens either everywhere or on the host's own name.
    with contextlib.suppress(OSError):
        if socket.gethostbyname(socket.gethostname()).startswith("127."):
            return None
    return "Slurm cannot be kept to loopback, as this host's name leads elsewhere"


def _free_ports():
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        return a.getsockname()[1], b.getsockname()[1]


class Slurm:
    def __init__(self, folder):
        self.variables = {"SLURM_CONF": str(folder / "slurm.conf")}

    def ask(self, *argv):
        variables = {"PATH": PATH, **self.variables}
        return subprocess.run(argv, env=variables, capture_output=True, text=True).stdout.strip()

    def queue(self, *flags):
        return self.ask("squeue", "-hr", "--format=%i", *flags).split()


@contextlib.contextmanager
def started():
    # Not under pytest's folder: munge wants a short path that everyone may enter.
    with tempfile.TemporaryDirectory(prefix="slurm-") as name, contextlib.ExitStack() as ending:
        (folder := Path(name)).chmod(0o755)
        slurm, host = Slurm(folder), socket.gethostname().partition(".")[0]
        facts = {"host": host, "user": getpass.getuser(), "ports": _free_ports(), "folder": folder}
        (folder / "slurm.conf").write_text(CONFIGURATION.format(**facts))
        (folder / "munge.key").touch(0o600)
        (folder / "munge.key").write_bytes(os.urandom(128))
        for part in ("state", "spool"):
            (folder / part).mkdir()

        def start(*argv):
            log = ending.enter_context((folder / f"{argv[0]}.log").open("w"))
            variables = {"PATH": PATH, **slurm.variables}
            process = subprocess.Popen(argv, env=variables, stdout=log, stderr=log)
            ending.callback(process.wait, 60)
            ending.callback(process.terminate)

        files = (f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed"))
        start("munged", "--foreground", "--force", f"--socket={folder}/munge.socket", *files)
        eventually((folder / "munge.socket").exists)
        start("slurmctld", "-D")
        start("slurmd", "-D", "-N", "node")
        try:
            eventually(lambda: slurm.ask("sinfo", "-h", "-p", "main", "-o", "%t") == "idle")
        except AssertionError:
            raise AssertionError([log.read_text() for log in folder.glob("*.log")]) from None
        yield slurm
        if left := slurm.queue():
            slurm.ask("scancel", *left)
            eventually(lambda: not slurm.queue())
