"""Seeded property tests of the parsers that are our own."""

import contextlib
import dataclasses
import datetime
import json
import random
import string

import pytest
from packaging.version import Version

from benchenv.config import placeholders, values
from benchenv.config.deps import Dep, Hardware
from benchenv.config.loading import load_project
from benchenv.config.project import Project
from benchenv.config.scenarios import Scenario, matches
from benchenv.config.suites import Suite, Table
from benchenv.config.toolchains import Toolchain
from benchenv.environments.locks import lock_files
from benchenv.environments.packages.torch_builds import day_of
from benchenv.errors import BenchenvError, UsageError
from benchenv.files import slug
from benchenv.store.runs import RunStore
from support.projects import REPOSITORY

pytestmark = pytest.mark.fast

TRIES = range(500)
ALPHABET = "abAB019 .,-_+%*?[]{}()!^$\\/:=#'\"\t\n\0éß٣²\u202e😀"
WORDS = ["", "1", "3.10", "5%", "1h", "9e999", "nan", "cpu", "git:", "{x}", "~nobody", "http://["]
KEYS = {
    kind: [f.name for f in dataclasses.fields(kind) if "parser" in f.metadata]
    for kind in (Project, Suite, Table, Toolchain, Dep, Hardware, Scenario)
}


@pytest.fixture(params=range(3))
def rng(request):
    return random.Random(request.param)


def noise(rng, alphabet=ALPHABET, longest=8):
    return "".join(rng.choices(alphabet, k=rng.randint(0, longest)))


def sloppy(rng, *words):
    """With any spacing and case."""
    text = "".join(rng.choice(["", " ", "  "]) + str(word) for word in words)
    return "".join(rng.choice([c.lower(), c.upper()]) for c in text) + rng.choice(["", " "])


def any_toml(rng, depth=0):
    match rng.randrange(7 if depth < 3 else 5):
        case 0 | 1:
            return json.dumps(rng.choice([noise(rng), *WORDS]), ensure_ascii=False)
        case 2:
            return rng.choice(["0", "1", "-1", "8", str(2**63), "1" + "0" * 400])
        case 3:
            return rng.choice(["0.5", "3.10", "1e400", "inf", "nan", "-0.0"])
        case 4:
            return rng.choice(["true", "2026-01-01", "10:00:00"])
        case 5:
            return f"[{', '.join(any_toml(rng, depth + 1) for _ in range(rng.randint(0, 3)))}]"
    names = rng.sample(
        ["name", "batch", "dtype", "inductor", "x", '""', '"a b"'], rng.randint(0, 2)
    )
    return f"{{{', '.join(f'{name} = {any_toml(rng, depth + 1)}' for name in names)}}}"


def test_a_duration_is_the_sum_of_its_parts_however_it_is_spelled(rng):
    for _ in TRIES:
        units = rng.sample([("h", 3600), ("min", 60), ("m", 60), ("s", 1), ("ms", 1e-3)], 3)
        parts = [(rng.randint(1, 9999) / rng.choice([1, 10, 100]), *u) for u in units[1:]]
        written = sloppy(
            rng, *(word for amount, unit, _ in parts for word in (f"{amount:g}", unit))
        )
        if (seconds := sum(amount * scale for amount, _, scale in parts)) < 3e7:
            assert values.duration(written) == pytest.approx(seconds), written


def test_percentages_and_sizes_are_read_however_they_are_spelled(rng):
    for _ in TRIES:
        amount = rng.randint(1, 9999) / rng.choice([1, 10])
        unit, scale = rng.choice([("kB", 1e3), ("MiB", 2**20), ("GB", 1e9), ("G", 2**30)])
        assert values.percentage(sloppy(rng, amount, "%")) == pytest.approx(amount / 100)
        assert values.size(sloppy(rng, amount, unit)) == pytest.approx(amount * scale, abs=1)
        with pytest.raises(ValueError, match="could mean"):
            values.percentage(amount)


