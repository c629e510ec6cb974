"""`./nox -s bench-cpu` and `./nox -s baseline` in a fresh clone, beside an earlier commit's.

Usage: against_release COMMIT [PAIRS]. Caches start empty, and the two commits swap places.
"""

import os
import sys
from collections import defaultdict

from _bench import REPOSITORY, report, scratch

SESSIONS = ("bench-cpu", "baseline")

if __name__ == "__main__":
    commits, pairs = [sys.argv[1], "HEAD"], int(sys.argv[2]) if sys.argv[2:] else 2
    seconds = defaultdict(list)
    for pair in range(pairs):
        for commit in commits[:: -1 if pair % 2 else 1]:
            with scratch() as project:
                os.environ.update(
                    UV_CACHE_DIR=str(project.root.parent / "uv"), PIP_NO_CACHE_DIR="1"
                )
                project.output("git", "clone", "--quiet", REPOSITORY, ".")
                project.output("git", "checkout", "--quiet", commit)
                for session in SESSIONS:
                    seconds[session, commit].append(
                        project.time(sys.executable, "nox", "-s", session)
                    )
                    report(f"{session} at {commit}", f"{seconds[session, commit][-1]:.0f} s")
    for session in SESSIONS:
        old, new = (sum(seconds[session, commit]) for commit in commits)
        report(
            f"{session} over {commits[0]}'s", f"{new / old:.3f}", "at most 1.1", new / old <= 1.1
        )
