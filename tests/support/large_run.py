"""The journal of a comparison with any number of cases, whose times are made up."""

import json
import random

from support.projects import REPOSITORY


def _timed(started, case, number, seconds, noise):
    timings = [
        {
            "arm": {"side": side, "backend": "eager"},
            "blocks": [middle * noise.gauss(1, 0.01) for _ in range(3)],
            "calls": 10,
            "threads": 2,
            "pinned": True,
            "inputs": [],
            "compile_cache": None,
            "metrics": {"peak_memory": {"value": int(2e8 + seconds[0] * 1e10), "unit": "byte"}},
            "notes": [],
            "log": "none.log",
        }
        for side, usual in zip(started["sides"], seconds, strict=True)
        for middle in [usual * noise.gauss(1, 0.01)]
    ]
    return {"record": "timed", "case": case, "round": number, "timings": timings}


def large_run(folder, cases, rounds=6, failing=0):
    """The last case is 3 times as slow. The first `failing` cases fail, and have long logs."""
    sample = (REPOSITORY / "tests/stored/format-2/run/journal.jsonl").read_text().splitlines()
    started, noise = json.loads(sample[0]), random.Random(0)
    names = [f"models.Encoder{n % 37}.time_forward[n={n}]" for n in range(cases)]
    started["cases"] = [started["cases"][0] | {"name": name} for name in names]
    started["settings"] |= {"min_rounds": rounds, "max_rounds": rounds}
    entries = [started, *map(json.loads, sample[1:5])]
    folder.mkdir()
    for place, name in enumerate(names):
        if place < failing:
            (folder / f"{place}.log").write_text(f"line of the log of case {place}\n" * 100)
            arm = {"side": started["sides"][1], "backend": "eager"}
            stop = {"status": "failed", "reason": "ValueError: " + "é" * 500, "log": f"{place}.log"}
            entries.append({"record": "stopped", "case": name, "arm": arm, **stop})
            continue
        usual = 10 ** noise.uniform(-5, -1)
        seconds = usual, usual * (3 if name == names[-1] else 1)
        entries += [_timed(started, name, n + 1, seconds, noise) for n in range(rounds)]
    entries.append(json.loads(sample[-1]))
    (folder / "journal.jsonl").write_text("".join(f"{json.dumps(each)}\n" for each in entries))
    return folder