def test_any_value_of_any_key_is_read_or_refused_with_a_message(project, rng):
    project.scenario("s")
    places = {
        Project: "",
        Suite: "suites.s.",
        Table: "suites.s.table.",
        Toolchain: "toolchains.t.",
        Dep: "deps.d.git = 'x'\ndeps.d.",
        Hardware: "hardware.h.",
        Scenario: rng.choice(["", "cuda."]),
    }
    outcomes = set()
    for _ in range(1500):
        kind = rng.choice(list(KEYS))
        line = f"{places[kind]}{rng.choice(KEYS[kind])} = {any_toml(rng)}"
        project.configure("" if kind is Scenario else line)
        project.scenario("s", None, line if kind is Scenario else "")
        try:
            outcomes.add(type(load_project(project.root)))
        except UsageError as error:
            outcomes.add(".toml" in str(error))
    assert outcomes == {Project, True}


def test_a_pattern_matches_what_it_was_made_from_and_brackets_are_text(rng):
    for _ in TRIES:
        name = noise(rng)
        start, end = sorted(rng.choices(range(len(name) + 1), k=2))
        assert matches(name, name)
        assert matches(f"{name[:start]}*{name[end:]}", name)
        assert matches(name[:start] + "?" * (end - start) + name[end:], name)
        plain, other = (noise(rng, "ab[]!-", 5) for _ in range(2))
        assert matches(plain, other) == (plain == other)
    assert not matches("*a" * 50 + "b", "a" * 5000)


def test_a_placeholders_value_stays_text(rng):
    for _ in TRIES:
        value, around = noise(rng) + "{x}", noise(rng, "ab :\"'%\\")
        words = (f"{around}{{x}}{around}", "{{x}}", "${x}")
        assert placeholders.fill(words, {"x": value}) == [around + value + around, "{x}", "${x}"]


def test_names_never_share_a_folder_or_leave_it(rng):
    names = {noise(rng) for _ in range(5000)}
    slugs = {slug(name).casefold() for name in names}
    assert len(slugs) == len(names)
    assert all(each[0] != "." and "/" not in each and each.isascii() for each in slugs)


def test_a_lock_is_read_as_it_was_written_on_any_system(rng, tmp_path):
    for _ in range(100):
        names = {f"p{noise(rng, string.ascii_lowercase)}" for _ in range(rng.randint(0, 5))}
        pins = {
            name: lock_files.Pin(
                name,
                Version(rng.choice(["1.0", "2.13.0+cpu", "1!2.0rc1", "2.15.0.dev20261220"])),
                tuple(f"sha256:{rng.getrandbits(256):064x}" for _ in range(rng.randint(1, 3))),
            )
            for name in names | {"torch"}
        }
        lock = lock_files.Lock({"requires": [noise(rng)]}, pins)
        text = rng.choice(["", "\ufeff"]) + str(lock).replace("\n", rng.choice(["\n", "\r\n"]))
        (tmp_path / "lock").write_bytes(text.encode())
        assert lock_files.read_lock(tmp_path / "lock") == lock


def test_a_journal_that_is_cut_anywhere_keeps_its_whole_lines(rng, tmp_path):
    whole = (REPOSITORY / "tests/stored/format-1/run/journal.jsonl").read_bytes()
    for _ in range(100):
        part = whole[: rng.randrange(whole.index(b"\n") + 1, len(whole))]
        (tmp_path / "journal.jsonl").write_bytes(part + b"\0" * rng.choice([0, 512]))
        summary = RunStore(tmp_path).results().summary()
        lines = part.split(b"\n")[:-1]
        assert max(r.rounds for r in summary.results) == sum(b'"timed"' in n for n in lines)
        assert not summary.complete


def test_a_damaged_lock_is_read_or_refused_with_a_message(rng, tmp_path):
    whole = next(REPOSITORY.glob("tests/stored/format-1/constraints/*.txt")).read_bytes()
    read = 0
    for _ in TRIES:
        at = rng.randrange(len(whole))
        (tmp_path / "lock").write_bytes(whole[:at] + rng.randbytes(1) + whole[at + 1 :])
        with contextlib.suppress(BenchenvError):
            read += lock_files.read_lock(tmp_path / "lock") is not None
    assert 0 < read < len(TRIES)


def test_a_nightly_keeps_its_date_on_every_python():
    assert day_of(Version("2.14.0.dev20261220+cpu")) == datetime.date(2026, 12, 20)
    assert day_of(Version("2.14.0.dev2026121")) is None
    assert values.date("2026-12-20") == values.date(20261220)
