"""Whether a lane that hammers memory biases the ratio in the lane beside it.

The measured case reads 4 MB in each call, so it depends on the shared cache. Its candidate does
10% more. Its neighbour copies 256 MB in each call. Usage: lanes [ROUNDS].
"""

import sys

from _bench import report, scratch

SCENARIO = """
import os, numpy

def build(ctx):
    if ctx.params["role"] == "neighbour":
        source, target = numpy.ones((2, 32_000_000))
        return lambda: numpy.copyto(target, source)
    rows = numpy.ones((100, 5000))
    order = [*range(100), *range(int(os.environ["EXTRA"]))]
    return lambda: [rows[row].sum() for row in order] and None
"""

if __name__ == "__main__":
    rounds = sys.argv[1] if sys.argv[1:] else "40"
    with scratch() as project:
        project.write("scenarios/s/scenario.py", SCENARIO)
        project.write("scenarios/s/scenario.toml", 'params.role = ["measured", "neighbour"]')
        for extra in (0, 10):
            sides = {"a": 0, "b": extra}
            recipes = (
                f'toolchains.{n} = {{requires = "numpy", env.EXTRA = {e}}}'
                for n, e in sides.items()
            )
            project.write("benchenv.toml", "\n".join(recipes))
            for lanes in ("1", "2"):
                flags = [
                    "-t",
                    "a",
                    "-t",
                    "b",
                    "--rounds",
                    rounds,
                    "--time",
                    "0.3",
                    "--lanes",
                    lanes,
                ]
                ran = project.run(*flags, codes=(0, 3))
                if lanes == "2" and not any("side by side" in note for note in ran["notes"]):
                    sys.exit("no lanes were used; this needs two physical cores")
                found, seconds = ran["comparisons"][0], ran["results"][0]["seconds"]
                ratio = f"{found['ratio']:.3f} [{found['low']:.3f}, {found['high']:.3f}]"
                report(f"{extra}% more work, --lanes {lanes}", f"{ratio}, {seconds * 1e6:.0f} µs")
