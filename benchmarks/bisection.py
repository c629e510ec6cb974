"""How often bisect finds a planted slowdown: 64 releases, one of which adds 10% of real work."""

import argparse
import json
import random
import statistics
import sys
import time

from _bench import BENCHENV, REPOSITORY, report, scratch

sys.path.append(str(REPOSITORY / "tests"))

from support.packages import make_wheel

RELEASES = 64
CODE = """
import hashlib

DATA = bytes({})

def work():
    return hashlib.blake2b(DATA).digest()
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tries", nargs="?", type=int, default=20)
    tries, found, seconds, steps = parser.parse_args().tries, 0, [], []
    with scratch() as project:
        project.write("scenarios/s/scenario.py", "import planted\nbuild = lambda ctx: planted.work")
        for attempt in range(tries):
            culprit = random.Random(attempt).randrange(1, RELEASES)
            folder = project.root.parent / f"wheels{attempt}"
            for number in range(RELEASES):
                code = CODE.format(1_100_000 if number >= culprit else 1_000_000)
                make_wheel(folder, "planted", f"{attempt + 1}.{number}", code=code)
            project.write("benchenv.toml", f'toolchains.t.find-links = "{folder}"')
            ends = [f"--good={attempt + 1}.0", f"--bad={attempt + 1}.{RELEASES - 1}"]
            command = [*BENCHENV, "bisect", "s", "--package=planted", *ends, "--offline", "--json"]
            started = time.monotonic()
            answer = json.loads(project.output(*command, codes=(0, 1)))
            seconds.append(time.monotonic() - started)
            steps.append(len(answer["steps"]))
            found += answer["confirmed"] and answer["first_bad"] == f"{attempt + 1}.{culprit}"
            print(f"planted {attempt + 1}.{culprit}: {answer['outcome']}", flush=True)
    report("the right release", f"{found} of {tries}", "19 of 20", found >= 0.95 * tries)
    report("steps, median and most", f"{statistics.median(steps):g}, {max(steps)}")
    report("seconds, median and most", f"{statistics.median(seconds):.0f}, {max(seconds):.0f}")


if __name__ == "__main__":
    main()
