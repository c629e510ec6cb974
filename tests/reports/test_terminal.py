import csv
import io
import os
import pty
import subprocess
import sys

import pytest
from msgspec.structs import replace

from benchenv.reports import findings, units
from benchenv.reports.terminal import Terminal, tables
from benchenv.reports.terminal.forecast import Forecast
from benchenv.store.runs import RunStore
from support.projects import FAST, claiming


def test_a_piped_table_keeps_each_name_whole_and_as_text(project):
    project.configure('toolchains = {a-long-toolchain-name = {}, "another-long-name" = {}}')
    project.scenario("[bold]" + "long" * 20, toml='params.p = ["\\u001b[2J"]')
    ran = project.run("-t", "a-long-toolchain-name", "-t", "another-long-name", "--rounds", "2")
    table = ran.stdout[ran.stdout.index("\ncase ") : ran.stdout.index("packages from")]
    assert "[bold]" + "long" * 20 in table
    assert "…" not in table
    assert "\x1b" not in ran.stdout
    terminal = Terminal(io.StringIO())
    terminal.width = 120  # as on a screen
    tables.show_results(RunStore(ran.folder).results().summary(), terminal)
    folded = terminal.file.getvalue().partition("packages from")[0]
    assert max(map(len, folded.splitlines())) <= 120
    assert "…" not in folded


def test_plain_progress_gives_results_as_they_come_with_the_time_left(project):
    project.scenario("a")
    project.scenario("b")
    said = project.run("--rounds", "2").stdout
    assert said.index("  a: eager") < said.index("  b: eager") < said.index("round 2 of 2, about")
    assert "\r" not in said


def test_a_terminal_gets_a_live_line(project):
    project.scenario("slow", "import time\ndef build(ctx):\n    time.sleep(1)\n    return int")
    ours, theirs = pty.openpty()
    process = subprocess.Popen(
        [sys.executable, "-m", "benchenv", "run", *FAST],
        cwd=project.root,
        env=project.variables | {"TERM": "xterm"},
        stdout=theirs,
    )
    os.close(theirs)
    seen = b""
    with open(ours, "rb", buffering=0) as terminal:
        while b"1 ok" not in seen:
            seen += terminal.read(4096)
        assert process.wait() == 0
    assert b"case 1/1: slow preparing eager" in seen


def test_chosen_columns_hold_the_status_where_there_is_no_measurement(project):
    project.configure('suites.s.table = {file = "t.csv", columns = ["n", "flops", "milliseconds"]}')
    project.scenario(
        "=cmd",
        "def build(ctx):\n    ctx.work(flops=10 // ctx.params['n'])\n    return int",
        "params.n = [2, 0]",
    )
    ran = project.run("s", expect=1)
    header, good, bad = csv.reader((ran.folder / "t.csv").read_text().splitlines())
    assert header == ["dev", "name", "n", "flops", "milliseconds"]
    assert good[:4] == ["cpu", "'=cmd[n=2]", "2", "5"]
    assert float(good[4]) == pytest.approx(ran.result("=cmd[n=2]")["seconds"] * 1e3, rel=1e-4)
    assert bad == ["cpu", "'=cmd[n=0]", "0", "failed", "failed"]


def test_every_output_can_be_derived_from_the_journal(project):
    project.scenario("s")
    ran = project.run()
    for kind, name in (("json", "results.json"), ("csv", "speedups.csv")):
        stored = (ran.folder / name).read_text()
        (ran.folder / name).unlink()
        assert project.benchenv("report", ran.folder, "--format", kind).stdout == stored


@pytest.mark.parametrize(
    ("seconds", "text"),
    [(3.1e-8, "31.0 ns"), (0.00052, "520 µs"), (0.0009996, "1.00 ms"), (1234, "1234 s")],
)
def test_times_have_three_digits(seconds, text):
    assert units.duration(seconds) == text


def test_the_forecast_does_not_expect_a_cold_compile_to_repeat():
    now = [0.0]
    forecast = Forecast(lambda: now[0])
    forecast.start_round(["a", "b"], later_rounds=2)
    now[0] += 5
    forecast.start_case("a")
    assert forecast.seconds_left() is None
    now[0] += 30
    forecast.discount(28)
    forecast.start_case("b")
    assert forecast.seconds_left() == 30 + 2 * (5 + 2 + 2)


def test_a_ratio_at_odds_with_its_times_is_explained(project):
    project.configure("toolchains = {a = {}, b = {}}")
    project.scenario("s", None, claiming(1))
    summary = RunStore(project.run("-t", "a", "-t", "b").folder).results().summary()
    assert not any("unsteady" in remark for remark in findings.remarks(summary))
    summary.results[1] = replace(summary.results[1], seconds=2.0)
    assert any("unsteady" in remark for remark in findings.remarks(summary))
