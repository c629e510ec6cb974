"""A stand-in for `srun`, whose nodes are all this machine."""

import sys

PROGRAM = """
import json, os, subprocess, sys

flags = [word for word in sys.argv[1:] if word.startswith("--")]
with open(os.path.join(os.path.dirname(__file__), "calls"), "a") as calls:
    print(json.dumps(flags), file=calls)
if os.environ["SLURM_JOB_ID"] == "expired":
    sys.exit("srun: error: Slurm job has expired")
count = int(dict(flag.partition("=")[::2] for flag in flags)["--ntasks"])
# In sessions of their own, so that the host's signals miss them, as on another node.
argv = sys.argv[1 + len(flags) :]
tasks = [
    subprocess.Popen(argv, env=os.environ | {"SLURM_PROCID": str(n)}, start_new_session=True)
    for n in range(count)
]
sys.exit(max(abs(task.wait()) for task in tasks))
"""


def allocation(project, nodes):
    """The variables of a job with this many nodes. All its addresses are loopback."""
    program = project.write("../slurm-bin/srun", f"#!{sys.executable}{PROGRAM}")
    program.chmod(0o755)
    return {
        "PATH": f"{program.parent.resolve()}:{project.variables['PATH']}",
        "SLURM_JOB_ID": "1",
        "SLURM_JOB_NUM_NODES": str(nodes),
        "SLURMD_NODENAME": "127.0.0.1",
    }
